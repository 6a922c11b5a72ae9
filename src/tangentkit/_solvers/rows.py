"""The distinct training rows, in an order that depends only on their content."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.duplicates import average_copies, distinct_rows
from tangentkit._base.samples import AnySamples


@dataclass(frozen=True)
class Rows:
    """Distinct samples, each with the mean target and the total weight of its copies.

    `matrix` is their kernel matrix, where there is one kernel and it is too costly to form twice.
    """

    X: AnySamples
    Y: Array
    weights: Array
    matrix: Array | None = None

    def __len__(self) -> int:
        return len(self.X)

    @property
    def proportions(self) -> Array:
        return self.weights / self.weights.sum()

    def sample(self, most: int) -> Rows:
        return self.take(drawn(len(self), most))

    def take(self, kept: Array) -> Rows:
        """Return the rows with these distinct, rising numbers."""
        if len(kept) == len(self):
            return self
        matrix = None if self.matrix is None else self.matrix[np.ix_(kept, kept)]
        return Rows(self.X[kept], self.Y[kept], self.weights[kept], matrix)


def drawn(n: int, most: int, *, last: bool = False) -> Array:
    """Return a fixed sample of range(n). The `last` overlaps the other as little as it can."""
    if n <= most:
        return np.arange(n)
    order = np.random.default_rng(0).permutation(n)
    return np.sort(order[-most:] if last else order[:most])


def merge_identical(X: AnySamples, Y: Array, weights: Array) -> tuple[Rows, Array]:
    """Return a copy of the distinct rows, and each given row's place among them."""
    first, places = distinct_rows(X)
    return Rows(X[first], *average_copies(Y, weights, first, places)), places
