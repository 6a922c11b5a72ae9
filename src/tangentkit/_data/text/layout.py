"""Sorting a file's records into title, header, remarks and data rows."""

import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tangentkit._base import flags
from tangentkit._base.errors import InputError, count, listing
from tangentkit._data.contents import Cells
from tangentkit._data.options import DELIMITER_NAMES, ReadOptions
from tangentkit._data.text.header import Profile
from tangentkit._data.text.records import REMARK_SIGNS, Record
from tangentkit._data.values.words import is_value

_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt|totale|totaal):?")
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 50_000
_REMARKS = tuple(f"{sign} " for sign in REMARK_SIGNS)
_REMARKS_UNLESS_THEY_FIT = (*REMARK_SIGNS, "%", "```")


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
        return {
            at: at in marked
            if at < self.rows[0].line
            else is_narrow or (at < last and at in marked)
            for at in empty
            if at in marked or self.rows[0].line < at < last
        }


def find_layout(records: list[Record], delimiter: str, options: ReadOptions) -> Layout:
    width = _usual_width(records)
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
    names = _names(header, width, delimiter)
    rows = [row if row.width == width else _trimmed(row, width, delimiter) for row in rows]
    return Layout(names, header.line if header else None, rows, records)


def _usual_width(records: list[Record]) -> int:
    rows = [record for record in records if not record.text.startswith(_REMARKS_UNLESS_THEY_FIT)]
    widths = Counter(record.width for record in rows or records)
    return max(widths, key=lambda width: (widths[width], width > 1))


def _fits(record: Record, width: int) -> bool:
    return record.reach <= width <= record.width


def _is_remark(record: Record, width: int) -> bool:
    if record.text.startswith(_REMARKS_UNLESS_THEY_FIT):
        return not _fits(record, width) or (
            record.text.startswith(_REMARKS) and not record.text.startswith("# of ")
        )
    return False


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
        self._profile = Profile(full)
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
        has_header = self._is_header(at) if options.header is None else options.header
        if has_header:
            has_units = at + 2 < len(self._rows) and self._profile.is_units(self._rows[at + 1])
            return self._records[at], at + 1 + has_units
        return None, at

    def _is_header(self, at: int) -> bool:
        row = self._rows[at]
        if len(row) != self._width:
            return not any(map(is_value, row)) or self._profile.is_heading(row)
        return self._profile.is_header(row, self._records[at].line)

    def _best_heading(self) -> int | None:
        """Of the rows of words above the data, choose the one that names the most columns."""
        headings = []
        for at, row in enumerate(self._rows):
            if self._profile.is_heading(row) and 2 * len(row) > self._width:
                headings.append(at)
            elif self._is_data(at) and (headings or not self._heading_after_empty_line(at)):
                break
        return max(headings, key=self._merit, default=None)

    def _is_data(self, at: int) -> bool:
        row = self._rows[at]
        return len(row) == self._width and _filled(row) > 1 and not self._is_title(at)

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
        return (
            padded
            and not is_value(first)
            and all(row[0] != other[0] for other in self._rows[at + 1 :])
        )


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
    if ragged:
        raise InputError(_ragged_message(ragged, header, width, delimiter))
    return width


def _starts_with_row_names(rows: list[Record], delimiter: str) -> bool:
    sample = rows[:_SAMPLE_ROWS]
    names = {row.cells(delimiter)[0] for row in sample}
    whole_or_words = all(name.isdigit() or not is_value(name) for name in names)
    return len(names) == len(sample) and whole_or_words and len({row.width for row in sample}) == 1


def _ragged_message(ragged: list[Record], header: Record | None, width: int, delimiter: str) -> str:
    row = ragged[0]
    standard = f"the header on line {header.line} has" if header else "the other rows have"
    others = f" In all, {len(ragged):,} lines do not fit." if len(ragged) > 1 else ""
    name = DELIMITER_NAMES.get(delimiter, repr(delimiter))
    fix = f"Put quotes round any cell with a {name} in it" if row.width > width else "Complete it"
    return (
        f"Line {row.line} has {count(row.width, 'cell')}, but {standard} {width}."
        f"{others} {fix}, or remove the line. If the file is not {name}-separated, give "
        f"{flags.DELIMITER}; if it starts with a title, give {flags.SKIP_ROWS}."
    )


def _names(header: Record | None, width: int, delimiter: str) -> list[str]:
    names = header.cells(delimiter)[:width] if header else []
    return [""] * (width - len(names)) + names


def _trimmed(row: Record, width: int, delimiter: str) -> Record:
    return row._replace(text=row.text.rsplit(delimiter, row.width - width)[0], width=width)
