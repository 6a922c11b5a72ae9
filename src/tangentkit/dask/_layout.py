"""Cutting a matrix into panels, and dealing them out to workers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tangentkit._base.arrays import Array, spans
from tangentkit._base.samples import AnySamples, row_size
from tangentkit._kernels.kernel import Kernel
from tangentkit._kernels.tiles import prepared_row_bytes, scratch_bytes
from tangentkit.dask._worker import Blocks, Panel

# A panel spans several tiles, which then share the cost of preparing its rows.
_TILES_ACROSS, MAX_SIDE = 4, 2048
MIN_SIDE = 16
_PANELS_PER_THREAD = 8


class Layout:
    """The panels of K(X, Z), or of one triangle of K(X, X) when `Z` is None."""

    def __init__(
        self,
        kernel: Kernel,
        X: AnySamples,
        Z: AnySamples | None,
        dtype: np.dtype[Any],
        threads: int,
        thread_bytes: float,
    ) -> None:
        self.symmetric, self.shape = Z is None, (len(X), len(X if Z is None else Z))
        tiling = kernel._tiling(X)
        side = min(_TILES_ACROSS * tiling.max_rows, MAX_SIDE)
        even = math.isqrt(math.prod(self.shape) // (2 * _PANELS_PER_THREAD * threads))
        side = min(side, max(even, MIN_SIDE))
        row_bytes = max(prepared_row_bytes(kernel, X, dtype), 8 * row_size(X))
        while True:
            # Each entry is held in the panel, in its tiles and in a copy to send.
            self.scratch_bytes = scratch_bytes(side, 3 * dtype.itemsize, row_bytes, tiling)
            if self.scratch_bytes <= thread_bytes or side <= MIN_SIDE:
                break
            side //= 2

        self.places = spans(len(X), side)
        self.rows = [X[place] for place in self.places]
        self.down = self.across = range(len(self.places))
        if Z is not None:
            self.places += spans(len(Z), side)
            self.across = range(len(self.down), len(self.places))
            self.rows += [Z[self.places[block]] for block in self.across]

    def panels(self) -> list[Panel]:
        """Return them in an order where neighbours share rows, so that a worker needs few."""
        return list(_quartered(self.down, self.across)) if all(self.shape) else []

    def cut(self, vectors: Array, blocks: Sequence[int]) -> Blocks:
        return {block: vectors[self.places[block]] for block in blocks}


def _quartered(down: range, across: range) -> Iterator[Panel]:
    if down.start > across[-1]:  # Wholly below the diagonal.
        return
    if len(down) == len(across) == 1:
        yield down.start, across.start
    elif len(down) >= len(across):
        for half in spans(len(down), -(-len(down) // 2)):
            yield from _quartered(down[half], across)
    else:
        for half in spans(len(across), -(-len(across) // 2)):
            yield from _quartered(down, across[half])


def deal(
    panels: list[Panel], threads: Mapping[str, int], held: Mapping[str, int]
) -> dict[str, list[Panel]]:
    """Give each worker a run of `panels` that evens out the panels per thread."""
    each = (len(panels) + sum(held.values())) / sum(threads.values())
    wanted = np.array([max(each * threads[worker] - held[worker], 0) for worker in threads])
    ends = np.rint(np.cumsum(wanted) / wanted.sum() * len(panels)).astype(int).tolist()
    runs = zip(threads, [0, *ends], ends, strict=False)
    return {worker: panels[start:end] for worker, start, end in runs if start < end}
