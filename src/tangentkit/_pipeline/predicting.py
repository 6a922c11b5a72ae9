"""From a saved model and a data file to a CSV file of predictions."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, listing, warn
from tangentkit._base.files import write_text
from tangentkit._base.progress import task
from tangentkit._data.names import column_names, quoted
from tangentkit._data.new_rows import NewRows, read_new_rows
from tangentkit._data.reading import ReadOptions
from tangentkit._data.schema import Schema
from tangentkit._data.values.column import Kind
from tangentkit._data.values.spelling import label_text
from tangentkit._data.values.table import ColumnType
from tangentkit._estimators.classifier import NTKClassifier
from tangentkit._estimators.preprocessing import Table
from tangentkit._estimators.regressor import NTKRegressor
from tangentkit._storage.saving import load

_KINDS: dict[str, Kind] = {"number": "number", "date": "date"}
_INTERVAL = ("prediction", "lower", "upper")
_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
# Where the separator is a semicolon or a tab, a spreadsheet starts a new cell after one.
_FORMULA = re.compile(r'(^|[;\t\r\n])(?=[\s"]*[-+=@＝＋－＠].)', re.DOTALL)


def predict_file(
    model: Path,
    data: Path,
    out: Path,
    options: ReadOptions,
    *,
    drop: Sequence[str],
    array: str | None,
    coverage: float | None,
    max_bytes: float | None,
    device: str | None,
) -> NewRows:
    """Write the predictions to `out`, and return the rows as they were read."""
    estimator = load(model)
    # The budget of the machine that fitted it may not suit this one.
    estimator.max_bytes, estimator.device = max_bytes or estimator.max_bytes, device
    schema = estimator._schema or _schema_of(estimator)
    with task("Reading"):
        rows = read_new_rows(data, schema, options, drop=drop, array=array)
    with task("Predicting"):
        columns = _prediction_columns(estimator, schema, rows.features, coverage)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_inert, columns))
    writer.writerows(map(_inert, row) for row in zip(*columns.values(), strict=True))
    out.parent.mkdir(parents=True, exist_ok=True)
    write_text(out, text.getvalue())
    return rows


def _schema_of(estimator: NTKClassifier | NTKRegressor) -> Schema:
    """Work out how to read a file for a model that was saved from Python."""
    labels = tuple(map(label_text, getattr(estimator, "classes_", ())))
    if len(shape := getattr(estimator._preprocessor, "shape", ())) > 1:
        return Schema(types={}, image_shape=shape, labels=labels)
    given = getattr(estimator, "feature_names_in_", None)
    names = tuple(column_names([""] * estimator.n_features_in_ if given is None else list(given)))
    kinds = [each.kind for each in estimator.columns_ or ()] or ["number"] * len(names)
    preprocessor = estimator._preprocessor
    rules = preprocessor.encoder.number_rules() if isinstance(preprocessor, Table) else {}
    types = {
        name: ColumnType("number", rules[at].decimal, unit=rules[at].unit)
        if at in rules
        else ColumnType(_KINDS.get(kind, "text"))
        for at, (name, kind) in enumerate(zip(names, kinds, strict=True))
        if kind != "dropped"
    }
    has_header = given is not None
    return Schema(columns=names, features=names, types=types, has_header=has_header, labels=labels)


def _prediction_columns(
    estimator: NTKClassifier | NTKRegressor,
    schema: Schema,
    features: pd.DataFrame | Array,
    coverage: float | None,
) -> dict[str, list[Any]]:
    X = features
    if isinstance(features, pd.DataFrame):
        names = getattr(estimator, "feature_names_in_", None)
        X = features.to_numpy() if names is None else features.set_axis(list(names), axis=1)
    preprocessor = estimator._preprocessor
    if isinstance(preprocessor, Table) and (unseen := preprocessor.encoder.unseen(X)):
        places = [f"{quoted(name)} ({listing(map(quoted, unseen[name]), 3)})" for name in unseen]
        warn(f"Categories that training never had count as average ones, in {listing(places)}.")
    if isinstance(estimator, NTKRegressor):
        interval = estimator.predict_interval(X, coverage or 0.9)
        parts = {name: getattr(interval, name).reshape(len(X), -1) for name in _INTERVAL}
        outputs = parts["prediction"].shape[1]
        return {
            name if outputs == 1 else f"{name}_{output}": part[:, output].tolist()
            for output in range(outputs)
            for name, part in parts.items()
        }
    if coverage is not None:
        raise InputError("--coverage is for regression, but this model predicts classes.")
    probabilities = estimator.predict_proba(X)
    columns = {"prediction": [schema.labels[at] for at in probabilities.argmax(axis=1)]}
    for label, column in zip(schema.labels, probabilities.T, strict=True):
        columns[f"probability_{label}"] = column.tolist()
    return columns


def _inert(cell: str | float) -> str | float:
    """Stop a spreadsheet from running a formula. A number or a lone sign is not one."""
    if not isinstance(cell, str) or _NUMBER.fullmatch(cell):
        return cell
    return _FORMULA.sub(r"\1'", cell.replace("\r", "\n"))
