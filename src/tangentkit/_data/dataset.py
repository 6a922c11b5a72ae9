"""A data file as features and a target."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tangentkit._base import flags
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, listing
from tangentkit._base.validation import as_samples, without_tensor
from tangentkit._data.arrays import as_cells, as_images, choose_arrays, get_array, is_flat_images
from tangentkit._data.contents import Arrays, Cells
from tangentkit._data.formats import read_file
from tangentkit._data.labels import Labels, labels_from_array, labels_from_file
from tangentkit._data.names import (
    column_names,
    errors_at,
    find_column,
    obvious_target,
    quoted,
    unnamed,
)
from tangentkit._data.options import ReadOptions
from tangentkit._data.target import find_spellings
from tangentkit._data.values.table import ColumnType, type_columns

_DETECT = ReadOptions()
# What pyarrow and Dask call an index that has no name. Both survive a conversion to CSV.
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


@dataclass(frozen=True, eq=False)
class Dataset:
    """Features and a target, with one row for each row of the file.

    `features` is a frame of typed columns for a table, and an array for images. `row_numbers`
    holds what a user would look up: a text file's line, or an array's 0-based index, as
    `row_word` says. `column_types` says how a table's columns were read, `file_columns` names
    them all, used or not, and `spellings` has the target's values as they were written.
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

    @property
    def is_image(self) -> bool:
        return isinstance(self.features, np.ndarray)

    @property
    def n_features(self) -> int:
        return int(np.prod(self.features.shape[1:]))


def bundled_digits() -> Dataset:
    """Return scikit-learn's handwritten digits, as 8 × 8 images."""
    from sklearn.datasets import load_digits  # Slow to import, and files do not need it.

    digits = load_digits()
    target = pd.Series(digits.target, name="digit")
    note = "These are the 8 × 8 handwritten digits that come with scikit-learn."
    return Dataset("digits", digits.images, target, np.arange(len(target)), "row", (note,))


def dataset_in_memory(X: Any, y: Any) -> Dataset:
    """Read arrays or a data frame as a file that held them would be read."""
    request = _Request(Path("your data"), None, None, (), _DETECT)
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
        return _from_cells(_frame_cells(X), request, labels)
    array = as_samples(X, "X") if hasattr(X, "toarray") else np.asarray(X)
    if array.ndim < 2 or array.size == 0:
        raise InputError(f"X must have one sample per row, but its shape is {array.shape}.")
    if array.ndim > 2 or is_flat_images(array, array[0].size):
        return _from_images(array, request, labels, ())
    return _from_cells(as_cells(array), request, labels)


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
) -> Dataset:
    """Read a data file of any supported format.

    `target` and `drop` give columns by name or 0-based position, and `target` may also name an
    array. With a file of `labels`, it chooses within that file.
    """
    request = _Request(Path(path), target, None if labels is None else Path(labels), drop, options)
    with errors_at(f"{path}:"):
        contents = read_file(request.path, options)
        if isinstance(contents, Arrays):
            return _from_arrays(contents, request)
        return _from_cells(contents, request, request.read_labels(len(contents.frame)))


@dataclass(frozen=True)
class _Request:
    path: Path
    target: str | None
    labels: Path | None
    drop: Sequence[str]
    options: ReadOptions

    def read_labels(self, rows: int) -> Labels | None:
        if self.labels is None:
            return None
        return labels_from_file(self.labels, rows, self.target, self.options)


def _from_arrays(contents: Arrays, request: _Request) -> Dataset:
    key, labels_key = choose_arrays(contents, request.target, with_labels=request.labels is None)
    array = get_array(contents, key)
    if request.labels is None and (request.target is None or array.ndim > 2):
        request = replace(request, labels=contents.labels_file)
    if labels_key is None:
        labels = request.read_labels(len(array))
    else:
        labels = labels_from_array(get_array(contents, labels_key), labels_key, request.options)
    notes = _array_notes(contents, key, labels_key)
    if array.ndim > 2:
        if request.drop or (request.target and labels is None):
            flag = flags.DROP if request.drop else flags.TARGET
            raise InputError(f"{flag} names a column, but this file holds images.")
        if labels is None:
            raise InputError(
                f"The file has images but no labels. Give their file with {flags.LABELS}."
            )
        return _from_images(array, request, labels, notes)
    if labels and not request.drop and is_flat_images(array, array[0].size):
        return _from_images(array, request, labels, notes)
    cells = replace(as_cells(array, contents.arrays.get("feature_names")), notes=notes)
    dataset = _from_cells(cells, request, labels)
    if is_flat_images(array, dataset.n_features):
        pixels = np.asarray(dataset.features, dtype=np.uint8)
        return _from_images(pixels, request, Labels(dataset.target, ()), dataset.notes)
    return dataset


