"""Dense stacks whose activations are all ReLU-like, on angles so that close rows keep their digits.

A pair's state is t = 1 − cos θ, in [0, 2], and its tangent kernel over its two norms.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._kernels.blocks import Prepared
from tangentkit._kernels.fused.arccos import angle_and_closing
from tangentkit._kernels.fused.dense import DenseKernel
from tangentkit._kernels.fused.jit import compiled, use_widest_vectors
from tangentkit._kernels.fused.relu_recursion import add_bias
from tangentkit._layers.activations import Activation, Rectifier
from tangentkit._layers.combinators import Residual
from tangentkit._layers.dense import Affine, affine_layers
from tangentkit._layers.norm import VARIANCE_FLOOR, LayerNorm
from tangentkit._layers.stack import Stack, walk


class RectifiedKernel(DenseKernel):
    """In prepared rows, the norms are those at the output and the variances give way to mixes.

    A mix holds the parts of a row's norm that come from each of two independent terms: an affine
    layer's input and its bias, or a Residual's input and its branch.
    """

    @property
    def _applies(self) -> bool:
        activations = (layer for layer in walk(self.layers) if isinstance(layer, Activation))
        return all(isinstance(layer, Rectifier) for layer in activations) and all(
            layer._init_std == 1 for layer in affine_layers(self.layers)
        )

    def _prepare(self, X: Array, dtype: np.dtype[Any]) -> Prepared:
        rows, factors, norms, diagonal, _ = super()._prepare(X, dtype)
        mixes: list[Array] = []
        with np.errstate(over="ignore", invalid="ignore"):  # The diagonal's check reports it.
            norms = _carry_norms(self.layers, norms, mixes)
        return rows, factors, norms, diagonal, np.stack(mixes, axis=1)

    def _spread(self, right: Prepared, height: int) -> Prepared:
        return right[2], np.ascontiguousarray(right[4].transpose(1, 2, 0))

    def _strip(self, one_minus_cos: Array, left: Prepared, across: Prepared) -> Array:
        one_minus_cos = np.where(np.signbit(one_minus_cos), 2 + one_minus_cos, one_minus_cos)
        tangent = np.zeros(one_minus_cos.shape)
        mixes = zip(np.ascontiguousarray(left[4].transpose(1, 2, 0)), across[1], strict=True)
        _carry_pairs(self.layers, one_minus_cos, tangent, mixes)
        kernel: Array = (tangent if self.tangent else 1 - one_minus_cos) * np.outer(
            left[2], across[0]
        )
        return kernel


def _carry_norms(layers: Stack, norms: Array, mixes: list[Array]) -> Array:
    def add(first: Array, second: Array) -> Array:
        total: Array = np.hypot(first, second)
        mix = np.stack([first, second], axis=1) / total[:, None]
        mixes.append(np.where(total[:, None] > 0, mix, (1.0, 0.0)))
        return total

    for layer in layers:
        if isinstance(layer, Affine):
            norms = add(layer.weight_std * norms, np.full_like(norms, layer.bias_std))
        elif isinstance(layer, Rectifier):
            norms = math.sqrt(layer._mean_square) * norms
        elif isinstance(layer, LayerNorm):
            norms = norms / np.hypot(norms, math.sqrt(VARIANCE_FLOOR))
        elif isinstance(layer, Residual):
            norms = add(norms, _carry_norms(layer.layers, norms, mixes))
    return norms


def _carry_pairs(
    layers: Stack, one_minus_cos: Array, tangent: Array, mixes: Iterator[tuple[Array, Array]]
) -> None:
    for layer in layers:
        if isinstance(layer, Affine):
            _affine(one_minus_cos, tangent, *next(mixes), float(layer._trainable))
        elif isinstance(layer, Rectifier):
            kink = layer._kink / layer._mean_square
            _rectify(one_minus_cos.reshape(-1), tangent.reshape(-1), kink)
        elif isinstance(layer, Residual):
            branch = one_minus_cos.copy(), tangent.copy()
            _carry_pairs(layer.layers, *branch, mixes)
            _join(one_minus_cos, tangent, *next(mixes), *branch)


@compiled
def _affine(
    one_minus_cos: Array, tangent: Array, left: Array, right: Array, trainable: float
) -> None:
    for i in range(one_minus_cos.shape[0]):
        p, q = left[0, i], left[1, i]
        for j in range(one_minus_cos.shape[1]):
            one_minus_cos[i, j] = t = add_bias(one_minus_cos[i, j], p, q, right[0, j], right[1, j])
            tangent[i, j] = tangent[i, j] * (p * right[0, j]) + trainable * (1.0 - t)


@compiled
def _join(
    one_minus_cos: Array,
    tangent: Array,
    left: Array,
    right: Array,
    other_one_minus_cos: Array,
    other: Array,
) -> None:
    for i in range(one_minus_cos.shape[0]):
        p, q = left[0, i], left[1, i]
        for j in range(one_minus_cos.shape[1]):
            weight = q * right[1, j]
            t = add_bias(one_minus_cos[i, j], p, q, right[0, j], right[1, j])
            one_minus_cos[i, j] = t + weight * other_one_minus_cos[i, j]
            tangent[i, j] = tangent[i, j] * (p * right[0, j]) + weight * other[i, j]


@compiled
def _rectify(one_minus_cos: Array, tangent: Array, kink: float) -> None:
    use_widest_vectors()
    for k in range(len(one_minus_cos)):
        t = one_minus_cos[k]
        mirrored = max(min(t, 2.0 - t), 0.0)
        angle, closing = angle_and_closing(mirrored)
        tangent[k] *= 1.0 - kink * (angle if t <= 1 else 1.0 - angle)
        one_minus_cos[k] = (t if t <= 1 else mirrored + (2.0 - kink) * (t - 1.0)) - kink * closing
