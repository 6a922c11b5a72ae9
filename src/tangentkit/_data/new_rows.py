"""Reading the rows to predict as the training file was read."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from tangentkit._base import flags
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, count, listing
from tangentkit._data.arrays import as_cells, as_images, choose_arrays, get_array, labels_beside
from tangentkit._data.dataset import label_column
from tangentkit._data.formats import read_file
from tangentkit._data.names import (
    column_names,
    counted_places,
    errors_at,
    find_column,
    find_name,
    nearest,
    obvious_target,
    quoted,
    unnamed,
)
from tangentkit._data.reading import Arrays, Cells, ReadOptions
from tangentkit._data.schema import Schema
from tangentkit._data.values.spelling import is_word
from tangentkit._data.values.table import type_columns
from tangentkit._data.values.units import has_unit


@dataclass(frozen=True)
class NewRows:
    """Images, or a frame with the schema's features in order.

    `target` is the one column that holds it, if the file has one. `kept` has columns as written.
    `written_at` places their rows among the features', which also have the rows of missing cells.
    """

    features: pd.DataFrame | Array
    notes: tuple[str, ...]
    target: Cells | None = None
    kept: dict[str, list[str]] = field(default_factory=dict)
    written_at: Array | slice = field(default_factory=lambda: slice(None))

    def aligned(self, values: Array | list[str], empty: float | str) -> Array:
        full = np.full(len(self.features), empty, object if isinstance(empty, str) else float)
        full[self.written_at] = values
        return full


def read_new_rows(
    path: Path,
    schema: Schema,
    options: ReadOptions,
    *,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    array: str | None = None,
) -> NewRows:
    with errors_at(f"{path}:"):
        contents = _read(path, schema, options)
        if isinstance(contents, Arrays):
            return _from_arrays(contents, array, schema, drop, keep, options)
        if array is not None:
            raise InputError(
                f"{flags.ARRAY} names an array of an NPZ file, but this file is a table."
            )
        return _table(contents, schema, drop, keep, options)


def _from_arrays(
    contents: Arrays,
    wanted: str | None,
    schema: Schema,
    drop: Sequence[str],
    keep: Sequence[str],
    options: ReadOptions,
) -> NewRows:
    keys = list(contents.arrays)
    if wanted is None:
        key = choose_arrays(contents, None, with_labels=False)[0]
    elif not (key := find_name(wanted, keys, flags.ARRAY) or ""):
        raise InputError(
            f"{flags.ARRAY} {quoted(wanted)} is not in the file. {nearest(wanted, keys)}"
        )
    array = get_array(contents, key)
    if schema.image_shape and keep:
        raise InputError(f"{flags.KEEP} names a column, but this file holds images.")
    if schema.image_shape and not drop:
        rows = _images(array, schema)
    else:
        is_one_row = array.shape == (len(schema.features),) and not array.dtype.names
        cells = as_cells(array[None] if is_one_row else array, contents.arrays.get("feature_names"))
        rows = _table(cells, schema, drop, keep, options)
    if rows.target is None:
        rows = replace(rows, target=_labels_of(contents, key, len(rows.features), schema))
    if len(keys) == 1 or wanted:
        return rows
    note = f"The rows are the array {quoted(key)}; {flags.ARRAY} chooses another."
    return replace(rows, notes=(note, *rows.notes))


def _labels_of(contents: Arrays, key: str, n_rows: int, schema: Schema) -> Cells | None:
    """Return any array or file of labels that goes with the rows. Predicting needs none."""
    name = labels_beside(contents, key) or schema.target
    with suppress(InputError):
        if contents.labels_file:
            beside = read_file(contents.labels_file, ReadOptions())
            if isinstance(beside, Arrays):
                contents, name = beside, next(iter(beside.arrays))
        if name is not None and name in contents.arrays:
            cells = label_column(get_array(contents, name))
            if cells.frame.shape == (n_rows, 1):
                return replace(cells, frame=cells.frame.set_axis([name], axis=1))
    return None


def _read(path: Path, schema: Schema, options: ReadOptions) -> Cells | Arrays:
    """Settle the header from what the model expects, since a few rows say little by themselves."""
    if options.header is not None:
        return read_file(path, options)
    headed = None
    with suppress(InputError):
        headed = read_file(path, replace(options, header=True))
        if isinstance(headed, Arrays) or (schema.has_header and _by_name(headed, schema)):
            return headed
    try:
        bare = read_file(path, replace(options, header=False))
    except InputError:
        return headed or read_file(path, options)
    if isinstance(bare, Cells) and not bare.has_header and _starts_with_names(bare, schema):
        return headed or read_file(path, replace(options, header=True))
    return bare


def _starts_with_names(cells: Cells, schema: Schema) -> bool:
    first = [str(cell).strip() for cell in cells.frame.iloc[0]]
    counted = [str(at) for at in range(len(first))]
    if schema.has_header and not set(column_names(first)).isdisjoint(schema.features):
        return True
    if first[:-1] == counted[:-1] and len(first) > 3 and len(cells.frame) > 1:
        return True  # What pandas writes for columns with no names.
    order = _order_for(len(first), schema) or schema.features
    valued = {name for name, found in schema.types.items() if found.kind != "text"}
    over_values = [cell for name, cell in zip(order, first, strict=False) if name in valued]
    words = sum(is_word(cell) and not has_unit(cell) for cell in over_values)
    return 2 * words > len(over_values) if over_values else schema.has_header


def _table(
    cells: Cells, schema: Schema, drop: Sequence[str], keep: Sequence[str], options: ReadOptions
) -> NewRows:
    names = [find_column(name, cells.names, flags.KEEP, cells.has_header) for name in keep]
    kept = {name: cells.as_written(name).tolist() for name in names}
    dropped = {find_column(name, cells.names, flags.DROP, cells.has_header) for name in drop}
    cells = replace(cells, frame=cells.frame.drop(columns=list(dropped)))
    if schema.image_shape:
        pixels = type_columns(cells, options).frame
        is_wider = pixels.shape[1] > math.prod(schema.image_shape) and cells.has_header
        target = obvious_target(cells.names) if is_wider else None
        images = _images(pixels.drop(columns=target or []).to_numpy(), schema).features
        skipped = _skipped_note(cells, list(cells.empty_rows))
        return NewRows(images, skipped, _column(cells, target), kept)
    cells, notes = cells.including(schema.types), list(cells.notes)
    labels = _column(cells, _target_by_name(cells, schema))
    if schema.has_header and (sources := _by_name(cells, schema)):
        _require_all(sources, cells, schema)
    else:
        if schema.has_header and cells.has_header and not cells.omits_zeros:
            _require_all({}, cells, schema)
        if cells.omits_zeros:
            cells = _with_every_feature(cells, schema)
        places = _by_position(cells, schema)
        sources = {name: source for name, source in places.items() if name in schema.types}
        labels = _column(cells, places.get(schema.target or "")) or labels
        if schema.has_header or cells.has_header:
            notes.append("The columns were matched to the model's by their position.")
    known = {source: schema.types[name] for name, source in sources.items()}
    typed = type_columns(replace(cells, frame=cells.frame[list(known)]), options, known)
    for source, wanted in known.items():
        # A stray word is a missing cell, but a column of different words is the wrong column.
        unread = wanted.kind != "text" and typed.frame[source].isna().all()
        if unread and sum(is_word(str(cell)) for cell in cells.frame[source].dropna().unique()) > 1:
            raise InputError(
                f"Column {quoted(source)} held {wanted.kind}s in training, but has only words "
                "here. Check the order and the names of the columns."
            )
    frame = typed.frame.set_axis(list(sources), axis=1).reindex(columns=list(schema.features))
    notes += typed.notes
    # Without the rows of missing cells, later predictions would be out of step.
    blank = [number for number, is_row in cells.empty_rows.items() if is_row]
    numbers = np.sort([*cells.row_numbers, *blank])
    if blank:
        frame = frame.set_axis(list(cells.row_numbers)).reindex(numbers).reset_index(drop=True)
        notes.append(f"Predicted with every cell missing: {counted_places(blank, cells.row_word)}.")
    spacers = [number for number, is_row in cells.empty_rows.items() if not is_row]
    notes += _skipped_note(cells, spacers)
    return NewRows(frame, tuple(notes), labels, kept, numbers.searchsorted(cells.row_numbers))


def _target_by_name(cells: Cells, schema: Schema) -> str | None:
    if schema.target is None or not cells.has_header:
        return None
    others = set(schema.columns) - {schema.target}
    with suppress(InputError):  # Predicting must not fail for a column that it does not need.
        return find_name(schema.target, [n for n in cells.names if n not in others], flags.TARGET)
    return None


def _column(cells: Cells, name: str | None) -> Cells | None:
    return None if name is None else replace(cells, frame=cells.frame[[name]])


def _with_every_feature(cells: Cells, schema: Schema) -> Cells:
    """Lay sparse rows out as the model's features, and nothing else."""
    first = 0 if "feature 0" in cells.names else 1
    names = [f"feature {first + at}" for at in range(len(schema.features))]
    if beyond := set(cells.names) - {"label", *names}:
        raise InputError(f"The file has {min(beyond)}, but the model has only {len(names):,}.")
    return replace(cells, frame=cells.including(names).frame[names])


