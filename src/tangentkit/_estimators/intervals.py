"""Prediction intervals from leave-one-out residuals."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, warn
from tangentkit._base.results import Result
from tangentkit._base.validation import as_positive
from tangentkit._estimators.state import State, shaped_entry

# The errors' size is measured in up to so many ranges of the prediction, of at least so many rows.
_MAX_BINS, _BIN_ROWS = 12, 50
# No range counts as having errors below this fraction of the mean.
_LEAST_SIZE = 0.02


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PredictionInterval(Result):
    """Bounds that hold the target for about `coverage` of new rows.

    `lower`, `upper` and `prediction` have the shape of `predict(X)`.
    """

    lower: Array
    upper: Array
    prediction: Array
    coverage: float


@dataclass(frozen=True, eq=False)
class Spread:
    """How the size of an error varies with the prediction. Each array has a column an output.

    `relative_errors` are the held-out errors, over the size at their own predictions.
    """

    knots: Array
    sizes: Array
    relative_errors: Array

    @classmethod
    def fit(
        cls, predictions: Array, errors: Array, counts: Array, n_distinct: int
    ) -> Spread | None:
        if (bins := min(n_distinct // _BIN_ROWS, _MAX_BINS)) < 2:
            return None
        pairs = zip(predictions.T, errors.T, strict=True)
        curves = np.array([_sizes(*pair, counts, bins, n_distinct) for pair in pairs])
        spread = cls(curves[:, 0].T, curves[:, 1].T, errors)
        return replace(spread, relative_errors=errors / spread(predictions))

    def __call__(self, predictions: Array) -> Array:
        columns = zip(predictions.T, self.knots.T, self.sizes.T, strict=True)
        return np.column_stack([np.interp(*each) for each in columns])

    @classmethod
    def from_state(cls, state: State, shape: tuple[int, ...]) -> Spread:
        knots = shaped_entry(state, "knots", None, shape[1])
        sizes = shaped_entry(state, "sizes", *knots.shape, at_least=math.ulp(0))
        return cls(knots, sizes, shaped_entry(state, "relative_errors", *shape, at_least=0))


def _sizes(
    predictions: Array, errors: Array, counts: Array, bins: int, n_distinct: int
) -> tuple[Array, Array]:
    """Return each range's mean prediction, and its mean error over that of all the rows."""
    errors = errors / (np.average(errors, weights=counts) or 1.0) + _LEAST_SIZE
    places = np.unique(predictions, return_inverse=True)[1]
    totals = np.r_[0, np.cumsum(np.bincount(places, counts))]
    edges = np.linspace(0, totals[-1], bins + 1)

    def means(values: Array) -> Array:  # A row on an edge is shared between its ranges.
        sums = np.r_[0, np.cumsum(np.bincount(places, counts * values))]
        return np.diff(np.interp(edges, totals, sums)) / np.diff(edges)

    logs = np.log(means(errors))
    # Only as much of the differences is kept as chance does not explain.
    noise = np.mean(means(errors**2) / means(errors) ** 2 - 1) * bins / n_distinct
    kept = 1 - noise / spread if (spread := logs.var(ddof=1)) > max(noise, 0) else 0.0
    return np.maximum.accumulate(means(predictions)), np.exp(kept * logs)


def half_widths(errors: Array, counts: Array, coverage: float) -> Array:
    """Return each column's ⌈coverage · (n + 1)⌉-th smallest error, counting rows by `counts`."""
    if as_positive(coverage, "coverage") >= 1:
        raise InputError(f"coverage must be below 1, such as 0.9 for 90%, but is {coverage}.")
    total = counts.sum()
    # The new row is one more among them. The factor forgives rounding, as in 0.9 · 10.
    rank = coverage * (total + 1) * (1 - 1e-12)
    if rank > total:
        warn(
            f"coverage={coverage:g} needs {math.ceil(coverage / (1 - coverage) - 1e-9):,} training "
            f"rows and there were {total:,.0f}, so the interval is infinite. Ask for less coverage."
        )
        return np.full(errors.shape[1], np.inf)
    order = np.argsort(errors, axis=0)
    places = (np.cumsum(counts[order], axis=0)[:-1] < rank).sum(axis=0)
    columns = np.arange(errors.shape[1])
    return errors[order[places, columns], columns]
