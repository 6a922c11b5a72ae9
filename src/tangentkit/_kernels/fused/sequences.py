"""The kernels of transformers and graph networks: stacks that mix positions, with no windows.

Each mixing is then a matrix for each sample, which is found once and holds its mask too. A sample
meets a few others at a time, all cut to their lengths.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from tangentkit._base.arrays import Array, spans
from tangentkit._base.samples import AnySamples, arrays_of
from tangentkit._base.threads import stop_if_abandoned
from tangentkit._kernels import blocks
from tangentkit._kernels.analytic import AnalyticKernel
from tangentkit._kernels.blocks import Prepared
from tangentkit._kernels.fused.dense import apply_affine
from tangentkit._kernels.fused.duals import apply_dual
from tangentkit._layers.activations import Activation
from tangentkit._layers.attention import GlobalSelfAttention
from tangentkit._layers.combinators import Addition
from tangentkit._layers.dense import Affine
from tangentkit._layers.graph import Aggregate
from tangentkit._layers.inputs import SpatialAxes
from tangentkit._layers.layer import Layer
from tangentkit._layers.norm import VARIANCE_FLOOR, LayerNorm
from tangentkit._layers.pooling import GlobalPool
from tangentkit._layers.stack import Stack

# Pairs of positions that go through the layers together, and that make up a tile.
_STRIP, _TILE = 2**15, 2**22
# The arrays of a strip that may be held at once, with a few branches under way.
_ARRAYS = 16

# Given a layer and Σ, returns what it needs of the samples on each side: a vector or a matrix each.
Features: TypeAlias = Callable[[Layer, Array], tuple[Array, Array]]


class SequenceKernel(AnalyticKernel):
    """Prepared rows hold their lengths, their diagonal, their values, and each layer's features."""

    def _tiling(self, X: AnySamples) -> blocks.Tiling:
        side = min(max(math.isqrt(_TILE) // X.shape[1], 1), blocks.TILE_SIZE)
        return blocks.Tiling(side, working_bytes=8 * _ARRAYS * max(_STRIP, X.shape[1] ** 2))

    def _prepare(self, X: AnySamples, dtype: np.dtype[Any]) -> Prepared:
        (X,), size = super()._prepare(X, dtype), max(_STRIP // X.shape[1] ** 2, 1)
        parts = [self._with_itself(X[rows]) for rows in spans(len(X), size) or [slice(0)]]
        return tuple(map(np.concatenate, zip(*parts, strict=True)))

    def _with_itself(self, X: AnySamples) -> list[Array]:
        arrays, found = arrays_of(X), []
        values = arrays["X"] / math.sqrt(X.shape[2])
        mask = arrays.get("mask", np.ones(X.shape[:2]))

        def record(layer: Layer, covariance: Array) -> tuple[Array, Array]:
            if isinstance(layer, GlobalSelfAttention):
                found.append(layer._attention(covariance, mask, X.shape[1:2]))
            elif isinstance(layer, Aggregate):
                found.append(arrays["adjacency"] * mask[:, None])
            elif isinstance(layer, GlobalPool):
                found.append(
                    (mask * (layer._factors(mask)[:, None] if layer._averages else 1))[:, None]
                )
            else:
                found.append(np.diagonal(covariance, axis1=1, axis2=2).clip(0))
            return found[-1], found[-1]

        with np.errstate(over="ignore", invalid="ignore"):  # The diagonal's check reports these.
            diagonal = self._through_layers(values @ values.mT, record)
        return [mask.shape[1] - mask[:, ::-1].argmax(axis=1), diagonal, values, *found]

    def _block(self, left: Prepared, right: Prepared, dtype: np.dtype[Any]) -> Array:
        tile, order = np.empty((len(left[0]), len(right[0])), dtype), np.argsort(right[0])
        for strip in spans(len(order), max(_STRIP // right[2].shape[1] ** 2, 1)):
            columns = order[strip]
            across = _cut(right, columns)
            for row in order[: strip.stop] if left is right else range(len(tile)):
                stop_if_abandoned()
                down = _cut(left, slice(row, row + 1))
                features = _replaying(zip(down[1:], across[1:], strict=True))
                tile[row, columns] = self._through_layers(down[0] @ across[0].mT, features)
                if left is right:
                    tile[columns, row] = tile[row, columns]
        if left is right:  # There the angles were exactly 0.
            np.fill_diagonal(tile, left[1])
        return tile

    def _diagonal(self, prepared: Prepared) -> Array:
        return prepared[1]

    def _through_layers(self, products: Array, features: Features) -> Array:
        kernels = np.zeros((1 + self.tangent, *products.shape))
        kernels[0] = products
        return _run(self.layers, kernels, features)[-1, :, 0, 0]


def _cut(prepared: Prepared, rows: Array | slice) -> list[Array]:
    """Return some rows' values and features, without the positions that they all mask."""
    lengths, _, values, *features = prepared
    real = slice(lengths[rows].max())
    return [values[rows, real], *(each[rows, *[real] * (each.ndim - 1)] for each in features)]


def _replaying(pairs: Iterator[tuple[Array, Array]]) -> Features:
    return lambda layer, covariance: next(pairs)


def _run(layers: Stack, K: Array, features: Features) -> Array:
    """`K` holds Σ and any Ψ, each of shape (pairs, positions, positions). It is overwritten."""
    for layer in layers:
        if isinstance(layer, Addition):
            first, *others = sorted(layer._branches, key=len)
            parts = [_run(branch, K.copy(), features) for branch in others]
            K = _run(first, K, features)
            for part in parts:
                K += part
        elif isinstance(layer, Affine):
            apply_affine(layer, *_flat(K))
        elif not isinstance(layer, SpatialAxes):
            K = _with_features(layer, K, *features(layer, K[0]))
            if isinstance(layer, GlobalSelfAttention):
                K = _run((layer._readout,), K, features)
    return K


def _with_features(layer: Layer, K: Array, left: Array, right: Array) -> Array:
    if isinstance(layer, Activation):
        q, r = (np.broadcast_to(each, K.shape[1:]) for each in (left[:, :, None], right[:, None]))
        apply_dual(layer, q.flatten(), r.flatten(), *_flat(K))
    elif isinstance(layer, LayerNorm):
        # An infinite variance must give NaN, and not zeros that hide it.
        a, b = ((each + VARIANCE_FLOOR) ** -0.5 + 0 * each for each in (left, right))
        K *= a[:, :, None] * b[:, None]
    else:
        if isinstance(layer, GlobalSelfAttention):
            K[1:] += K[0]  # The values' own weights.
        K = left @ K @ right.mT
    return K


def _flat(K: Array) -> tuple[Array, Array | None]:
    return K[0].reshape(-1), K[1].reshape(-1) if len(K) > 1 else None
