"""Columns that become one number a cell, with NaN if missing, ready to be standardised."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tangentkit._base.arrays import Array
from tangentkit._base.errors import listing
from tangentkit._data.encoding.categories import find_labels
from tangentkit._data.encoding.table import EXACT_INTEGERS, Column
from tangentkit._data.values.column import TextColumn
from tangentkit._data.values.spelling import NUMERAL, is_missing, label_text, single_spaced
from tangentkit._data.values.units import has_unit

NOT_FINITE = ", but numbers must be finite and within float64. Replace it or leave the cell empty."
_SPAN = re.compile(r"(-?[0-9]+ days?,? \+?)?[0-9]+:[0-5][0-9](:[0-5][0-9](\.[0-9]+)?)?")


@dataclass(frozen=True)
class Number:
    """Numbers, less `origin`, which keeps the last digits of integers too long for float64.

    `strays` are the few words found among the numbers in training. They count as missing.
    `decimal` is the decimal mark, if training needed one to read its text, and `unit` is what
    followed the numbers there.
    """

    kind: ClassVar[str] = "number"
    origin: int = 0
    strays: tuple[str, ...] = ()
    decimal: str | None = None
    unit: str | None = None

    @classmethod
    def fit(
        cls, column: Column, text: TextColumn, decimal: str | None, unit: str | None
    ) -> Number | None:
        """Return None for numbers that are in doubt, or are codes made text on purpose."""
        readable = text.are_numbers(decimal)
        if not readable.any() or not text.holds_numbers(readable):
            return None
        are_codes = not unit and text.are_codes(readable)
        if are_codes and pd.api.types.infer_dtype(column.cells) == "string":
            return None
        if decimal == "." and all(map(NUMERAL.fullmatch, text.words[readable].tolist())):
            decimal = None
        values = text.numbers(decimal)
        sizes = np.abs(values[readable])
        too_long = np.all((sizes > EXACT_INTEGERS / 2) & (sizes < 1e30))
        strays = tuple(column.labels[code] for code in text.strays(values))
        return cls(int(values[readable].min()) if too_long else 0, strays, decimal, unit)

    def read(self, column: Column) -> Array:
        if column.numbers is not None and not self.origin:
            return column.numbers
        if self.decimal == ",":
            cells = column.cells.astype(object).map(_with_comma, na_action="ignore")
            column = replace(column, cells=cells)
        respelt = dict.fromkeys(self.strays, "") | {"True": "1", "False": "0"}
        text = TextColumn(pd.Series([respelt.get(each, each) for each in column.labels]))
        text = text.without(self.unit)
        values = text.numbers(self.decimal, self._less_origin if self.origin else float)
        for code in text.strays(values):
            held = "numbers"
            if has_unit(column.labels[code]):
                held += f" with the unit {self.unit!r}" if self.unit else " with no unit"
            column.refuse_label(code, f", but held {held} in training. Correct or empty it.")
        return values[column.codes]

    def _less_origin(self, numeral: str) -> float:
        number = float(numeral)
        return float(Decimal(numeral) - self.origin) if np.isfinite(number) else number

    @property
    def note(self) -> str:
        notes = [self.unit and f"in {self.unit}", describe_strays(self.strays)]
        return "; ".join(filter(None, notes))


@dataclass(frozen=True)
class Rank:
    """An ordered categorical column, as each category's place in the order."""

    kind: ClassVar[str] = "category"
    labels: tuple[str, ...]

    @classmethod
    def fit(cls, dtype: pd.CategoricalDtype) -> Rank:
        return cls(tuple(single_spaced(label_text(value)) for value in dtype.categories))

    def read(self, column: Column) -> Array:
        ranks = find_labels(column.labels, self.labels)
        return np.where(ranks < 0, np.nan, ranks)[column.codes]

    @property
    def note(self) -> str:
        return f"{len(self.labels):,} ordered categories"


@dataclass(frozen=True)
class Duration:
    """Time spans or times of day, in seconds."""

    kind: ClassVar[str] = "duration"
    note: ClassVar[str] = ""

    @classmethod
    def fit(cls, column: Column) -> Duration | None:
        """Return None unless the cells are spans or times, or text such as 09:30."""
        if column.cells.dtype.kind == "m":
            return cls()
        labels = [label for label in column.labels if not is_missing(label)]
        timed = all(_SPAN.fullmatch(label) and not np.isnan(_seconds(label)) for label in labels)
        return cls() if labels and timed else None

    def read(self, column: Column) -> Array:
        spans = np.full(len(column.labels), np.nan)
        for code, label in enumerate(column.labels):
            if not is_missing(label):
                spans[code] = _seconds(label)
                if np.isnan(spans[code]):
                    column.refuse_label(code, ", but held durations in training, such as 01:30:00.")
        return spans[column.codes]


def _seconds(label: str) -> float:
    if NUMERAL.fullmatch(label):  # A bare number has no unit.
        return np.nan
    if label.count(":") == 1:
        label += ":00"
    try:
        return float(pd.Timedelta(label).to_timedelta64() / np.timedelta64(1, "s"))
    except (ValueError, OverflowError):
        return np.nan


def _with_comma(cell: Any) -> str:
    """A cell that is already a number keeps its value, whatever mark the text beside it has."""
    return cell if isinstance(cell, str) else label_text(cell).replace(".", ",")


def describe_strays(strays: tuple[str, ...]) -> str:
    if not strays:
        return ""
    return f"{listing((f'{stray!r:.30}' for stray in strays), most=3)} read as missing"
