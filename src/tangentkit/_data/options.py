"""What a user may say about how a file is written."""

import codecs
from dataclasses import dataclass

from tangentkit._base import flags
from tangentkit._base.errors import InputError

DELIMITER_NAMES = {"\t": "tab", ";": "semicolon", "|": "pipe", ",": "comma", " ": "space"}

_DELIMITERS = {name: sign for sign, name in DELIMITER_NAMES.items()} | {"\\t": "\t"}
_DECIMALS = {".": ".", "point": ".", "dot": ".", ",": ",", "comma": ","}


@dataclass(frozen=True)
class ReadOptions:
    """Settings for reading a file. Whatever is None is detected."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    dayfirst: bool | None = None
    skip_rows: int | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.delimiter is not None:
            object.__setattr__(self, "delimiter", _delimiter(self.delimiter))
        if self.decimal is not None:
            if self.decimal.lower() not in _DECIMALS:
                raise InputError(f"{flags.DECIMAL} must be '.' or ',', not {self.decimal!r}.")
            object.__setattr__(self, "decimal", _DECIMALS[self.decimal.lower()])
        if self.encoding is not None:
            _check_encoding(self.encoding)
        if self.skip_rows is not None and self.skip_rows < 0:
            raise InputError(f"{flags.SKIP_ROWS} must be 0 or more, not {self.skip_rows}.")


def _delimiter(given: str) -> str:
    sign = _DELIMITERS.get(given.lower(), given)
    if len(sign) != 1 or not sign.isascii() or sign in '"\r\n\0':
        raise InputError(
            f"{flags.DELIMITER} must be comma, semicolon, tab, pipe, space or one ASCII character "
            f"other than a quote, not {given!r}."
        )
    return sign


def _check_encoding(name: str) -> None:
    try:
        "".encode(codecs.lookup(name).name)  # Also refuses codecs that are not for text.
    except (LookupError, ValueError):
        raise InputError(
            f"{flags.ENCODING} {name!r} is not a known text encoding. Try utf-8, utf-16 or cp1252."
        ) from None
