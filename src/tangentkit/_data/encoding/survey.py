"""Deciding what each column of a training table is."""

import re
from typing import TypeAlias

import numpy as np
import pandas as pd

from tangentkit._base.arrays import Array
from tangentkit._base.duplicates import distinct_rows
from tangentkit._base.errors import InputError, listing
from tangentkit._data.encoding.categories import Categories, count_categories
from tangentkit._data.encoding.dates import Date
from tangentkit._data.encoding.measures import NOT_FINITE, Duration, Number, Rank
from tangentkit._data.encoding.table import EXACT_INTEGERS, Column, Table
from tangentkit._data.names import ID_NAME, name_words
from tangentkit._data.values.column import TextColumn, proved_decimals, proved_orders
from tangentkit._data.values.spelling import MISSING_IN_TEXT

Measure: TypeAlias = Number | Rank | Duration | Date
Rule: TypeAlias = Measure | Categories

_KEY_NAME = re.compile(
    rf"{ID_NAME}|"
    r"(row|record|serial|sample|case|customer|client|user|patient|passenger|employee|student|"
    r"account|order|invoice|primary)( code)? ?(id|key|no|nr|num|number|index)"
)
# These could also name a quantity, so they only count where the numbers do not repeat.
_COUNTER_NAME = re.compile(
    r"|index|idx|key|row|row ?names|no|nr|obs|serial|s[lr]? ?no|unnamed 0( 1)?|level 0"
)
_NEARLY_ALL = 0.9
_MAX_REPEATS = 10


class Survey:
    """Sorts a table's columns into those with a rule, plain numbers, and those to drop.

    `values` holds the columns at `measured`, which are to be standardised.
    """

    def __init__(self, table: Table, counts: Array) -> None:
        self._table, self._counts = table, counts
        self.rules: dict[int, Rule] = {}
        self.dropped: dict[int, str] = {}
        self.n_missing: dict[int, float] = {}
        keys = self._keys()
        plain = np.isin(table.kinds, list("iuf"))
        if len(integers := np.flatnonzero(np.isin(table.kinds, list("iu")))):
            plain[integers] = ~(np.fmin.reduce(np.abs(table.numbers(integers))) >= EXACT_INTEGERS)
        plain[keys] = False
        others = {source: table.column(source) for source in np.flatnonzero(~plain).tolist()}
        measures = _fit_measures({k: each for k, each in others.items() if k not in keys}, counts)
        self.rules.update(measures)
        plain[list(measures)] = True
        self.measured = np.flatnonzero(plain)
        self.values = read_measures(table, self.measured, self.measured, self.rules)
        for source, column in others.items():
            if source not in measures:
                self._fit_categories(source, column)
        self._drop_repeated_identifiers({k: others[k] for k in self.n_missing})

    def _keys(self) -> list[int]:
        """Find whole numbers named like a key. They are labels, and never quantities."""
        table = self._table
        if not table.named or len(table.names) == 1:
            return []
        keys = []
        for source, name in enumerate(table.names):
            words = name_words(name)
            is_key = _KEY_NAME.fullmatch(words)
            if not is_key and not _COUNTER_NAME.fullmatch(words):
                continue
            column = table.column(source)
            labels = set(column.labels) - MISSING_IN_TEXT
            if all(label.lstrip("-").isdecimal() for label in labels) and (
                is_key or self._counts_rows(column)
            ):
                keys.append(source)
        return keys

    def _counts_rows(self, column: Column) -> bool:
        if len(column.labels) >= max(3, _NEARLY_ALL * self._counts.sum()):
            return True
        numeric = np.flatnonzero(np.isin(self._table.kinds, list("iuf")))
        rows = distinct_rows(self._table.numbers(numeric))[1]
        return self._may_name_rows(column, _MAX_REPEATS) and _pair_off(column.codes, rows)

    def _fit_categories(self, source: int, column: Column) -> None:
        totals = count_categories(column, self._counts)
        sizes = np.array([total for label, total in totals.items() if label not in MISSING_IN_TEXT])
        if len(totals) == 1:
            self.dropped[source] = "constant" if len(sizes) else "empty"
        elif len(sizes) >= 3 and sizes[sizes < 2].sum() >= _NEARLY_ALL * sizes.sum():
            self.dropped[source] = "an identifier or free text: its values do not recur"
        else:
            self.rules[source], self.n_missing[source] = Categories.fit(totals), totals.get("", 0)

    def _drop_repeated_identifiers(self, categories: dict[int, Column]) -> None:
        """Spot an identifier whose rows are repeated or weighted: it pairs off with the rest."""
        # A category also pairs off with a column or two that describe it, as a zip code does with
        # its latitude. Beside so few, only labels that seldom recur are taken for identifiers.
        repeats = _MAX_REPEATS if len(self.measured) + len(categories) > 3 else 3
        suspects = [k for k, each in categories.items() if self._may_name_rows(each, repeats)]
        if not suspects:
            return
        rest = [each.codes for k, each in categories.items() if k not in suspects]
        rows = distinct_rows(np.column_stack([distinct_rows(self.values)[1], *rest]))[1]
        for source in suspects:
            if _pair_off(categories[source].codes, rows):
                self.dropped[source] = "an identifier: its values recur only in repeated rows"
                del self.rules[source], self.n_missing[source]

    def _may_name_rows(self, column: Column, repeats: int) -> bool:
        return bool(len(column.labels) >= max(20, self._counts.sum() / repeats))


