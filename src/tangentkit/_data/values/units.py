"""Cells that are a number and a unit, such as 75 hp."""

import re
from typing import NamedTuple

from tangentkit._data.values.spelling import NUMBER

_UNIT = r"""(?:(?:sq|cu|fl|square|cubic)\.? )?(?:[^\W\d_]|[°/"'″′]){1,16}(?:\^?[23])?\.?"""
_UNIT += "(?: old| ago| per [a-z]+)?"
_MEASURE = re.compile(rf"(.{{0,40}}?\d)(\s*)({_UNIT})(\s*\d[\d.]*\s*(?:{_UNIT})?)?")
# Any word may be a unit. These are sure enough to tell 16GB from 4WD, and to refuse a mixture.
_COMMON = re.compile(
    r"""[mµμk]?g|lb|oz|tonne|ton|(?:kilo)?gram|pound|[kcmµμn]?m[23²³]?|in|inch|ft|feet|yd|mi|mile"""
    r"""|(?:sq|square) ?\w+|acre|ha|[mcd]?l|cc|gal|lit(?:re|er)|m?s|sec|second|min|minute|h|hr"""
    r"""|hour|day|wk|week|mo|month|yr|year|[kmgt]i?b|[kmg]?hz|[km]?wh?|b?hp|v|mah|k?cal|mph|kph"""
    r"""|mpg|rpm|psi|bar|[kmh]?pa|k|bn|thousand|million|billion|°[cf]?|["'″′]|\w+/\w+"""
)
# Beside these, a bare number is in another unit: 900 and 1.2k.
MULTIPLES = frozenset({"k", "m", "b", "bn", "thousand", "million", "billion", "lakh", "crore"})


class Measure(NamedTuple):
    """`is_compound` marks a second number, as in 5 ft 11 in."""

    number: str
    unit: str
    is_spaced: bool
    is_compound: bool

    @property
    def is_sure(self) -> bool:
        """Whether the unit is a common one, and not a capital as in the seat 12G."""
        is_letter = not self.is_spaced and re.fullmatch("[A-JLN-Z]", self.unit)
        return is_common(self.unit) and not is_letter


def split_measure(word: str) -> Measure | None:
    found = _MEASURE.fullmatch(word)
    if not found or not NUMBER.fullmatch(found[1]) or NUMBER.fullmatch(word):
        return None
    return Measure(found[1], found[3], bool(found[2]), bool(found[4]))


def unit_key(unit: str) -> str:
    """Return a key that is the same for lb, LB and lbs."""
    key = re.sub(r"\.| old$| ago$", "", unit.casefold()).replace(" per ", "/")
    return re.sub(r"(?<=ch)es$|(?<=[^/]{2})s$", "", key)


def is_common(unit: str) -> bool:
    return _COMMON.fullmatch(unit_key(unit)) is not None


def has_unit(word: str) -> bool:
    """Say whether a word by itself is a number with a unit, and not a code such as 12A."""
    found = split_measure(word)
    return found is not None and (found.is_spaced or found.is_sure)


def without_unit(word: str, unit: str | None) -> str:
    found = split_measure(word) if unit else None
    same = found and unit and not found.is_compound and unit_key(found.unit) == unit_key(unit)
    return found.number if found and same else word
