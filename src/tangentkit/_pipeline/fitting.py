"""From a data set as read to a saved model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, count, warn
from tangentkit._data.dataset import Dataset
from tangentkit._data.leaks import warn_of_leaks
from tangentkit._data.names import quoted
from tangentkit._data.schema import Schema
from tangentkit._data.target import (
    code_labels,
    judge_task,
    merge_spellings,
    read_classes,
    read_quantity,
    stratified_order,
)
from tangentkit._data.values.spelling import label_text, whole_as_integers
from tangentkit._estimators.classifier import NTKClassifier
from tangentkit._estimators.regressor import NTKRegressor
from tangentkit._storage.saving import save


@dataclass(frozen=True)
class Fit:
    """`guess` is the best constant prediction."""

    estimator: NTKClassifier | NTKRegressor
    n_rows: int
    notes: list[str]
    guess: str
    guess_score: float


def fit_dataset(
    dataset: Dataset, out: Path, *, task: str | None, max_rows: int | None, **parameters: Any
) -> Fit:
    """`parameters` are the estimator's."""
    notes = list(dataset.notes)
    rows = dataset.rows_with_target(notes)
    if len(rows) < 2:
        raise InputError(
            f"{dataset.name} has {count(len(rows), 'row')} with a target, and fitting needs at "
            "least 2."
        )
    target = merge_spellings(dataset.target.iloc[rows], notes)
    task = task or judge_task(target, dataset.spellings.values(), notes)
    classify = task == "classification"
    truth = read_classes(target)[1] if classify else read_quantity(target)
    if max_rows and max_rows < len(rows):
        notes.append(f"A random {max_rows:,} of the {len(rows):,} rows are used, as asked.")
        groups = truth if classify else np.zeros(len(rows))
        chosen = np.sort(stratified_order(groups, np.random.default_rng(0))[:max_rows])
        rows, target, truth = rows[chosen], target.iloc[chosen], truth[chosen]

    features = dataset.features
    X = features.iloc[rows] if isinstance(features, pd.DataFrame) else features[rows]
    y = _as_classes(target) if classify else truth
    estimator = (NTKClassifier if classify else NTKRegressor)(random_state=0, **parameters)
    try:
        estimator.fit(X, y)
    except MemoryError as error:
        raise MemoryError(
            f"{error} Here, the options are --max-bytes, --solver and a lower --max-rows."
        ) from error
    if isinstance(X, pd.DataFrame):
        if all(reading.kind == "dropped" for reading in estimator.columns_ or ()):
            raise InputError(
                "Every column is constant, empty or an identifier, so there is nothing to learn "
                "from. Check --drop and the file's columns."
            )
        warn_of_leaks(X, truth, task, estimator.columns_ or ())

    labels: tuple[str, ...] = ()
    if classify:
        _, firsts, sizes = np.unique(code_labels(y)[1], return_index=True, return_counts=True)
        classes = target.iloc[firsts].tolist()
        labels = tuple(dataset.spellings.get(each, label_text(each)) for each in classes)
        guess, guess_score = quoted(labels[sizes.argmax()]), sizes.max() / len(y)
        what = f"one of {len(labels):,} classes"
        if len(labels) > max(len(y) / 2, 10):
            warn("Most classes have only one row. Check --target and --task.")
    else:
        guess, guess_score, what = f"{truth.mean():.4g}", 0.0, "a quantity"
    notes.append(f"Fitted on {count(len(rows), 'row')} to predict {target.name!r}, {what}.")
    estimator._schema = _schema(dataset, estimator, labels)
    out.parent.mkdir(parents=True, exist_ok=True)
    save(estimator, out)
    return Fit(estimator, len(rows), notes, guess, guess_score)


def _as_classes(target: "pd.Series[Any]") -> Array:
    """Keep whole numbers and booleans, for those who load the model, and make the rest text."""
    values = np.array(target.tolist())
    if values.dtype.kind == "f":
        values = whole_as_integers(values)
    if values.dtype.kind in "biu":
        return values
    return np.array([label_text(value) for value in target], dtype=object)


def _schema(
    dataset: Dataset, estimator: NTKClassifier | NTKRegressor, labels: tuple[str, ...]
) -> Schema:
    features = dataset.features
    if not isinstance(features, pd.DataFrame):
        return Schema(types={}, image_shape=features.shape[1:], labels=labels)
    readings = zip(features.columns, estimator.columns_ or (), strict=True)
    target = str(dataset.target.name)
    return Schema(
        columns=dataset.file_columns,
        features=tuple(features.columns),
        types={name: dataset.column_types[name] for name, r in readings if r.kind != "dropped"},
        has_header=dataset.has_header,
        target=None if target in features.columns else target,
        labels=labels,
    )
