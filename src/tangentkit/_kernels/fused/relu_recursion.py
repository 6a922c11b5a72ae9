"""The layer-by-layer recursion of a dense ReLU network's kernel, on t = 1 − cos θ.

The NTK sums, over the trainable layers, each one's covariance carried through the ReLU gates above
it. The NNGP has only the last term. Everything is divided by the two rows' norms, so that depth can
neither overflow nor underflow it.
"""

import math

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._kernels.fused.arccos import angle_and_closing
from tangentkit._kernels.fused.jit import compiled, inlined, use_widest_vectors


@compiled
def carry_norms(norms: Array, gains: Array, biases: Array) -> tuple[Array, Array]:
    """From each row's norm after the first layer, return its last, and its mix for `recurse`."""
    final, mix = np.empty(len(norms)), np.empty((len(norms), len(gains) - 1, 2))
    for i in range(len(norms)):
        norm = norms[i]
        for layer in range(1, len(gains)):
            signal = gains[layer] * norm
            norm = math.hypot(signal, biases[layer])
            mix[i, layer - 1, 0] = signal / norm if norm else 1.0
            mix[i, layer - 1, 1] = biases[layer] / norm if norm else 0.0
        final[i] = norm
    return final, mix


@inlined
def add_bias(t: float, p: float, q: float, other_p: float, other_q: float) -> float:
    """Return 1 − cos θ after a bias, given each row's (p, q) as in `recurse`."""
    return p * other_p * t + ((p - other_p) ** 2 + (q - other_q) ** 2) / 2


@compiled
def recurse(
    tile: Array, trainable: Array, left_mix: Array, right_mix: Array, left: Array, right: Array
) -> None:
    """Turn a tile from `signed_one_minus_cos` into the kernel, in place.

    `left_mix[i, l]` and `right_mix[l, :, j]` hold (p, q): the parts of a row's norm after layer
    l + 1 that come from its input and from its bias. `left` and `right` scale the result.
    """
    use_widest_vectors()
    width = tile.shape[1]
    one_minus_cos, kernel = np.empty(width), np.empty(width)
    for i in range(tile.shape[0]):
        row = tile[i]
        weight = trainable[0]
        for j in range(width):
            kernel[j] = weight * math.copysign(1.0 - abs(row[j]), row[j])
        for layer in range(len(trainable) - 1):
            p, q, weight = left_mix[i, layer, 0], left_mix[i, layer, 1], trainable[layer + 1]
            right_p, right_q = right_mix[layer, 0], right_mix[layer, 1]
            if layer == 0:
                # Only the inputs can be at an obtuse angle, which mirrors the acute one.
                for j in range(width):
                    t: float = np.float64(abs(row[j]))
                    angle, closing = angle_and_closing(t)
                    acute = math.copysign(1.0, row[j]) > 0
                    gate = 1.0 - angle if acute else angle
                    t = t - closing if acute else 1.0 - closing
                    one_minus_cos[j] = add_bias(t, p, q, right_p[j], right_q[j])
                    kernel[j] = kernel[j] * gate * (p * right_p[j]) + weight * (
                        1.0 - one_minus_cos[j]
                    )
            else:
                for j in range(width):
                    angle, closing = angle_and_closing(one_minus_cos[j])
                    t = add_bias(one_minus_cos[j] - closing, p, q, right_p[j], right_q[j])
                    kernel[j] = kernel[j] * (1.0 - angle) * (p * right_p[j]) + weight * (1.0 - t)
                    one_minus_cos[j] = t
        scale = left[i]
        for j in range(width):
            row[j] = kernel[j] * (scale * right[j])
