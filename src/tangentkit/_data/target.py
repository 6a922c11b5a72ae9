"""What a target column asks for, classes or a quantity, and how its classes are spelt."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from tangentkit._base import flags
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, listing
from tangentkit._data.encoding.categories import count_categories, find_labels
from tangentkit._data.encoding.table import Column
from tangentkit._data.limits import MAX_CLASSES
from tangentkit._data.names import quoted
from tangentkit._data.values.spelling import NUMERAL, is_missing, label_text, single_spaced

_FEW_CLASSES = 10


def infer_task(target: pd.Series[Any]) -> Literal["classification", "regression"]:
    """Guess the task, ignoring missing cells.

    Text, booleans, categoricals and any two values are classes, and fractions are a quantity.
    Whole numbers are classes only if they look like codes, each used three times on average:

    - up to ten values, with at most two unused between them, that are not a count (five values or
      more, starting at 0, whose frequencies dwindle to a tenth of the commonest);
    - or up to 1,000 values that run from 0 or 1 without a gap, and are about equally common.

    So digits, letters and ratings are classes, and counts, ages and prices are quantities.
    Numbers with a stray word among them are a quantity, so that the word gets reported.
    """
    if target.dtype.kind == "b" or isinstance(target.dtype, pd.CategoricalDtype):
        return "classification"
    _, numbers, words = _parse(target)
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    slips = len(values) > _FEW_CLASSES and words.sum() <= 0.1 * (words.sum() + counts.sum())
    if len(values) <= 2 or (words.any() and not slips):
        return "classification"
    whole = np.isfinite(values).all() and (values == np.floor(values)).all()
    return "classification" if whole and _are_codes(values, counts) else "regression"


def numeric_target(target: pd.Series[Any]) -> Array:
    """Return the target as finite float64 numbers."""
    column, numbers, words = _parse(target)
    if words.any():
        advice = ", but regression needs numbers. Correct it, or treat the target as classes."
        column.refuse(int(words.argmax()), advice)
    if not (finite := np.isfinite(numbers)).all():
        advice = ", but regression needs a finite number in every row. Correct it or drop the row."
        column.refuse(int(finite.argmin()), advice)
    return numbers


def code_labels(labels: Array) -> tuple[Array, Array]:
    """Return the sorted classes, and each label's place among them. No label may be missing."""
    codes, found = pd.factorize(labels.astype(object) if labels.dtype.kind in "SUT" else labels)
    try:
        order = np.argsort(found)
    except TypeError:  # Labels of several types have no order of their own.
        order = np.argsort([str(label) for label in found])
    return np.asarray(found[order], dtype=labels.dtype), np.argsort(order)[codes]


def match_classes(wanted: Sequence[str], classes: Iterable[Any]) -> list[Any]:
    """Return the classes that `wanted` names, whatever its case, spaces or 1 against 1.0."""
    present = list(classes)
    texts = [label_text(value) for value in present]
    near = find_labels(
        [single_spaced(name) for name in wanted], [single_spaced(text) for text in texts]
    )
    places: list[int] = []
    for name, nearest in zip(wanted, near, strict=True):
        place = texts.index(name) if name in texts else nearest
        if place < 0:
            known = listing(map(repr, texts), most=30)
            raise InputError(f"There is no class {name!r}. The classes are {known}.")
        if place in places:
            raise InputError(f"The class {texts[place]!r} is named twice. Name each class once.")
        places.append(place)
    return [present[place] for place in places]


def _parse(target: pd.Series[Any]) -> tuple[Column, Array, Array]:
    """Return the column, its cells as numbers, NaN where there is none, and which hold words."""
    title = "The target" if target.name is None else f"The target {label_text(target.name)!r}"
    column = Column(title, target, np.arange(len(target)))
    if target.dtype.kind in "biuf":
        numbers = target.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
        return column, numbers, np.zeros(len(numbers), dtype=bool)
    numbers = np.array([float(t) if NUMERAL.fullmatch(t) else np.nan for t in column.labels])
    words = np.isnan(numbers) & ~np.fromiter(map(is_missing, column.labels), bool)
    return column, numbers[column.codes], words[column.codes]


