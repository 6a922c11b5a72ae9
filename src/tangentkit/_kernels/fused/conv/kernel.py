"""The kernels of infinitely wide networks with convolutions, pooling or flattening.

Pairs of images go through a `Program` in strips, with one pair in each SIMD lane.
"""

from __future__ import annotations

import math
from itertools import takewhile
from typing import Any

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.samples import Samples
from tangentkit._kernels import blocks
from tangentkit._kernels.analytic import AnalyticKernel
from tangentkit._kernels.blocks import Prepared
from tangentkit._kernels.fused.conv.lanes import LANES
from tangentkit._kernels.fused.conv.operations import Kind, block_shape
from tangentkit._kernels.fused.conv.program import Program, program_of, variance_program
from tangentkit._kernels.fused.conv.workspace import Workspace, pairs_of, workspace_bytes
from tangentkit._kernels.tiles import overflow
from tangentkit._layers.pooling import AvgPool, GlobalAvgPool

# Tiles of about this many cells keep every thread busy and progress smooth, even for a few images.
_CELLS_PER_TILE = 2**26
# Rows are kept if preparing them again would add more than about a tenth to each tile.
_KEEPING_PAYS = 20
# With so many cells to an entry, float32's errors in them cancel to about its own rounding.
_MIN_SINGLE_CELLS = 2**18
# Products of features up to this far from 1 keep their digits in float32.
_SINGLE_RANGE = 1e10


class ConvKernel(AnalyticKernel):
    """Prepared images hold their features, and an array without entries that has their shape.

    Masked images are left to the general engine.
    """

    def _tiling(self, X: Array) -> blocks.Tiling:
        if isinstance(X, Samples):
            return super()._tiling(X)
        program = self._program(X)
        side = math.isqrt(_CELLS_PER_TILE // program.work)
        # Either step fills every lane, but the smaller needs as many rows.
        step = math.isqrt(LANES) if side < LANES <= len(X) ** 2 else LANES
        side = min(max(side // step, 1) * step, blocks.TILE_SIZE)
        return blocks.Tiling(
            side,
            workspace_bytes(program, self.tangent),
            keep_rows=_KEEPING_PAYS * self._program(X, variances=True).work > side * program.work,
        )

    def _prepare(self, X: Array, dtype: np.dtype[Any]) -> Prepared:
        if isinstance(X, Samples):
            return super()._prepare(X, dtype)
        program = self._program(X, variances=True)
        with np.errstate(over="ignore", invalid="ignore"):
            pixels = self._pooled(X)
        count = math.prod(pixels.shape[1:])
        features = np.zeros((len(X), program.feature_count))
        features[:, :count] = pixels.reshape(len(X), count)
        Workspace(program, tangent=False).record_variances(features)
        return features, np.empty((0, *X.shape[1:]))

    def _block(self, left: Prepared, right: Prepared, dtype: np.dtype[Any]) -> Array:
        if isinstance(left[0], Samples):
            return super()._block(left, right, dtype)
        tile = np.empty((len(left[0]), len(right[0])), dtype)
        rows, columns = pairs_of(tile.shape, triangle=left is right)
        tile[rows, columns] = self._pairs(left, right, rows, columns, tile.dtype)
        if left is right:
            tile[columns, rows] = tile[rows, columns]
        return tile

    def _diagonal(self, prepared: Prepared) -> Array:
        if isinstance(prepared[0], Samples):
            return super()._diagonal(prepared)
        rows = np.arange(len(prepared[0]))
        return self._pairs(prepared, prepared, rows, rows, np.dtype(np.float64))

    def _may_fit(self, prepared: Prepared, dtype: np.dtype[Any]) -> Array:
        if isinstance(prepared[0], Samples):
            return super()._may_fit(prepared, dtype)
        # The diagonal is as costly as other entries, so each tile is checked instead.
        return np.asarray(np.isfinite(prepared[0]).all(axis=1))

    def _pairs(
        self, left: Prepared, right: Prepared, rows: Array, columns: Array, dtype: np.dtype[Any]
    ) -> Array:
        program = self._program(left[1])
        single = dtype == np.float32 and _suits_float32(program, left[0], right[0])
        workspace = Workspace(program, self.tangent, np.float32 if single else np.float64)
        entries = workspace.entries(left[0], right[0], rows, columns)
        if not (np.abs(entries) <= float(np.finfo(dtype).max)).all():
            raise overflow(dtype)
        return entries

    def _program(self, X: Array, variances: bool = False) -> Program:
        lay_out = variance_program if variances else program_of
        return lay_out(self.layers[len(self._first_pools) :], self._pooled(X[:0]).shape[1:])

    @property
    def _first_pools(self) -> list[Any]:
        return list(
            takewhile(lambda layer: isinstance(layer, AvgPool | GlobalAvgPool), self.layers)
        )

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


def _suits_float32(program: Program, *features: Array) -> bool:
    if program.work < _MIN_SINGLE_CELLS or any(call.activation for call in program.calls):
        return False
    steps = program.instructions
    if (steps.kind == Kind.NORMALISE).any():  # It would magnify what had underflowed.
        return False
    starts = np.unique(steps.features[(steps.kind == Kind.RELU) | (steps.kind == Kind.PRODUCTS)])
    sizes = np.vstack([np.maximum.reduceat(np.abs(each), starts, axis=1) for each in features])
    scales = np.concatenate([sizes.ravel(), steps.gain[steps.kind == Kind.MIX]])
    return bool(np.all((scales == 0) | ((scales > 1 / _SINGLE_RANGE) & (scales < _SINGLE_RANGE))))
