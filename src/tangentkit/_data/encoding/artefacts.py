"""What a column of numbers may hold that is no measurement: rounding, and fill values."""

from typing import Any

import numpy as np

from tangentkit._base.arrays import Array

# How many units of rounding a constant may spread over, in each precision. Errors gather near zero,
# so their standard deviation is within an eighth of that. Fine measurements fill their range.
_ROUNDINGS: dict[type[np.floating[Any]], int] = {np.float64: 64, np.float32: 16}
# A difference that should be zero is within these sizes, and has only a few binary digits.
_RESIDUES, _RESIDUE_BITS = (1e-20, 2e-6), 8
# A fill value is at least this large, and this many times the other values' range beyond them.
_MIN_FILL, FILL_DISTANCE = 999, 1e6
# Several different values below this size are amounts, however small the rest of the column.
_MAX_AMOUNT = 1e9
NO_LIMIT = float(np.finfo(np.float64).max)


def is_constant(values: Array, low: Array, high: Array) -> Array:
    """Say which columns are constant but for rounding. `low` and `high` are their extremes."""
    size, constant = np.maximum(-low, high), low == high
    for dtype, roundings in _ROUNDINGS.items():
        info = np.finfo(dtype)
        close = high / 2 - low / 2 <= roundings / 2 * float(info.eps) * size
        close &= ~constant & (size <= info.max)
        cells = np.nan_to_num(values[:, close])
        # Whole numbers are exact, for as long as the precision can count in ones.
        exact = (cells == np.rint(cells)).all(axis=0) & (size[close] <= 2 / info.eps)
        spread = np.nanstd((values[:, close] - low[close]) / size[close], axis=0)
        gathered = spread <= roundings / 8 * float(info.eps)
        constant[close] = (cells == cells.astype(dtype)).all(axis=0) & gathered & ~exact
    small = (_RESIDUES[0] < size) & (size < _RESIDUES[1])
    digits = np.ldexp(np.nan_to_num(values[:, small]), _RESIDUE_BITS - np.frexp(size[small])[1])
    constant[small] |= (digits == np.rint(digits)).all(axis=0)
    return np.asarray(constant)


def fill_limits(values: Array) -> Array:
    """Return for each column the size past which a cell is a fill value, or else `NO_LIMIT`."""
    limits = np.full(values.shape[1], NO_LIMIT)
    large = np.fmax(-np.fmin.reduce(values), np.fmax.reduce(values)) >= _MIN_FILL
    for column in np.flatnonzero(large):
        distinct = np.unique(values[~np.isnan(values[:, column]), column])
        distinct = distinct[np.argsort(np.abs(distinct), kind="stable")]
        sizes = np.abs(distinct)
        with np.errstate(over="ignore"):
            ranges = np.maximum.accumulate(distinct) - np.minimum.accumulate(distinct)
            reach = sizes + FILL_DISTANCE * ranges
        # The measurements are at least half of the distinct values, and differ by over rounding.
        ends = (ranges > 1e-12 * sizes) & (2 * np.arange(1, len(sizes) + 1) >= len(sizes))
        ends = ends[:-1] & (sizes[1:] > reach[:-1]) & (sizes[1:] >= _MIN_FILL)
        ends &= sizes[1:] >= sizes.max(where=sizes < _MAX_AMOUNT, initial=0)
        if ends.any():
            limits[column] = reach[np.argmax(ends)]
    return limits
