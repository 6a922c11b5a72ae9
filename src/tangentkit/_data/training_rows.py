"""Which of a file's rows to learn from, and what to learn."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from tangentkit._base import flags
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, count, listing
from tangentkit._data.dataset import Dataset
from tangentkit._data.limits import MAX_CLASSES
from tangentkit._data.target import code_labels, infer_task, numeric_target
from tangentkit._data.values.spelling import label_text


def rows_with_target(dataset: Dataset, notes: list[str]) -> Array:
    absent = dataset.target.isna().to_numpy()
    if missing := int(absent.sum()):
        places = listing(dataset.row_numbers[absent], most=5)
        notes.append(
            f"Left out for having no target: {count(missing, dataset.row_word)} ({places})."
        )
    return np.flatnonzero(~absent)


def judge_task(target: "pd.Series[Any]", spellings: Iterable[str], notes: list[str]) -> str:
    """Guess the task. Numbers written like 007 are codes, whatever their values."""
    padded = any(re.fullmatch(r"0\d+", text) for text in spellings)
    task = (
        "classification" if padded and 3 * target.nunique() <= len(target) else infer_task(target)
    )
    if pd.api.types.is_numeric_dtype(target):
        reading = "classes" if task == "classification" else "a quantity"
        notes.append(f"The target's numbers are taken as {reading}; {flags.TASK} changes that.")
    return task


def read_classes(target: "pd.Series[Any]") -> tuple[tuple[str, ...], Array]:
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


def read_quantity(target: "pd.Series[Any]") -> Array:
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
