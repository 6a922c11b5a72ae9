"""A data file as features and a target, which may come from an array or a file of its own."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tangentkit._base import flags
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, listing
from tangentkit._base.validation import as_samples, without_tensor
from tangentkit._data.arrays import as_cells, as_images, choose_arrays, get_array, is_flat_images
from tangentkit._data.formats import read_file
from tangentkit._data.limits import MAX_CLASSES
from tangentkit._data.names import (
    column_names,
    counted_places,
    errors_at,
    find_column,
    obvious_target,
    quoted,
    unnamed,
)
from tangentkit._data.reading import Arrays, Cells, ReadOptions
from tangentkit._data.values.spelling import label_text
from tangentkit._data.values.table import ColumnType, type_columns

_DETECT = ReadOptions()
_CHOOSE_ANOTHER = f"Choose another with {flags.TARGET}."
# What pyarrow and Dask call an index that has no name. Both survive a conversion to CSV.
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


@dataclass(frozen=True, eq=False)
class Dataset:
    """Features and a target, with one row for each row of the file.

    `features` is a frame of typed columns for a table, and an array for images. `row_numbers`
    holds what a user would look up: a text file's line, or an array's 0-based index, as
    `row_word` says. `column_types` says how a table's columns were read, `file_columns` names
    them all, used or not, and `spellings` has the target's values as they were written. `groups`
    and `times` are the columns chosen to say how rows are related.
    """

    name: str
    features: pd.DataFrame | Array
    target: "pd.Series[Any]"
    row_numbers: Array
    row_word: str
    notes: tuple[str, ...]
    column_types: Mapping[str, ColumnType] = field(default_factory=dict)
    file_columns: tuple[str, ...] = ()
    has_header: bool = False
    spellings: Mapping[Any, str] = field(default_factory=dict)
    groups: "pd.Series[Any] | None" = None
    times: "pd.Series[Any] | None" = None

    @property
    def is_image(self) -> bool:
        return isinstance(self.features, np.ndarray)

    @property
    def n_features(self) -> int:
        return int(np.prod(self.features.shape[1:]))

    def rows_with_target(self, notes: list[str]) -> Array:
        absent = self.target.isna().to_numpy()
        if absent.any():
            places = self.row_numbers[absent]
            notes.append(f"Left out for having no target: {counted_places(places, self.row_word)}.")
        return np.flatnonzero(~absent)


class Labels(NamedTuple):
    values: "pd.Series[Any]"
    notes: tuple[str, ...]
    spellings: Mapping[Any, str] = {}


def bundled_digits() -> Dataset:
    """Return scikit-learn's handwritten digits, as 8 × 8 images."""
    from sklearn.datasets import load_digits  # Slow to import, and files do not need it.

    digits = load_digits()
    target = pd.Series(digits.target, name="digit")
    note = "These are the 8 × 8 handwritten digits that come with scikit-learn."
    return Dataset("digits", digits.images, target, np.arange(len(target)), "row", (note,))


def dataset_in_memory(X: Any, y: Any) -> Dataset:
    """Read arrays or a data frame as a file that held them would be read."""
    X, y = without_tensor(X), without_tensor(y)
    column = y.iloc[:, 0] if isinstance(y, pd.DataFrame) and y.shape[1] == 1 else y
    if np.shape(column)[1:] not in ((), (1,)) or np.ndim(column) == 0:
        raise InputError(
            f"y must be one column of classes or numbers, but has shape {np.shape(y)}."
        )
    values = column if isinstance(column, pd.Series) else pd.Series(np.asarray(column).ravel())
    name = "y" if values.name is None else str(values.name)
    target = type_columns(_frame_cells(values.to_frame(name)), _DETECT).frame.iloc[:, 0]
    labels = Labels(target, ())
    if isinstance(X, pd.DataFrame):
        return _from_cells(_frame_cells(X), "your data", labels, None, (), _DETECT)
    array = as_samples(X, "X") if hasattr(X, "toarray") else np.asarray(X)
    if array.ndim < 2 or array.size == 0:
        raise InputError(f"X must have one sample per row, but its shape is {array.shape}.")
    if array.ndim > 2 or is_flat_images(array, array[0].size):
        return _from_images(array, "your data", labels, ())
    return _from_cells(as_cells(array), "your data", labels, None, (), _DETECT)


