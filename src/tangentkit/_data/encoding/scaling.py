"""Standardising many numeric columns at once, without their rounding and fill values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tangentkit._base.arrays import Array, spans

_CELLS_AT_ONCE = 2**18
_TINY_EXPONENT = -40  # About 1e-12.
_MIN_ROWS_FOR_RANGE = 20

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


@dataclass(frozen=True, eq=False)
class Scaling:
    """A column becomes (x / 2**exponent − anchor − mean) / std, or zero where missing.

    The exponent keeps squares from overflowing, and the anchor takes a large offset away
    without rounding. `std` is zero for a constant column. `missing` is the fraction of NaN.
    A cell larger in size than `limit` is a fill value, and counts as missing. `low` and `high`
    are the extremes in training, which older models and those of a few rows lack.
    """

    sources: Array
    exponent: Array
    anchor: Array
    mean: Array
    std: Array
    missing: Array
    limit: Array | None = None
    low: Array | None = None
    high: Array | None = None

    @classmethod
    def fit(cls, sources: Array, values: Array, weights: Array) -> Scaling:
        """Fit the columns of `values`, leaving out those that would give no output."""
        blocks = spans(len(sources), max(_CELLS_AT_ONCE // len(values), 16)) or [slice(0, 0)]
        limit = fill_limits(values)
        parts = [_moments(_without_fills(values[:, at], limit[at]), weights) for at in blocks]
        exponent, anchor, mean, std, missing, low, high = map(
            np.concatenate, zip(*parts, strict=True)
        )
        kept = (std > 0) | ((missing > 0) & (missing < 1))
        fields = {"limit": limit} if (limit < NO_LIMIT).any() else {}
        fields |= {"low": low, "high": high} if weights.sum() >= _MIN_ROWS_FOR_RANGE else {}
        return cls(
            *(field[kept] for field in (sources, exponent, anchor, mean, std, missing)),
            **{name: field[kept] for name, field in fields.items()},
        )

    def without_fills(self, values: Array) -> Array:
        return values if self.limit is None else _without_fills(values, self.limit)

    def standardise(self, values: Array) -> Array:
        """Return the columns that vary. A value far beyond those in training may overflow."""
        varies = slice(None) if self.std.all() else self.std > 0
        with np.errstate(over="ignore"):
            scores = values[:, varies] * np.ldexp(1.0, -self.exponent[varies])
            scores -= self.anchor[varies]
            scores -= self.mean[varies]
            scores /= self.std[varies]
        # A tiny column may be rounding about zero, which other arithmetic makes far larger.
        if (tiny := self.exponent[varies] <= _TINY_EXPONENT).any():
            scores[tiny & (np.abs(scores) > FILL_DISTANCE) & (np.abs(values[:, varies]) < 1)] = 0
        scores[np.isnan(scores)] = 0
        return scores

    def mark_missing(self, values: Array) -> Array:
        """Return centred indicators, unscaled so that a rare missing cell is no outlier."""
        marked = self.missing > 0
        return np.isnan(values[:, marked]) - self.missing[marked]


def weighted_sum(values: Array, weights: Array) -> Array:
    """Sum rows of values within ±1, to the same bits in any order and for repeats as for weights.

    Each value is cut into two pieces of 26 bits, whose sums are exact for whole weights that
    total less than 2**27.
    """
    rest = values * 2.0**26
    high = np.rint(rest)
    rest -= high
    rest *= 2.0**26
    return (weights @ high + weights @ np.rint(rest, out=rest) / 2.0**26) / 2.0**26


def _without_fills(values: Array, limit: Array) -> Array:
    return np.where(np.abs(values) > limit, np.nan, values) if (limit < NO_LIMIT).any() else values


def _moments(values: Array, weights: Array) -> tuple[Array, ...]:
    absent = np.isnan(values)
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    empty = np.isnan(low)
    low[empty] = high[empty] = 0
    exponent = np.maximum(np.frexp(np.maximum(-low, high))[1], -1022)
    shrink = np.ldexp(1.0, -exponent)
    anchor = low * shrink + 0.0  # Adding zero makes -0.0 the same as 0.0.
    width = np.ldexp(1.0, np.frexp(high * shrink - anchor)[1])
    missing = weights @ absent if absent.any() else np.zeros(len(low))
    present = np.where(empty, 1, weights @ ~absent if missing.any() else weights.sum())

    unit = values * shrink
    unit -= anchor
    unit /= width
    unit[absent] = 0
    mean = weighted_sum(unit, weights) / present
    unit -= mean
    unit[absent] = 0
    std = np.sqrt(weighted_sum(np.square(unit, out=unit), weights) / present)
    std[is_constant(values, low, high)] = 0
    fraction = np.where(empty, 1, missing / (missing + present))
    return exponent, anchor, mean * width, std * width, fraction, low + 0.0, high + 0.0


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
