"""How well a model predicts rows that it was not fitted on, beside a constant guess."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import log_loss, r2_score, roc_auc_score

from tangentkit._base.arrays import Array, column_units
from tangentkit._estimators.classifier import NTKClassifier
from tangentkit._estimators.regressor import NTKRegressor

# Weighting up a smaller class gives little but false alarms.
_MIN_ROWS_TO_WEIGHT = 5


@dataclass(frozen=True)
class QuantityScore:
    """`r2` is NaN if the target does not vary. `covered` is the share within their intervals."""

    n_rows: int
    r2: float
    mean: float
    error: float
    covered: float | None = None
    coverage: float = 0.9
    guess_score = 0.0

    @property
    def skill(self) -> float:
        return self.r2

    @property
    def says_little(self) -> bool:
        return self.r2 <= 0

    def __str__(self) -> str:
        return f"R² {self.r2:.3f}"


@dataclass(frozen=True)
class ClassScore:
    """`confusion[i, j]` counts class i predicted as j. `n_rows` adds rows of unknown classes.

    The constant guess gives each class its share of these rows. `auc` is the mean over classes of
    each against the rest, and `auc_error` its standard error if the model knew nothing.
    """

    n_rows: int
    confusion: Array
    log_loss: float
    guess_log_loss: float
    auc: float
    auc_error: float

    @property
    def accuracy(self) -> float:
        return float(np.trace(self.confusion) / self.n_rows)

    @property
    def guess_score(self) -> float:
        """The accuracy of always guessing the commonest class."""
        return float(self.confusion.sum(axis=1).max() / self.n_rows)

    @property
    def overlooked(self) -> Array:
        """The rare classes that are predicted less than a third as often as they occur."""
        sizes = self.confusion.sum(axis=1)
        is_rare = (sizes >= _MIN_ROWS_TO_WEIGHT) & (3 * sizes < sizes.max())
        return np.flatnonzero(is_rare & (3 * self.confusion.sum(axis=0) < sizes))

    @property
    def skill(self) -> float:
        """The share of the constant guess's log loss that the model removes."""
        return 1 - self.log_loss / self.guess_log_loss if self.guess_log_loss else np.nan

    @property
    def says_little(self) -> bool:
        return self.skill < 0.1 and self.auc < 0.5 + 2 * self.auc_error

    def __str__(self) -> str:
        return f"accuracy {self.accuracy:.1%} with log loss {self.log_loss:.3f}"


Score = QuantityScore | ClassScore


def score_quantity(truth: Array, predicted: Array) -> QuantityScore:
    unit = column_units(truth[:, None])[0]  # Squares of the targets may overflow or vanish.
    r2 = r2_score(truth / unit, predicted / unit) if np.ptp(truth) else np.nan
    error = np.abs(truth - predicted).mean()
    return QuantityScore(len(truth), float(r2), float(truth.mean()), float(error))


def score_classes(truth: Array, predicted: Array, probabilities: Array) -> ClassScore:
    """`truth` and `predicted` are class numbers, and -1 is a class that the model lacks."""
    n_rows, n_classes, known = len(truth), probabilities.shape[1], truth >= 0
    truth, predicted, probabilities = truth[known], predicted[known], probabilities[known]
    confusion = np.bincount(truth * n_classes + predicted, minlength=n_classes**2)
    present, sizes = np.unique(truth, return_counts=True)
    auc = error = np.nan
    if len(present) > 1:
        ranked = slice(1 if n_classes == 2 else None)  # Two classes have one ranking.
        auc = np.mean([roc_auc_score(truth == k, probabilities[:, k]) for k in present[ranked]])
        variances = ((len(truth) + 1) / (12 * sizes * (len(truth) - sizes)))[ranked]
        error = np.sqrt(variances.sum()) / len(variances)
    return ClassScore(
        n_rows,
        confusion.reshape(n_classes, n_classes),
        float(log_loss(truth, probabilities, labels=np.arange(n_classes))),
        float(sizes @ np.log(len(truth) / sizes) / len(truth)),
        float(auc),
        float(error),
    )


def score_held_out(estimator: NTKClassifier | NTKRegressor, truth: Array) -> Score:
    """Score a fit just made on `truth`, which holds numbers or the places in `classes_`."""
    truth = truth[estimator.held_out_rows_]
    if isinstance(estimator, NTKRegressor):
        return score_quantity(truth, estimator.loo_predictions_)
    return score_classes(truth, estimator._loo_codes, estimator._held_out_probabilities)