def _frame_cells(frame: pd.DataFrame) -> Cells:
    if frame.empty:
        raise InputError(f"X and y must hold data, but one of them has shape {frame.shape}.")
    names = column_names([str(name) for name in frame.columns])
    cells = frame.set_axis(names, axis=1).reset_index(drop=True)
    return Cells(cells, np.arange(len(cells)), "row", has_header=True)


def load_dataset(
    path: str | Path,
    *,
    target: str | None = None,
    labels: Path | None = None,
    drop: Sequence[str] = (),
    options: ReadOptions = _DETECT,
    group: str | None = None,
    time: str | None = None,
) -> Dataset:
    """Read a data file of any supported format.

    Columns are given by name or 0-based position, and `target` may also name an array. With a file
    of `labels`, it chooses within that file. The `group` is not a feature.
    """
    name, given = Path(path).name, {flags.GROUP: group, flags.TIME: time}
    related = {flag: wanted for flag, wanted in given.items() if wanted is not None}
    with errors_at(f"{path}:"):
        contents = read_file(Path(path), options)
        if isinstance(contents, Arrays):
            dataset = _from_arrays(contents, name, target, labels, drop, options, related)
            if related and dataset.is_image:
                raise InputError(f"{min(related)} names a column, but this file holds images.")
            return dataset
        found = _labels_from_file(labels, len(contents.frame), target, options) if labels else None
        return _from_cells(contents, name, found, target, drop, options, related)


def _from_arrays(
    contents: Arrays,
    name: str,
    target: str | None,
    labels_file: Path | None,
    drop: Sequence[str],
    options: ReadOptions,
    related: Mapping[str, str],
) -> Dataset:
    key, labels_key = choose_arrays(contents, target, with_labels=labels_file is None)
    array, labels, notes = get_array(contents, key), None, []
    if target is None or array.ndim > 2:
        labels_file = labels_file or contents.labels_file
    if labels_key is not None:
        column = _label_cells(get_array(contents, labels_key))
        labels = _labels_in(column, labels_key, None, options)
    elif labels_file is not None:
        labels = _labels_from_file(labels_file, len(array), target, options)
    if len(contents.arrays) > 1:
        unused = [quoted(k) for k in contents.arrays if k not in (key, labels_key, "feature_names")]
        note = f"The features are the array {quoted(key)}"
        note += f", and the target is {quoted(labels_key)}." if labels_key else "."
        notes.append(f"{note} Not used: {listing(unused)}." if unused else note)
    if labels and not drop and (array.ndim > 2 or is_flat_images(array, array[0].size)):
        return _from_images(array, name, labels, notes)
    if array.ndim > 2 and (drop or target):
        flag = flags.DROP if drop else flags.TARGET
        raise InputError(f"{flag} names a column, but this file holds images.")
    if array.ndim > 2:
        raise InputError(f"The file has images but no labels. Give their file with {flags.LABELS}.")
    cells = replace(as_cells(array, contents.arrays.get("feature_names")), notes=tuple(notes))
    dataset = _from_cells(cells, name, labels, target, drop, options, related)
    if is_flat_images(array, dataset.n_features):
        pixels = np.asarray(dataset.features, dtype=np.uint8)
        return _from_images(pixels, name, Labels(dataset.target, ()), dataset.notes)
    return dataset


