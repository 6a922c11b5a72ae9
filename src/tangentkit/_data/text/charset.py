"""Bytes to text."""

import codecs
import re
from collections.abc import Callable, Iterator

import charset_normalizer

from tangentkit._base.errors import InputError
from tangentkit._base.memory import require_memory
from tangentkit._data.limits import COPIES_OF_TEXT, check_rows

_SAMPLE = 2**16
_OPENING = 2**20
_BYTES_PER_LINE = 60
# Fixed-width exports fill the end of a cell with NUL. A disk or a download loses longer runs.
_PADDING = re.compile(r'(?m)(?<!\0)\0{1,64}(?=[,;\t|"]|$)')
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_NON_LATIN_PAGES = [
    "cp1251",
    "cp1253",
    "cp1255",
    "cp1256",
    "cp874",
    "cp932",
    "cp949",
    "cp950",
    "gb18030",
]
_NOT_TEXT = "This is not text, nor a known kind of data file. If it is text, give its --encoding."


def opening(data: bytes) -> str:
    """Return the start of the text, well enough decoded to recognise a format by."""
    text = data[:_OPENING].decode(_evident_encoding(data[:_SAMPLE]) or "utf-8", errors="replace")
    return text.replace("\ufeff", "").replace("\r", "\n")


def read_lines(
    data: bytes,
    encoding: str | None,
    lines_above: Callable[[Iterator[str]], int],
    comment: str = "",
) -> tuple[list[str], list[str]]:
    """Return the lines, and any notes on how they were read. The last two are for `check_rows`."""
    needed = COPIES_OF_TEXT * len(data) + _BYTES_PER_LINE * max(map(data.count, b"\r\n"))
    require_memory(needed, "Reading the table", "Save a sample of its rows and use that.")
    text, notes = _decode(data, encoding)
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
    check_rows(text, lines_above, comment)
    return text.split("\n"), notes


def _line_of_nul(text: str) -> int:
    return text.count("\n", 0, text.index("\0")) + 1


def _decode(data: bytes, encoding: str | None) -> tuple[str, list[str]]:
    """Return the text, and a note if its encoding had to be guessed."""
    notes = []
    stated = encoding or _evident_encoding(data[:_SAMPLE])
    try:
        text = data.decode(stated or "utf-8")
    except UnicodeError as error:
        if stated:
            where = f" at byte {error.start:,}" if isinstance(error, UnicodeDecodeError) else ""
            raise InputError(
                f"The text is not valid {stated}{where}. The file is damaged, or needs another "
                "--encoding."
            ) from None
        guess = _windows_page(data)
        text = data.decode(guess, errors="replace")
        notes.append(
            f"The text is not UTF-8, and was read as {guess}. If letters look wrong, "
            "give --encoding."
        )
    # Joined files keep their marks, and DOS ends with Ctrl-Z.
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    sample = text[:_SAMPLE]
    if len(re.findall(r"[\x02-\x08\x0e-\x1a]", sample)) > len(sample) / 100:
        raise InputError(_NOT_TEXT)
    return text, notes


def _evident_encoding(sample: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if sample.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero byte beside every digit and delimiter.
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) > max(len(sample) / 16, 4 * min(even, odd)):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _windows_page(data: bytes) -> str:
    # Only words outside ASCII say anything about the encoding; digits just mislead the detector.
    lines = b"\n".join(line for line in data.splitlines() if not line.isascii())[: 16 * _SAMPLE]
    words = dict.fromkeys(re.findall(rb"[\x80-\xff][\x40-\xff]*", lines))
    sample = b" ".join(words)
    # Western text has its accents one or two at a time, and detectors often take it for Czech.
    if not re.search(rb"[\x80-\xff]{4}|(?:[\x81-\x9f][^ ]){3}", sample):
        return "cp1252"
    best = charset_normalizer.from_bytes(sample, cp_isolation=_NON_LATIN_PAGES).best()
    return best.encoding if best else "cp1252"
