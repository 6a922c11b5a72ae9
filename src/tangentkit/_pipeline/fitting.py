"""From a data set as read to a saved model, and its scores."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tangentkit._base import flags
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, collected_warnings, count, listing, warn
from tangentkit._data.dataset import Dataset
from tangentkit._data.encoding import ColumnReading, TableEncoder
from tangentkit._data.leaks import warn_of_leaks
from tangentkit._data.names import counted_places, errors_at, quoted
from tangentkit._data.new_rows import NewRows, read_new_rows
from tangentkit._data.new_targets import read_truth
from tangentkit._data.reading import ReadOptions
from tangentkit._data.related_rows import group_numbers, split_by_time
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
from tangentkit._data.wild_targets import warn_of_wild_targets
from tangentkit._estimators.classifier import NTKClassifier
from tangentkit._estimators.preprocessing import Table
from tangentkit._estimators.regressor import NTKRegressor
from tangentkit._pipeline.importance import Importance, column_importance
from tangentkit._pipeline.outputs import note_seen_rows, predict_outputs
from tangentkit._pipeline.refits import score_latest, warn_of_groups
from tangentkit._pipeline.scoring import Score, score_held_out
from tangentkit._pipeline.training_set import TrainingSet
from tangentkit._storage.saving import save


@dataclass(frozen=True)
class Fit:
    """`held_out` is the estimator's own score. `labels` and `latest_labels` name the classes."""

    estimator: NTKClassifier | NTKRegressor
    n_rows: int
    notes: list[str]
    labels: tuple[str, ...]
    has_wild_targets: bool
    importance: Importance | None
    held_out: Score
    latest: Score | None
    latest_labels: tuple[str, ...]
    test: Score | None
    test_notes: list[str]


def fit_dataset(
    dataset: Dataset,
    out: Path,
    *,
    task: str | None,
    max_rows: int | None,
    test: Path | None,
    reading: ReadOptions,
    class_weight: str | None,
    **parameters: Any,
) -> Fit:
    """`parameters` are the estimator's, and `reading` is for the `test` file."""
    notes = list(dataset.notes)
    rows, training, labels = _training_set(dataset, task, max_rows, parameters, notes)
    if class_weight:
        if not labels:
            raise InputError(
                f"--class-weight is for classes, but the target {dataset.target.name!r} is taken "
                f"as a quantity. Leave it out, or give {flags.TASK} classification."
            )
        training = replace(training, parameters=parameters | {"class_weight": class_weight})
    # What can be refused is read before the long work.
    test_notes: list[str] = []
    tested = None
    if test:
        new, new_truth = _read_test(test, dataset, training, labels, reading, test_notes)
    latest, latest_labels = None, labels
    if dataset.times is not None:
        earlier, later = _split(dataset, rows, notes)
        latest = score_latest(training, earlier, later)
        if labels:
            latest_labels = tuple(labels[at] for at in np.unique(training.truth[earlier]))

    estimator, X, importance, is_wild = training.fit(), training.X, None, False
    held_out, readings = score_held_out(estimator, training.truth), estimator.columns_ or ()
    if not labels:
        predicted = np.full(len(rows), np.nan)
        predicted[estimator.held_out_rows_] = estimator.loo_predictions_
        numbers = dataset.row_numbers[rows]
        is_wild = warn_of_wild_targets(training.truth, predicted, numbers, dataset.row_word)
    estimator._schema = _schema(dataset, readings, labels)
    if isinstance(X, pd.DataFrame):
        warn_of_leaks(X, training.truth, estimator._task, readings)
        if training.groups is None:
            warn_of_groups(training, readings, held_out)
        if not held_out.says_little:
            importance = column_importance(estimator, X)
    if test:
        with _about(test):
            tested = predict_outputs(estimator, new.features).score(new_truth)
        note_seen_rows(estimator, new.features, test_notes)
    if isinstance(table := estimator._preprocessor, Table):
        units = {name: each.unit for name, each in dataset.column_types.items()}
        estimator._preprocessor = replace(table, encoder=table.encoder.with_units(units))
    out.parent.mkdir(parents=True, exist_ok=True)
    save(estimator, out)
    return Fit(
        estimator=estimator,
        n_rows=len(rows),
        notes=notes,
        labels=labels,
        has_wild_targets=is_wild,
        importance=importance,
        held_out=held_out,
        latest=latest,
        latest_labels=latest_labels,
        test=tested,
        test_notes=test_notes,
    )


