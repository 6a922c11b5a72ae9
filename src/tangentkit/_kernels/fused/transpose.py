"""Copying a tile across the diagonal, which NumPy does several times more slowly."""

from tangentkit._base.arrays import Array
from tangentkit._kernels.fused.jit import compiled


@compiled
def mirror_upper_triangle(tile: Array) -> None:
    for i in range(len(tile)):
        for j in range(i):
            tile[i, j] = tile[j, i]


@compiled
def write_transposed(tile: Array, matrix: Array, top: int, left: int) -> None:
    # A strip of rows at a time, so that the cache lines read stay cached until they are used up.
    height, width = tile.shape
    for start in range(0, height, 128):
        strip = tile[start : start + 128]
        for j in range(width):
            target = matrix[top + j, left + start : left + start + len(strip)]
            for i in range(len(strip)):
                target[i] = strip[i, j]
