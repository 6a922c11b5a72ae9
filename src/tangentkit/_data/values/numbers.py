"""Numbers as people and spreadsheets write them."""

import re
from itertools import compress

import numpy as np
import pandas as pd

from tangentkit._base.arrays import Array

_SEPARATORS = " \xa0\u202f\u2009'’"
_CURRENCY = r"(?:(?:US|[ACR])?\$|[€£¥₹₩₽₺₪฿]|USD|EUR|GBP|CHF|JPY|INR|kr\.?|zł|Kč)"
_SIGNS = "-+−–"


def _pattern(decimal: str) -> str:
    mark, groups = re.escape(decimal), f"[{_SEPARATORS}{'.' if decimal == ',' else ','}]"
    # Indian grouping has pairs before the last three digits.
    whole = rf"(?:\d++|[1-9]\d{{0,2}}(?:{groups}\d{{3}})+|[1-9]\d?(?:{groups}\d\d)+{groups}\d{{3}})"
    digits = rf"(?:{whole}(?:{mark}\d*+)?|{mark}\d++)(?:[eE][{_SIGNS}]?\d{{1,99}})?"
    amount = rf"(?:{_CURRENCY}\s*)?{digits}(?:\s*(?:{_CURRENCY}|%))?"
    sign = f"[{_SIGNS}]"
    infinite = r"(?i:inf|infinity|∞)"
    return rf"{sign}?(?:{amount}|{infinite})|{_CURRENCY}\s*{sign}{digits}|\({amount}\)|{digits}-"


_PATTERNS = {decimal: re.compile(_pattern(decimal)) for decimal in ".,"}
NUMBER = re.compile(f"{_pattern('.')}|{_pattern(',')}")

NUMERAL = re.compile(r"(?i)[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)")
# The commonest case, which spares the slow patterns. 1.234 could have a thousands separator.
_POINT_ONLY = re.compile(r"-?[0-9]++\.(?:[0-9]{4,}+|[0-9]{1,2})")

_DECORATION = re.compile(rf"{_CURRENCY}|[{_SEPARATORS})]|[^\S\n]")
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
