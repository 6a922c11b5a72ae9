"""The kernels of infinitely wide networks that take vectors."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from tangentkit._base.arrays import Array, spans
from tangentkit._kernels import blocks
from tangentkit._kernels.analytic import AnalyticKernel
from tangentkit._kernels.blocks import Prepared
from tangentkit._kernels.fused.angles import signed_one_minus_cos, split_rows
from tangentkit._kernels.fused.dense_steps import Program, Strip, compile_steps, run
from tangentkit._layers.dense import affine_layers

# Entries that go through all the layers together. Their few arrays stay in the core's own cache.
_STRIP = 16_384


class DenseKernel(AnalyticKernel):
    """A dense stack, a strip of a tile at a time.

    Prepared rows hold their directions (two arrays), their scaled norms, the kernel's diagonal and
    their variances before each step that needs them.
    """

    @cached_property
    def _program(self) -> Program:
        return compile_steps(self.layers)

    def _tiling(self, X: Array) -> blocks.Tiling:
        return blocks.Tiling(blocks.TILE_SIZE)

    def _prepare(self, X: Array, dtype: np.dtype[Any]) -> Prepared:
        rows = X.reshape(len(X), math.prod(X.shape[1:]))
        directions, norms = split_rows(rows, np.dtype(np.float64))
        if affine_layers(self.layers)[0]._divided:
            norms = norms / math.sqrt(rows.shape[1])
        history: list[Array] = []

        # Each row is paired with itself by the same arithmetic that fills a tile, so the two agree.
        def record(covariance: Array) -> tuple[Array, Array]:
            history.append(covariance.copy())
            return history[-1], history[-1]

        with np.errstate(over="ignore", invalid="ignore"):
            diagonal = run(self._program, Strip.start(norms * norms, self.tangent), record)
        variances = np.array(history).reshape(len(history), len(X)).T
        diagonal[~np.isfinite(variances).all(axis=1)] = np.inf
        return *directions, norms, diagonal, variances

    def _block(self, left: Prepared, right: Prepared, dtype: np.dtype[Any]) -> Array:
        one_minus_cos = signed_one_minus_cos(left[:2], right[:2])
        tile = one_minus_cos if dtype == np.float64 else np.empty(one_minus_cos.shape, dtype)
        height = max(1, min(len(tile), _STRIP // max(tile.shape[1], 1)))
        across = self._spread(right, height)
        for rows in spans(len(tile), height):
            tile[rows] = self._strip(
                one_minus_cos[rows], tuple(part[rows] for part in left), across
            )
        return tile

    def _spread(self, right: Prepared, height: int) -> Prepared:
        """Lay out what every strip of a tile needs from the right-hand rows."""
        return right[2], np.tile(np.ascontiguousarray(right[4].T), height)

    def _strip(self, one_minus_cos: Array, left: Prepared, across: Prepared) -> Array:
        norms, variances = across
        products = np.copysign(1 - np.abs(one_minus_cos), one_minus_cos) * np.outer(left[2], norms)
        pairs = (
            (down.repeat(len(norms)), along[: one_minus_cos.size])
            for down, along in zip(left[4].T, variances, strict=True)
        )
        strip = Strip.start(products.ravel(), self.tangent)
        return run(self._program, strip, lambda _: next(pairs)).reshape(one_minus_cos.shape)

    def _diagonal(self, prepared: Prepared) -> Array:
        return prepared[3]
