"""From a saved model and a data file to a CSV file of predictions."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tangentkit._base.errors import InputError
from tangentkit._base.files import write_text
from tangentkit._base.progress import task
from tangentkit._data.names import column_names
from tangentkit._data.new_rows import NewRows, read_new_rows
from tangentkit._data.new_targets import read_truth
from tangentkit._data.reading import ReadOptions
from tangentkit._data.schema import Schema
from tangentkit._data.values.column import Kind
from tangentkit._data.values.spelling import label_text
from tangentkit._data.values.table import ColumnType
from tangentkit._estimators.classifier import NTKClassifier
from tangentkit._estimators.preprocessing import Table
from tangentkit._estimators.regressor import NTKRegressor
from tangentkit._pipeline.outputs import Intervals, Probabilities, note_seen_rows, predict_outputs
from tangentkit._pipeline.scoring import Score
from tangentkit._storage.saving import load

_KINDS: dict[str, Kind] = {"number": "number", "date": "date"}
_NUMBER = re.compile(r"[-+]?[.,]?[0-9][0-9.,]*([eE][-+]?[0-9]+)?%?")
# Where the separator is a semicolon or a tab, a spreadsheet starts a new cell after one.
_FORMULA = re.compile(r'(^|[;\t\r\n])(?=[\s"]*[-+=@＝＋－＠].)', re.DOTALL)


@dataclass(frozen=True)
class Predicted:
    """`score` is there if the file holds the target."""

    n_rows: int
    notes: list[str]
    labels: tuple[str, ...]
    score: Score | None


def predict_file(
    model: Path,
    data: Path,
    out: Path,
    options: ReadOptions,
    *,
    drop: Sequence[str],
    keep: Sequence[str],
    array: str | None,
    coverage: float | None,
    max_bytes: float | None,
    device: str | None,
) -> Predicted:
    estimator = load(model)
    # The budget of the machine that fitted it may not suit this one.
    estimator.max_bytes, estimator.device = max_bytes or estimator.max_bytes, device
    schema = estimator._schema or _schema_of(estimator)
    with task("Reading"):
        rows = read_new_rows(data, schema, options, drop=drop, keep=keep, array=array)
    with task("Predicting"):
        outputs = predict_outputs(estimator, rows.features, coverage)
    columns, notes = outputs.columns(schema.labels), list(rows.notes)
    # A kept column called "prediction" becomes "prediction (2)".
    names = column_names([*columns, *rows.kept])[len(columns) :]
    kept = [rows.aligned(cells, "").tolist() for cells in rows.kept.values()]
    columns = dict(zip(names, kept, strict=True)) | columns
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_inert, columns))
    writer.writerows(map(_inert, row) for row in zip(*columns.values(), strict=True))
    out.parent.mkdir(parents=True, exist_ok=True)
    write_text(out, text.getvalue())
    score = _score(estimator, rows, outputs, options, notes)
    return Predicted(len(rows.features), notes, schema.labels, score)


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


def _score(
    estimator: NTKClassifier | NTKRegressor,
    rows: NewRows,
    outputs: Intervals | Probabilities,
    options: ReadOptions,
    notes: list[str],
) -> Score | None:
    schema = estimator._schema  # A model from Python has no record of its target.
    if schema is None or rows.target is None or rows.target.frame.isna().all(axis=None):
        return None
    try:
        truth = read_truth(rows.target, schema, options, notes)
    except InputError as error:  # The predictions do not need the target.
        notes.append(f"The file was not scored. {error}")
        return None
    note_seen_rows(estimator, rows.features, notes)
    return outputs.score(rows.aligned(truth, np.nan))


def _inert(cell: str | float) -> str | float:
    """Stop a spreadsheet from running a formula. A number or a lone sign is not one."""
    if not isinstance(cell, str) or _NUMBER.fullmatch(cell):
        return cell
    return _FORMULA.sub(r"\1'", cell.replace("\r", "\n"))
