"""Labels that come apart from the features: in an array, or in a file of their own."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tangentkit._base import flags
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._data.arrays import as_cells, choose_arrays, get_array
from tangentkit._data.contents import Cells
from tangentkit._data.formats import read_file
from tangentkit._data.names import errors_at, find_column, obvious_target, quoted
from tangentkit._data.options import ReadOptions
from tangentkit._data.target import find_spellings
from tangentkit._data.values.table import type_columns


class Labels(NamedTuple):
    values: "pd.Series[Any]"
    notes: tuple[str, ...]
    spellings: Mapping[Any, str] = {}


def labels_from_array(array: Array, name: str, options: ReadOptions) -> Labels:
    return _from_cells(_label_cells(array), name, None, options)


def labels_from_file(path: Path, rows: int, target: str | None, options: ReadOptions) -> Labels:
    """Read a file of labels, in which `target` may choose a column or an array."""
    options = replace(options, delimiter=None, header=None, skip_rows=None, sheet=None)
    with errors_at(f"In the labels file {path}:"):
        contents = read_file(path, options)
        if isinstance(contents, Cells) and _lost_first_label(contents, rows):
            contents = read_file(path, replace(options, header=False))
        if not isinstance(contents, Cells):
            features, key = choose_arrays(contents, target)
            contents = _label_cells(get_array(contents, key or features))
            target = None if key else target
        values, notes, spellings = _from_cells(contents, "label", target, options)
    return Labels(values, (f"The labels are from {path.name}.", *notes), spellings)


def _lost_first_label(cells: Cells, rows: int) -> bool:
    """Say whether the first of a list of words was taken for a heading, leaving one too few."""
    is_text = all(dtype.kind == "O" for dtype in cells.frame.dtypes)
    one_short = cells.has_header and len(cells.frame) == rows - 1
    return is_text and one_short and obvious_target(cells.names) is None


def _label_cells(array: Array) -> Cells:
    if array.ndim == 2 and len(array) == 1:
        array = array.T  # MATLAB's row vector.
    if sum(length > 1 for length in array.shape[1:]) > 1:
        raise InputError(f"The labels have the shape {array.shape}, but each row needs one label.")
    return as_cells(array)


def _from_cells(cells: Cells, name: str, target: str | None, options: ReadOptions) -> Labels:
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
        notes.append(
            f"The target is its column {quoted(column)}. Choose another with {flags.TARGET}."
        )
    else:
        raise InputError(
            f"The labels have {len(names)} columns and are not one-hot, but each row needs one "
            f"label. Save one column, or give them as {flags.LABELS} and choose one with "
            f"{flags.TARGET}."
        )
    name = column if cells.has_header else name
    typed = type_columns(replace(cells, frame=cells.frame[[column]]), options)
    values = typed.frame[column]
    spellings = find_spellings(cells, column, values)
    return Labels(values.rename(name), (*notes, *typed.notes), spellings)


def _is_one_hot(frame: pd.DataFrame) -> bool:
    if frame.shape[1] < 2 or any(dtype.kind not in "biuf" for dtype in frame.dtypes):
        return False
    values = frame.to_numpy(np.float64)
    return bool(np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all())
