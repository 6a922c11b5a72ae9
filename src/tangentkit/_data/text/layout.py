"""Sorting a file's records into title, header, remarks and data rows."""

import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from tangentkit._base import flags
from tangentkit._base.errors import InputError, count, listing
from tangentkit._data.reading import DELIMITER_NAMES, Cells, ReadOptions
from tangentkit._data.text.records import REMARKS, Record
from tangentkit._data.values.spelling import MISSING_IN_TEXT, is_missing, is_value, is_word

_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt|totale|totaal):?")
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 50_000
_REMARKS_UNLESS_THEY_FIT = ("#", "//", "%", "```")

Row = Sequence[str]


@dataclass(frozen=True)
class Layout:
    names: list[str]  # As written; blank where there is none.
    header_line: int | None
    rows: list[Record]  # Each has one cell a name.
    records: list[Record]  # All of them, used or not.

    def cells(self, frame: pd.DataFrame, how: str, word: str, notes: Sequence[str]) -> Cells:
        """Return the table, noting `how` it was read. `word` is "line" or "row"."""
        header = f"the header on {word} {self.header_line}" if self.header_line else "no header"
        notes = [f"{how}, with {header}.", *notes]
        numbers = [row.line for row in self.rows]
        if len(self.records) > len(numbers) + (self.header_line is not None):
            used = {self.header_line, *numbers}
            lines = [record.line for record in self.records if record.line not in used]
            notes.append(
                f"Skipped {word}{'s' * (len(lines) > 1)} {listing(lines)}, as a title, a note, "
                "units, totals or a repeated header."
            )
        return Cells(frame, np.array(numbers), word, self.header_line is not None, tuple(notes))

    def empty_rows(self, marked: Container[int], end: int) -> dict[int, bool]:
        """Return the table's empty lines up to `end`, and whether each is a row of missing cells.

        `marked` lines have delimiters or quotes. With one column, an empty cell needs neither.
        Below the last row, they are a spreadsheet's padding.
        """
        taken = {row.line + k for row in self.records for k in range(row.text.count("\n") + 1)}
        start = self.header_line or max((at for at in taken if at < self.rows[0].line), default=0)
        last, is_narrow = self.rows[-1].line, len(self.names) == 1
        empty = [at for at in range(start + 1, end + 1) if at not in taken]
        listed = (at for at in empty if at in marked or self.rows[0].line < at < last)
        return {at: is_narrow or (at < last and at in marked) for at in listed}


def find_layout(records: list[Record], delimiter: str, options: ReadOptions) -> Layout:
    plain = [record for record in records if not record.text.startswith(_REMARKS_UNLESS_THEY_FIT)]
    widths = Counter(record.width for record in plain or records)
    width = max(widths, key=lambda width: (widths[width], width > 1))
    table = [record for record in records if not _is_remark(record, width)]
    if not table:
        raise InputError("The file has only comments, and no rows of data.")
    header, start = _Top(table, width, delimiter).find_header(options)
    if header is None and options.header is not False:
        header = _remark_as_header(records, table[start], delimiter)
    rows = [row for row in table[start:] if header is None or row.text != header.text]
    rows = _without_footnotes(rows, width, delimiter)
    if _ends_with_totals(rows, delimiter):
        rows.pop()
    if not rows:
        raise InputError("The file has a header, but no rows of data.")
    width = _table_width(header, rows, width, delimiter)
    names = header.cells(delimiter)[:width] if header else []
    for at, row in enumerate(rows):
        if extra := row.width - width:
            rows[at] = row._replace(text=row.text.rsplit(delimiter, extra)[0], width=width)
    return Layout(
        [""] * (width - len(names)) + names, header.line if header else None, rows, records
    )


def _fits(record: Record, width: int) -> bool:
    return record.reach <= width <= record.width


def _is_remark(record: Record, width: int) -> bool:
    if record.text.startswith(REMARKS) and not record.text.startswith("# of "):
        return True
    return record.text.startswith(_REMARKS_UNLESS_THEY_FIT) and not _fits(record, width)


