"""The kernels of infinitely wide networks with convolutions, pooling or flattening."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tangentkit._base.arrays import Array
from tangentkit._base.blas import allowed_threads
from tangentkit._base.memory import require_memory
from tangentkit._kernels.conv.lanes import LANES
from tangentkit._kernels.conv.operations import block_shape
from tangentkit._kernels.conv.program import Program, program_of
from tangentkit._kernels.conv.strips import Workspace, workspace_bytes
from tangentkit._kernels.kernel import Kernel
from tangentkit._kernels.tiles import Batch, overflow
from tangentkit._plan.shapes import sample_shape
from tangentkit._plan.steps import Plan, Pool

# Tiles of about this many cells keep every thread busy and progress smooth, even for a few images.
_CELLS_PER_TILE = 2**26
# Rows are kept if preparing them again would add more than about a tenth to each tile.
_KEEPING_PAYS = 20


@dataclass(frozen=True)
class ConvKernel(Kernel):
    """The NTK if `tangent`, and otherwise the NNGP.

    A prepared batch holds the images' features, and an array without entries that has their shape.
    """

    plan: Plan
    tangent: bool
    name: str = field(compare=False)

    def __repr__(self) -> str:
        return self.name

    def _samples(self, X: ArrayLike, name: str) -> Array:
        samples = super()._samples(X, name)
        images = samples.reshape(len(samples), *sample_shape(self.plan, samples.shape[1:], name))
        threads = allowed_threads()
        require_memory(
            threads * self._working_bytes(images),
            f"This kernel of {images.shape[1]} × {images.shape[2]} images on {threads} threads",
            "Use smaller images, fewer threads, or a stride in place of the first AvgPool.",
        )
        return images

    def _largest_tile(self, X: Array) -> int:
        side = math.isqrt(_CELLS_PER_TILE // self._program(X).work)
        # Either step fills every lane, but the smaller needs as many rows.
        step = math.isqrt(LANES) if side < LANES <= len(X) ** 2 else LANES
        return min(max(side // step, 1) * step, super()._largest_tile(X))

    def _working_bytes(self, X: Array) -> int:
        return workspace_bytes(self._program(X), self.tangent)

    def _keeps_rows(self, X: Array) -> bool:
        program = self._program(X)
        return _KEEPING_PAYS * program.variance_work > self._largest_tile(X) * program.work

    def _prepare(self, X: Array, dtype: np.dtype[Any]) -> Batch:
        program = self._program(X)
        with np.errstate(over="ignore", invalid="ignore"):
            pixels = self._pooled(X)
        count = math.prod(pixels.shape[1:])
        features = np.zeros((len(X), program.feature_count))
        features[:, :count] = pixels.reshape(len(X), count)
        Workspace(program, self.tangent).record_variances(features)
        return features, np.empty((0, *X.shape[1:]))

    def _fill(self, left: Batch, right: Batch, tile: Array) -> None:
        wanted = np.ones(tile.shape, bool)
        rows, columns = np.nonzero(np.triu(wanted) if left is right else wanted)
        # Going down a band of columns, every strip has the same right images, already packed.
        order = np.argsort(columns // LANES, kind="stable")
        rows, columns = rows[order], columns[order]
        tile[rows, columns] = self._entries(left, right, rows, columns, tile.dtype)
        if left is right:
            tile[columns, rows] = tile[rows, columns]

    def _diagonal(self, batch: Batch) -> Array:
        rows = np.arange(len(batch[0]))
        return self._entries(batch, batch, rows, rows, np.dtype(np.float64))

    def _may_fit(self, batch: Batch, dtype: np.dtype[Any]) -> Array:
        # The diagonal is as costly as other entries, so each tile is checked instead.
        return np.asarray(np.isfinite(batch[0]).all(axis=1))

    def _entries(
        self, left: Batch, right: Batch, rows: Array, columns: Array, dtype: np.dtype[Any]
    ) -> Array:
        workspace = Workspace(self._program(left[1]), self.tangent)
        entries = workspace.entries(left[0], right[0], rows, columns)
        if not (np.abs(entries) <= float(np.finfo(dtype).max)).all():
            raise overflow(dtype)
        return entries

    def _program(self, X: Array) -> Program:
        return program_of(self.plan[len(self._first_pools) :], self._pooled(X[:0]).shape[1:])

    @property
    def _first_pools(self) -> list[Any]:
        return list(takewhile(lambda step: isinstance(step, Pool), self.plan))

    def _pooled(self, X: Array) -> Array:
        """Pooling that comes first is done to the images, which forms no pairs of pixels."""
        for pool in self._first_pools:
            n, height, width, channels = X.shape
            rows, columns = block_shape(pool, (height, width))
            down, across = height // rows, width // columns
            blocks = X[:, : down * rows, : across * columns]
            blocks = blocks.reshape(n, down, rows, across, columns, channels)
            X = blocks.mean(axis=(2, 4), dtype=np.float64)
        return X
