"""CSV and other delimited text."""

import io
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import pandas as pd

from tangentkit._base import flags
from tangentkit._base.errors import InputError
from tangentkit._data.limits import BYTES_PER_NUMBER, BYTES_PER_WORD, check_text
from tangentkit._data.names import column_names
from tangentkit._data.reading import DELIMITER_NAMES, Cells, ReadOptions
from tangentkit._data.text.layout import find_layout
from tangentkit._data.text.records import Record, Text, find_delimiter, split_records
from tangentkit._data.values.spelling import MISSING_IN_TEXT

_SEP_LINE = re.compile(r'(?i)"?sep=(.)"?[,;\s]*')
_AS_TEXT: dict[str, Any] = {"dtype": object, "na_filter": False}
_TOP_RECORDS = 500  # Enough to get past a title, and to find the header.
# Before pandas 3.1, the default parser could be wrong in a number's last bit.
_PANDAS = tuple(int(part) for part in pd.__version__.split(".")[:2])
_EXACT = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}


def read(file: Text, options: ReadOptions) -> Cells:
    lines = file.lines(lambda top: _lines_above(top, options))
    delimiter, top = _open_table(lines, options)
    _check_memory(lines, top, delimiter)
    layout = find_layout(list(split_records(lines, delimiter)), delimiter, options)
    body, names = "\n".join(row.text for row in layout.rows).encode(), column_names(layout.names)
    frame = _values(body, delimiter, names, layout.rows[0].cells(delimiter))
    marked = {at for at, line in enumerate(lines, start=1) if line.strip(" \xa0")}
    how = f"Read as {DELIMITER_NAMES.get(delimiter, repr(delimiter))}-separated text"
    return replace(
        layout.cells(frame, how, "line", file.notes),
        written=partial(_parse, body, delimiter, names, **_AS_TEXT),
        # Semicolons are what spreadsheets write where the comma is the decimal mark.
        hints_at_commas=delimiter == ";",
        empty_rows=layout.empty_rows(marked, len(lines)),
    )


def _open_table(lines: list[str], options: ReadOptions) -> tuple[str, list[Record]]:
    """Blank the lines that are to be skipped, and return the delimiter and the first records."""
    delimiter = options.delimiter
    if declared := _SEP_LINE.fullmatch(lines[0]):
        lines[0] = ""
        delimiter = delimiter or ReadOptions(delimiter=declared[1]).delimiter
    skipped = min(options.skip_rows or 0, len(lines))
    lines[:skipped] = [""] * skipped
    delimiter = delimiter or find_delimiter(lines)
    top = list(islice(split_records(lines, delimiter), _TOP_RECORDS))
    if not top:
        raise InputError(
            f"No rows are left after {flags.SKIP_ROWS}." if skipped else "The file is empty."
        )
    return delimiter, top


def _lines_above(lines: Iterator[str], options: ReadOptions) -> int:
    most = min((options.skip_rows or 0) + 100 * _TOP_RECORDS, sys.maxsize)
    delimiter, top = _open_table(list(islice(lines, most)), options)
    return find_layout(top, delimiter, options).rows[0].line - 1


def _check_memory(lines: list[str], top: list[Record], delimiter: str) -> None:
    widest = max(reversed(top), key=lambda record: record.reach)
    cells = widest.cells(delimiter)
    row = sum(BYTES_PER_NUMBER if _is_plain(cell) else BYTES_PER_WORD for cell in cells)
    # A long row among short ones is ragged, and should be refused as that.
    most = BYTES_PER_WORD * (sum(map(len, lines)) + len(lines))
    check_text(lines, min(row * (len(lines) - lines.count("")), most), widest.reach)


def _is_plain(cell: str) -> bool:
    return cell in MISSING_IN_TEXT or re.fullmatch(r"[-+.\deE]+", cell) is not None


def _values(body: bytes, delimiter: str, names: list[str], first_row: list[str]) -> pd.DataFrame:
    """Return plain numbers as numbers, which is far quicker, and other columns as text."""
    hopeful = [name for name, cell in zip(names, first_row, strict=False) if _is_plain(cell)]
    numbers = _parse(body, delimiter, names, hopeful, na_values=[*MISSING_IN_TEXT], **_EXACT)
    numbers = numbers.loc[:, [dtype.kind in "if" for dtype in numbers.dtypes]]
    others = [name for name in names if name not in numbers]
    return pd.concat([numbers, _parse(body, delimiter, names, others, **_AS_TEXT)], axis=1)[names]


def _parse(
    body: bytes, delimiter: str, names: list[str], wanted: Sequence[str], **settings: Any
) -> pd.DataFrame:
    """Have pandas read some columns of the data rows, which are all of one width."""
    if not wanted:
        return pd.DataFrame()
    # A column of mixed types is read again as text.
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        return pd.read_csv(
            io.BytesIO(body),
            sep=delimiter,
            header=None,
            names=names,
            usecols=list(wanted),
            index_col=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            **settings,
        )
