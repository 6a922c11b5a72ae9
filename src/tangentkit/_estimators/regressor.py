"""The regressor."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from tangentkit._base.arrays import Array, column_units
from tangentkit._base.validation import as_columns, as_flag
from tangentkit._base.weights import row_counts
from tangentkit._estimators.base import NTKEstimator
from tangentkit._estimators.intervals import PredictionInterval, Spread, half_widths
from tangentkit._estimators.state import State, shaped_entry
from tangentkit._estimators.targets import read_numbers


class NTKRegressor(RegressorMixin, NTKEstimator):  # type: ignore[misc]
    """Predict numbers as an infinitely wide network would, with no tuning.

    Parameters
    ----------
    model : Architecture or None
        None chooses or blends architectures by leave-one-out on the training rows.
    kernel : "ntk" or "nngp"
        With `model=None`, "ntk" considers both kinds.
    alpha : float or "auto"
        The ridge, as in K + αI. 0 interpolates (eq. 17), and "auto" is chosen by leave-one-out.
    solver : "auto", "exact", "cg", "nystrom" or a solver object
        "auto" takes the faster of "exact" and "cg" that fits in memory, and never approximates.
        The objects are `Exact`, `ConjugateGradients`, `Nystrom` and `dask.Distributed`.
    preprocess : "auto" or None
        "auto" imputes, encodes and scales X, and centres the target. None leaves both as given.
    dtype : "float64" or "float32"
    tol : float or None
        The relative residual for "cg". None means 1e-6 in float64 and 1e-3 in float32.
    max_bytes : float or None
        The budget for working memory. None means half of what is free.
    n_jobs : int or None
        The most threads to use. None means as many as BLAS is allowed, and -1 every core.
    random_state : int, NumPy generator or None
        Draws Nyström's centres and the preconditioner's rows. None makes the same draw each time.
    device : str, torch.device or None
        Where PyTorch forms the kernels and solves, such as "cuda". A saved model does not keep it.

    Attributes
    ----------
    held_out_rows_ : ndarray
        The numbers of the training rows that were scored: all of them for the exact solver, and
        otherwise a sample if there are many.
    loo_predictions_ : ndarray shaped like `y[held_out_rows_]`
        The prediction for each of those, without it or any row identical to it; or with `groups`,
        without its group.
    loo_score_ : float
        Their R², averaged over the outputs.
    members_ : tuple of BlendMember
        The blended predictors.
    model_, alpha_
        Those of the member with the largest share.
    solver_ : "exact", "cg" or "nystrom"
    residual_, n_iter_
        After "cg", the members' largest true relative residual and most iterations. Otherwise None.
    columns_ : list of ColumnReading, or None
        How each column of a table was read.
    n_features_in_, feature_names_in_
    """

    _task = "regression"

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit to y of shape (n,) or (n, k). A whole weight equals that many repeats of a row.

        `groups` names each row's group, such as its patient. Kernels, ridges, scores and intervals
        then come from leaving whole groups out.
        """
        X, weights = self._read(X, sample_weight)
        targets, kept = read_numbers(y, len(X)), weights > 0
        Y, counts = as_columns(targets)[kept], row_counts(weights)[kept]
        # Outputs share one blend, and none should sway its choice by its unit.
        units = np.ones(Y.shape[1]) if self.preprocess is None else _spreads(Y, counts)
        held_out = self._fit_columns(X, Y / units, weights, groups)
        Y, counts, scores = Y[held_out.rows], counts[held_out.rows], held_out.scores
        self._units, self._errors, self._counts = units, np.abs(Y - scores * units), counts
        self._spread = Spread.fit(scores, self._errors, counts, held_out.n_distinct)
        self.loo_predictions_ = (held_out.reported * units).reshape(-1, *targets.shape[1:])
        self.loo_score_ = _r2(Y / units, scores, counts)
        if copies := held_out.copies:
            Y, counts, guesses = Y[copies.rows] / units, counts[copies.rows], copies.held_out
            self._duplicate_errors, self._duplicate_counts = np.abs(Y - guesses) * units, counts
            self._duplicate_score = _r2(Y, guesses, counts)
        return self

    def predict(self, X: Any) -> Array:
        """Return an array of shape (m,), or (m, k) if y had columns."""
        return self._like_y(self._scores(X) * self._units)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> PredictionInterval:
        """Return bounds that hold the target for about `coverage` of rows like those in training.

        The width comes from the leave-one-out errors, and grows at predictions where they do.
        """
        scores, duplicates = self._scores_and_duplicates(X)
        errors = self._errors if self._spread is None else self._spread.relative_errors
        half = np.tile(half_widths(errors, self._counts, coverage), (len(scores), 1))
        if self._spread is not None:
            half *= self._spread(scores)
        if duplicates.any():
            half[duplicates] = half_widths(self._duplicate_errors, self._duplicate_counts, coverage)
        prediction, half = self._like_y(scores * self._units), self._like_y(half)
        return PredictionInterval(
            lower=prediction - half,
            upper=prediction + half,
            prediction=prediction,
            coverage=float(coverage),
        )

    def _like_y(self, columns: Array) -> Array:
        return columns.reshape(-1, *self.loo_predictions_.shape[1:])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _outputs_to_state(self) -> State:
        state: State = {
            "units": self._units,
            "errors": self._errors,
            "counts": self._counts,
            "loo": as_columns(self.loo_predictions_),
            "flat": self.loo_predictions_.ndim == 1,
        }
        if self._spread is not None:
            state["spread"] = dict(vars(self._spread))
        if self._duplicates is not None:
            state["familiar"] = {"errors": self._duplicate_errors, "counts": self._duplicate_counts}
        return state

    def _outputs_from_state(self, state: State, n_outputs: int) -> None:
        self._units = shaped_entry(state, "units", n_outputs, at_least=0)
        self._errors, self._counts = _errors_from_state(state, n_outputs)
        spread = state.get("spread")
        self._spread = None if spread is None else Spread.from_state(spread, self._errors.shape)
        if self._duplicates is not None:
            saved = _errors_from_state(state["familiar"], n_outputs)
            self._duplicate_errors, self._duplicate_counts = saved
        loo = shaped_entry(state, "loo", None, n_outputs)
        self.loo_predictions_ = loo.reshape(len(loo)) if as_flag(state["flat"], "flat") else loo


def _errors_from_state(state: State, n_outputs: int) -> tuple[Array, Array]:
    counts = shaped_entry(state, "counts", None, at_least=0)
    return shaped_entry(state, "errors", len(counts), n_outputs, at_least=0), counts


def _r2(Y: Array, predictions: Array, counts: Array) -> float:
    units = column_units(Y)  # The squares of tiny targets would underflow to a perfect score.
    return float(r2_score(Y / units, predictions / units, sample_weight=counts))


def _spreads(Y: Array, counts: Array) -> Array:
    """Return each column's standard deviation, or 1 where it is constant."""
    ranges = np.ptp(Y, axis=0)
    unit = (Y - Y[0]) / np.where(ranges > 0, ranges, 1)
    unit -= np.average(unit, axis=0, weights=counts)
    spreads = ranges * np.sqrt(np.average(unit**2, axis=0, weights=counts))
    return np.where(spreads > 0, spreads, 1)
