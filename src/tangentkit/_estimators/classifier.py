"""The classifier."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from tangentkit._base.arrays import Array
from tangentkit._base.memory import require_memory
from tangentkit._base.pickling import without
from tangentkit._base.weights import as_weights, row_counts
from tangentkit._device.choice import DeviceLike
from tangentkit._estimators.base import NTKEstimator
from tangentkit._estimators.calibration import Calibration
from tangentkit._estimators.state import State, require, shaped_entry
from tangentkit._estimators.targets import (
    LEAST_WEIGHT,
    classes_from_state,
    classes_to_state,
    find_classes,
    read_class_weight,
    read_labels,
)
from tangentkit._models.architecture import Architecture
from tangentkit._solvers.solver import Solver


class NTKClassifier(ClassifierMixin, NTKEstimator):  # type: ignore[misc]
    """Predict labels as an infinitely wide network would, with calibrated probabilities.

    It regresses on one-hot labels and picks the class with the highest score. The parameters are
    those of `NTKRegressor`, and so are the attributes not listed here.

    Parameters
    ----------
    class_weight : None, "balanced" or a dict from labels to weights
        What an error on each class costs. It reweights the probabilities of an unweighted fit, so
        with two classes the rows keep their ranking.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    loo_predictions_ : ndarray
        The label predicted for each of `held_out_rows_`, without it or any row identical to it.
    loo_score_ : float
        Their accuracy.
    """

    _task = "classification"

    # Older pickles and subclasses have none of their own.
    class_weight: Any = None

    def __init__(
        self,
        model: Architecture | None = None,
        *,
        kernel: Literal["ntk", "nngp"] = "ntk",
        alpha: float | Literal["auto"] = "auto",
        solver: str | Solver = "auto",
        preprocess: Literal["auto"] | None = "auto",
        dtype: DTypeLike = "float64",
        tol: float | None = None,
        max_bytes: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        device: DeviceLike = None,
        class_weight: Literal["balanced"] | dict[Any, float] | None = None,
    ) -> None:
        super().__init__(
            model,
            kernel=kernel,
            alpha=alpha,
            solver=solver,
            preprocess=preprocess,
            dtype=dtype,
            tol=tol,
            max_bytes=max_bytes,
            n_jobs=n_jobs,
            random_state=random_state,
            device=device,
        )
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit to labels of any type. The other arguments are as for `NTKRegressor`."""
        X, weights = self._read(X, sample_weight)
        kept = weights > 0
        classes, codes = find_classes(read_labels(y, len(X))[kept])
        what = f"Scoring {len(classes):,} classes"
        require_memory(96 * len(X) * len(classes), what, "If y is a quantity, use NTKRegressor.")
        class_weights = read_class_weight(
            self.class_weight, classes, np.bincount(codes, weights[kept])
        )
        one_hot = np.equal.outer(codes, np.arange(len(classes))).astype(np.float64)
        held_out = self._fit_columns(X, one_hot, weights, groups)
        codes, counts = codes[held_out.rows], row_counts(weights)[kept][held_out.rows]
        self.classes_, self._class_weights = classes, class_weights
        self._calibration = Calibration.fit(held_out.scores, codes, counts, held_out.n_distinct)
        self._held_out_probabilities = self._calibration.probabilities(held_out.reported)
        self._loo_codes = self._leaders(held_out.reported, self._calibration)
        self.loo_predictions_ = classes[self._loo_codes]
        right = self._leaders(held_out.scores, self._calibration) == codes
        self.loo_score_ = float(np.average(right, weights=counts))
        if copies := held_out.copies:
            codes, counts, scores = codes[copies.rows], counts[copies.rows], copies.held_out
            self._duplicate_calibration = Calibration.fit(scores, codes, counts, int(counts.sum()))
            right = self._leaders(scores, self._duplicate_calibration) == codes
            self._duplicate_score = float(np.average(right, weights=counts))
        return self

    def _leaders(self, scores: Array, calibration: Calibration) -> Array:
        if self._class_weights is not None:
            scores = calibration.probabilities(scores) * self._class_weights
        return scores.argmax(axis=1)

    def _decisions(self, X: Any) -> Array:
        check_is_fitted(self)
        return self._scores(X) if self._class_weights is None else self.predict_log_proba(X)

    def decision_function(self, X: Any) -> Array:
        """Return each class's score; for two classes, the second's less the first's.

        With a `class_weight`, the scores are log probabilities.
        """
        scores = self._decisions(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Any) -> Array:
        """Return the most probable label for each row."""
        leaders = self._decisions(X).argmax(axis=1)
        return self.classes_[leaders]

    def predict_proba(self, X: Any) -> Array:
        """Return probabilities in the order of `classes_`. None is exactly 0 or 1."""
        scores, duplicates = self._scores_and_duplicates(X)
        probabilities = self._calibration.probabilities(scores)
        if duplicates.any():
            probabilities[duplicates] = self._duplicate_calibration.probabilities(
                scores[duplicates]
            )
        if self._class_weights is not None:
            probabilities *= self._class_weights
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities

    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, for every type of label that `fit` takes."""
        predicted = self.predict(X)
        right = predicted == read_labels(y, len(predicted))
        return float(np.average(right, weights=as_weights(sample_weight, len(right))))

    def _pack(self, attributes: State) -> State:
        return super()._pack(without(attributes, "_held_out_probabilities"))

    def _to_state(self) -> State:
        state = super()._to_state()
        if isinstance(given := self.class_weight, Mapping):  # JSON's keys are text.
            labels = classes_to_state(np.array(list(given), dtype=object))["values"]
            given = list(zip(labels, map(float, given.values()), strict=True))
        state["parameters"] |= {} if given is None else {"class_weight": given}
        return state

    def _outputs_to_state(self) -> State:
        classes = classes_to_state(self.classes_)
        state = {"classes": classes, "loo": self._loo_codes, **self._calibration.to_state()}
        if self._class_weights is not None:
            state["class_weights"] = self._class_weights
        if self._duplicates is not None:
            state["familiar"] = self._duplicate_calibration.to_state()
        return state

    def _outputs_from_state(self, state: State, n_outputs: int) -> None:
        self.classes_ = classes_from_state(state["classes"])
        require(len(self.classes_) == n_outputs, "classes")
        self._loo_codes = shaped_entry(state, "loo", None, at_least=0)
        self.loo_predictions_ = self.classes_[self._loo_codes]
        self._calibration, self._class_weights = Calibration.from_state(state), None
        if "class_weights" in state:
            self._class_weights = shaped_entry(
                state, "class_weights", n_outputs, at_least=LEAST_WEIGHT
            )
            require(self._class_weights.max() == 1, "class_weights")
        if self._duplicates is not None:
            self._duplicate_calibration = Calibration.from_state(state["familiar"])
