"""The kernels of infinitely wide networks that take vectors."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tangentkit._base.arrays import Array, spans
from tangentkit._kernels import blocks
from tangentkit._kernels.analytic import AnalyticKernel
from tangentkit._kernels.blocks import Prepared
from tangentkit._kernels.fused.angles import signed_one_minus_cos, split_rows
from tangentkit._kernels.fused.duals import apply_dual
from tangentkit._kernels.fused.jit import compiled
from tangentkit._layers.activations import Activation
from tangentkit._layers.combinators import Residual
from tangentkit._layers.dense import Affine, affine_layers
from tangentkit._layers.norm import VARIANCE_FLOOR, LayerNorm
from tangentkit._layers.pooling import Flatten
from tangentkit._layers.stack import Stack

# Entries that go through all the layers together. Their few arrays stay in the core's own cache.
_STRIP = 16_384

# Given the pairs' covariances, returns the variances of their left and right rows.
Variances: TypeAlias = Callable[[Array], tuple[Array, Array]]


class DenseKernel(AnalyticKernel):
    """A dense stack, a strip of a tile at a time.

    Prepared rows hold their directions (two arrays), their scaled norms, the kernel's diagonal and
    their variances before each step that needs them.
    """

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
            diagonal = self._through_layers(norms * norms, record)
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
        return self._through_layers(products.ravel(), lambda _: next(pairs)).reshape(products.shape)

    def _through_layers(self, products: Array, variances: Variances) -> Array:
        tangent = np.zeros(len(products)) if self.tangent else None
        return _run(self.layers, products, tangent, variances)

    def _diagonal(self, prepared: Prepared) -> Array:
        return prepared[3]


def _run(layers: Stack, covariance: Array, tangent: Array | None, variances: Variances) -> Array:
    """Take pairs of rows through the layers in place, and return their kernel."""
    for layer in layers:
        if isinstance(layer, Affine):
            apply_affine(layer, covariance, tangent)
        elif isinstance(layer, Activation):
            apply_dual(layer, *variances(covariance), covariance, tangent)
        elif isinstance(layer, LayerNorm):
            left, right = variances(covariance)
            scale = np.sqrt(left + VARIANCE_FLOOR) * np.sqrt(right + VARIANCE_FLOOR)
            covariance /= scale
            if tangent is not None:
                tangent /= scale
        elif isinstance(layer, Residual):
            branch = covariance.copy(), None if tangent is None else tangent.copy()
            kernel = _run(layer.layers, *branch, variances)
            covariance += branch[0]
            if tangent is not None:
                tangent += kernel
        else:
            assert isinstance(layer, Flatten)  # The rows are flat already.
    return covariance if tangent is None else tangent


def apply_affine(layer: Affine, covariance: Array, tangent: Array | None) -> None:
    scales = layer.weight_std, layer._init_std, layer.bias_std, layer._trainable
    weight, init_std, bias, trainable = map(float, scales)
    _affine(weight, init_std, bias, trainable, covariance, tangent)


@compiled
def _affine(
    weight: float,
    init_std: float,
    bias: float,
    trainable: float,
    covariance: Array,
    tangent: Array | None,
) -> None:
    gain, carried, offset = weight * weight, (weight * init_std) ** 2, bias * bias
    for k in range(len(covariance)):
        if tangent is not None:
            tangent[k] = carried * tangent[k] + trainable * (gain * covariance[k] + offset)
        covariance[k] = carried * covariance[k] + offset
