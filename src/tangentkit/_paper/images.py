"""The labelled data that experiments draw their samples from."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from tangentkit._base.arrays import Array, directions
from tangentkit._base.duplicates import distinct_rows
from tangentkit._base.errors import InputError
from tangentkit._base.validation import as_samples
from tangentkit._data.dataset import Dataset
from tangentkit._data.encoding import TableEncoder

_MIN_PER_CLASS = 50


@dataclass(frozen=True, eq=False)
class Images:
    """Flat, distinct, non-zero rows in their own dtype, and their class numbers from 0."""

    name: str
    X: Array
    classes: Array

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> "Images":
        features = dataset.features
        if isinstance(features, pd.DataFrame):
            features = TableEncoder.fit(features).transform(features)
        X = as_samples(features, dataset.name).reshape(len(features), -1)
        classes = pd.factorize(dataset.target, sort=True)[0]
        # The paper assumes rows of unit length, of which no two are the same.
        is_first = np.isin(np.arange(len(X)), distinct_rows(X)[0])
        usable = (classes >= 0) & X.any(axis=1) & is_first
        sizes = np.bincount(classes[usable], minlength=2)
        if sizes[:2].min() < _MIN_PER_CLASS:
            raise InputError(
                f"{dataset.name} needs at least {_MIN_PER_CLASS} distinct rows in each of its "
                f"first two classes, but has {sizes[0]} and {sizes[1]}. Its labels take "
                f"{classes.max() + 1:,} value(s). Use a file with more rows and with classes as "
                "labels, or leave out --data."
            )
        return cls(dataset.name.removesuffix(".npz"), X[usable], classes[usable])

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(f"{self.X.dtype}{self.X.shape}".encode())
        for array in (self.X, self.classes):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    @property
    def max_rows(self) -> int:
        """The largest sample that `two_classes` can draw."""
        return 2 * int(np.bincount(self.classes)[:2].min())

    def two_classes(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw n rows of unit length from the first two classes in turn, labelled −1 and +1."""
        rows = np.empty(n, dtype=int)
        for label in (0, 1):
            members = np.flatnonzero(self.classes == label)
            rows[label::2] = rng.choice(members, len(rows[label::2]), replace=False)
        return directions(self.X[rows]), 2.0 * self.classes[rows] - 1


def on_sphere(n: int, d: int, rng: np.random.Generator) -> Array:
    return directions(rng.standard_normal((n, d)))
