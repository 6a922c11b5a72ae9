"""What passes to and from a format's reader: the user's options, and cells or named arrays."""

import codecs
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from tangentkit._base import flags
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._data.limits import check_table
from tangentkit._data.values.spelling import label_text

DELIMITER_NAMES = {"\t": "tab", ";": "semicolon", "|": "pipe", ",": "comma", " ": "space"}

_DELIMITERS = {name: sign for sign, name in DELIMITER_NAMES.items()} | {"\\t": "\t"}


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
            sign = _DELIMITERS.get(self.delimiter.lower(), self.delimiter)
            if len(sign) != 1 or not sign.isascii() or sign in '"\r\n\0':
                raise InputError(
                    f"{flags.DELIMITER} must be comma, semicolon, tab, pipe, space or one ASCII "
                    f"character other than a quote, not {self.delimiter!r}."
                )
            object.__setattr__(self, "delimiter", sign)
        if self.decimal not in (None, ".", ","):
            raise InputError(f"{flags.DECIMAL} must be '.' or ',', not {self.decimal!r}.")
        try:
            "".encode("utf-8" if self.encoding is None else codecs.lookup(self.encoding).name)
        except (LookupError, ValueError):  # Also for a codec that is not for text.
            raise InputError(
                f"{flags.ENCODING} {self.encoding!r} is not a known text encoding. Try utf-8, "
                "utf-16 or cp1252."
            ) from None
        if self.skip_rows is not None and self.skip_rows < 0:
            raise InputError(f"{flags.SKIP_ROWS} must be 0 or more, not {self.skip_rows}.")


@dataclass(frozen=True)
class Cells:
    """A table before its columns have types.

    A column of `frame` holds text, or values that the format's own parser has already read.
    A categorical column is one that the file declares to be categories, even if they are numerals.
    `written` returns the named columns as the file spells them, for formats that are text.
    `hints_at_commas` marks a dialect used with decimal commas, in which "1.234" may mean 1234.
    `omits_zeros` marks a sparse format, in which a column that is never mentioned is all 0.
    `empty_rows` has the numbers of the empty rows left out of `frame`, each with whether it is
    written as a row of missing cells, not as a spacer.
    """

    frame: pd.DataFrame
    row_numbers: Array
    row_word: str
    has_header: bool
    notes: tuple[str, ...] = ()
    written: Callable[[Sequence[str]], pd.DataFrame] | None = None
    hints_at_commas: bool = False
    omits_zeros: bool = False
    empty_rows: Mapping[int, bool] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return self.frame.columns.tolist()

    def including(self, names: Iterable[str]) -> "Cells":
        """Add those of another file's features that this one leaves out because they are 0."""
        if not self.omits_zeros:
            return self
        absent = [name for name in names if name not in self.frame and name.startswith("feature ")]
        check_table(len(self.frame), len(self.names) + len(absent))
        return replace(self, frame=self.frame.reindex(columns=self.names + absent, fill_value=0.0))

    def as_written(self, name: str) -> "pd.Series[str]":
        """Return a column as text, spelt as in the file."""
        cells = (self.written([name]) if self.written else self.frame)[name].array
        return pd.Series(
            ["" if pd.isna(cell) else label_text(cell) for cell in cells], dtype=object
        )

    def place(self, row: int) -> str:
        return f"{self.row_word} {self.row_numbers[row]}"


@dataclass(frozen=True)
class Arrays:
    """Arrays by name. None stands for one of Python objects, which is never unpickled."""

    arrays: Mapping[str, Array | None]
    labels_file: Path | None = None
