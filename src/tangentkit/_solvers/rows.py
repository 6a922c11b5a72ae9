"""The distinct training rows, in an order that depends only on their content.

They are held in memory, or read and preprocessed a block at a time from a `Stream`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tangentkit._base.arrays import Array, spans
from tangentkit._base.duplicates import average_copies, distinct_rows, row_hashes
from tangentkit._base.errors import InputError
from tangentkit._base.namespace import AnyArray
from tangentkit._base.samples import AnySamples, flat_rows, row_size
from tangentkit._kernels.tiles import RowOverflowError
from tangentkit._solvers.budget import budget_bytes

_BLOCK_BYTES = 2**25
# Encoding a table takes a few copies of its block, and most of the budget is for the kernel.
_BLOCKS_IN_BUDGET = 32
MIN_ROWS = 64


@dataclass(frozen=True)
class Rows:
    """Distinct samples, each with the mean target and the total weight of its copies.

    `matrix` is their kernel matrix, where there is one kernel and it is too costly to form twice.
    Rows with the same number in `groups` are left out together, and only they are merged.
    """

    X: AnySamples
    Y: Array
    weights: Array
    matrix: AnyArray | None = None
    groups: Array | None = None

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
        return Rows(self.X[kept], self.Y[kept], self.weights[kept], matrix, _at(self.groups, kept))


def drawn(n: int, most: int, *, last: bool = False) -> Array:
    """Return a fixed sample of range(n). The `last` overlaps the other as little as it can."""
    if n <= most:
        return np.arange(n)
    order = np.random.default_rng(0).permutation(n)
    return np.sort(order[-most:] if last else order[:most])


def drawn_groups(groups: Array, least: int) -> Array:
    """Return the rows of a fixed sample of whole groups: at least so many, but never all groups."""
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.random.default_rng(0).permutation(len(sizes))[:-1]
    taken = order[: np.searchsorted(np.cumsum(sizes[order]), least) + 1]
    return np.flatnonzero(np.isin(codes, taken))


def _at(groups: Array | None, rows: Array) -> Array | None:
    return None if groups is None else groups[rows]


def _split(first: Array, places: Array, groups: Array | None) -> tuple[Array, Array]:
    """Tell apart identical rows of different groups."""
    if groups is not None:
        keys = places * (groups.max() + 1) + groups
        _, first, places = np.unique(keys, return_index=True, return_inverse=True)
    return first, places


def merge_identical(
    X: AnySamples, Y: Array, weights: Array, groups: Array | None = None
) -> tuple[Rows, Array]:
    """Return a copy of the distinct rows, and each given row's place among them."""
    first, places = _split(*distinct_rows(X), groups)
    merged = average_copies(Y, weights, first, places)
    return Rows(X[first], *merged, groups=_at(groups, first)), places


@dataclass(frozen=True)
class Stream:
    """The rows of an array or data frame that `kept` marks (by default all), transformed."""

    source: Any
    transform: Callable[[Any], AnySamples] = lambda rows: rows
    kept: Array | None = None

    def whole(self) -> AnySamples:
        """Return all the rows. They may be the user's own array."""
        return self._kept_of(self.transform(self.source), slice(None))

    def take(self, numbers: Array) -> AnySamples:
        """Return a copy of some rows, numbered among those kept."""
        if self.kept is not None:
            numbers = np.flatnonzero(self.kept)[numbers]
        return self.transform(self._indexer[numbers])

    def blocks(
        self, max_bytes: float | None, max_rows: float = np.inf
    ) -> Iterator[tuple[slice, AnySamples]]:
        """Yield each block's place among the kept rows, and its rows."""
        size, done = len(self.source), 0
        if size > MIN_ROWS:
            room = min(_BLOCK_BYTES, budget_bytes(max_bytes) / _BLOCKS_IN_BUDGET)
            size = max(int(room / self.row_bytes), MIN_ROWS)
        for span in spans(len(self.source), int(min(size, max_rows))):
            if len(block := self._kept_of(self._read(span), span)):
                yield slice(done, done := done + len(block)), block

    @contextmanager
    def numbering_overflows(self, max_bytes: float | None) -> Iterator[None]:
        """The kernel sees merged, drawn or blocked rows, so look up the one that it refuses."""
        try:
            yield
        except RowOverflowError as error:
            sample = flat_rows(error.sample)[0]
            for at, block in replace(self, kept=None).blocks(max_bytes):
                rows = flat_rows(block)
                if rows.shape[1] == len(sample) and (same := (rows == sample).all(axis=1)).any():
                    raise error.at(at.start + int(np.argmax(same))) from None
            raise error.at(None) from None

    @cached_property
    def row_bytes(self) -> int:
        """The size of a transformed row in float64."""
        return 8 * max(row_size(self._read(slice(0, 1))), 1)

    @property
    def _indexer(self) -> Any:
        return getattr(self.source, "iloc", self.source)

    def _read(self, span: slice) -> AnySamples:
        try:
            return self.transform(self._indexer[span])
        except (InputError, TypeError) as error:
            if span.start == 0:
                raise
            raise type(error)(f"Counting from row {span.start:,} of X: {error}") from None

    def _kept_of(self, rows: AnySamples, span: slice) -> AnySamples:
        return rows if self.kept is None or self.kept[span].all() else rows[self.kept[span]]


@dataclass(frozen=True)
class StreamedRows:
    """Like `Rows`, but the samples stay in their stream. They are in their hashes' order.

    `first` finds each distinct row in the stream, and `places` each of the stream's rows here.
    """

    stream: Stream
    first: Array
    places: Array
    Y: Array
    weights: Array
    given_Y: Array
    given_weights: Array
    groups: Array | None

    @classmethod
    def of(
        cls, stream: Stream, Y: Array, weights: Array, max_bytes: float | None, groups: Array | None
    ) -> StreamedRows:
        hashes = np.concatenate([row_hashes(block) for _, block in stream.blocks(max_bytes)])
        _, first, places = np.unique(hashes, return_index=True, return_inverse=True)
        first, places = _split(first, places, groups)
        merged = average_copies(Y, weights, first, places)
        return cls(stream, first, places, *merged, Y, weights, _at(groups, first))

    def __len__(self) -> int:
        return len(self.first)

    def take(self, kept: Array) -> Rows:
        X, groups = self.stream.take(self.first[kept]), _at(self.groups, kept)
        return Rows(X, self.Y[kept], self.weights[kept], groups=groups)
