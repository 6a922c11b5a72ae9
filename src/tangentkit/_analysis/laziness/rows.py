"""The rows that a network is judged on, from arrays or from a loader of inputs and labels."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.batches import within_limits
from tangentkit._base.errors import InputError
from tangentkit._base.validation import as_columns, as_targets
from tangentkit._models.network import Network

MIN_ROWS, MAX_ROWS = 50, 500
# Factorising the kernel between all outputs takes time in the cube of rows times outputs.
_QUICK_STACKED_ROWS = 2000


@dataclass(frozen=True, eq=False)
class Rows:
    """`labels` are as given, and `targets` are (n, k) outputs: one-hot if those are `classes`."""

    X: Array
    n_read: int
    labels: Array | None = None
    targets: Array | None = None
    classes: bool = False

    def required_targets(self) -> Array:
        if self.targets is None:
            raise InputError("y is missing. Give it, or give a loader of (inputs, labels) as X.")
        return self.targets


def labelled_rows(network: Network, X: Any, y: Any, most: int | None, seed: int = 0) -> Rows:
    """Return a copy of at most `most` random rows, or of as many as are quick to analyse."""
    if y is None:
        X, y = _with_own_labels(X)
    samples = network._samples(X, "X")
    n, most = len(samples), most or _quick_rows(network.n_outputs)
    chosen = chosen_rows(n, most, seed)
    if y is None:
        return Rows(samples[chosen], n)
    labels, samples = as_targets(network._targets(y), "y", n), samples[chosen]
    k, columns = network.n_outputs, as_columns(labels)
    if k == 1 or columns.shape[1] > 1 or (labels != labels.round()).any():
        network._require_outputs(columns.shape[1])
        return Rows(samples, n, labels[chosen], columns[chosen])
    if len(bad := np.flatnonzero((labels < 0) | (labels >= k))):
        raise InputError(
            f"y has {columns[bad[0], 0]:g} at row {bad[0]}, but the network has {k} outputs. Give "
            f"class numbers from 0 to {k - 1}, or target outputs of shape ({n}, {k})."
        )
    numbers = columns[chosen, 0].astype(np.int64)
    return Rows(samples, n, numbers, 1.0 * (numbers[:, None] == np.arange(k)), classes=True)


def chosen_rows(n: int, most: int, seed: int) -> Array:
    return np.sort(np.random.default_rng(seed).permutation(n)[:most])


def _quick_rows(n_outputs: int) -> int:
    """Where that would leave too few, the outputs are so many that they are treated apart."""
    rows = _QUICK_STACKED_ROWS // n_outputs
    return rows if MIN_ROWS <= rows < MAX_ROWS else MAX_ROWS


def _with_own_labels(X: Any) -> tuple[Any, Any]:
    """Return X, and where to read its labels if it is a loader or data set that has them."""
    y: Any
    if isinstance(X, Iterator):  # It can be read only once.
        first = (batches := list(within_limits(X, "X")))[:1]
        X, y = iter(batches), iter(batches)
    elif isinstance(X, Mapping):
        first, y = [X], X
    elif hasattr(X, "shape") or isinstance(X, Sequence):
        return X, None
    else:
        # Starting the loader itself would move on its shuffling.
        source = getattr(X, "dataset", X)
        has_rows = isinstance(source, Iterable) or hasattr(source, "__getitem__")
        first, y = list(islice(source, 1)) if has_rows else [], X
    return X, y if any(map(_has_labels, first)) else None


def _has_labels(row: Any) -> bool:
    if isinstance(row, Mapping):
        return "labels" in row
    return isinstance(row, list | tuple) and len(row) > 1
