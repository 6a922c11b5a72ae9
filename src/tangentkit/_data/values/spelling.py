"""Values as text, and the key that a label's spellings share."""

import datetime
import re
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

_DECIMAL = re.compile(r"\+?(-?)0*([0-9]+)(?:\.([0-9]*?)0*)?")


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
