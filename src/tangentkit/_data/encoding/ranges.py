"""Telling when new values of a column are far from those in training."""

import numpy as np
import pandas as pd

from tangentkit._base.arrays import Array
from tangentkit._data.encoding.dates import Date
from tangentkit._data.encoding.measures import Duration, Number
from tangentkit._data.encoding.scaling import Scaling
from tangentkit._data.encoding.survey import Rule

_MIN_TO_SHIFT = 5


def far_cells(values: Array, scaling: Scaling) -> Array:
    """Mark values that are a whole range outside training's, or a tenth of its least.

    That is enough if most of a column is so. A lone value must be further out, and the more so
    the longer the column's tail, since such a column often sets a new record.
    """
    low, high = scaling.low, scaling.high
    if low is None or high is None:
        return np.zeros(values.shape, dtype=bool)
    tail = np.ones(len(low))
    tail[scaling.std > 0] = np.abs(scaling.standardise(np.array([low, high]))).max(axis=0)
    with np.errstate(all="ignore"):
        ranges_out = np.maximum(low - values, values - high) / (high - low)
    outside = (ranges_out > 1) | ((low > 0) & (values < low / 10))
    present = (~np.isnan(values)).sum(axis=0)
    shifted = (present >= _MIN_TO_SHIFT) & (2 * outside.sum(axis=0) > present)
    varies = (scaling.std > 0) & (np.maximum(-low, high) > 1e-12)  # Less may be rounding about 0.
    return np.where(shifted, outside, ranges_out > np.maximum(tail**2, 5)) & varies


def as_written(value: float, rule: Rule | None) -> str:
    """Return a measure as a user would know it."""
    if isinstance(rule, Date):
        return str(np.datetime64(rule.origin + int(value), "s").astype("M8[D]"))
    if isinstance(rule, Duration) and abs(value) < 1e9:
        return str(pd.Timedelta(seconds=round(value)))
    return f"{value + (rule.origin if isinstance(rule, Number) else 0):.7g}"
