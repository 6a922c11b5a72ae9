"""Standardising many numeric columns at once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tangentkit._base.arrays import Array, spans
from tangentkit._data.encoding.artefacts import FILL_DISTANCE, NO_LIMIT, fill_limits, is_constant

_CELLS_AT_ONCE = 2**18
_TINY_EXPONENT = -40  # About 1e-12.


@dataclass(frozen=True, eq=False)
class Scaling:
    """A column becomes (x / 2**exponent − anchor − mean) / std, or zero where missing.

    The exponent keeps squares from overflowing, and the anchor takes a large offset away
    without rounding. `std` is zero for a constant column. `missing` is the fraction of NaN.
    A cell larger in size than `limit` is a fill value, and counts as missing.
    """

    sources: Array
    exponent: Array
    anchor: Array
    mean: Array
    std: Array
    missing: Array
    limit: Array | None = None

    @classmethod
    def fit(cls, sources: Array, values: Array, weights: Array) -> Scaling:
        """Fit the columns of `values`, leaving out those that would give no output."""
        blocks = spans(len(sources), max(_CELLS_AT_ONCE // len(values), 16)) or [slice(0, 0)]
        limit = fill_limits(values)
        parts = [_moments(_without_fills(values[:, at], limit[at]), weights) for at in blocks]
        exponent, anchor, mean, std, missing = map(np.concatenate, zip(*parts, strict=True))
        kept = (std > 0) | ((missing > 0) & (missing < 1))
        fields = [field[kept] for field in (sources, exponent, anchor, mean, std, missing, limit)]
        return cls(*(fields if (limit < NO_LIMIT).any() else fields[:-1]))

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
    return exponent, anchor, mean * width, std * width, fraction