def _from_images(array: Array, name: str, labels: Labels, notes: Sequence[str]) -> Dataset:
    _check_count(labels, len(array))
    images, changes = as_images(array)
    notes, rows = (*notes, *changes, *labels.notes), np.arange(len(images))
    return Dataset(name, images, labels.values, rows, "row", notes, spellings=labels.spellings)


def _from_cells(
    cells: Cells,
    name: str,
    labels: Labels | None,
    target: str | None,
    drop: Sequence[str],
    options: ReadOptions,
    related: Mapping[str, str] = {},
) -> Dataset:
    """`related` has the columns given to --group and --time, by flag."""
    names, notes = cells.names, list(cells.notes)
    related = {
        flag: find_column(wanted, names, flag, cells.has_header) for flag, wanted in related.items()
    }
    group, time = related.get(flags.GROUP), related.get(flags.TIME)
    dropped = {find_column(each, names, flags.DROP, cells.has_header) for each in drop}
    if labels or target is None:
        target = None
    elif (target := find_column(target, names, flags.TARGET, cells.has_header)) in dropped:
        raise InputError(f"{quoted(target)} is given to both {flags.TARGET} and {flags.DROP}.")
    if group is not None:
        dropped.add(group)
    kept = []
    for at, column in enumerate(names):
        # Spreadsheets have margins, with neither a name nor a value.
        is_margin = cells.has_header and column == unnamed(at) and cells.frame[column].isna().all()
        if column == target:
            kept.append(column)
        elif column in dropped or is_margin:
            continue
        elif at == 0 and _has_index(cells):
            notes.append("The first column has no name, and was left out as an index of the rows.")
        elif _UNNAMED_INDEX.fullmatch(column):
            notes.append(f"The column {quoted(column)} was left out as an index of the rows.")
        else:
            kept.append(column)
    if len(kept) < (1 if labels else 2):
        if dropped:
            raise InputError(
                f"No features are left without {listing(map(quoted, sorted(dropped)))}."
            )
        fix = f"If another character separates the cells, give {flags.DELIMITER}."
        if cells.written is None:
            fix = (
                f"If these are the labels, give them as {flags.LABELS} beside the file of features."
            )
        raise InputError(f"There is only one column, but features and a target are needed. {fix}")
    extra = [] if time is None or time in kept else [time]
    typed = type_columns(replace(cells, frame=cells.frame[kept + extra]), options)
    features = typed.frame.drop(columns=extra)
    if labels is None:
        if target is None:
            target = obvious_target(kept) or kept[-1]
            which = "the column" if obvious_target(kept) else "the last column,"
            notes.append(f"The target is {which} {quoted(target)}. {_CHOOSE_ANOTHER}")
        labels = Labels(features[target], (), _find_spellings(cells, target, features[target]))
        features = features.drop(columns=target)
    _check_count(labels, len(features))
    for flag, column in related.items():
        if column == target:
            raise InputError(f"{flag} {quoted(column)} is the target. {_CHOOSE_ANOTHER}")
    groups = None
    if group is not None:
        # As text, so that the names 1.1 and 1.10 stay apart.
        names_only = replace(cells, frame=cells.frame[[group]])
        groups = type_columns(names_only, options, {group: ColumnType("text")}).frame[group]
    return Dataset(
        name=name,
        features=features,
        target=labels.values,
        row_numbers=cells.row_numbers,
        row_word=cells.row_word,
        notes=(*notes, *typed.notes, *labels.notes),
        column_types=typed.types,
        file_columns=tuple(names),
        has_header=cells.has_header,
        spellings=labels.spellings,
        groups=groups,
        times=None if time is None else typed.frame[time],
    )


def _has_index(cells: Cells) -> bool:
    """Say whether the first column is the index that pandas and R write."""
    first = cells.frame.iloc[:, 0]
    nameless = re.fullmatch(rf"{unnamed(0)}|Unnamed: 0|\.\.\.1", str(first.name))
    if not (cells.has_header and nameless):
        return False
    return first.dtype.kind != "f" and (first.is_unique or first.iloc[:3].tolist() == [0, 1, 2])


