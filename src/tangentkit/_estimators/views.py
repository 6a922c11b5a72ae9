"""Ways to present a table's encoded columns to a kernel, and which columns deserve weight."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.special import chdtri

from tangentkit._base.arrays import Array
from tangentkit._estimators.state import State, array_entry, entry, require
from tangentkit._solvers.rows import Rows

MAX_STEPS = 8
# Whitening amplifies no direction as if it had less than this fraction of the mean variance.
_VARIANCE_FLOOR = 0.05
# The chance that any column at all gets a weight when the targets are noise. Relevance sees every
# target, so whatever chance contributes to it would flatter leave-one-out.
_FALSE_ALARM_RATE = 0.01


@dataclass(frozen=True)
class Columns:
    """For each output of a table's encoder, the column it came from and whether it is a measure."""

    sources: Array
    is_continuous: Array

    @property
    def owners(self) -> Array:
        """Numbers the outputs: a measure alone, and the indicators of one column together."""
        keys = np.where(self.is_continuous, -1 - np.arange(len(self.sources)), self.sources)
        return np.unique(keys, return_inverse=True)[1]


@dataclass(frozen=True, eq=False)
class View:
    """Feature j is (clip(X[:, columns[j]], lows[j], highs[j]) − means[j]) · gains[j].

    The features are then multiplied by `mixing`, if there is one.
    """

    name: str
    columns: Array
    lows: Array
    highs: Array
    means: Array
    gains: Array
    mixing: Array | None = None

    def __call__(self, X: Array) -> Array:
        features = X[:, self.columns].astype(np.float64, copy=False)
        np.clip(features, self.lows, self.highs, out=features)
        features -= self.means
        features *= self.gains
        return features if self.mixing is None else features @ self.mixing

    def normalised(self, rows: Rows) -> View:
        """Centre the features, and give the rows a mean squared norm of one."""
        means = rows.proportions @ np.clip(rows.X[:, self.columns], self.lows, self.highs)
        centred = replace(self, means=means)
        features = centred(rows.X)
        norm = np.sqrt(rows.proportions @ np.einsum("ij,ij->i", features, features)) or 1.0
        return replace(centred, gains=self.gains / norm)

    def weighted(self, name: str, column_weights: Array, rows: Rows) -> View:
        gains = self.gains * np.sqrt(column_weights[self.columns])
        return replace(self, name=name, gains=gains).normalised(rows)

    def to_state(self) -> State:
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: State, sample_shape: tuple[int, ...]) -> View:
        columns = array_entry(state, "columns")
        require(columns.ndim == len(sample_shape) == 1 and columns.dtype.kind in "iu", "columns")
        require(columns.size and 0 <= columns.min() <= columns.max() < sample_shape[0], "columns")
        parts = {f.name: array_entry(state, f.name, columns.shape) for f in fields(cls)[2:-1]}
        if entry(state, "mixing", np.ndarray | None) is not None:
            parts["mixing"] = array_entry(state, "mixing", 2 * columns.shape)
        return cls(entry(state, "name", str), columns, **parts)


def standardised(rows: Rows, reach: float) -> View:
    """The columns, each cut off at `reach` times its range beyond the training rows."""
    lows, highs, d = rows.X.min(axis=0), rows.X.max(axis=0), rows.X.shape[1]
    margins = reach * (highs - lows)
    view = View("standardised", np.arange(d), lows - margins, highs + margins, lows, np.ones(d))
    return view.normalised(rows)


def whitened(view: View, rows: Rows) -> View:
    """Undo correlations, so that the differences between similar columns can be seen."""
    # Weights often follow the labels. A heavy row would shrink its own directions, and so carry its
    # label into its features, where leaving it out cannot remove it.
    features = view(rows.X)
    features = (features - features.mean(axis=0)) / np.sqrt(len(rows))
    variances, axes = np.linalg.eigh(features.T @ features)
    mixing = axes / np.sqrt(variances + _VARIANCE_FLOOR / len(variances)) @ axes.T
    return replace(view, name="whitened", mixing=mixing).normalised(rows)


def steps(rows: Rows) -> View:
    """Cut each column into ramps between its quantiles: a thermometer code, if it has few values.

    Squared distance then grows with the difference in rank, so skew and outliers do not count, and
    a kernel can fit each column's own shape. The view is not yet normalised.
    """
    proportions = rows.proportions
    knots = [_knots(column, proportions) for column in rows.X.T]
    counts = np.array([len(column) - 1 for column in knots])
    columns = np.repeat(np.arange(len(knots)), counts)
    lows = np.concatenate([column[:-1] for column in knots])
    highs = np.concatenate([column[1:] for column in knots])
    return View("steps", columns, lows, highs, lows, 1 / (highs - lows) / np.sqrt(counts[columns]))


def _knots(column: Array, proportions: Array) -> Array:
    # The columns are standardised, so a finer difference than this is rounding.
    values, places = np.unique(column.astype(np.float64).round(9), return_inverse=True)
    if len(values) <= MAX_STEPS + 1:
        return values
    # Half by rows and half by distinct values, or a column of mostly zeros would get one step.
    ranks = np.cumsum(np.bincount(places, proportions) + 1 / len(values)) / 2
    inner = np.searchsorted(ranks, np.arange(1, MAX_STEPS) / MAX_STEPS - 1e-9)
    return values[sorted({0, *inner.tolist(), len(values) - 1})]


def relevance(rows: Rows, units: Array, ramps: View, columns: Columns) -> Array:
    """Return each column's explained variance, less the most that chance would give, or zero.

    `units` scales the targets. The indicators of one categorical column are tested together.
    """
    proportions = rows.proportions
    roots = np.sqrt(proportions)[:, None]
    targets = (rows.Y - rows.Y[0]) / units
    targets = roots * (targets - proportions @ targets)
    row_variances = np.square(targets).sum(axis=1)
    if row_variances.sum() < 1e-24:
        return np.zeros(len(columns.sources))
    effective_outputs = row_variances.sum() ** 2 / np.square(targets.T @ targets).sum()

    explained, by_chance, freedom = np.zeros((3, len(columns.sources)))
    for column, start, count in zip(
        *np.unique(ramps.columns, return_index=True, return_counts=True), strict=True
    ):
        own = slice(start, start + count)
        features = np.clip(rows.X[:, column, None], ramps.lows[own], ramps.highs[own])
        basis = np.linalg.qr(roots * (features - proportions @ features))[0]
        explained[column] = np.square(basis.T @ targets).sum()
        # Each row's own variance, so that heavy tails and heavy weights are not taken for signal.
        by_chance[column] = np.square(basis).sum(axis=1) @ row_variances
        freedom[column] = count * effective_outputs

    groups = columns.owners
    surplus = np.bincount(groups, explained).astype(np.float64)
    degrees = np.maximum(np.bincount(groups, freedom), 1)
    ratios = chdtri(degrees, _FALSE_ALARM_RATE / len(degrees)) / degrees
    surplus -= ratios * np.bincount(groups, by_chance)
    return np.maximum(surplus, 0)[groups]
