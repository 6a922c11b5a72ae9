"""Reading the target of new rows as the training file's was read."""

import numpy as np
import pandas as pd

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, listing
from tangentkit._data.encoding.categories import find_labels
from tangentkit._data.names import counted_places, quoted
from tangentkit._data.reading import Cells, ReadOptions
from tangentkit._data.schema import Schema
from tangentkit._data.values.spelling import is_missing, single_spaced, tidy
from tangentkit._data.values.table import ColumnType, type_columns
from tangentkit._data.wild_targets import warn_of_wild_targets


def read_truth(cells: Cells, schema: Schema, options: ReadOptions, notes: list[str]) -> Array:
    """Return numbers, or places in `schema.labels` with -1 for others. NaN is no target."""
    name = cells.names[0]
    if schema.labels:
        truth = _class_numbers(cells, schema.labels, notes)
    else:
        known = schema.target_type
        known = known if known and known.kind == "number" else ColumnType("number")
        typed = type_columns(cells, options, {name: known})
        truth = typed.frame[name].to_numpy(np.float64)
        notes += [] if np.isnan(truth).all() else [n for n in typed.notes if n not in notes]
    absent = np.isnan(truth)
    if absent.all():
        what = "values" if schema.labels else "numbers"
        raise InputError(f"The target {quoted(name)} holds no {what}.")
    if absent.any():
        places = counted_places(cells.row_numbers[absent], cells.row_word)
        notes.append(f"Not scored, for having no target: {places}.")
    if not schema.labels:
        unknown = np.full(np.count_nonzero(~absent), np.nan)
        warn_of_wild_targets(truth[~absent], unknown, cells.row_numbers[~absent], cells.row_word)
    return truth


def _class_numbers(cells: Cells, labels: tuple[str, ...], notes: list[str]) -> Array:
    codes, found = pd.factorize(cells.as_written(cells.names[0]))
    words = [single_spaced(tidy(word)) for word in found]
    places = find_labels(words, [single_spaced(label) for label in labels]).astype(float)
    places[(places < 0) & np.array(list(map(is_missing, words)))] = np.nan
    truth = places[codes]
    if others := listing((quoted(words[at]) for at in np.flatnonzero(places < 0)), 3):
        if not (truth >= 0).any():
            raise InputError(
                f"The target {quoted(cells.names[0])} holds {others}, but the model's classes "
                f"are {listing(map(quoted, labels), 5)}."
            )
        lines = counted_places(cells.row_numbers[truth < 0], cells.row_word)
        notes.append(
            f"Classes that training never had ({others}) count as wrong, and are left out of the "
            f"log loss, the AUC and the table: {lines}."
        )
    return truth