def _skipped_note(cells: Cells, numbers: list[int]) -> tuple[str, ...]:
    places = counted_places(numbers, cells.row_word) if numbers else ""
    return (f"Skipped as empty, with no prediction: {places}.",) if places else ()


def _by_name(cells: Cells, schema: Schema) -> dict[str, str]:
    """Return the file's name for each column that the model uses and the file has."""
    if not cells.has_header:
        return {}
    present = set(cells.including(schema.types).names)
    trained = set(schema.columns)
    spare = [name for name in cells.names if name not in trained]
    found = {}
    for name in schema.types:
        source = name if name in present else find_name(name, spare, "The model's column")
        if source is not None:
            found[name] = source
            spare = spare if source == name else [each for each in spare if each != source]
    return found


def _require_all(sources: dict[str, str], cells: Cells, schema: Schema) -> None:
    if absent := [name for name in schema.types if name not in sources]:
        spare = [name for name in cells.names if name not in sources.values()]
        raise InputError(
            f"The file lacks {count(len(absent), 'column')} that the model uses: "
            f"{listing(map(quoted, absent))}. {nearest(absent[0], spare or cells.names)} "
            "Add or rename what is missing; its cells may be empty."
        )


def _by_position(cells: Cells, schema: Schema) -> dict[str, str]:
    names = cells.names
    if len(names) > len(schema.columns) and cells.has_header:
        names = [name for name in names if name not in (obvious_target(names), unnamed(0))]
    order = _order_for(len(names), schema)
    if order is None:
        either = f", or {len(schema.columns):,} in all" if schema.columns != schema.features else ""
        raise InputError(
            f"The file has {count(len(names), 'column')}, but the model takes "
            f"{count(len(schema.features), 'feature')}{either}, by position. Give the columns "
            f"as they were in training, and leave out any others with {flags.DROP}."
        )
    return dict(zip(order, names, strict=True))


def _order_for(width: int, schema: Schema) -> Sequence[str] | None:
    """Return the training columns that a file this wide has: all, or all but the unused ones."""
    without_target = [name for name in schema.columns if name != schema.target]
    orders = (schema.columns, without_target, schema.features)
    return next((order for order in orders if len(order) == width), None)


def _images(array: Array, schema: Schema) -> NewRows:
    shape = schema.image_shape
    if array.shape == shape:
        array = array[None]
    if array.ndim > 2 and array.shape[1:] != shape:
        array = as_images(array)[0]
    sides = [side for side in array.shape[1:] if side > 1]
    if sides not in ([side for side in shape if side > 1], [math.prod(shape)]):
        raise InputError(
            f"The model takes images of {' × '.join(map(str, shape))}, but each row here is "
            f"{' × '.join(map(str, array.shape[1:])) or 'one value'}. Give images of that size, "
            f"and leave out any column of labels with {flags.DROP}."
        )
    as_images(array.reshape(len(array), -1))  # Refuses text and NaN.
    return NewRows(np.reshape(array, (-1, *shape)), ())
