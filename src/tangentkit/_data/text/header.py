"""Which of the first rows names the columns, and where the data starts."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from tangentkit._base import flags
from tangentkit._base.errors import InputError
from tangentkit._data.values.words import MISSING_IN_TEXT, is_missing, is_value, is_word

Row = Sequence[str]


class Profile:
    """What a sample of the data rows looks like, to judge the rows above them by."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows
        distinct = list(dict.fromkeys(map(tuple, rows)))  # Joined files repeat their header.
        later = zip(*distinct[len(distinct) // 2 :], strict=True)
        self._valued = [at for at, cells in enumerate(later) if _valued(cells)]
        self._counts = Counter(cell for row in distinct for cell in enumerate(row))

    def _words_over_values(self, row: Row) -> int:
        """Count the words, found in no other row, in columns of numbers, dates or booleans."""
        columns = (at for at in self._valued if at < len(row))
        return sum(is_word(row[at]) and self._counts[at, row[at]] < 2 for at in columns)

    def is_heading(self, row: Row) -> bool:
        return self._words_over_values(row) > sum(map(is_value, self._over_values(row)))

    def is_header(self, row: Row, line: int) -> bool:
        """Say whether the table's first row is its header, or ask if it could be either."""
        if self.is_heading(row):
            return True
        below = [other for other in self._rows if other is not row]
        recurs = any(self._counts[at, cell] > 1 and is_word(cell) for at, cell in enumerate(row))
        if recurs or not self._valued:
            return not recurs and row not in below
        words = self._words_over_values(row)
        numbers = self._numbers(row)
        rows_in_order = sum(_is_series(list(self._numbers(other).values())) for other in below)
        if _is_series(list(numbers.values())) and rows_in_order <= len(below) / 2:
            if words or self._stands_out(numbers, below):
                return True
            if list(numbers.values())[:3] not in ([0, 1, 2], [1, 2, 3]):
                return False
        elif not words:
            return False
        elif words >= len(numbers):
            return True
        raise InputError(
            f"Line {line} could be the column names or a row of data. "
            f"Give {flags.HEADER} or {flags.NO_HEADER}."
        )

    def is_units(self, row: Row) -> bool:
        """Say whether the row under the header has only units, or nothing, where values belong."""
        units = [cell for cell in self._over_values(row) if cell not in MISSING_IN_TEXT]
        others = [cell for at, cell in enumerate(row) if at not in self._valued]
        bracketed = any(re.fullmatch(r"\(.+\)|\[.+\]", cell) for cell in units)
        alone = len(units) > 1 and all(map(is_missing, others))
        return (bracketed or alone) and not any(map(is_value, row))

    def _over_values(self, row: Row) -> list[str]:
        return [row[at] for at in self._valued if at < len(row)]

    def _numbers(self, row: Row) -> dict[int, float]:
        numbers = {at: _number(row[at]) for at in self._valued}
        return {at: number for at, number in numbers.items() if number is not None}

    def _stands_out(self, numbers: dict[int, float], below: Sequence[Row]) -> bool:
        """Say whether numbers in order, such as years, are unlike the data under them."""
        if len(numbers) >= 12:
            return True
        if len(below) < 3:
            return False
        unlike = 0
        for at, number in numbers.items():
            column = [value for row in below if (value := _number(row[at])) is not None] or [number]
            spread = max(column) - min(column)
            far = not min(column) - spread / 2 <= number <= max(column) + spread / 2
            fractions = sum(not value.is_integer() for value in column) > 0.7 * len(column)
            unlike += far or (number.is_integer() and fractions)
        return unlike > len(numbers) / 2


def _valued(cells: Sequence[str]) -> bool:
    return sum(map(is_value, cells)) > 2 * sum(map(is_word, cells))


def _number(cell: str) -> float | None:
    try:
        return None if is_missing(cell) else float(cell.replace(",", "."))
    except ValueError:
        return None


def _is_series(numbers: Sequence[float]) -> bool:
    """Say whether numbers run as names do: 0, 1, 2, or years, or many wavelengths in order."""
    steps = {b - a for a, b in pairwise(numbers)}
    if len(numbers) >= 12:
        return min(steps) > 0 or max(steps) < 0
    if steps and all(number.is_integer() and 1900 <= number <= 2100 for number in numbers):
        return min(steps) > 0
    if len(numbers) == 2:
        return list(numbers) == [0, 1]
    return len(steps) == 1 and min(steps) >= 1
