"""Angles between rows, to full precision even when the rows nearly coincide.

An angle is held as a signed `one_minus_cos`: 1 − |cos θ|, carrying the sign of cos θ.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from tangentkit._base.arrays import Array, read_only
from tangentkit._kernels.fused.jit import compiled, compiled_sum

# Rows, and the factor that brings each to unit length. Leaving it unapplied saves copying them.
Directions: TypeAlias = tuple[Array, ...]

# Products of rows with lengths between these keep their digits, even in float32.
_SHORTEST, _LONGEST = 1e-10, 1e10
# Below this, 1 − |cos θ| has lost two digits to cancellation and is recomputed from a difference.
_CLOSE = 1e-2
# When over this fraction of the sampled pairs is close, centring the rows beats recomputing them.
_CROWDED = 1 / 32
_SAMPLED_PAIRS = 32


def split_rows(X: Array, dtype: np.dtype[Any]) -> tuple[Directions, Array]:
    """Return the rows' directions, which may share memory with `X`, and their norms."""
    with np.errstate(over="ignore"):
        rows = read_only(np.require(X, dtype, ("C", "ALIGNED")))
        norms = _lengths(rows)
        if np.all((norms > _SHORTEST) & (norms < _LONGEST)):
            return (rows, 1 / norms), norms
        rows = X.astype(np.float64, order="C")
    norms = normalise_rows(rows)
    return (read_only(rows.astype(dtype, copy=False)), np.ones(len(rows))), norms


def signed_one_minus_cos(left: Directions, right: Directions) -> Array:
    """Return 1 − |cos θ|, with the sign of cos θ, for each pair of rows and in their dtype."""
    if not _is_crowded(left, right):
        tile: Array = left[0] @ right[0].T
        _from_products(tile, left, right)
        return tile
    # Uncentred data crowds around one direction. Measured from there, products keep their digits.
    rows, factors = (part[:: len(part) // 16 + 1] for part in right)
    centre = factors @ rows / len(rows)
    left_offsets, left_sizes = _offsets(left, centre)
    offsets, sizes = (left_offsets, left_sizes) if right[0] is left[0] else _offsets(right, centre)
    tile = left_offsets @ offsets.T
    _from_centred_products(tile, left, right, left_sizes, sizes)
    return tile


@compiled_sum
def _sum_of_squares(row: Array) -> float:
    total = 0.0
    for k in range(len(row)):
        total += row[k] * row[k]
    return total


@compiled
def _lengths(rows: Array) -> Array:
    lengths = np.empty(len(rows))
    for i in range(len(rows)):
        lengths[i] = math.sqrt(_sum_of_squares(rows[i]))
    return lengths


@compiled
def normalise_rows(rows: Array) -> Array:
    """Scale float64 rows to unit length in place, and return their norms. Zero rows stay zero."""
    norms = np.empty(len(rows))
    for i in range(len(rows)):
        row = rows[i]
        squares, rescale = _sum_of_squares(row), 1.0
        if not 1e-200 < squares < 1e200:
            # A power of two changes no digit, and brings the squares back into range.
            rescale = 2.0**600 if squares < 1 else 2.0**-600
            for k in range(len(row)):
                row[k] *= rescale
            squares = _sum_of_squares(row)
        length = math.sqrt(squares)
        norms[i] = length / rescale
        inverse = 1 / length if length > 0 else 0.0
        for k in range(len(row)):
            row[k] *= inverse
    return norms


@compiled_sum
def _squared_distance(u: Array, v: Array, multiple: float) -> float:
    total = 0.0
    for k in range(len(u)):
        difference = u[k] - multiple * v[k]
        total += difference * difference
    return total


@compiled
def _by_difference(left: Directions, i: int, right: Directions, j: int, sign: float) -> float:
    """Return 1 − sign · cos θ from the rows' difference, in which nothing cancels."""
    factor = left[1][i]
    return _squared_distance(left[0][i], right[0][j], sign * right[1][j] / factor) * factor**2 / 2


@compiled
def _recompute_zeros(row: Array, left: Directions, i: int, right: Directions) -> None:
    """Recompute each entry of row `i` that lost its digits, which a signed zero marks."""
    for j in range(len(row)):
        if row[j] == 0:
            sign = math.copysign(1.0, row[j])
            row[j] = sign * _by_difference(left, i, right, j, sign)


@compiled
def _is_crowded(left: Directions, right: Directions) -> bool:
    """Guess whether many pairs are close. A wrong guess costs time, not digits."""
    height, width = len(left[0]), len(right[0])
    if height * width < 8 * _SAMPLED_PAIRS:
        return False
    close = 0
    for k in range(_SAMPLED_PAIRS):
        i, j = k * 7919 % height, (k * 104_729 + 1) % width  # Primes scatter the pairs.
        close += _by_difference(left, i, right, j, 1.0) < _CLOSE
    return close > _CROWDED * _SAMPLED_PAIRS


@compiled
def _from_products(tile: Array, left: Directions, right: Directions) -> None:
    factors = right[1]
    for i in range(tile.shape[0]):
        row, factor, close = tile[i], left[1][i], 0
        for j in range(len(row)):
            one_minus_cos = 1.0 - abs(row[j]) * (factor * factors[j])
            close += one_minus_cos < _CLOSE
            row[j] = math.copysign(0.0 if one_minus_cos < _CLOSE else one_minus_cos, row[j])
        if close:
            _recompute_zeros(row, left, i, right)


@compiled
def _offsets(directions: Directions, centre: Array) -> tuple[Array, Array]:
    """Return the unit rows less the centre, and half of their squared lengths."""
    rows, factors = directions
    offsets, sizes = np.empty(rows.shape, rows.dtype), np.empty(len(rows))
    for i in range(len(rows)):
        row, factor, offset = rows[i], factors[i], offsets[i]
        for k in range(len(row)):
            offset[k] = factor * row[k] - centre[k]
        sizes[i] = _sum_of_squares(offset) / 2
    return offsets, sizes


@compiled
def _from_centred_products(
    tile: Array, left: Directions, right: Directions, left_sizes: Array, right_sizes: Array
) -> None:
    for i in range(tile.shape[0]):
        row, left_size, close = tile[i], left_sizes[i], 0
        for j in range(len(row)):
            size = left_size + right_sizes[j]
            distance = size - row[j]
            one_minus_cos = min(distance, 2.0 - distance)
            lost = one_minus_cos < _CLOSE * (size if distance < 1 else 1.0)
            close += lost
            row[j] = math.copysign(0.0 if lost else one_minus_cos, 1.0 - distance)
        if close:
            _recompute_zeros(row, left, i, right)
