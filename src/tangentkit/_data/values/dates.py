"""Dates, with or without a time of day."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from tangentkit._base.arrays import Array

_ZONE = r" ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)"
_TIME = rf"(?:,?[ T]+\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?(?:{_ZONE})?)?"
_MONTH = (
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_YEAR_FIRST = r"[12]\d{3}[-/.]\d\d?[-/.]\d\d?"
_NAMED_MONTH = rf"\d\d?[- ]{_MONTH}[- ](?:\d\d){{1,2}}|{_MONTH} \d\d?,? \d{{4}}"
# With dots or dashes, "1.2.10" is more likely a version or a code than a date.
_YEAR_LAST = r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
_PARTS = re.compile(r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)\b")

DATE = re.compile(f"(?:{_YEAR_FIRST}|{_NAMED_MONTH}|{_YEAR_LAST}){_TIME}")
ZONED = re.compile(rf":[\d.]+(?: ?[AaPp][Mm])?{_ZONE}$")


def parse_dates(words: Iterable[str], dayfirst: bool | None) -> Array:
    """Return the words as times, in UTC if they have a zone, and NaT where they are not dates.

    If `dayfirst` is None, words that need an order of day and month are not dates.
    """

    def year_first(parts: re.Match[str]) -> str:
        first, second, year = parts.groups()
        if len(year) == 2:
            year = ("19" if year >= "69" else "20") + year  # The rule of POSIX and strptime.
        return f"{year}-{second}-{first}" if dayfirst else f"{year}-{first}-{second}"

    def spelt(word: str) -> str:
        if not DATE.fullmatch(word):
            return ""
        if dayfirst is None and (parts := _PARTS.match(word)) and int(parts[1]) != int(parts[2]):
            return ""
        return _PARTS.sub(year_first, word)

    spellings = list(map(spelt, words))
    if not any(spellings):  # Every column of text comes here, and pandas is slow to start.
        return np.full(len(spellings), "NaT", "datetime64[us]")
    dates = pd.Series(spellings, dtype=object)
    times = _to_times(dates, "ISO8601")
    # The general parser is slow, and would swap a month past 12 with the day.
    rest = pd.isna(times) & dates.str.contains("[A-Za-z,]").to_numpy(bool)
    rest &= ~dates.str.match(r"\d{4}.(?:1[3-9]|[2-9]\d)").to_numpy(bool)
    times[rest] = _to_times(dates[rest], "mixed")
    return times


def _to_times(dates: "pd.Series[str]", layout: str) -> Array:
    times = pd.to_datetime(dates, format=layout, errors="coerce", utc=True)
    return times.dt.tz_localize(None).to_numpy("datetime64[us]", copy=True)
