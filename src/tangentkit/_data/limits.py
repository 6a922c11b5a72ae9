"""The largest files that are read."""

import re
import sys
from collections.abc import Callable, Iterator

from tangentkit._base.errors import InputError
from tangentkit._base.memory import format_bytes, require_memory

MAX_BYTES = 4 * 10**9
MAX_ROWS = 20_000_000
MAX_COLUMNS = 100_000
MAX_CELLS = 500_000_000
MAX_CLASSES = 1000
SAVE_A_SAMPLE = "Save a sample of its rows and use that."

# Peak memory in reading text, measured on narrow and wide tables of numbers and words.
COPIES_OF_TEXT = 8
BYTES_PER_NUMBER = 40
BYTES_PER_WORD = 140
_BYTES_PER_COLUMN = 8000


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"The data is larger than the limit of {format_bytes(MAX_BYTES)}, uncompressed. "
            + SAVE_A_SAMPLE
        )


def check_shape(rows: int = 0, columns: int = 0) -> None:
    for count, limit, what in ((rows, MAX_ROWS, "rows"), (columns, MAX_COLUMNS, "columns")):
        if count > limit:
            raise InputError(
                f"There are {count:,} {what}, and the limit is {limit:,}. Save fewer {what}."
            )


def check_rows(text: str, lines_above: Callable[[Iterator[str]], int], comment: str) -> None:
    """Count the rows without splitting the text, which would take seconds and gigabytes.

    `lines_above` reads the first lines, and says how many of them come before the data.
    """
    if text.count("\n") < MAX_ROWS:
        return
    above = lines_above(line[0] for line in re.finditer(r"(?m)^.*", text))
    body = "\n" + text.split("\n", above)[-1]
    others = int(body.endswith("\n"))
    if any(f"\n{start}" in body for start in f"\n{comment}"):  # Far quicker than the pattern.
        others += sum(1 for _ in re.finditer(rf"\n(?=[\n{comment}])", body))
    check_shape(rows=body.count("\n") - others)


def check_text(lines: list[str], cell_bytes: int, columns: int = 0) -> None:
    """Refuse lines that would not fit once parsed. Even an empty one is a string of 50 bytes."""
    needed = COPIES_OF_TEXT * sum(map(sys.getsizeof, lines))
    needed += cell_bytes + _BYTES_PER_COLUMN * columns
    require_memory(needed, "Reading the table", SAVE_A_SAMPLE)


def check_table(
    rows: int, columns: int, cell_bytes: int = 32, fix: str = "Save fewer rows or columns."
) -> None:
    """Refuse a table before it is unpacked from a sparse or compressed form."""
    check_shape(rows, columns)
    table = f"A table of {rows:,} rows and {columns:,} columns"
    if rows * columns > MAX_CELLS:
        raise InputError(f"{table} is past the limit of {MAX_CELLS:,} cells. {fix}")
    require_memory(cell_bytes * rows * columns, table, fix)