def _are_codes(values: Array, counts: Array) -> bool:
    if counts.mean() < 3 or len(values) > MAX_CLASSES:
        return False
    unused = float(values[-1]) - float(values[0]) + 1 - len(values)
    if len(values) <= _FEW_CLASSES:
        tail = counts[counts.argmax() :]
        dwindles = (np.diff(tail) <= np.sqrt(tail[:-1]) + 1).all() and counts[-1] <= tail[0] / 10
        is_count = len(values) >= 5 and values[0] == 0 and dwindles
        return unused <= 2 and not is_count
    # The allowance covers the chance spread of equal classes in a small sample.
    even = counts.var() <= (0.3 * counts.mean()) ** 2 + 1.5 * counts.mean()
    return bool(values[0] in (0, 1) and unused == 0 and even and counts.mean() >= 5)


def merge_spellings(target: pd.Series[Any], notes: list[str]) -> pd.Series[Any]:
    """Give labels that differ only in case or spaces their commonest spelling.

    Short codes in regular use, such as a and A, stay apart.
    """
    if target.dtype != object or target.nunique() > 10 * MAX_CLASSES:
        return target
    written = target.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    column = Column("The target", written.index.to_series(), np.arange(len(written)))
    classes = list(count_categories(column, written.to_numpy(float)))
    places = find_labels(column.labels, classes)[column.codes]
    commonest = written.index.to_series().groupby(places).transform("first")
    pairs = zip(written.index, commonest, strict=True)
    changes = [f"{quoted(old)} as {quoted(new)}" for old, new in pairs if old != new]
    if changes:
        notes.append(f"In the target, other spellings of a class were read: {listing(changes, 5)}.")
    return target.map(commonest).astype(object)


def judge_task(target: pd.Series[Any], spellings: Iterable[str], notes: list[str]) -> str:
    """Guess the task. Numbers written like 007 are codes, whatever their values."""
    padded = any(re.fullmatch(r"0\d+", text) for text in spellings)
    are_codes = padded and 3 * target.nunique() <= len(target)
    task = "classification" if are_codes else infer_task(target)
    if pd.api.types.is_numeric_dtype(target):
        reading = "classes" if task == "classification" else "a quantity"
        notes.append(f"The target's numbers are taken as {reading}; {flags.TASK} changes that.")
    return task


def read_classes(target: pd.Series[Any]) -> tuple[tuple[str, ...], Array]:
    """Return the classes' names, and each row's class number."""
    values, truth = code_labels(target.to_numpy())
    names = tuple(map(label_text, values[: MAX_CLASSES + 1]))
    if len(values) < 2:
        raise InputError(
            f"The target {target.name!r} has only one class, {names[0]!r}, so there is nothing "
            f"to learn. Check {flags.TARGET}."
        )
    if len(values) > MAX_CLASSES:
        raise InputError(
            f"The target {target.name!r} has {len(values):,} classes, such as "
            f"{listing(map(repr, names[:3]))}, and the limit is {MAX_CLASSES:,}. "
            f"Check {flags.TARGET}, or give {flags.TASK} regression for a number."
        )
    return names, truth


def read_quantity(target: pd.Series[Any]) -> Array:
    truth = numeric_target(target)
    if truth.min() == truth.max():
        raise InputError(
            f"The target {target.name!r} is {truth[0]:g} in every row, so there is nothing to "
            f"learn. Check {flags.TARGET}."
        )
    return truth


def stratified_order(truth: Array, rng: np.random.Generator) -> Array:
    """Shuffle so that every leading part has the classes in about their overall shares."""
    order = rng.permutation(len(truth))
    members = pd.Series(truth[order]).groupby(truth[order])
    progress = members.cumcount().to_numpy() / members.transform("size").to_numpy()
    return order[np.argsort(progress, kind="stable")]