def _check_count(labels: Labels, rows: int) -> None:
    if len(labels.values) != rows:
        raise InputError(
            f"There are {rows:,} rows of features but {len(labels.values):,} labels. "
            "Each row needs one label."
        )


def _labels_from_file(path: Path, rows: int, target: str | None, options: ReadOptions) -> Labels:
    """Read a file of labels, in which `target` may choose a column or an array."""
    options = replace(options, delimiter=None, header=None, skip_rows=None, sheet=None)
    with errors_at(f"In the labels file {path}:"):
        contents = read_file(path, options)
        if isinstance(contents, Cells) and contents.has_header and len(contents.frame) == rows - 1:
            # The first of a list of words may have been taken for a heading.
            is_text = all(dtype.kind == "O" for dtype in contents.frame.dtypes)
            if is_text and obvious_target(contents.names) is None:
                contents = read_file(path, replace(options, header=False))
        if not isinstance(contents, Cells):
            features, key = choose_arrays(contents, target)
            contents = _label_cells(get_array(contents, key or features))
            target = None if key else target
        values, notes, spellings = _labels_in(contents, "label", target, options)
    return Labels(values, (f"The labels are from {path.name}.", *notes), spellings)


def label_column(array: Array) -> Cells:
    """Return an array of labels as one column."""
    cells = _label_cells(array)
    if _is_one_hot(cells.frame):
        cells = as_cells(cells.frame.to_numpy().argmax(axis=1))
    return cells


def _label_cells(array: Array) -> Cells:
    if array.ndim == 2 and len(array) == 1:
        array = array.T  # MATLAB's row vector.
    if sum(length > 1 for length in array.shape[1:]) > 1:
        raise InputError(f"The labels have the shape {array.shape}, but each row needs one label.")
    return as_cells(array)


def _labels_in(cells: Cells, name: str, target: str | None, options: ReadOptions) -> Labels:
    names, notes = cells.names, []
    if target is not None:
        column = find_column(target, names, flags.TARGET, cells.has_header)
    elif _is_one_hot(cells.frame):
        positions = cells.frame.to_numpy().argmax(axis=1)
        classes = np.array(names, dtype=object)[positions] if cells.has_header else positions
        note = f"The labels are one-hot, and were read as {len(names)} classes."
        return Labels(pd.Series(classes, name=name, dtype=classes.dtype), (note,))
    elif len(names) == 1:
        column = names[0]
    elif cells.has_header:
        column = obvious_target(names) or names[-1]
        notes.append(f"The target is its column {quoted(column)}. {_CHOOSE_ANOTHER}")
    else:
        raise InputError(
            f"The labels have {len(names)} columns and are not one-hot, but each row needs one "
            f"label. Save one column, or give them as {flags.LABELS} and choose one with "
            f"{flags.TARGET}."
        )
    name = column if cells.has_header else name
    typed = type_columns(replace(cells, frame=cells.frame[[column]]), options)
    values = typed.frame[column]
    spellings = _find_spellings(cells, column, values)
    return Labels(values.rename(name), (*notes, *typed.notes), spellings)


def _is_one_hot(frame: pd.DataFrame) -> bool:
    if frame.shape[1] < 2 or any(dtype.kind not in "biuf" for dtype in frame.dtypes):
        return False
    values = frame.to_numpy(np.float64)
    return bool(np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all())


def _find_spellings(cells: Cells, name: str, values: "pd.Series[Any]") -> dict[Any, str]:
    """Return how the file most often writes each value that is not text: 7 may be 007."""
    if values.dtype == object or values.nunique() > MAX_CLASSES:
        return {}
    written = (cells.written([name]) if cells.written else cells.frame)[name]
    pairs = pd.DataFrame({"value": values.array, "written": written.array}).value_counts()
    return {value: label_text(text).strip() for value, text in reversed(pairs.index.tolist())}
