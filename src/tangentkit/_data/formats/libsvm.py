"""LIBSVM and SVMlight: a label, then index:value for each feature that is not zero."""

import io
import re
from typing import Any

import numpy as np
import pandas as pd

from tangentkit._base import flags
from tangentkit._base.errors import InputError
from tangentkit._data.limits import BYTES_PER_NUMBER, check_table, check_text
from tangentkit._data.names import quoted
from tangentkit._data.reading import Cells, ReadOptions
from tangentkit._data.text.records import Text

_ROW = re.compile(r"([^\s:]++(?!:))?\s*(?:qid:\S+\s*)?(.*)")
_PAIRS = re.compile(r"(?:(?:0|[1-9]\d*):[-+\w.]++\s*)*+")
_CLOCK = re.compile(r"\d\d?:[0-5]\d")


def recognises(file: Text) -> bool:
    lines = file.content[: 2**20].splitlines()
    rows = list(_split(lines[:200]).values())
    pairs = [text for _, text in rows if text]
    fitting = [text for text in pairs if _PAIRS.fullmatch(text)]
    # "7 12:30" is more likely a number and a time of day.
    return 2 * len(fitting) >= len(pairs) and not all(map(_CLOCK.fullmatch, fitting))


def read(file: Text, options: ReadOptions) -> Cells:
    skipped = options.skip_rows or 0
    lines = file.lines(lambda _: min(skipped, len(file.content)), "#")
    check_text(lines, BYTES_PER_NUMBER * file.content.count(":"))
    rows = {number: row for number, row in _split(lines).items() if number > skipped}
    if not rows:
        raise InputError(f"No rows are left after {flags.SKIP_ROWS}.")
    matrix = _features({number: pairs for number, (_, pairs) in rows.items()})
    check_table(*matrix.shape)
    # A feature is named by its index as written, which no other row or file can change.
    first = 0 if 0 in matrix.indices else 1
    names = [f"feature {index}" for index in range(first, matrix.shape[1])]
    frame = pd.DataFrame(matrix[:, first:].toarray(), columns=names)
    labels = [label for label, _ in rows.values()]
    for number, label in zip(rows, labels, strict=True):
        if "," in label:
            raise InputError(f"Line {number} has the labels {quoted(label)}. Give each row one.")
    if any(labels):
        frame.insert(0, "label", pd.Series(labels, dtype=object))
    how = "Read as LIBSVM, in which a feature that is left out is 0."
    return Cells(frame, np.array(list(rows)), "line", True, (how, *file.notes), omits_zeros=True)


def _split(lines: list[str]) -> dict[int, tuple[str, str]]:
    """Return each line's label, which rows to be predicted may lack, and its pairs."""
    texts = enumerate((line.partition("#")[0].strip() for line in lines), start=1)
    return {at: (row[1] or "", row[2]) for at, text in texts if text and (row := _ROW.match(text))}


def _features(rows: dict[int, str]) -> Any:
    """Return a sparse matrix. The parser names no line, so a fault is found by halving."""
    from sklearn.datasets import load_svmlight_file  # Slow to import.

    text = "".join(f"0 {pairs}\n" for pairs in rows.values())
    try:
        return load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)[0]
    except (ValueError, OverflowError):
        items = list(rows.items())
    if len(items) > 1:
        _features(dict(items[: len(items) // 2]))
        _features(dict(items[len(items) // 2 :]))
    raise InputError(
        f"Line {items[0][0]} is not valid LIBSVM. Write a label and then index:number pairs with "
        "rising indices, such as '1 1:0.5 3:-2'."
    )
