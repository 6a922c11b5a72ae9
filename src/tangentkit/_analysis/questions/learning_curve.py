"""The error against the number of training rows: measured up to those at hand, and then fitted."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tangentkit._analysis.questions.extrapolation import error_left
from tangentkit._analysis.questions.refits import Refits
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, warn
from tangentkit._base.progress import task
from tangentkit._base.results import Result, axes_or_new
from tangentkit._base.validation import as_row_counts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MIN_ROWS = 16
# In units of the rows at hand: the sizes that the law is fitted to, and those given by default.
_FITTED, _DEFAULT = np.geomspace(1 / 8, 1, 7), np.geomspace(1 / 8, 8, 7)
# One doubling past the sizes at which the law has been checked.
_GUESS_PAST = 16
# Small subsets differ most and cost least, so a size is drawn until this many rows are fitted.
_ROWS_FITTED, _MAX_DRAWS = 3000, 16
_Z = 1.645  # For a band of 90%.


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LearningCurve(Result):
    """The error on unseen rows against the number of training rows. Its repr is a table.

    Attributes
    ----------
    sizes : ndarray
        As they were asked for.
    error : ndarray
        The share that is wrong, or the mean squared error.
    lower, upper : ndarray
        A band that aims to hold the true error nine times in ten.
    extrapolated : ndarray of bool
        Whether each size is beyond the `n_samples` rows at hand.
    metric : "error_rate" or "mse"
    alpha : float
        The ridge at every size, as given or chosen.
    n_samples : int
    """

    sizes: Array
    error: Array
    lower: Array
    upper: Array
    extrapolated: Array
    metric: str
    alpha: float
    n_samples: int

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the error with its band, dashed where it is extrapolated."""
        ax, order = axes_or_new(ax), np.argsort(self.sizes)
        sizes, error, known = self.sizes[order], self.error[order], np.sum(~self.extrapolated)
        band = self.lower[order], self.upper[order]
        ax.fill_between(sizes, *band, color="C0", alpha=0.15, lw=0, label="90% band")
        if known:
            ax.plot(sizes[:known], error[:known], "o-", color="C0", label="measured", zorder=3)
        if known < len(sizes):
            rest = slice(max(known - 1, 0), None)
            ax.plot(sizes[rest], error[rest], "o--", color="C0", mfc="w", label="extrapolated")
        if sizes[-1] > (far := _GUESS_PAST * self.n_samples):
            ax.axvspan(far, sizes[-1], color="0.5", alpha=0.12, lw=0, label="only a guess")
        ax.set(xscale="log", xlabel="training rows", ylabel=self._name, ylim=(0, None))
        ticks = _spread_out(sizes)
        ax.set_xticks(ticks, [f"{size:,}" for size in ticks])
        ax.set_xticks([], minor=True)
        if self.metric == "error_rate":
            ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        ax.legend()
        return ax

    def __repr__(self) -> str:
        cells = [("rows", self._name, "90% band", "")]
        for size, *figures in zip(self.sizes, self.error, self.lower, self.upper, strict=True):
            error, lower, upper = map(self._text, figures)
            how = "measured" if size <= self.n_samples else "extrapolated"
            guess = ", only a guess" if size > _GUESS_PAST * self.n_samples else ""
            cells.append((f"{size:,}", error, f"{lower} to {upper}", how + guess))
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ("  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in cells)
        return "\n".join(map(str.rstrip, lines))

    @property
    def _name(self) -> str:
        return "error rate" if self.metric == "error_rate" else "mean squared error"

    def _text(self, error: float) -> str:
        return f"{error:.1%}" if self.metric == "error_rate" else f"{error:.3g}"


def as_sizes(sizes: Iterable[int] | None, n: int) -> Array:
    wanted = _multiples(n, _DEFAULT) if sizes is None else as_row_counts(sizes)
    if n < MIN_ROWS and wanted.max() > n:
        raise InputError(
            f"X has {n} row(s), and extrapolating needs at least {MIN_ROWS}. Give sizes up to {n}."
        )
    return wanted


def learning_curve(refits: Refits, sizes: Array, rows_fitted: int = _ROWS_FITTED) -> LearningCurve:
    n, is_rate = refits.problem.n, refits.targets.classes is not None
    beyond, fitted = sizes > n, _multiples(n, _FITTED)
    needed, points = {*sizes[~beyond], *(fitted if beyond.any() else ())}, {}
    with task("Learning curve", len(needed)) as advance:
        for size in needed:
            points[size] = _measure(refits, size, min(math.ceil(rows_fitted / size), _MAX_DRAWS))
            advance(1)
    error, _, margin = np.transpose([points[min(size, n)] for size in sizes])
    below, above = np.zeros((2, len(sizes)))
    if beyond.any():
        errors, squared, _ = np.transpose([points[size] for size in fitted])
        # Half a mistake keeps the logarithm of a perfect score finite.
        left = error_left(fitted / n, squared, errors + is_rate * 0.5 / n, sizes[beyond] / n)
        hopeful, error[beyond], wary = errors[-1] * left
        below[beyond], above[beyond] = error[beyond] - hopeful, wary - error[beyond]
    if sizes.max() > _GUESS_PAST * n:
        warn(
            f"The error at {sizes.max():,} rows is only a guess: that is over {_GUESS_PAST} times "
            f"the {n:,} at hand, and the band may not hold it. Measure again with more rows."
        )
    return LearningCurve(
        sizes=sizes,
        error=error,
        lower=np.maximum(error - np.hypot(margin, below), 0),
        upper=np.minimum(error + np.hypot(margin, above), 1 if is_rate else np.inf),
        extrapolated=beyond,
        metric="error_rate" if is_rate else "mse",
        alpha=refits.alpha,
        n_samples=n,
    )


class _Point(NamedTuple):
    error: float
    squared_error: float
    margin: float


def _measure(refits: Refits, size: int, draws: int) -> _Point:
    """Every size is scored on all rows, with nested subsets, so that their noise is shared."""
    targets, n, rng = refits.targets, refits.problem.n, np.random.default_rng(0)
    subsets = (rng.permutation(n)[:size] for _ in range(draws))
    fits: Iterable[Array] = [refits.left_out] if size == n else map(refits.outputs, subsets)
    errors, squared = np.stack([(targets.errors(f), targets.squared_errors(f)) for f in fits], 1)
    error = errors.mean()
    if targets.classes is None:
        spread = error and error * np.std(errors.mean(axis=0) / error)  # Squares could overflow.
    else:  # Agresti and Coull's rate, under which a perfect score still leaves doubt.
        rate = (n * error + _Z**2 / 2) / (n + _Z**2)
        spread = math.sqrt(rate * (1 - rate))
    return _Point(error, squared.mean(), _Z * spread / math.sqrt(n))


def _spread_out(sizes: Array) -> list[int]:
    """Return those of the ascending sizes whose labels have room on a log axis."""
    kept, least_ratio = [sizes[0]], (sizes[-1] / sizes[0]) ** (1 / 8)
    for size in sizes:
        if size > least_ratio * kept[-1]:
            kept.append(size)
    return kept


def _multiples(n: int, factors: Array) -> Array:
    return np.round(n * factors).astype(np.int64)
