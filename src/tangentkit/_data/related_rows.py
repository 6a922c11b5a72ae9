"""Columns that say how rows are related: by their group, or by their time."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from tangentkit._base import flags
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._data.names import ID_NAME, counted_places, name_words, quoted
from tangentkit._data.values.spelling import label_text

_MIN_GROUPS, _MIN_UNNAMED_GROUPS = 5, 15
_LATEST_SHARE = 0.2
_PERIOD = r"^([12]\d{3})[-/ ]?[QWMH]?(\d\d?)$"
_YEAR_LAST = r"^[QWMH]?(\d\d?)[-/. ]((?:19|20)\d\d)$"
_DAY_MONTH_YEAR = r"[0-3]?\d[0-3]\d(?:19|20)\d\d"
_MONTHS = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC"
_GROUP_NAME = re.compile(
    rf"{ID_NAME}|"
    r"(subj|subject|patient|participant|person|individual|respondent|child|student|pupil|user|"
    r"customer|client|account|employee|player|speaker|author|donor|family|household|animal|chick|"
    r"rat|mouse|cow|pig|dog|bird|plant|tree|plot|site|school|hospital|clinic|store|shop|firm|"
    r"company|device|machine|sensor|batch|lot|session|trial|cluster|group|unit)"
    r" ?(id|no|nr|num|number|name|code)?"
)
_PLACE_NAME = re.compile(r"zip|post|region|area|district")


def group_numbers(groups: "pd.Series[Any]", row_numbers: Array, row_word: str) -> Array:
    """Names that differ only in case are one group, since splitting one would flatter the score."""
    codes, found = pd.factorize(groups.map(str.casefold, na_action="ignore"))
    title = f"{flags.GROUP} {quoted(str(groups.name))}"
    if (codes < 0).any():
        raise InputError(
            f"{title} is empty on {counted_places(row_numbers[codes < 0], row_word)}. Name each "
            "row's group; a row that has none can have a name of its own."
        )
    if len(found) < 2:
        raise InputError(
            f"{title} has only one group, {quoted(str(groups.iloc[0]))}, so leaving it out leaves "
            f"nothing to fit. Choose a column with several, or leave out {flags.GROUP}."
        )
    return codes


def split_by_time(times: "pd.Series[Any]") -> tuple[Array, Array]:
    """Return the earlier rows and about the latest fifth, by rising time. No time is in both."""
    title, values = f"{flags.TIME} {quoted(str(times.name))}", times.reset_index(drop=True).dropna()
    if values.dtype.kind != "M" and len(values):
        values = _in_order(values, title)
    values = values.sort_values(kind="stable")
    cuts = np.flatnonzero(~values.duplicated())
    cuts = cuts[(cuts >= 2) & (cuts <= len(values) - 2)]
    if not len(cuts):
        raise InputError(
            f"{title} has too few different times to put two rows before a cut and two after it. "
            f"Choose another column, or leave out {flags.TIME}."
        )
    cut = cuts[np.abs(cuts - (1 - _LATEST_SHARE) * len(values)).argmin()]
    return values.index[:cut].to_numpy(), values.index[cut:].to_numpy()


def _in_order(times: "pd.Series[Any]", title: str) -> "pd.Series[Any]":
    """Return numbers that rise with the time. Those such as 03.2024 and 14032024 do not."""
    if times.dtype.kind in "iuf":
        if times.map(label_text).str.fullmatch(_DAY_MONTH_YEAR).all():
            raise InputError(
                f"{title} looks like dates with the year last, such as "
                f"{label_text(times.iloc[0])}, which as numbers are out of order. Write them as "
                "2024-03-14."
            )
        text = times.map("{:.4f}".format)
        if not text.str.fullmatch(_YEAR_LAST).all():
            return times
    else:
        text = times.astype(str).str.upper()
    for number, month in enumerate(_MONTHS.split(), start=1):
        text = text.str.replace(rf"{month}[A-Z]*\.?", str(number), regex=True)
    parts = text.str.replace(_YEAR_LAST, r"\2-\1", regex=True).str.extract(_PERIOD).astype(float)
    if (unread := parts[0].isna()).any():
        raise InputError(
            f"{title} holds values with no order in time, such as "
            f"{quoted(str(times[unread].iloc[0]))}. Choose a column of numbers, dates or "
            "periods such as 2024-03."
        )
    return 100 * parts[0] + parts[1]


def group_like(features: pd.DataFrame) -> Iterator[str]:
    """Yield the columns of recurring labels that are named, spelt or laid out as groups are."""
    for name, column in features.items():
        if column.dtype.kind not in "iufO":
            continue
        sizes, words = column.value_counts(), name_words(str(name))
        is_text = column.dtype.kind == "O"
        if not _MIN_GROUPS <= len(sizes) <= sizes.sum() / 1.5:
            continue
        if not is_text and (sizes.index.to_numpy() % 1).any():
            continue
        if _GROUP_NAME.fullmatch(words):
            # Years of "school" and stays in "hospital" are counts, and crowd on a few values.
            is_count = sizes.max() > max(0.15 * sizes.sum(), 2 * sizes.mean())
            if is_text or words.endswith("id") or not is_count:
                yield str(name)
        elif len(sizes) >= _MIN_UNNAMED_GROUPS and not _PLACE_NAME.search(words):
            # Repeated measures come in runs of about one length, under names or 1, 2, 3.
            in_runs = column.ne(column.shift()).sum() == len(sizes)
            is_even = sizes.std() <= sizes.mean() / 3
            if is_text:
                stems = sizes.index.astype(str).str.extract(r"^(\D+)\d+$")[0]
                # In any order, counts that are more even than chance come from a design.
                found = (in_runs and is_even) or sizes.var() < sizes.mean() / 4
                found |= bool(stems.notna().all() and stems.nunique() == 1)
            else:
                found = in_runs and is_even and sizes.index.max() <= 2 * len(sizes)
            if found:
                yield str(name)
