"""Reading a file's columns as their types, with notes and errors that name the line."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tangentkit._base import flags
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, count, listing
from tangentkit._data.names import quoted
from tangentkit._data.reading import Cells, ReadOptions
from tangentkit._data.values.column import Kind, TextColumn, only, proved_decimals, proved_orders
from tangentkit._data.values.spelling import CURRENCY, MISSING_IN_TEXT, is_value, whole_as_integers
from tangentkit._data.values.units import has_unit

_PARSED_KINDS: dict[str, Kind] = {**dict.fromkeys("iuf", "number"), "b": "boolean", "M": "date"}
_MAX_NOTES = 12


@dataclass(frozen=True)
class ColumnType:
    """How a column was read: enough to read it the same way in another file.

    `not_missing` has the declared categories that are spelt as missing cells are, such as "null".
    `unit` is what followed the numbers, such as "kg".
    """

    kind: Kind
    decimal: str | None = None
    dayfirst: bool | None = None
    not_missing: Sequence[str] = ()
    unit: str | None = None


_UNKNOWN = ColumnType("text")


@dataclass(frozen=True)
class TypedTable:
    frame: pd.DataFrame
    types: dict[str, ColumnType]
    notes: tuple[str, ...]


def type_columns(
    cells: Cells, options: ReadOptions, known: Mapping[str, ColumnType] | None = None
) -> TypedTable:
    """Turn cells into numbers, booleans, dates and text.

    A column in `known` gets that kind whatever it looks like. Its decimal mark and order of day
    and month apply wherever this file leaves them in doubt.
    """
    return _TableReader(cells, options, known or {}).table()


class _TableReader:
    def __init__(self, cells: Cells, options: ReadOptions, known: Mapping[str, ColumnType]) -> None:
        self._cells, self._options, self._known = cells, options, known
        self._notes: list[str] = []
        self._parsed: dict[str, pd.Series[Any]] = {}
        self._text: dict[str, TextColumn] = {}
        for name, column in cells.frame.items():
            if column.dtype.kind in _PARSED_KINDS:
                self._parsed[str(name)] = column
            else:
                self._text[str(name)] = TextColumn(column)
        self._units = {name: self._unit(name) for name in self._text}
        self._text = {name: text.without(self._units[name]) for name, text in self._text.items()}
        self._reread([name for name in self._parsed if self._kind(name) != self._own_kind(name)])
        if self._commas_likely():
            self._reread([name for name in self._parsed if self._may_be_thousands(name)])
        self._decimals = proved_decimals(self._text_of("number"))
        floats = (column.dropna() for column in self._parsed.values() if column.dtype.kind == "f")
        if cells.written and any(np.any(np.modf(column.to_numpy())[0]) for column in floats):
            self._decimals.add(".")
        self._orders = proved_orders(self._text_of("date"))

    def table(self) -> TypedTable:
        columns, types = {}, {}
        for name in self._cells.names:
            values, types[name] = self._read(name)
            # Left to itself, each version of pandas picks another type for text.
            columns[name] = pd.Series(values, dtype=object) if values.dtype == object else values
        commas = [name for name, found in types.items() if found.decimal == ","]
        notes = ["Numbers were read with the comma as their decimal mark."] if commas else []
        units = {name: unit for name, unit in self._units.items() if name not in self._known}
        if found := listing(f"{quoted(name)} in {unit}" for name, unit in units.items() if unit):
            notes.append(f"Numbers were read with a unit: {found}.")
        notes += self._notes[:_MAX_NOTES]
        if len(self._notes) > _MAX_NOTES:
            notes.append(f"{len(self._notes) - _MAX_NOTES:,} more such notes are left out.")
        return TypedTable(pd.DataFrame(columns), types, tuple(notes))

    def _unit(self, name: str) -> str | None:
        if name in self._known:
            return self._known[name].unit
        if self._categories(name):
            return None
        if rows := self._text[name].mixed_units():
            raise InputError(
                f"Column {quoted(name)} has numbers in more than one unit: "
                f"{listing(self._show(name, row) for row in rows)}. Write them all in one unit, "
                f"or {flags.DROP} the column."
            )
        return self._text[name].unit

    def _own_kind(self, name: str) -> Kind:
        if name in self._text:
            return "text" if self._is_coded(name) else self._text[name].kind
        return _PARSED_KINDS[self._parsed[name].dtype.kind]

    def _categories(self, name: str) -> set[str]:
        """Return the column's values, if the file declares them to be categories."""
        declared = isinstance(self._cells.frame[name].dtype, pd.CategoricalDtype)
        return set(self._text[name].words) - {""} if declared else set()

    def _is_coded(self, name: str) -> bool:
        """Say whether declared categories are numerals, or would lose one as booleans or dates."""
        categories = self._categories(name)
        if not categories or self._text[name].kind == "text":
            return False
        return self._text[name].kind == "number" or not all(map(is_value, categories))

    def _kind(self, name: str) -> Kind:
        return self._known[name].kind if name in self._known else self._own_kind(name)

    def _text_of(self, kind: Kind) -> list[TextColumn]:
        return [column for name, column in self._text.items() if self._kind(name) == kind]

    def _reread(self, names: list[str]) -> None:
        """Go back to the spelling of columns that the format's parser took for plain numbers."""
        written = self._cells.written(names) if self._cells.written else self._cells.frame
        for name in names:
            self._text[name] = TextColumn(written[name])
            del self._parsed[name]

    def _commas_likely(self) -> bool:
        if self._options.decimal:
            return self._options.decimal == ","
        return (
            self._cells.hints_at_commas
            or any(found.decimal == "," for found in self._known.values())
            or "," in proved_decimals(self._text_of("number"))
        )

    def _may_be_thousands(self, name: str) -> bool:
        """Say whether every value could have been written like 1.234, meaning 1234."""
        if self._cells.written is None or self._parsed[name].dtype.kind != "f":
            return False
        sizes = np.abs(self._parsed[name].to_numpy())
        fractions = sizes[np.isfinite(sizes) & (sizes != np.floor(sizes))]
        within = np.all((fractions > 1) & (fractions < 1000))
        return bool(within and np.all(fractions.round(3) == fractions))

    def _read(self, name: str) -> tuple[Any, ColumnType]:
        kind = self._kind(name)
        if name in self._parsed:
            values = self._parsed[name].to_numpy()
            if kind != "number":
                return values, ColumnType(kind)
            return self._finished(name, values), ColumnType(kind, only(self._decimals))
        column = self._text[name]
        if kind == "text":
            kept = tuple(sorted(self._categories(name) & MISSING_IN_TEXT))
            found = self._known.get(name, ColumnType(kind, not_missing=kept))
            if self._is_coded(name):
                return pd.Categorical(column.text(found.not_missing)), found
            if name not in self._known:
                self._note_text(name)
            return column.text(found.not_missing), found
        if kind == "boolean":
            return self._noting_strays(name, column.booleans()), ColumnType(kind)
        if kind == "date":
            dayfirst = self._dayfirst(name)
            dates = self._noting_strays(name, column.dates(bool(dayfirst)))
            return dates, ColumnType(kind, dayfirst=dayfirst)
        decimal, unit = self._decimal(name), self._units.get(name)
        numbers = column.numbers(decimal or ".")
        if name in self._known:
            self._require_same_unit(name, numbers)
        self._noting_strays(name, numbers)
        if column.words.str.endswith("%").any():
            self._notes.append(f"Percentages in {quoted(name)} were read as fractions of 1.")
        signs = set(re.findall(CURRENCY, " ".join(column.words[column.are_numbers(decimal)])))
        if len(signs) > 1:
            mixed = listing(sorted(signs))
            self._notes.append(f"Column {quoted(name)} mixes {mixed}, which were not converted.")
        return self._finished(name, numbers), ColumnType(kind, decimal, unit=unit)

    def _require_same_unit(self, name: str, numbers: Array) -> None:
        column, unit = self._text[name], self._known[name].unit
        if column.kind == "number":
            return  # A few stray cells are only noted.
        for row in column.strays(numbers):
            if has_unit(column.cell(row)):
                before = f"were in the unit {quoted(unit)}" if unit else "had no unit"
                raise InputError(
                    f"Column {quoted(name)} has {self._show(name, row)}, but in training its "
                    f"numbers {before}. Write them as they were then."
                )

    def _decimal(self, name: str) -> str | None:
        """The option decides, then the column, the rest of the file and the type known before."""
        column, before = self._text[name], self._known.get(name, _UNKNOWN)
        if self._options.decimal:
            return self._options.decimal
        proofs = column.decimal_proofs()
        if len(proofs) > 1:
            raise InputError(
                f"Column {quoted(name)} has both a decimal point ({self._show(name, proofs['.'])}) "
                f"and a decimal comma ({self._show(name, proofs[','])}). Correct one of them, or "
                f"give {flags.DECIMAL} to treat the others as missing."
            )
        mark = column.decimal(self._decimals) or before.decimal
        row = None if mark else column.doubtful_number()
        if row is None:
            return mark
        if not (self._cells.hints_at_commas or self._decimals or "," in column.cell(row)):
            return "."
        raise InputError(
            f"In column {quoted(name)}, {self._show(name, row)} could have a decimal mark or a "
            "thousands separator. Give the file's decimal mark: "
            f"{flags.DECIMAL} . or {flags.DECIMAL} ,"
        )

    def _dayfirst(self, name: str) -> bool | None:
        column, before = self._text[name], self._known.get(name, _UNKNOWN)
        if self._options.dayfirst is not None:
            return self._options.dayfirst
        proofs = column.dayfirst_proofs()
        if len(proofs) > 1:
            raise InputError(
                f"Column {quoted(name)} has dates with the day first "
                f"({self._show(name, proofs[True])}) and with the month first "
                f"({self._show(name, proofs[False])}). Correct them, or give {flags.DAY_FIRST} or "
                f"{flags.MONTH_FIRST} to treat the others as missing."
            )
        row = column.doubtful_date()
        if row is None and not proofs:
            return None
        for order in (column.dayfirst(self._orders), before.dayfirst):
            if order is not None:
                first = "day" if order else "month"
                self._notes.append(f"Dates in {quoted(name)} were read with the {first} first.")
                return order
        raise InputError(
            f"In column {quoted(name)}, {self._show(name, row or 0)} could have the day or the "
            f"month first. Give {flags.DAY_FIRST} or {flags.MONTH_FIRST}."
        )

    def _finished(self, name: str, numbers: Array) -> Array:
        """Refuse infinities, and make whole numbers integers however they were spelt."""
        if numbers.dtype.kind != "f":
            return numbers.astype(np.int64) if numbers.itemsize < 8 else numbers
        infinite = np.isinf(numbers)
        if infinite.any():
            raise InputError(
                f"Column {quoted(name)} has {count(infinite.sum(), 'cell')} with an infinite "
                f"value; the first is on {self._cells.place(int(infinite.argmax()))}. Give a "
                f"number or leave the cell empty, or {flags.DROP} the column."
            )
        return whole_as_integers(numbers)

    def _noting_strays(self, name: str, values: Any) -> Any:
        rows = self._text[name].strays(values)
        if len(rows):
            examples = listing([self._show(name, row) for row in rows[:3]])
            self._notes.append(
                f"Column {quoted(name)} holds {self._kind(name)}s, apart from "
                f"{count(len(rows), 'cell')} treated as missing"
                f"{', such as' if len(rows) > 3 else ':'} {examples}."
            )
        return values

    def _note_text(self, name: str) -> None:
        column = self._text[name]
        if (row := column.word_among_numbers()) is not None:
            self._notes.append(
                f"Column {quoted(name)} is mostly numbers, but was read as text because of cells "
                f"such as {self._show(name, row)}."
            )
        elif alike := column.lookalikes(_loosely):
            self._notes.append(
                f"Column {quoted(name)} has {listing(map(quoted, alike), 3)}, which look alike "
                "but were kept as different values."
            )

    def _show(self, name: str, row: int) -> str:
        return f"{quoted(self._text[name].cell(row))} on {self._cells.place(row)}"


def _loosely(word: str) -> str:
    return unicodedata.normalize("NFKC", word).casefold().rstrip(".") if len(word) > 2 else word
