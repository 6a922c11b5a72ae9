"""Excel workbooks, .xlsx and .xls."""

import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from tangentkit._base import flags
from tangentkit._base.errors import InputError, listing
from tangentkit._data.limits import check_size, check_table
from tangentkit._data.names import column_names, damage_reported, find_column, quoted
from tangentkit._data.reading import Cells, ReadOptions
from tangentkit._data.text.layout import find_layout
from tangentkit._data.text.records import Record, reach_of
from tangentkit._data.values.column import TextColumn
from tangentkit._data.values.spelling import label_text, single_spaced, whole_as_integers

_Rows = dict[int, list[Any]]  # By Excel's row number.

_BYTES_PER_CELL = 150  # Each is held by the parser, as a Python object and as text.
_DAMAGED = "The Excel file is cut short, damaged or locked. Save it again, with no password."
_STREAMS = tuple(name.encode("utf-16-le") for name in ("Workbook", "Book", "EncryptedPackage"))


def recognises(data: bytes) -> bool:
    if data.startswith(b"PK\x03\x04"):
        return re.search(rb"(?s)PK\x03\x04.{26}xl/worksheets/[^/.]+\.xml", data) is not None
    return data.startswith(b"\xd0\xcf\x11\xe0") and any(name in data for name in _STREAMS)


def read(data: bytes, options: ReadOptions) -> Cells:
    with damage_reported(_DAMAGED):
        if data.startswith(b"PK"):
            _check_extent(data)
        sheet, notes = _choose_sheet(
            CalamineWorkbook.from_filelike(io.BytesIO(data)), options.sheet
        )
        check_table(sheet.height, sheet.width, _BYTES_PER_CELL)
        name, rows = sheet.name, _rows(sheet)
    records = list(_records(rows, options.skip_rows or 0))
    if not records:
        after = f" after {flags.SKIP_ROWS}" if options.skip_rows else ""
        raise InputError(f"The sheet {quoted(name)} is empty{after}.")
    layout = find_layout(records, ",", options)
    columns = zip(*(rows[record.line] for record in layout.rows), strict=True)
    named = zip(column_names(layout.names), columns, strict=False)
    frame = pd.DataFrame({title: _column(cells) for title, cells in named})
    cells = layout.cells(frame, f"Read the Excel sheet {quoted(name)}", "row", notes)
    return replace(cells, empty_rows=layout.empty_rows((), layout.rows[-1].line))


def _check_extent(data: bytes) -> None:
    """The parser allocates the whole rectangle round a sheet's cells, and aborts if it cannot."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_size(sum(member.file_size for member in archive.infolist()))
        if archive.testzip():  # The parser passes over damaged styles, and dates become numbers.
            raise zipfile.BadZipFile
        for name in archive.namelist():
            if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                continue
            height, letters = 0, {b""}
            with archive.open(name) as part:
                while chunk := part.read(2**22):
                    # A cell that has only a style closes itself, and takes no room.
                    cells = re.findall(rb' r="([A-Z]{1,3})(\d{1,9})"[^<>]*+(?<!/)>', chunk)
                    letters.update(column for column, _ in cells)
                    height = max(height, int(cells[-1][1])) if cells else height
            last = max(letters, key=lambda column: (len(column), column))
            width = sum((letter - 64) * 26**at for at, letter in enumerate(reversed(last)))
            fix = f"A sheet reaches to cell {last.decode()}{height}: clear any stray cells."
            check_table(height, width, _BYTES_PER_CELL, fix)


def _choose_sheet(book: CalamineWorkbook, wanted: str | None) -> tuple[CalamineSheet, list[str]]:
    """By default, take the first visible sheet, passing over small ones such as a cover or key."""
    if wanted is not None:
        name = find_column(wanted, book.sheet_names, flags.SHEET, has_header=True, what="sheet")
        return book.get_sheet_by_name(name, load_merged_cells=True), []
    sheets = [
        book.get_sheet_by_name(about.name, load_merged_cells=True)
        for about in book.sheets_metadata
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible
    ]
    sizes = {sheet: sheet.height * sheet.width for sheet in sheets if sheet.start}
    if not sizes:
        raise InputError(f"Every visible sheet is empty. For a hidden one, give {flags.SHEET}.")
    chosen = next(sheet for sheet, size in sizes.items() if 4 * size >= max(sizes.values()))
    others = listing(quoted(sheet.name) for sheet in sizes if sheet is not chosen)
    return chosen, [f"There is also data in {others}. Choose with {flags.SHEET}."] if others else []


def _rows(sheet: CalamineSheet) -> _Rows:
    top, left = sheet.start or (0, 0)
    rows: _Rows = dict(enumerate(sheet.to_python(), start=top + 1))
    # A cell merged down a column holds the value of each of its rows.
    for (first, column), (last, last_column) in sheet.merged_cell_ranges or ():
        if column == last_column and first + 1 in rows and 0 <= column - left < sheet.width:
            for number in range(first + 2, min(last + 1, top + sheet.height) + 1):
                rows[number][column - left] = rows[first + 1][column - left]
    return rows


def _records(rows: _Rows, skipped: int) -> Iterator[Record]:
    """Spell the rows as CSV, so that titles and headers are found just as they are in text."""
    for number, row in rows.items():
        cells = [_field(cell) if isinstance(cell, str) else label_text(cell) for cell in row]
        if number > skipped and (reach := reach_of(cells)):
            yield Record(number, ",".join(cells), len(cells), reach)


def _field(text: str) -> str:
    text = single_spaced(text)
    return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text


def _column(cells: tuple[Any, ...]) -> "pd.Series[Any]":
    """Return numbers as they are, and any other column as text. An error cell arrives empty."""
    if all(_is_number(cell) or cell == "" for cell in cells):
        numbers = np.array([np.nan if cell == "" else cell for cell in cells], dtype=np.float64)
        return pd.Series(whole_as_integers(numbers))
    text = pd.Series(list(map(label_text, cells)), dtype=object)
    if any(map(_is_number, cells)) and TextColumn(text).kind == "number":
        words = [_unmarked(cell) if _is_number(cell) else label_text(cell) for cell in cells]
        return pd.Series(words, dtype=object)
    return text


def _is_number(cell: Any) -> bool:
    return type(cell) in (int, float)


def _unmarked(number: float) -> str:
    """Spell 2.5 as 25e-1, which is right whatever decimal mark the numbers stored as text have."""
    sign, digits, exponent = Decimal(label_text(number)).as_tuple()
    return "-" * sign + "".join(map(str, digits)) + (f"e{exponent}" if exponent else "")
