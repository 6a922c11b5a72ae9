"""ARFF, the format of Weka and OpenML.

SciPy's reader takes no string attributes, sparse rows or text outside ASCII, and names no lines.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tangentkit._base.errors import InputError, count, listing
from tangentkit._data.limits import check_shape, check_table, check_text
from tangentkit._data.names import column_names, errors_at, quoted
from tangentkit._data.reading import Cells
from tangentkit._data.text.records import Text

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_CELL = re.compile(rf"""\s*+((?:\d++\s++)?(?:{_QUOTED})|[^,'"][^,]*+|)\s*+(,|$)""")
_WORD = re.compile(rf"{_QUOTED}|\S+")
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|\\.|[^%])*+")
_OPENS_LIST = re.compile(rf"(?i)@attribute\s++(?>{_QUOTED}|[^\s{{]++)\s*+\{{")
_BEFORE_BRACE = re.compile(rf"(?:{_QUOTED}|\\.|[^}}])*+")
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{.*\}}|\w+)\s*(.*)")
_WEIGHT = re.compile(r",\s*\{\s*[\d.eE+-]+\s*\}$")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_NUMERIC = ("numeric", "real", "integer")
_BYTES_PER_CELL = 80
# Java's codes for the parts of a date, and strptime's.
_DATE_CODES = {
    **{"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d"},
    **{"d": "%d", "HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "mm": "%M", "ss": "%S"},
    **{"SSS": "%f", "a": "%p", "EEEE": "%A", "EEE": "%a", "Z": "%z", "XXX": "%z", "z": "%Z"},
}


@dataclass(frozen=True)
class _Attribute:
    name: str
    kind: str
    zero: str | None  # What a sparse row means by leaving it out.
    date_format: str = ""
    categories: frozenset[str] = frozenset()

    def value(self, cell: str) -> str | None:
        """Return what a cell says, or None if it is missing. A declared '?' is a category."""
        text = _unquote(cell)
        if text in self.categories and cell != "?":
            return text
        if text in ("?", ""):
            return None
        if self.kind == "nominal":
            raise InputError(
                f"has {quoted(text)} for {quoted(self.name)}, but the header declares only "
                f"{listing(map(quoted, sorted(self.categories)))}. The file may be cut short; "
                "if not, correct the cell or declare the value."
            )
        return text


def recognises(file: Text) -> bool:
    start = r"(?i)\s*+(?:[%#].*+\s*+)*+@(?:relation|attribute)\s"
    return re.match(start, file.content) is not None


def read(file: Text) -> Cells:
    lines, notes = file.lines(_lines_above, "%"), list(file.notes)
    statements = _statements(lines)
    attributes = _header(statements)
    written = min(len(lines) * len(attributes), len(file.content))  # Sparse rows write fewer cells.
    check_text(lines, _BYTES_PER_CELL * written, len(attributes))
    body = dict(statements)
    if not body:
        raise InputError("The file has a header, but no rows of data under @data.")
    check_table(len(body), len(attributes), _BYTES_PER_CELL)
    rows = []
    for number, text in body.items():
        with errors_at(f"Line {number}"):
            rows.append(_row(_WEIGHT.sub("", text) if text[-1] == "}" else text, attributes))
    if any(_WEIGHT.search(text) for text in body.values() if text[-1] == "}"):
        notes.append("The weights of the rows were ignored.")
    names = column_names([attribute.name for attribute in attributes])
    columns = map(_column, attributes, zip(*rows, strict=True))
    frame = pd.DataFrame(dict(zip(names, columns, strict=True)))
    return Cells(frame, np.array(list(body)), "line", True, ("Read as ARFF.", *notes))


def _lines_above(lines: Iterator[str]) -> int:
    statements = _statements(lines)
    _header(statements)
    return next((number - 1 for number, _ in statements), 0)


def _statements(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(lines, start=1):
        if "%" in line and (code := _BEFORE_COMMENT.match(line)):
            line = code[0]
        if line := line.strip():
            yield number, line


def _header(statements: Iterator[tuple[int, str]]) -> list[_Attribute]:
    attributes: list[_Attribute] = []
    for number, text in statements:
        if text.lower() == "@data" and attributes:
            return attributes
        if not text.lower().startswith(("@relation", "#")):
            with errors_at(f"Line {number}"):
                attributes.append(_attribute(_with_whole_list(text, statements)))
            check_shape(columns=len(attributes))
    raise InputError("The ARFF file has no @data line. It may be cut short.")


def _with_whole_list(first: str, statements: Iterator[tuple[int, str]]) -> str:
    """Join the lines that a long list of categories runs over."""
    lines = [first]
    while _OPENS_LIST.match(first) and _BEFORE_BRACE.fullmatch(lines[-1]):
        lines.append(next(statements, (0, "@data"))[1])
        if lines[-1].lower().startswith(("@attribute", "@data")):
            raise InputError("opens a list of categories with {, but no } closes it.")
    return " ".join(lines)


def _attribute(text: str) -> _Attribute:
    if not (match := _ATTRIBUTE.fullmatch(text)):
        raise InputError(f"is {quoted(text)}, but should be '@attribute NAME TYPE' or '@data'.")
    name, kind = _unquote(match[1]), match[2].lower()
    if kind.startswith("{"):
        listed = match[2][1:-1]
        cells = _cells(listed) if "," in listed else _WORD.findall(listed)
        categories = [_unquote(cell) for cell in cells] or [""]
        return _Attribute(name, "nominal", categories[0], categories=frozenset(categories) - {""})
    if kind not in (*_NUMERIC, "string", "date"):
        raise InputError(
            f"gives {quoted(name)} the type {quoted(kind)}. Only numeric, nominal, string and "
            "date attributes are read."
        )
    return _Attribute(name, kind, "0" if kind in _NUMERIC else None, _unquote(match[3]))


def _row(text: str, attributes: list[_Attribute]) -> list[str | None]:
    if text.startswith("{"):
        return _sparse_row(text, attributes)
    # Weka also takes blanks between cells.
    cells = _cells(text) if "," in text or len(attributes) == 1 else _WORD.findall(text)
    if len(cells) < len(attributes) or any(cells[len(attributes) :]):
        raise InputError(
            f"has {count(len(cells), 'cell')}, but the header has "
            f"{len(attributes)} attributes. Write ? for a missing value, and put quotes round "
            "any with a comma in it."
        )
    return list(map(_Attribute.value, attributes, cells))


def _sparse_row(text: str, attributes: list[_Attribute]) -> list[str | None]:
    if not text.endswith("}"):
        raise InputError("opens a sparse row with {, but no } closes it.")
    row, seen = [attribute.zero for attribute in attributes], set()
    for entry in filter(None, _cells(text[1:-1])):
        match = re.fullmatch(r"(\d{1,9})\s+(.+)", entry)
        if not match or (at := int(match[1])) >= len(row) or at in seen:
            raise InputError(
                f"has the entry {quoted(entry)}, but a sparse row is {{index value, …}} with "
                f"indices from 0 to {len(row) - 1}, each at most once."
            )
        row[at] = attributes[at].value(match[2])
        seen.add(at)
    return row


def _cells(text: str) -> list[str]:
    if "'" not in text and '"' not in text:
        return [cell.strip() for cell in text.split(",")]
    cells, at = [], 0
    while match := _CELL.match(text, at):
        cells.append(match[1].strip())
        if not match[2]:
            return cells
        at = match.end()
    raise InputError("opens a quote that is not closed. Write a quote inside quotes as \\'.")


def _unquote(cell: str) -> str:
    if len(cell) < 2 or cell[0] not in "'\"" or cell[-1] != cell[0]:
        return cell
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), cell[1:-1])


def _column(attribute: _Attribute, cells: tuple[str | None, ...]) -> "pd.Series[Any]":
    """A column that does not fit its type stays text, so that its stray cells are reported."""
    text = pd.Series([cell or None for cell in cells], dtype=object)
    with suppress(ValueError, re.error):
        if attribute.kind in _NUMERIC:
            return text.astype(np.float64)
        if attribute.kind == "date":
            parts = re.finditer(r"'([^']*)'|([A-Za-z])\2*|.", attribute.date_format)
            layout = "".join(part[1] or _DATE_CODES.get(part[0], part[0]) for part in parts)
            times = pd.to_datetime(text, format=layout or "ISO8601", utc=True)
            return times.dt.tz_localize(None).astype("datetime64[us]")
    return text.astype("category") if attribute.kind == "nominal" else text
