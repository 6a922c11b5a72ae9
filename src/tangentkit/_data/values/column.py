"""What type a column of text has. Files and data frames are both judged here.

The work is done on the column's distinct words, which are usually far fewer than its cells.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from tangentkit._base.arrays import Array
from tangentkit._data.values.spelling import (
    BOOLEANS,
    DATE,
    NUMBER,
    NUMERAL,
    is_missing,
    is_value,
    missing_in_text,
    parse_dates,
    plain_numerals,
    readable_by_mark,
    tidy,
)
from tangentkit._data.values.units import (
    MULTIPLES,
    Measure,
    is_common,
    split_measure,
    unit_key,
    without_unit,
)

Kind: TypeAlias = Literal["number", "boolean", "date", "text"]

_SAMPLE = 300
_MAX_CODES = 20


class TextColumn:
    """Cells of text. `weights` says how many rows each cell stands for.

    `lenient` allows 10% of stray words among dates and varied numbers, in place of 5%. That suits
    a feature, where they become missing cells, but not a target, which would lose their rows.
    """

    def __init__(
        self, cells: "pd.Series[Any]", weights: Array | None = None, *, lenient: bool = False
    ) -> None:
        self._lenient, self._weights = lenient, weights
        self._codes, distinct = pd.factorize(cells.to_numpy(object), use_na_sentinel=False)
        distinct = np.where(pd.isna(distinct), "", distinct)
        self.words = pd.Series([tidy(str(word)) for word in distinct], dtype=object)
        self._counts = np.bincount(self._codes, weights)

    @cached_property
    def kind(self) -> Kind:
        """The type that all but a few stray cells have."""
        if not self._filled.any():
            return "number" if missing_in_text(self.words).all() else "text"
        if self._filled.sum() > _SAMPLE and self._sample().map(is_value).mean() < 1 / 3:
            return "text"
        if self.holds_numbers(self._are_numbers):
            return "number"
        if self.words[self._filled].str.lower().isin(BOOLEANS).all():
            return "boolean"
        if self.words.str.fullmatch(DATE).any():
            either = ~pd.isna(self._dates_with[True]) | ~pd.isna(self._dates_with[False])
            if self.holds_dates(either):
                return "date"
        return "text"

    @cached_property
    def unit(self) -> str | None:
        """The unit that keeps a column of numbers from being read as one."""
        if not self._measures or self._other_unit is not None:
            return None
        commonest = self._measures[self._commonest_measure]
        unit, bare = commonest.unit, self.without(commonest.unit)
        if bare.kind != "number":
            return None
        if commonest.is_spaced or (is_common(unit) and len(unit) > 1):
            return unit
        could_be_unit = is_common(unit) or (len(unit) > 1 and not unit.isupper())
        return unit if could_be_unit and not bare.are_codes(bare._are_numbers) else None

    def without(self, unit: str | None) -> "TextColumn":
        if unit is None:
            return self
        words = self.words.map(lambda word: without_unit(word, unit))
        return TextColumn(words.iloc[self._codes], self._weights, lenient=self._lenient)

    def mixed_units(self) -> list[int]:
        """The rows that show more than one unit. A few sizes, as 500 ml and 1 l, are categories."""
        filled = self._filled
        if not self._measures or self._other_unit is None or self._are_few(filled.sum(), filled):
            return []
        words = {self._commonest_measure, self._other_unit}
        return sorted(int(np.argmax(self._codes == word)) for word in words)

    @cached_property
    def _measures(self) -> dict[int, Measure]:
        """The words with a unit, by place, if the column is otherwise numbers."""
        if self.kind != "text" or not self._filled.any():
            return {}
        if not any(map(split_measure, self._sample().unique())):
            return {}
        found = {at: each for at, each in enumerate(map(split_measure, self.words)) if each}
        readable = self._are_numbers
        readable[list(found)] = True
        return found if len(found) > 1 and self._few_strays(readable, self._lenient) else {}

    @cached_property
    def _commonest_measure(self) -> int:
        keys = {at: unit_key(each.unit) for at, each in self._measures.items()}
        totals: Counter[str] = Counter()
        for at, key in keys.items():
            totals[key] += self._counts[at]
        commonest = max(sorted(totals), key=totals.__getitem__)
        return next(at for at, key in keys.items() if key == commonest)

    @cached_property
    def _other_unit(self) -> int | None:
        """A word in another unit than the commonest, unless the units may be codes or names."""
        measures = self._measures
        common = [at for at, each in measures.items() if each.is_sure]
        if 2 * self._counts[common].sum() <= self._counts[list(measures)].sum():
            return None
        unit = measures[self._commonest_measure].unit
        others = [at for at in measures if without_unit(self.words[at], unit) == self.words[at]]
        if unit != "m" and unit_key(unit) in MULTIPLES:
            others += np.flatnonzero(self._are_numbers & (self.words != "0")).tolist()
        return others[0] if others else None

    def holds_numbers(self, readable: Array) -> bool:
        """Say whether the words that are not `readable` are few enough to be slips."""
        lenient = self._lenient and readable.sum() >= 10 and not self.are_codes(readable)
        return self._few_strays(readable, lenient)

    def holds_dates(self, readable: Array) -> bool:
        return self._few_strays(readable, self._lenient)

    def are_codes(self, chosen: Array) -> bool:
        """Say whether words are whole numbers that could be codes: 02134, or a few that recur."""
        words = self.words[chosen].tolist()
        if not all(NUMERAL.fullmatch(word) and float(word).is_integer() for word in words):
            return False
        few = self._are_few(len(set(map(float, words))), chosen)
        return few or any(re.fullmatch("0[0-9]+", word) for word in words)

    def _are_few(self, n_values: int, chosen: Array) -> bool:
        return bool(n_values <= min(_MAX_CODES, self._counts[chosen].sum() / 3))

    def _few_strays(self, readable: Array, lenient: bool) -> bool:
        strays = self._filled & ~readable
        good, bad = self._counts[readable].sum(), self._counts[strays].sum()
        few = bad <= (0.1 if lenient else 0.05) * (good + bad) or (bad == 1 and good >= 4)
        # A word or two, such as "unknown", among many different values.
        return bool(few or (strays.sum() <= 2 and readable.sum() >= 20 and bad < good))

    def _sample(self) -> "pd.Series[str]":
        """Return some of the filled cells, with each word about as common as in the column."""
        ends = np.cumsum(self._counts[self._filled])
        return self.words[self._filled].iloc[ends.searchsorted(np.linspace(0, ends[-1], _SAMPLE))]

    @cached_property
    def _filled(self) -> Array:
        return ~np.fromiter(map(is_missing, self.words.tolist()), bool)

    @cached_property
    def _numbers_with(self) -> dict[str, Array]:
        return readable_by_mark(self.words.tolist())

    @property
    def _are_numbers(self) -> Array:
        return self._numbers_with["."] | self._numbers_with[","]

    @cached_property
    def _dates_with(self) -> dict[bool, Array]:
        day = parse_dates(self.words, True)
        order_matters = self._matching(r"\d\d?[-/.]").any()
        return {True: day, False: parse_dates(self.words, False) if order_matters else day}

    def decimal_proofs(self) -> dict[str, int]:
        """For each decimal mark, the first row that is a number with that mark alone."""
        point, comma = self._numbers_with["."], self._numbers_with[","]
        return self._first_rows({".": point & ~comma, ",": comma & ~point})

    def dayfirst_proofs(self) -> dict[bool, int]:
        """For each order of day and month, the first row that is a date in that order alone."""
        day, month = (~pd.isna(self._dates_with[order]) for order in (True, False))
        proofs = self._first_rows({True: day & ~month, False: month & ~day})
        # Nobody puts the month first between dots.
        return proofs or self._first_rows({True: self._matching(r"\d\d?\.\d\d?\.") & day})

    def doubtful_number(self) -> int | None:
        """The first row whose value depends on the decimal mark, such as 1,234."""
        both = self._numbers_with["."] & self._numbers_with[","]
        both[both] = self.words[both].str.contains(r"\d[.,]\d").to_numpy(bool)
        return self.first_row(both)

    def doubtful_date(self) -> int | None:
        day, month = self._dates_with[True], self._dates_with[False]
        return self.first_row(~pd.isna(day) & ~pd.isna(month) & (day != month))

    def decimal(self, elsewhere: Collection[str]) -> str | None:
        """The mark that the column proves or, if it proves none, that the other columns do."""
        return only(self.decimal_proofs() or elsewhere)

    def dayfirst(self, elsewhere: Collection[bool]) -> bool | None:
        return only(self.dayfirst_proofs() or elsewhere)

    def are_numbers(self, decimal: str | None) -> Array:
        """Mark the words that are numbers. With no known mark, 1.234 is one and 1,234 is not."""
        if decimal is None:
            has_comma = np.fromiter(("," in word for word in self.words.tolist()), bool)
            return self._numbers_with["."] & ~(self._numbers_with[","] & has_comma)
        return self._numbers_with[decimal]

    def numbers(self, decimal: str | None, parse: Callable[[str], float] = float) -> Array:
        readable = self.are_numbers(decimal)
        values = np.full(len(self.words), np.nan)
        values[readable] = list(map(parse, plain_numerals(self.words[readable], decimal or ".")))
        return values[self._codes]

    def dates(self, dayfirst: bool) -> Array:
        return self._dates_with[dayfirst][self._codes]

    def booleans(self) -> Any:
        spelt = self.words.str.lower().map(BOOLEANS | {"1": True, "0": False})
        values = spelt.astype("boolean").array[self._codes]
        return values if values.isna().any() else values.to_numpy(bool)

    def text(self, not_missing: Collection[str]) -> Array:
        missing = missing_in_text(self.words) & ~self.words.isin(not_missing).to_numpy()
        return np.where(missing, np.nan, self.words.to_numpy())[self._codes]

    def strays(self, values: Any) -> Array:
        """The rows that hold something, but have no value among `values`."""
        return np.flatnonzero(self._filled[self._codes] & pd.isna(values))

    def word_among_numbers(self) -> int | None:
        """The first row that is not a number, if most rows are."""
        if len(self.words) > _SAMPLE and not self.words[:_SAMPLE].str.fullmatch(NUMBER).any():
            return None
        numbers = self._are_numbers
        if 2 * self._counts[numbers].sum() <= self._counts[self._filled].sum():
            return None
        return self.first_row(self._filled & ~numbers)

    def lookalikes(self, key: Callable[[str], str]) -> list[str]:
        """The first group of different words that have the same key."""
        words = self.words[self._filled].drop_duplicates()
        keys = words.map(key)
        repeated = keys[keys.duplicated()]
        return words[keys == repeated.iloc[0]].tolist() if len(repeated) else []

    def cell(self, row: int) -> str:
        return self.words.iloc[self._codes[row]]

    def first_row(self, marked_words: Array) -> int | None:
        return int(marked_words[self._codes].argmax()) if marked_words.any() else None

    def _first_rows(self, marked: dict[Any, Array]) -> dict[Any, int]:
        return {key: row for key in marked if (row := self.first_row(marked[key])) is not None}

    def _matching(self, pattern: str) -> Array:
        return self.words.str.match(pattern).to_numpy(bool)


def proved_decimals(columns: Iterable[TextColumn]) -> set[str]:
    return {mark for column in columns for mark in column.decimal_proofs()}


def proved_orders(columns: Iterable[TextColumn]) -> set[bool]:
    return {order for column in columns for order in column.dayfirst_proofs()}


def only(choices: Collection[Any]) -> Any:
    return next(iter(choices)) if len(choices) == 1 else None