class _Top:
    """The first records of a file, split into cells."""

    def __init__(self, table: list[Record], width: int, delimiter: str) -> None:
        self._records = table[: max(8, min(_SAMPLE_ROWS, _SAMPLE_CELLS // width))]
        usual = [record.reach for record in table if record.width == width]
        self._width = width = max(usual, default=width)
        self._rows = [record.cells(delimiter) for record in self._records]
        for at, record in enumerate(self._records):
            if _fits(record, width):
                self._rows[at] = self._rows[at][:width]
        full = [row for row in self._rows if len(row) == width]
        self._profile = _Profile(full)
        filled = sorted(_filled(row) for row in full) or [width]
        self._usually_filled = filled[len(filled) // 2]

    def find_header(self, options: ReadOptions) -> tuple[Record | None, int]:
        """Return the header, if there is one, and the position of the first row of data."""
        if options.skip_rows is not None:
            at = 0
        elif options.header is not False and (heading := self._best_heading()) is not None:
            at = heading
        else:
            at = next((at for at in range(len(self._rows)) if not self._is_title(at)), 0)
        row, has_header = self._rows[at], options.header
        if has_header is None and len(row) == self._width:
            has_header = self._profile.is_header(row, self._records[at].line)
        elif has_header is None:
            has_header = not any(map(is_value, row)) or self._profile.is_heading(row)
        if has_header:
            has_units = at + 2 < len(self._rows) and self._profile.is_units(self._rows[at + 1])
            return self._records[at], at + 1 + has_units
        return None, at

    def _best_heading(self) -> int | None:
        """Of the rows of words above the data, choose the one that names the most columns."""
        headings = []
        for at, row in enumerate(self._rows):
            is_data = len(row) == self._width and _filled(row) > 1 and not self._is_title(at)
            if self._profile.is_heading(row) and 2 * len(row) > self._width:
                headings.append(at)
            elif is_data and (headings or not self._heading_after_empty_line(at)):
                break
        return max(headings, key=self._merit, default=None)

    def _merit(self, at: int) -> tuple[int, bool, int]:
        row = self._rows[at]
        names = len(set(row) - {""}) if len(row) <= self._width else 0
        return names, len(row) == self._width, at

    def _heading_after_empty_line(self, at: int) -> bool:
        """Details of an export may look like data, but an empty line sets the table apart."""
        return any(
            self._records[later].line > self._records[later - 1].line + 1
            and self._profile.is_heading(self._rows[later])
            and not any(map(is_value, self._rows[later]))
            for later in range(at + 1, min(len(self._rows), 12))
        )

    def _is_title(self, at: int) -> bool:
        """A title starts with words, and has far fewer cells than the rows under it."""
        row = self._rows[at]
        first = next((cell for cell in row if cell), "")
        if len(row) != self._width:
            return not is_value(first) and 2 * len(row) <= self._width
        padded = self._records[at].reach <= 2 and 2 * _filled(row) <= self._usually_filled
        recurs = any(row[0] == other[0] for other in self._rows[at + 1 :])
        return padded and not is_value(first) and not recurs


def _filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _remark_as_header(records: list[Record], first: Record, delimiter: str) -> Record | None:
    """Return the names in a comment just above the data, as `numpy.savetxt` writes them."""
    at = records.index(first)
    if at == 0 or not records[at - 1].text.startswith("#"):
        return None
    remark = records[at - 1]._replace(text=records[at - 1].text.lstrip("# "))
    names = remark.cells(delimiter)
    if len(names) != first.width or any(map(is_value, names)):
        return None
    return remark._replace(width=len(names), reach=len(names))


def _without_footnotes(rows: list[Record], width: int, delimiter: str) -> list[Record]:
    """Leave out lines of words under an empty line at the end, such as "Source: …"."""
    for at in range(len(rows) - 1, 0, -1):
        row = rows[at]
        is_short = 2 * row.width <= width or (row.reach == 1 and width > 2)
        if not is_short or any(map(is_value, row.cells(delimiter))):
            break
        if row.line > rows[at - 1].line + rows[at - 1].text.count("\n") + 1:
            return rows[:at]
    return rows


def _ends_with_totals(rows: list[Record], delimiter: str) -> bool:
    """Say whether the last row, and no other, is the word "Total" followed by numbers."""
    if len(rows) < 3:
        return False
    label, *sums = [cell for cell in rows[-1].cells(delimiter) if cell] or [""]
    if not (_TOTAL.fullmatch(label) and sums and all(map(is_value, sums))):
        return False
    return not any(label in row.cells(delimiter) for row in rows[:-1] if label in row.text)


def _table_width(header: Record | None, rows: list[Record], usual: int, delimiter: str) -> int:
    """Return the number of columns, having checked that every row has that many cells."""
    width = max((row.reach for row in rows if row.width == usual), default=usual)
    if header is not None:
        # R writes no name over its row names, which are all different.
        has_row_names = header.width == width - 1 and _starts_with_row_names(rows, delimiter)
        if header.reach > width or (header.width < width and not has_row_names):
            width = header.reach
    ragged = [row for row in rows if not _fits(row, width)]
    if not ragged:
        return width
    row, name = ragged[0], DELIMITER_NAMES.get(delimiter, repr(delimiter))
    standard = f"the header on line {header.line} has" if header else "the other rows have"
    others = f" In all, {len(ragged):,} lines do not fit." if len(ragged) > 1 else ""
    fix = f"Put quotes round any cell with a {name} in it" if row.width > width else "Complete it"
    raise InputError(
        f"Line {row.line} has {count(row.width, 'cell')}, but {standard} {width}."
        f"{others} {fix}, or remove the line. If the file is not {name}-separated, give "
        f"{flags.DELIMITER}; if it starts with a title, give {flags.SKIP_ROWS}."
    )


def _starts_with_row_names(rows: list[Record], delimiter: str) -> bool:
    sample = rows[:_SAMPLE_ROWS]
    names = {row.cells(delimiter)[0] for row in sample}
    whole_or_words = all(name.isdigit() or not is_value(name) for name in names)
    return len(names) == len(sample) and whole_or_words and len({row.width for row in sample}) == 1


class _Profile:
    """What a sample of the data rows looks like, to judge the rows above them by."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows
        distinct = list(dict.fromkeys(map(tuple, rows)))  # Joined files repeat their header.
        later = zip(*distinct[len(distinct) // 2 :], strict=True)
        self._valued = [at for at, cells in enumerate(later) if _valued(cells)]
        self._counts = Counter(cell for row in distinct for cell in enumerate(row))

    def _words_over_values(self, row: Row) -> int:
        """Count the words, found in no other row, in columns of numbers, dates or booleans."""
        columns = (at for at in self._valued if at < len(row))
        return sum(is_word(row[at]) and self._counts[at, row[at]] < 2 for at in columns)

    def is_heading(self, row: Row) -> bool:
        return self._words_over_values(row) > sum(map(is_value, self._over_values(row)))

    def is_header(self, row: Row, line: int) -> bool:
        """Say whether the table's first row is its header, or ask if it could be either."""
        if self.is_heading(row):
            return True
        below = [other for other in self._rows if other is not row]
        recurs = any(self._counts[at, cell] > 1 and is_word(cell) for at, cell in enumerate(row))
        if recurs or not self._valued:
            return not recurs and row not in below
        words = self._words_over_values(row)
        numbers = self._numbers(row)
        rows_in_order = sum(_is_series(list(self._numbers(other).values())) for other in below)
        if _is_series(list(numbers.values())) and rows_in_order <= len(below) / 2:
            if words or self._stands_out(numbers, below):
                return True
            if list(numbers.values())[:3] not in ([0, 1, 2], [1, 2, 3]):
                return False
        elif not words:
            return False
        elif words >= len(numbers):
            return True
        raise InputError(
            f"Line {line} could be the column names or a row of data. "
            f"Give {flags.HEADER} or {flags.NO_HEADER}."
        )

    def is_units(self, row: Row) -> bool:
        """Say whether the row under the header has only units, or nothing, where values belong."""
        units = [cell for cell in self._over_values(row) if cell not in MISSING_IN_TEXT]
        others = [cell for at, cell in enumerate(row) if at not in self._valued]
        bracketed = any(re.fullmatch(r"\(.+\)|\[.+\]", cell) for cell in units)
        alone = len(units) > 1 and all(map(is_missing, others))
        return (bracketed or alone) and not any(map(is_value, row))

    def _over_values(self, row: Row) -> list[str]:
        return [row[at] for at in self._valued if at < len(row)]

    def _numbers(self, row: Row) -> dict[int, float]:
        numbers = {at: _number(row[at]) for at in self._valued}
        return {at: number for at, number in numbers.items() if number is not None}

    def _stands_out(self, numbers: dict[int, float], below: Sequence[Row]) -> bool:
        """Say whether numbers in order, such as years, are unlike the data under them."""
        if len(numbers) >= 12:
            return True
        if len(below) < 3:
            return False
        unlike = 0
        for at, number in numbers.items():
            column = [value for row in below if (value := _number(row[at])) is not None] or [number]
            spread = max(column) - min(column)
            far = not min(column) - spread / 2 <= number <= max(column) + spread / 2
            fractions = sum(not value.is_integer() for value in column) > 0.7 * len(column)
            unlike += far or (number.is_integer() and fractions)
        return unlike > len(numbers) / 2


def _valued(cells: Sequence[str]) -> bool:
    return sum(map(is_value, cells)) > 2 * sum(map(is_word, cells))


def _number(cell: str) -> float | None:
    try:
        return None if is_missing(cell) else float(cell.replace(",", "."))
    except ValueError:
        return None


def _is_series(numbers: Sequence[float]) -> bool:
    """Say whether numbers run as names do: 0, 1, 2, or years, or many wavelengths in order."""
    steps = {b - a for a, b in pairwise(numbers)}
    if len(numbers) >= 12:
        return min(steps) > 0 or max(steps) < 0
    if steps and all(number.is_integer() and 1900 <= number <= 2100 for number in numbers):
        return min(steps) > 0
    if len(numbers) == 2:
        return list(numbers) == [0, 1]
    return len(steps) == 1 and min(steps) >= 1