def _pair_off(codes: Array, rows: Array) -> bool:
    n_pairs = len(np.unique(rows * (codes.max() + 1) + codes))
    return bool(min(codes.max(), rows.max()) + 1 >= _NEARLY_ALL * n_pairs)


def read_measures(table: Table, sources: Array, positions: Array, rules: dict[int, Rule]) -> Array:
    """Return the table's columns at `positions` as finite numbers, with NaN where missing."""
    direct = np.isin(table.kinds[positions], list("biuf")) & ~np.isin(sources, list(rules))
    if direct.all():
        values = table.numbers(positions)
    else:
        values = np.empty((len(table.rows), len(sources)))
        values[:, direct] = table.numbers(positions[direct])
    for place in np.flatnonzero(~direct):
        rule = rules.get(sources[place], Number())
        assert not isinstance(rule, Categories)
        values[:, place] = rule.read(table.column(positions[place]))
    if (infinite := np.isinf(values)).any():
        row, place = np.argwhere(infinite)[0]
        table.column(positions[place]).refuse(row, NOT_FINITE)
    return values


def _fit_measures(columns: dict[int, Column], counts: Array) -> dict[int, Measure]:
    """Return the rules of the columns that are not unordered categories."""
    found: dict[int, Measure | None] = {}
    texts: dict[int, TextColumn] = {}
    for source, column in columns.items():
        dtype = column.cells.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            found[source] = Rank.fit(dtype) if dtype.ordered else None
        elif dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype):
            found[source] = Date.fit(column, counts, None, None)
        elif column.numbers is not None:
            found[source] = Number()
        else:
            weights = np.bincount(column.codes, counts)
            texts[source] = TextColumn(pd.Series(column.labels), weights, lenient=True)
    units = {source: _unit(columns[source], text) for source, text in texts.items()}
    texts = {source: text.without(units[source]) for source, text in texts.items()}
    decimals = proved_decimals(text for text in texts.values() if text.kind == "number")
    orders = proved_orders(text for text in texts.values() if text.kind == "date")
    for source, text in texts.items():
        if text.kind == "number":
            # A mark that only other columns prove matters only where this one is in doubt.
            marks = decimals if text.doubtful_number() is not None else ()
            found[source] = Number.fit(columns[source], text, text.decimal(marks), units[source])
        elif text.kind == "date":
            order = text.dayfirst(orders if text.doubtful_date() is not None else ())
            found[source] = Date.fit(columns[source], counts, text, order)
        else:
            found[source] = Duration.fit(columns[source])
    return {source: rule for source, rule in found.items() if rule is not None}


def _unit(column: Column, text: TextColumn) -> str | None:
    if codes := text.mixed_units():
        raise InputError(
            f"{column.title} has numbers in more than one unit, such as "
            f"{listing(repr(column.labels[code]) for code in codes)}. Write them all in one unit, "
            "or make the column categorical."
        )
    return text.unit
