"""A tile times a few vectors, from both sides. Vectors are rows, which is quickest."""

import math

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._kernels.fused.jit import IS_COMPILING, compiled
from tangentkit._kernels.fused.product_blocks import REGISTER_BYTES, add_rows, dot_rows

# BLAS copies the tile for each side before it starts. That pays only for more vectors than this,
# and it has a loop of its own for one.
_MAX_FUSED = 25
# More would not fit in the sixteen registers of AVX2.
_MAX_GROUP = 5
# Rows that both sides use while they are in cache.
_STRIP = 8


def multiply_both_sides(tile: Array, left: Array, right: Array) -> tuple[Array, Array]:
    """Return `left @ tile` and `right @ tile.T`."""
    fills_registers = tile.flags.c_contiguous and tile[0].nbytes >= REGISTER_BYTES
    if IS_COMPILING and fills_registers and 1 < len(left) <= _MAX_FUSED:
        groups = math.ceil(len(left) / _MAX_GROUP)
        return _in_one_pass(tile, left.copy(), right.copy(), (0,) * math.ceil(len(left) / groups))
    return left @ tile, right @ tile.T


@compiled
def _in_one_pass(
    tile: Array, left: Array, right: Array, members: tuple[int, ...]
) -> tuple[Array, Array]:
    group = len(members)
    (height, width), count, lanes = tile.shape, len(left), REGISTER_BYTES // tile.itemsize
    groups, chunks, whole = -(-count // group), -(-width // (2 * lanes)) * 2, width // lanes
    # A chunk that steps back has its own columns in its last lanes, and zeros before them.
    back = lanes - width % lanes
    scales = np.zeros((groups, height, group), tile.dtype)
    sums = np.empty_like(scales)
    size = groups * chunks * group * lanes
    raw = np.zeros(2 * size + lanes, tile.dtype)
    skip = -np.intp(raw.ctypes.data) % REGISTER_BYTES // tile.itemsize
    aligned = raw[skip : skip + 2 * size].reshape(2, groups, chunks, group, lanes)
    vectors, added = aligned[0], aligned[1]
    for k in range(count):
        g, member = divmod(k, group)
        for i in range(height):
            scales[g, i, member] = left[k, i]
        for chunk in range(whole + (back < lanes)):
            shift = back * (chunk == whole)
            for lane in range(shift, lanes):
                vectors[g, chunk, member, lane] = right[k, chunk * lanes + lane - shift]

    pace = -(-2 * lanes // groups)
    for start in range(0, height, _STRIP):
        stop, ahead = min(start + _STRIP, height), (start + _STRIP) * width
        for g in range(groups):
            own_scales, own_sums, own_vectors, own_added = scales[g], sums[g], vectors[g], added[g]
            for i in range(start, stop, 2):
                rows = i, min(i + 1, stop - 1)
                dot_rows(tile, own_vectors, own_sums, members, rows, (ahead, pace))
                ahead += 2 * width // groups
            for chunk in range(0, chunks, 2):
                add_rows(tile, own_scales, own_added, members, chunk, start, stop)

    down, across = np.empty_like(right), np.empty_like(left)
    for k in range(count):
        g, member = divmod(k, group)
        for i in range(height):
            across[k, i] = sums[g, i, member]
        for chunk in range(whole + (back < lanes)):
            shift = back * (chunk == whole)
            for lane in range(shift, lanes):
                down[k, chunk * lanes + lane - shift] = added[g, chunk, member, lane]
    return down, across
