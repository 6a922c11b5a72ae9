"""The layer-by-layer recursion of a dense ReLU network's kernel, on t = 1 − cos θ.

The NTK sums, over the trainable layers, each one's covariance carried through the ReLU gates above
it. The NNGP has only the last term. Everything is divided by the two rows' norms, so that depth can
neither overflow nor underflow it.

`build_table` tabulates the recursion, so that depth costs nothing. With no biases, or on rows of
one length, the kernel is the two norms times a function of t = ±(1 − |cos θ|). That function has a
square-root cusp at 0, but is smooth within each factor of two, at any depth. So every octave is cut
into pieces of degree five, and the bits of t say which piece it is in, and where.
"""

import math
from functools import lru_cache

import numpy as np

from tangentkit._base.arrays import Array, spans
from tangentkit._kernels.fused.arccos import angle_and_closing
from tangentkit._kernels.fused.jit import compiled, inlined, use_widest_vectors

# The first 6 of a float's 52 fraction bits pick one of 64 pieces, enough for an error near 1e-15.
_OFFSET_BITS = 46
_PIECE_LENGTH = 2**_OFFSET_BITS
# A smaller t than the first is an angle below 1e-19, which changes no digit of a kernel.
_FIRST, _LAST = np.array([2.0**-128, 1.0]).view(np.int64).tolist()
_PIECES = (_LAST - _FIRST) // _PIECE_LENGTH + 1
# Chebyshev–Lobatto nodes include both ends, so the table is continuous.
_NODES = np.rint((1 - np.cos(np.pi * np.arange(6) / 5)) / 2 * _PIECE_LENGTH).astype(np.int64)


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


@compiled
def look_up(tile: Array, table: Array, left: Array, right: Array) -> None:
    """Turn a tile of t into the kernel, in place. `left` and `right` scale the result."""
    width = tile.shape[1]
    offsets, indices = np.empty(width), np.empty(width, np.uint64)
    for i in range(tile.shape[0]):
        row, scale = tile[i], left[i]
        # The first loop vectorises, and the second cannot.
        for j in range(width):
            bits = np.float64(row[j]).view(np.int64)
            place = min(max(bits & (2**63 - 1), _FIRST), _LAST) - _FIRST
            offsets[j] = np.float64(place & (_PIECE_LENGTH - 1))
            indices[j] = (place >> _OFFSET_BITS) + (_PIECES if bits < 0 else 0)
        for j in range(width):
            x, k = offsets[j], indices[j]
            high = (table[k, 5] * x + table[k, 4]) * x + table[k, 3]
            value = ((high * x + table[k, 2]) * x + table[k, 1]) * x + table[k, 0]
            row[j] = value * (scale * right[j])


@lru_cache(maxsize=32)
def build_table(trainable: tuple[float, ...], mix: tuple[float, ...] | None = None) -> Array:
    """Return each piece's coefficients, lowest power first: acute angles, then obtuse ones.

    `mix` is the flattened one that all rows share (see `recurse`), or None without biases.
    """
    layers = np.reshape(mix or (1.0, 0.0) * (len(trainable) - 1), (-1, 2))
    table = np.empty((2, _PIECES, len(_NODES)))
    degrees = np.arange(1, len(_NODES))
    powers = (_NODES[1:, None] / _PIECE_LENGTH) ** degrees
    for pieces in spans(_PIECES, 512):
        starts = _FIRST + _PIECE_LENGTH * np.arange(pieces.start, pieces.stop)
        one_minus_cos = (starts[:, None] + _NODES).view(np.float64)
        for side, signed in zip(table, (one_minus_cos, -one_minus_cos), strict=True):
            values = _by_recursion(signed, trainable, layers)
            side[pieces, 0] = values[:, 0]
            slopes = np.linalg.solve(powers, (values[:, 1:] - values[:, :1]).T).T
            side[pieces, 1:] = slopes / float(_PIECE_LENGTH) ** degrees
    return table.reshape(-1, len(_NODES))


def _by_recursion(one_minus_cos: Array, trainable: tuple[float, ...], mix: Array) -> Array:
    height, width = -(-one_minus_cos.size // 64), 64
    tile = np.resize(one_minus_cos, (height, width))
    down, across = np.tile(mix, (height, 1, 1)), np.tile(mix[..., None], width)
    recurse(tile, np.array(trainable), down, across, np.ones(height), np.ones(width))
    return tile.reshape(-1)[: one_minus_cos.size].reshape(one_minus_cos.shape)
