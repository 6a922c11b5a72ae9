"""Finding columns that give the target away."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tangentkit._base import flags
from tangentkit._base.arrays import Array
from tangentkit._base.errors import listing, warn
from tangentkit._data.encoding import ColumnReading
from tangentkit._data.names import quoted
from tangentkit._data.target import code_labels

# With fewer rows, a column can match the target by chance.
_MIN_ROWS = 12
_MIN_TO_SPLIT = 50
_MAX_ROWS = 5000
_ROWS_PER_VALUE = 4
_SLIPS = 0.02
_CORRELATION = 0.999


def warn_of_leaks(
    features: pd.DataFrame, target: Array, task: str, readings: Sequence[ColumnReading]
) -> None:
    """Warn of the columns, among those used, that are the target in another form."""
    used = features.loc[:, [reading.kind != "dropped" for reading in readings]]
    if leaks := [quoted(name) for name in find_leaks(used, target, task)]:
        what, it = ("column {} gives", "it") if len(leaks) == 1 else ("columns {} give", "each")
        warn(
            f"The {what.format(listing(leaks))} the target away, so the score may be too good to "
            f"be true. Unless {it} is known before the target is, add {flags.DROP} {leaks[0]}"
            f"{'' if len(leaks) == 1 else ' and so on'}."
        )


def find_leaks(features: pd.DataFrame, target: Array, task: str) -> Iterator[str]:
    if len(target) < _MIN_ROWS:
        return
    rows = np.random.default_rng(0).permutation(len(target))[:_MAX_ROWS]
    rows.sort()
    target = target[rows]
    classes = code_labels(target)[1]
    for name, whole in features.items():
        column = whole.iloc[rows]
        if column.dtype.kind not in "iuf" or (
            task == "classification" and column.nunique() <= classes.max() + 2
        ):
            found = _looks_up(column, classes)
        elif _counts_rows(whole.to_numpy(np.float64)):
            found = np.array_equal(column, target) and task == "regression"
        elif task == "classification":
            found = _is_cut_into(column.to_numpy(np.float64), classes)
        else:
            found = _moves_with(column.to_numpy(np.float64), target)
        if found:
            yield str(name)


def _looks_up(column: "pd.Series[Any]", classes: Array) -> bool:
    """Say whether each of the column's recurring values goes with one class."""
    values = pd.factorize(column, use_na_sentinel=False)[0]
    guess_errors = len(classes) - np.bincount(classes).max()
    if _ROWS_PER_VALUE * (values.max() + 1) > len(values) or 3 * guess_errors < _MIN_ROWS:
        return False
    pairs, counts = np.unique(values * len(classes) + classes, return_counts=True)
    commonest = np.zeros(values.max() + 1, dtype=int)
    np.maximum.at(commonest, pairs // len(classes), counts)
    # A value seen once fits any class, so it proves nothing.
    errors = len(classes) - commonest[commonest > 1].sum()
    return bool(errors <= _SLIPS * guess_errors)


def _counts_rows(values: Array) -> bool:
    """Spot a row number, which follows the target in any file that was sorted by it."""
    steps = np.diff(np.sort(values))
    return bool(steps.min() == 1 and np.mean(steps == 1) > 0.9)


def _is_cut_into(values: Array, classes: Array) -> bool:
    """Say whether the classes are ranges of the column that touch, as grades are of marks.

    Classes with clear space between them are merely well separated.
    """
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    if len(order) < max(_MIN_TO_SPLIT, len(values) / 2):
        return False
    values, classes = values[order], classes[order]
    cuts = np.flatnonzero(np.diff(classes))
    sizes = np.diff(np.r_[-1, cuts, len(values) - 1])
    if not 0 < len(cuts) < len(np.unique(classes)) or sizes.min() < _ROWS_PER_VALUE:
        return False
    steps = np.diff(values)
    touching = max(0.05 * (values[-1] - values[0]), steps[steps > 0].min(initial=np.inf))
    return bool(np.all((steps[cuts] > 0) & (steps[cuts] <= touching)))


def _moves_with(values: Array, target: Array) -> bool:
    """Say whether the column is a rising or falling function of the target, give or take."""
    present = ~np.isnan(values)
    if present.sum() < max(_MIN_ROWS, len(values) / 2):
        return False
    ranks = pd.DataFrame({"column": values[present], "target": target[present]}).rank()
    return bool(abs(ranks.corr().to_numpy()[0, 1]) >= _CORRELATION)
