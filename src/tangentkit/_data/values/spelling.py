"""How cells spell numbers, dates, booleans and missing values, and how a value is written."""

import datetime
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from tangentkit._base.arrays import Array

_SEPARATORS = " \xa0\u202f\u2009'’"
CURRENCY = (
    r"(?:(?:US|AU|CA|HK|NZ|[ACRS])?\$|[€£¥₹₩₽₺₪฿₦₱₫₴]|USD|EUR|GBP|CHF|JPY|INR|kr\.?|zł|Kč"
    r"|(?:Rs\.?|AUD|BRL|CAD|CNY|DKK|HKD|MXN|NOK|NZD|PLN|SEK|SGD|ZAR)(?=\s))"
)
_SIGNS = "-+−–"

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

# "None", "-" and "unknown" are often categories, so only among numbers are they missing.
MISSING_IN_TEXT = frozenset(
    {"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "null", "NULL", "\\N"}
)
_MISSING = {word.lower() for word in MISSING_IN_TEXT} | {
    *("none", "nil", "missing", "n.a.", "-", "--", "–", "—", ".", "..", "-nan", "(null)"),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#nv", "#n/d"),
}
# Spreadsheets write these in the user's language.
BOOLEANS = {
    **dict.fromkeys(("true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"), True),
    **dict.fromkeys(("false", "falsch", "faux", "falso", "onwaar"), False),
}

_DECIMAL = re.compile(r"\+?(-?)0*([0-9]+)(?:\.([0-9]*?)0*)?")


def _pattern(decimal: str) -> str:
    mark, groups = re.escape(decimal), f"[{_SEPARATORS}{'.' if decimal == ',' else ','}]"
    # Indian grouping has pairs before the last three digits.
    whole = rf"(?:\d++|[1-9]\d{{0,2}}(?:{groups}\d{{3}})+|[1-9]\d?(?:{groups}\d\d)+{groups}\d{{3}})"
    digits = rf"(?:{whole}(?:{mark}\d*+)?|{mark}\d++)(?:[eE][{_SIGNS}]?\d{{1,99}})?"
    amount = rf"(?:{CURRENCY}\s*)?{digits}(?:\s*(?:{CURRENCY}|%))?"
    sign = f"[{_SIGNS}]"
    infinite = r"(?i:inf|infinity|∞)"
    return rf"{sign}?(?:{amount}|{infinite})|{CURRENCY}\s*{sign}{digits}|\({amount}\)|{digits}-"


_PATTERNS = {decimal: re.compile(_pattern(decimal)) for decimal in ".,"}
NUMBER = re.compile(f"{_pattern('.')}|{_pattern(',')}")

NUMERAL = re.compile(r"(?i)[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)")
# The commonest case, which spares the slow patterns. 1.234 could have a thousands separator.
_POINT_ONLY = re.compile(r"-?[0-9]++\.(?:[0-9]{4,}+|[0-9]{1,2})")

_DECORATION = re.compile(rf"{CURRENCY}|[{_SEPARATORS})]|[^\S\n]")
_PLAIN = str.maketrans({"−": "-", "–": "-", "(": "-", "∞": "inf"})


def readable_by_mark(words: list[str]) -> dict[str, Array]:
    """For each decimal mark, say which words are numbers with it."""
    point = np.fromiter(map(bool, map(_POINT_ONLY.fullmatch, words)), bool)
    readable = {".": point.copy(), ",": np.zeros_like(point)}
    rest = list(compress(words, ~point))
    for decimal, pattern in _PATTERNS.items():
        readable[decimal][~point] = list(map(bool, map(pattern.fullmatch, rest)))
    return readable


def plain_numerals(words: "pd.Series[str]", decimal: str) -> list[str]:
    """Respell, for `float`, words that are numbers. 12% is 0.12; (3) and 3- are -3."""
    # As one string, each step is a single pass in C.
    text = "\n".join(word.replace("\n", "") for word in words.tolist())
    if re.search(r"[^-+.,0-9eE\n]", text):
        text = _DECORATION.sub("", text).translate(_PLAIN)
    text = text.replace(".", "").replace(",", ".") if decimal == "," else text.replace(",", "")
    if "-\n" in text + "\n":
        text = re.sub(r"(?m)^(.+)-$", r"-\1", text)
    if "%" in text:
        text = re.sub(r"(?:[eE]([-+]?\d+))?%", lambda m: f"e{int(m[1] or 0) - 2}", text)
    return text.split()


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


def tidy(text: str) -> str:
    """Remove differences that mean nothing: padding, and how accents and digits are stored."""
    if text.isascii():
        return text.strip()
    text = re.sub("[\u200b\u200e\u200f]", "", text).strip()
    full_width_number = re.fullmatch("[０-９．，＋－％]+", text)
    return unicodedata.normalize("NFKC" if full_width_number else "NFC", text)


def is_missing(cell: str) -> bool:
    """Say whether a cell among numbers, dates or booleans stands for no value."""
    return cell.lower() in _MISSING


def is_value(cell: str) -> bool:
    """Say whether a cell looks like a number, a date or a boolean."""
    return bool(NUMBER.fullmatch(cell) or DATE.fullmatch(cell)) or cell.lower() in BOOLEANS


def is_word(cell: str) -> bool:
    return not (is_value(cell) or is_missing(cell.strip()))


def missing_in_text(words: "pd.Series[str]") -> Array:
    """Mark the missing among a text column's distinct words. Beside "GB", "NA" is Namibia."""
    missing = words.isin(MISSING_IN_TEXT).to_numpy()
    others = words[~missing]
    if len(others) > 1 and others.str.fullmatch("[A-Z]{2}").mean() > 0.5:
        return missing & np.asarray(words != "NA")
    return missing


def label_text(value: Any) -> str:
    """Return a value as a person would write it: 1.0 is "1", and text is left as it is."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < 1e20:
        return str(int(value))
    if isinstance(value, Decimal):
        return _without_zeros(str(value))
    if isinstance(value, Fraction) and value.denominator != 1:
        return str(float(value))
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    if isinstance(value, np.timedelta64 | datetime.timedelta):
        with suppress(pd.errors.OutOfBoundsTimedelta):
            return str(pd.Timedelta(value))
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def whole_as_integers(numbers: Array) -> Array:
    """Return floats as integers if they are all whole, and small enough to be exact."""
    whole = np.all(numbers == np.floor(numbers)) and float(np.abs(numbers).max()) < 2**53
    return numbers.astype(np.int64) if whole else numbers


def single_spaced(text: str) -> str:
    return " ".join(text.split())


def fold(text: str) -> str:
    """Return a key that ignores stray spaces, case and the difference between 1 and 1.0."""
    return _without_zeros(single_spaced(text).casefold())


def _without_zeros(text: str) -> str:
    if not (match := _DECIMAL.fullmatch(text)):
        return text
    sign, whole, fraction = match.groups()
    return sign + whole + (f".{fraction}" if fraction else "")
