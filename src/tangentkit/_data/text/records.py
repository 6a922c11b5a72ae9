"""From bytes to text, and from its lines to records that know their line and number of cells.

pandas neither reports line numbers nor notices a short row, so rows are checked here first.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from statistics import fmean
from typing import NamedTuple

import charset_normalizer

from tangentkit._base import flags
from tangentkit._base.errors import InputError
from tangentkit._base.memory import require_memory
from tangentkit._data.limits import COPIES_OF_TEXT, SAVE_A_SAMPLE, check_rows, check_shape
from tangentkit._data.reading import DELIMITER_NAMES
from tangentkit._data.values.spelling import is_value, tidy

_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]
_NOT_TEXT = (
    "This is not text in UTF-8, UTF-16 or Windows-1252, nor a known kind of data file. "
    f"If it is text, give its {flags.ENCODING}."
)
_SAMPLE = 2**16
_BYTES_PER_LINE = 60
# Fixed-width exports fill the end of a cell with NUL. A disk or a download loses longer runs.
_PADDING = re.compile(r'(?m)(?<!\0)\0{1,64}(?=[,;\t|"]|$)')

# A line that starts with one of these is a remark even if it would fit the table.
REMARKS = ("# ", "// ")
_SAMPLE_ROWS = 120
_SAMPLE_CELLS = 30
# What a cell looks like when the wrong character has split its row.
_MISSPLIT = re.compile(r'[\t;|,"]|^[-+.\d]+ +[-+.\d]')


class Text(NamedTuple):
    """A file's text with plain line feeds, and notes on how it was read."""

    content: str
    notes: tuple[str, ...]

    def lines(self, lines_above: Callable[[Iterator[str]], int], comment: str = "") -> list[str]:
        """Split the text, unless `check_rows`, which takes these arguments, finds it too long."""
        check_rows(self.content, lines_above, comment)
        return self.content.split("\n")


def read_text(data: bytes, encoding: str | None) -> Text:
    needed = COPIES_OF_TEXT * len(data) + _BYTES_PER_LINE * max(map(data.count, b"\r\n"))
    require_memory(needed, "Reading the table", SAVE_A_SAMPLE)
    text, notes = _decode(data, encoding)
    # Joined files keep their byte-order marks, and DOS ends with Ctrl-Z.
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    sample = text[:_SAMPLE]
    if len(re.findall(r"[\x02-\x08\x0e-\x1a]", sample)) > len(sample) / 100:
        raise InputError(_NOT_TEXT)
    if "\r" in text:
        text = re.sub(r"\r\r\n|\r\n?", "\n", text)
    if "\0" in text:
        notes.append(
            f"NUL bytes that end a cell, first on line {_line_of_nul(text)}, were taken as "
            "padding. If the file should have none, it is damaged."
        )
        text = _PADDING.sub("", text)
    if "\0" in text:
        raise InputError(
            f"Line {_line_of_nul(text)} has NUL bytes, so the file is probably damaged and has "
            f"lost rows. Download or save it again. If it is UTF-16, give its {flags.ENCODING}."
        )
    return Text(text, tuple(notes))


def _line_of_nul(text: str) -> int:
    return text.count("\n", 0, text.index("\0")) + 1


def _decode(data: bytes, encoding: str | None) -> tuple[str, list[str]]:
    if encoding is not None:
        try:
            return data.decode(encoding), []
        except UnicodeError as error:
            where = f" at byte {error.start:,}" if isinstance(error, UnicodeDecodeError) else ""
            raise InputError(
                f"The text is not valid {encoding}{where}. The file is damaged, or needs another "
                f"{flags.ENCODING}."
            ) from None
    # With nothing sampled, the first encoding that fits every byte wins. The scores of a sample are
    # for prose, and take the signs in a table for noise.
    best = charset_normalizer.from_bytes(
        data, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if best is None:
        raise InputError(_NOT_TEXT)
    note = f"The text was read as {best.encoding}. If letters look wrong, give {flags.ENCODING}."
    return str(best), [] if best.encoding in ("ascii", "utf_8") else [note]


class Record(NamedTuple):
    line: int
    text: str
    width: int
    reach: int  # The width without the empty cells at the end.

    def cells(self, delimiter: str) -> list[str]:
        if '"' in self.text:
            return list(map(tidy, _split([self.text], delimiter)))
        return [tidy(cell) for cell in self.text.split(delimiter) if cell or delimiter != " "]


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
            width = text.count(delimiter) + 1
            if delimiter == " ":
                width -= text.split(" ").count("")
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
        if first.startswith(REMARKS):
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
