"""Lines to records, each knowing its line and its number of cells, and the delimiter that fits.

pandas neither reports line numbers nor notices a short row, so rows are checked here first.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from tangentkit._base.errors import InputError
from tangentkit._data.limits import check_shape
from tangentkit._data.options import DELIMITER_NAMES
from tangentkit._data.values.words import is_value, tidy

# A line that starts with one of these and a space is a remark even if it would fit the table.
REMARK_SIGNS = ("#", "//")
_SAMPLE_ROWS = 120
_SAMPLE_CELLS = 30
# What a cell looks like when the wrong character has split its row.
_MISSPLIT = re.compile(r'[\t;|,"]|^[-+.\d]+ +[-+.\d]')


class Record(NamedTuple):
    line: int
    text: str
    width: int
    reach: int  # The width without the empty cells at the end.

    def cells(self, delimiter: str) -> list[str]:
        if '"' in self.text:
            cells = _split([self.text], delimiter)
        else:
            cells = _split_unquoted(self.text, delimiter)
        return [tidy(cell) for cell in cells]


def split_records(lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    """Yield the records that hold anything. A space as the delimiter means any run of blanks."""
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    numbered = enumerate(lines, start=1)
    padding = delimiter + " \t\xa0"
    for number, text in numbered:
        if '"' in text:
            text, cells = _quoted(number, text, (line for _, line in numbered), delimiter)
            width, reach = len(cells), reach_of(cells)
        elif filled := text.rstrip(padding):
            width = (
                len(_split_unquoted(text, " ")) if delimiter == " " else text.count(delimiter) + 1
            )
            reach = width - text.count(delimiter, len(filled))
        else:
            continue
        if reach:
            check_shape(columns=reach)
            yield Record(number, text, width, reach)


def reach_of(cells: list[str]) -> int:
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)


def _quoted(number: int, first: str, rest: Iterator[str], delimiter: str) -> tuple[str, list[str]]:
    """Return the text and cells of a record with quotes, which may run over several lines."""
    taken = [first]

    def lines() -> Iterator[str]:
        yield first
        if first.startswith(tuple(f"{sign} " for sign in REMARK_SIGNS)):
            return
        for line in rest:
            taken.append(line)
            yield line
        raise csv.Error

    try:
        cells = _split(lines(), delimiter)
        if len(taken) > 1:
            # A stray quote would otherwise swallow every row up to the next quoted cell.
            _split(taken, delimiter, strict=True)
    except csv.Error:
        raise InputError(
            f"Line {number} opens a quote that is not closed, or quotes a cell of more than "
            f'{csv.field_size_limit():,} characters. Write a quote inside a quoted cell as "".'
        ) from None
    return "\n".join(taken), cells


def _split(lines: Iterable[str], delimiter: str, strict: bool = False) -> list[str]:
    return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict))


def _split_unquoted(text: str, delimiter: str) -> list[str]:
    cells = text.split(delimiter)
    return list(filter(None, cells)) if delimiter == " " else cells


def find_delimiter(lines: list[str]) -> str:
    """Return the character that gives rows of one width, whose cells look whole."""
    scores = {delimiter: _score(lines, delimiter) for delimiter in DELIMITER_NAMES}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] > 0 else ","


def _score(lines: list[str], delimiter: str) -> float:
    records: list[Record] = []
    trust = 1.0
    try:
        rows = (record for record in split_records(lines, delimiter) if record.text[:2] != "# ")
        records.extend(islice(rows, _SAMPLE_ROWS))
    except InputError:  # The quotes may make sense with another delimiter.
        trust = 0.3
    records = records[len(records) // 4 :]  # Past any title.
    widths = Counter(record.width for record in records)
    several = [(count, width) for width, count in widths.items() if width > 1]
    if not several or widths[1] > len(records) / 2:
        return 0
    count, width = max(several)
    usual = [record for record in records if record.width == width][-20:]
    cells = [cell for record in usual for cell in record.cells(delimiter)[:_SAMPLE_CELLS]]
    if delimiter == " " and len(widths) > 1 and not any(map(is_value, cells)):
        return 0  # One column of phrases.
    whole = fmean(is_value(cell) or not _MISSPLIT.search(cell) for cell in cells)
    # Trailing delimiters on only some rows change the width, but not the reach.
    count = max(count, *Counter(record.reach for record in records).values())
    return trust * count / len(records) * (0.2 + whole)