def _array_notes(contents: Arrays, key: str, labels_key: str | None) -> tuple[str, ...]:
    if len(contents.arrays) == 1:
        return ()
    note = f"The features are the array {quoted(key)}"
    note += f", and the target is {quoted(labels_key)}." if labels_key else "."
    used = (key, labels_key, "feature_names")
    unused = [quoted(other) for other in contents.arrays if other not in used]
    return (f"{note} Not used: {listing(unused)}." if unused else note,)


def _from_images(array: Array, request: _Request, labels: Labels, notes: Sequence[str]) -> Dataset:
    _check_count(labels, len(array))
    images, changes = as_images(array)
    notes = (*notes, *changes, *labels.notes)
    name, rows = request.path.name, np.arange(len(images))
    return Dataset(name, images, labels.values, rows, "row", notes, spellings=labels.spellings)


def _from_cells(cells: Cells, request: _Request, labels: Labels | None) -> Dataset:
    names, notes = cells.names, list(cells.notes)
    dropped = {find_column(name, names, flags.DROP, cells.has_header) for name in request.drop}
    target = None
    if labels is None and request.target is not None:
        target = find_column(request.target, names, flags.TARGET, cells.has_header)
        if target in dropped:
            raise InputError(f"{quoted(target)} is given to both {flags.TARGET} and {flags.DROP}.")
    unwanted = dropped | (_spacers(cells) - {target})
    if names[0] not in {target, *unwanted} and _has_index(cells):
        unwanted.add(names[0])
        notes.append("The first column has no name, and was left out as an index of the rows.")
    for name in filter(_UNNAMED_INDEX.fullmatch, names):
        if name != target and name not in unwanted:
            unwanted.add(name)
            notes.append(f"The column {quoted(name)} was left out as an index of the rows.")
    kept = [name for name in names if name not in unwanted]
    if len(kept) < (1 if labels else 2):
        raise InputError(_too_few_columns(cells, dropped))
    typed = type_columns(replace(cells, frame=cells.frame[kept]), request.options)
    features = typed.frame
    if labels is None:
        if target is None:
            target, note = _default_target(kept)
            notes.append(note)
        labels = Labels(features[target], (), find_spellings(cells, target, features[target]))
        features = features.drop(columns=target)
    _check_count(labels, len(features))
    return Dataset(
        name=request.path.name,
        features=features,
        target=labels.values,
        row_numbers=cells.row_numbers,
        row_word=cells.row_word,
        notes=(*notes, *typed.notes, *labels.notes),
        column_types=typed.types,
        file_columns=tuple(names),
        has_header=cells.has_header,
        spellings=labels.spellings,
    )


def _spacers(cells: Cells) -> set[str]:
    """Return the columns with neither a name nor a value, which spreadsheets have as margins."""
    nameless = (name for at, name in enumerate(cells.names) if name == unnamed(at))
    return {name for name in nameless if cells.has_header and cells.frame[name].isna().all()}


def _has_index(cells: Cells) -> bool:
    """Say whether the first column is the index that pandas and R write."""
    first = cells.frame.iloc[:, 0]
    nameless = re.fullmatch(rf"{unnamed(0)}|Unnamed: 0|\.\.\.1", str(first.name))
    if not (cells.has_header and nameless):
        return False
    return first.dtype.kind != "f" and (first.is_unique or first.iloc[:3].tolist() == [0, 1, 2])


def _default_target(names: list[str]) -> tuple[str, str]:
    obvious = obvious_target(names)
    which = f"the column {quoted(obvious)}" if obvious else f"the last column, {quoted(names[-1])}"
    return obvious or names[-1], f"The target is {which}. Choose another with {flags.TARGET}."


def _too_few_columns(cells: Cells, dropped: set[str]) -> str:
    if dropped:
        return f"No features are left without {listing(map(quoted, sorted(dropped)))}."
    fix = f"If another character separates the cells, give {flags.DELIMITER}."
    if cells.written is None:
        fix = f"If these are the labels, give them as {flags.LABELS} beside the file of features."
    return f"There is only one column, but features and a target are needed. {fix}"


def _check_count(labels: Labels, rows: int) -> None:
    if len(labels.values) != rows:
        raise InputError(
            f"There are {rows:,} rows of features but {len(labels.values):,} labels. "
            "Each row needs one label."
        )
