"""A model's outputs for new rows, and their score where the target is known."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, listing, warn
from tangentkit._data.names import quoted
from tangentkit._estimators.classifier import NTKClassifier
from tangentkit._estimators.intervals import PredictionInterval
from tangentkit._estimators.preprocessing import Table
from tangentkit._estimators.regressor import NTKRegressor
from tangentkit._pipeline.scoring import Score, score_classes, score_quantity
from tangentkit._solvers.rows import drawn

_INTERVAL = ("prediction", "lower", "upper")
_ROWS_CHECKED = 1000


@dataclass(frozen=True)
class Intervals:
    interval: PredictionInterval

    def columns(self, labels: tuple[str, ...]) -> dict[str, list[Any]]:
        rows = len(self.interval.prediction)
        parts = {name: getattr(self.interval, name).reshape(rows, -1) for name in _INTERVAL}
        outputs = parts["prediction"].shape[1]
        return {
            name if outputs == 1 else f"{name}_{output}": part[:, output].tolist()
            for output in range(outputs)
            for name, part in parts.items()
        }

    def score(self, truth: Array) -> Score:
        """Rows whose `truth` is NaN are left out."""
        known, interval = ~np.isnan(truth), self.interval
        inside = (interval.lower <= truth) & (truth <= interval.upper)
        score = score_quantity(truth[known], interval.prediction[known])
        return replace(score, covered=float(inside[known].mean()), coverage=interval.coverage)


@dataclass(frozen=True)
class Probabilities:
    """`weights` are the class weights that went into them."""

    values: Array
    weights: Array | None

    def columns(self, labels: tuple[str, ...]) -> dict[str, list[Any]]:
        columns = {"prediction": [labels[at] for at in self.values.argmax(axis=1)]}
        for label, column in zip(labels, self.values.T, strict=True):
            columns[f"probability_{label}"] = column.tolist()
        return columns

    def score(self, truth: Array) -> Score:
        """Log loss and AUC are taken before any class weights, as they are in fitting."""
        known = ~np.isnan(truth)
        plain = self.values[known] / (1 if self.weights is None else self.weights)
        plain /= plain.sum(axis=1, keepdims=True)
        return score_classes(truth[known].astype(int), self.values[known].argmax(axis=1), plain)


def predict_outputs(
    estimator: NTKClassifier | NTKRegressor, X: pd.DataFrame | Array, coverage: float | None = None
) -> Intervals | Probabilities:
    if isinstance(X, pd.DataFrame):
        names = getattr(estimator, "feature_names_in_", None)
        X = X.to_numpy() if names is None else X.set_axis(list(names), axis=1)
    preprocessor = estimator._preprocessor
    if isinstance(preprocessor, Table) and (unseen := preprocessor.encoder.unseen(X)):
        places = [f"{quoted(name)} ({listing(map(quoted, unseen[name]), 3)})" for name in unseen]
        warn(f"Categories that training never had count as average ones, in {listing(places)}.")
    if isinstance(estimator, NTKRegressor):
        return Intervals(estimator.predict_interval(X, coverage or 0.9))
    if coverage is not None:
        raise InputError("--coverage is for regression, but this model predicts classes.")
    return Probabilities(estimator.predict_proba(X), estimator._class_weights)


def note_seen_rows(
    estimator: NTKClassifier | NTKRegressor, X: pd.DataFrame | Array, notes: list[str]
) -> None:
    """Say if scored rows were trained on, unless most training rows are themselves repeats."""
    if isinstance(X, pd.DataFrame) and estimator._duplicates is None:
        rows = estimator._preprocessor.transform(X.iloc[drawn(len(X), _ROWS_CHECKED)])
        if (share := np.mean(estimator._blend.locate(np.asarray(rows)) >= 0)) >= 0.1:
            notes.append(
                f"{share:.0%} of these rows have the same features as a training row. If they were "
                "trained on, new rows may score worse."
            )
