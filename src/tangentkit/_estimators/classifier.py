"""The classifier."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from tangentkit._base.arrays import Array
from tangentkit._base.memory import require_memory
from tangentkit._base.weights import as_weights, row_counts
from tangentkit._estimators.base import NTKEstimator
from tangentkit._estimators.calibration import Calibration
from tangentkit._estimators.state import State, require, shaped_entry
from tangentkit._estimators.targets import (
    classes_from_state,
    classes_to_state,
    find_classes,
    read_labels,
)


class NTKClassifier(ClassifierMixin, NTKEstimator):  # type: ignore[misc]
    """Predict labels as an infinitely wide network would, with calibrated probabilities.

    It regresses on one-hot labels and picks the class with the highest score. The parameters are
    those of `NTKRegressor`, and so are the attributes not listed here.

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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to labels of any type. A whole weight equals that many repeats of a row."""
        X, weights = self._read(X, sample_weight)
        kept = weights > 0
        classes, codes = find_classes(read_labels(y, len(X))[kept])
        what = f"Scoring {len(classes):,} classes"
        require_memory(96 * len(X) * len(classes), what, "If y is a quantity, use NTKRegressor.")
        one_hot = np.equal.outer(codes, np.arange(len(classes))).astype(np.float64)
        held_out = self._fit_columns(X, one_hot, weights)
        codes, counts = codes[held_out.rows], row_counts(weights)[kept][held_out.rows]
        self.classes_, self._loo_codes = classes, held_out.reported.argmax(axis=1)
        self._calibration = Calibration.fit(held_out.scores, codes, counts, held_out.n_distinct)
        self.loo_predictions_ = classes[self._loo_codes]
        self.loo_score_ = float(np.average(held_out.scores.argmax(axis=1) == codes, weights=counts))
        if copies := held_out.copies:
            codes, counts, scores = codes[copies.rows], counts[copies.rows], copies.held_out
            self._duplicate_calibration = Calibration.fit(scores, codes, counts, int(counts.sum()))
            self._duplicate_score = float(
                np.average(scores.argmax(axis=1) == codes, weights=counts)
            )
        return self

    def decision_function(self, X: Any) -> Array:
        """Return each class's score; for two classes, the second's less the first's."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Any) -> Array:
        """Return the most probable label for each row."""
        leaders = self._scores(X).argmax(axis=1)
        return self.classes_[leaders]

    def predict_proba(self, X: Any) -> Array:
        """Return probabilities in the order of `classes_`. None is exactly 0 or 1."""
        scores, duplicates = self._scores_and_duplicates(X)
        probabilities = self._calibration.probabilities(scores)
        if duplicates.any():
            probabilities[duplicates] = self._duplicate_calibration.probabilities(
                scores[duplicates]
            )
        return probabilities

    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, for every type of label that `fit` takes."""
        predicted = self.predict(X)
        right = predicted == read_labels(y, len(predicted))
        return float(np.average(right, weights=as_weights(sample_weight, len(right))))

    def _outputs_to_state(self) -> State:
        classes = classes_to_state(self.classes_)
        state = {"classes": classes, "loo": self._loo_codes, **self._calibration.to_state()}
        if self._duplicates is not None:
            state["familiar"] = self._duplicate_calibration.to_state()
        return state

    def _outputs_from_state(self, state: State, n_outputs: int) -> None:
        self.classes_ = classes_from_state(state["classes"])
        require(len(self.classes_) == n_outputs, "classes")
        self._loo_codes = shaped_entry(state, "loo", None, at_least=0)
        self.loo_predictions_ = self.classes_[self._loo_codes]
        self._calibration = Calibration.from_state(state)
        if self._duplicates is not None:
            self._duplicate_calibration = Calibration.from_state(state["familiar"])
