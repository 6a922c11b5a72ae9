"""Bytes to text, and text to lines."""

import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import charset_normalizer

from tangentkit._base import flags
from tangentkit._base.errors import InputError
from tangentkit._base.memory import require_memory
from tangentkit._data.limits import COPIES_OF_TEXT, SAVE_A_SAMPLE, check_rows

_UTF8 = ("ascii", "utf_8")
_ENCODINGS = [
    *(*_UTF8, "utf_16", "utf_16_le", "utf_16_be", "utf_32"),
    *("cp1252", "cp1251", "cp1253", "cp1255", "cp1256", "cp874"),
    *("cp932", "cp949", "cp950", "gb18030"),
]
_SAMPLE = 2**16
_BYTES_PER_LINE = 60
# Fixed-width exports fill the end of a cell with NUL. A disk or a download loses longer runs.
_PADDING = re.compile(r'(?m)(?<!\0)\0{1,64}(?=[,;\t|"]|$)')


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
        raise InputError(
            "This is not text, nor a known kind of data file. "
            f"If it is text, give its {flags.ENCODING}."
        )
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
            "lost rows. Download or save it again."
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
    # The default threshold is for prose, and rejects a table for its digits and signs.
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    # They come best first, but a table full of signs can rank valid UTF-8 below the others.
    best = min(matches, key=lambda match: match.encoding not in _UTF8 or b"\0" in data)
    note = f"The text was read as {best.encoding}. If letters look wrong, give {flags.ENCODING}."
    return str(best), [] if best.encoding in _UTF8 else [note]