def _training_set(
    dataset: Dataset,
    task: str | None,
    max_rows: int | None,
    parameters: dict[str, Any],
    notes: list[str],
) -> tuple[Array, TrainingSet, tuple[str, ...]]:
    """Return the rows to use, what they hold, and any classes as the file writes them."""
    rows = dataset.rows_with_target(notes)
    if len(rows) < 2:
        raise InputError(
            f"{dataset.name} has {count(len(rows), 'row')} with a target, and fitting needs at "
            "least 2."
        )
    target = merge_spellings(dataset.target.iloc[rows], notes)
    classify = (task or judge_task(target, dataset.spellings.values(), notes)) == "classification"
    truth = read_classes(target)[1] if classify else read_quantity(target)
    if max_rows and max_rows < len(rows):
        notes.append(f"A random {max_rows:,} of the {len(rows):,} rows are used, as asked.")
        strata = truth if classify else np.zeros(len(rows))
        chosen = np.sort(stratified_order(strata, np.random.default_rng(0))[:max_rows])
        rows, target, truth = rows[chosen], target.iloc[chosen], truth[chosen]

    classes, groups, what = None, None, "a quantity"
    labels: tuple[str, ...] = ()
    if classify:
        classes, truth = code_labels(_as_classes(target))
        firsts = target.iloc[np.unique(truth, return_index=True)[1]].tolist()
        labels = tuple(dataset.spellings.get(each, label_text(each)) for each in firsts)
        what = f"one of {len(labels):,} classes"
        if len(labels) > max(len(rows) / 2, 10):
            warn("Most classes have only one row. Check --target and --task.")
        elif len(lone := np.flatnonzero(np.bincount(truth)[truth] == 1)):
            word, numbers = dataset.row_word, dataset.row_numbers[rows]
            places = (f"{quoted(labels[truth[at]])} on {word} {numbers[at]}" for at in lone)
            notes.append(f"A class with one row may be a misspelling: {listing(places, 5)}.")
    notes.append(f"Fitted on {count(len(rows), 'row')} to predict {target.name!r}, {what}.")
    if dataset.groups is not None:
        groups = group_numbers(
            dataset.groups.iloc[rows], dataset.row_numbers[rows], dataset.row_word
        )
        name = quoted(str(dataset.groups.name))
        notes.append(f"They form {groups.max() + 1:,} groups by {name}, which is not a feature.")
    features = dataset.features
    X = features.iloc[rows] if isinstance(features, pd.DataFrame) else features[rows]
    return rows, TrainingSet(X, truth, classes, groups, parameters), labels


def _split(dataset: Dataset, rows: Array, notes: list[str]) -> tuple[Array, Array]:
    assert dataset.times is not None
    times = dataset.times.iloc[rows]
    earlier, latest = split_by_time(times)
    notes.append(
        f"The latest rows are those with {quoted(str(times.name))} from "
        f"{label_text(times.iloc[latest[0]])} on. They are scored by a separate fit on the "
        f"{len(earlier):,} before."
    )
    if len(untimed := dataset.row_numbers[rows[times.isna().to_numpy()]]):
        notes.append(
            f"In neither, for having no time: {counted_places(untimed, dataset.row_word)}."
        )
    return earlier, latest


def _read_test(
    path: Path,
    dataset: Dataset,
    training: TrainingSet,
    labels: tuple[str, ...],
    reading: ReadOptions,
    notes: list[str],
) -> tuple[NewRows, Array]:
    readings = () if dataset.is_image else TableEncoder.fit(training.X).describe()
    schema = _schema(dataset, readings, labels)
    new = read_new_rows(path, schema, reading)
    with _about(path):
        if new.target is None:
            raise InputError(
                f"The file lacks the target, {quoted(str(dataset.target.name))}, so it cannot be "
                "scored. Add it, or use `tangentkit predict` for predictions alone."
            )
        notes += new.notes
        truth = read_truth(new.target, schema, reading, notes)
    return new, new.aligned(truth, np.nan)


@contextmanager
def _about(test: Path) -> Iterator[None]:
    """Tell the test file's errors and warnings from the training file's."""
    place = f"{flags.TEST} {test}:"
    with collected_warnings() as held, errors_at(place):
        yield
    for message, category in held:
        warn(f"{place} {message}", category)


def _as_classes(target: "pd.Series[Any]") -> Array:
    """Keep whole numbers and booleans, for those who load the model, and make the rest text."""
    values = np.array(target.tolist())
    if values.dtype.kind == "f":
        values = whole_as_integers(values)
    if values.dtype.kind in "biu":
        return values
    return np.array([label_text(value) for value in target], dtype=object)


def _schema(dataset: Dataset, readings: Sequence[ColumnReading], labels: tuple[str, ...]) -> Schema:
    features, target = dataset.features, str(dataset.target.name)
    if not isinstance(features, pd.DataFrame):
        return Schema(types={}, image_shape=features.shape[1:], labels=labels)
    pairs = zip(features.columns, readings, strict=True)
    types = {name: dataset.column_types[name] for name, each in pairs if each.kind != "dropped"}
    if not types:
        raise InputError(
            "Every column is constant, empty or an identifier, so there is nothing to learn "
            "from. Check --drop and the file's columns."
        )
    return Schema(
        columns=dataset.file_columns,
        features=tuple(features.columns),
        types=types,
        has_header=dataset.has_header,
        target=None if target in features.columns else target,
        target_type=None if labels else dataset.column_types.get(target),
        labels=labels,
    )
