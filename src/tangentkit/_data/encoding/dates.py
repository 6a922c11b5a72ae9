"""Dates, as a trend and the cycles that the training dates cover."""

from __future__ import annotations

import datetime
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from tangentkit._base.arrays import Array
from tangentkit._base.errors import listing
from tangentkit._data.encoding.measures import describe_strays
from tangentkit._data.encoding.scaling import weighted_sum
from tangentkit._data.encoding.table import Column
from tangentkit._data.values.column import TextColumn
from tangentkit._data.values.spelling import ZONED, is_missing, parse_dates

_DAY = 86_400
_YEAR = 31_556_952
# Each cycle's period, and the step in which its phases are counted, in seconds.
_CYCLES = {
    "time of day": (_DAY, 3_600),
    "weekday": (7 * _DAY, _DAY),
    "season": (_YEAR, _YEAR // 12),
}
_MIN_DATES = 20


@dataclass(frozen=True)
class Date:
    """Seconds since `origin`. Cycles follow the clock in `zone`, where bare times also lie.

    `day_first` says how to read 03/04/2024, and is None unless the training dates settled that.
    `strays` are the few words found among the dates in training. They count as missing.
    """

    kind: ClassVar[str] = "date"
    zone: str | None
    day_first: bool | None
    strays: tuple[str, ...]
    origin: int
    cycles: tuple[str, ...]
    centres: tuple[float, ...]

    @classmethod
    def fit(
        cls, column: Column, counts: Array, text: TextColumn | None, day_first: bool | None
    ) -> Date | None:
        """Fit moments, or their `text`. Return None if the order of day and month is in doubt."""
        moments = _parse(column, None, day_first)
        if not (present := np.asarray(moments.notna())).any():
            return None
        strays: tuple[str, ...] = ()
        if text is not None:
            readable = np.bincount(column.codes, present) > 0
            if not text.holds_dates(readable):
                return None
            unread = text.strays(np.where(readable, 0, np.nan))
            strays = tuple(column.labels[code] for code in unread)
        zone = _zone_name(moments)
        moments = _in_zone(moments[present], zone)
        clock = _seconds(moments.tz_localize(None))
        cycles = _supported_cycles(np.unique(clock))
        centres = weighted_sum(_circles(clock, cycles), counts[present]) / counts[present].sum()
        origin = int(_seconds(moments).min())
        return cls(zone, day_first, strays, origin, cycles, tuple(centres.tolist()))

    @property
    def width(self) -> int:
        return len(self.centres)

    @property
    def note(self) -> str:
        order = {None: "", True: "day first", False: "month first"}[self.day_first]
        notes = [listing(["trend", *self.cycles]), order, describe_strays(self.strays)]
        return "; ".join(filter(None, notes))

    def read(self, column: Column) -> Array:
        return _seconds(self._moments(column), self.origin)

    def encode(self, column: Column) -> Array:
        """Return each cycle's cosine and sine, centred."""
        clock = _seconds(self._moments(column).tz_localize(None))
        return np.nan_to_num(_circles(clock, self.cycles) - self.centres)

    def _moments(self, column: Column) -> pd.DatetimeIndex:
        moments = _parse(column, self.zone, self.day_first)
        if column.cells.dtype.kind != "M":
            strays = set(self.strays)
            missing = [is_missing(label) or label in strays for label in column.labels]
            absent = np.array(missing, dtype=bool)[column.codes]
            if (unread := moments.isna() & ~absent).any():
                advice = ", but held dates in training. Write it as 2024-12-31, or leave it empty."
                column.refuse(int(unread.argmax()), advice)
            moments = pd.DatetimeIndex(moments.where(~absent))
        return _in_zone(moments, self.zone)


def _parse(column: Column, zone: str | None, day_first: bool | None) -> pd.DatetimeIndex:
    """Return the cells as moments, with NaT for whatever is not a date."""
    cells = column.cells
    if isinstance(cells.dtype, pd.PeriodDtype):
        return pd.PeriodIndex(cells).to_timestamp()
    if cells.dtype.kind == "M":
        return pd.DatetimeIndex(cells)
    moments = pd.DatetimeIndex(parse_dates(column.labels, day_first))
    zoned = moments.notna() & np.array([bool(ZONED.search(text)) for text in column.labels], bool)
    if not zoned.any():
        return moments[column.codes]
    local = _in_zone(moments, zone or "UTC").tz_convert("UTC")
    return pd.DatetimeIndex(moments.tz_localize("UTC").where(zoned, local))[column.codes]


def _zone_name(moments: pd.DatetimeIndex) -> str | None:
    if (zone := moments.tz) is None:
        return None
    if isinstance(zone, datetime.timezone):
        return str(datetime.timezone(zone.utcoffset(None)))
    return getattr(zone, "key", None) or getattr(zone, "zone", None) or "UTC"


def _in_zone(moments: pd.DatetimeIndex, zone: str | None) -> pd.DatetimeIndex:
    if zone is None:
        return moments.tz_localize(None)
    if moments.tz is not None:
        return moments.tz_convert(zone)
    winter = np.zeros(len(moments), dtype=bool)
    return moments.tz_localize(zone, ambiguous=winter, nonexistent="shift_forward")


def _seconds(moments: pd.DatetimeIndex, origin: int = 0) -> Array:
    ticks = (moments if moments.tz is None else moments.tz_convert(None)).to_numpy()
    whole = ticks.astype("M8[s]")
    second = np.timedelta64(1, "s")
    return (whole - np.datetime64(origin, "s")) / second + (ticks - whole) / second


def _supported_cycles(clock: Array) -> tuple[str, ...]:
    """Keep the cycles seen twice over, at three phases or more, by dates that are close enough."""
    if len(clock) < _MIN_DATES:
        return ()
    span, usual_step = clock[-1] - clock[0], np.median(np.diff(clock))
    return tuple(
        name
        for name, (period, step) in _CYCLES.items()
        if span >= 1.9 * period
        and usual_step <= max(period / 3, _DAY)
        and len(np.unique(clock % period // step)) >= 3
    )


def _circles(clock: Array, cycles: tuple[str, ...]) -> Array:
    periods = np.array([_CYCLES[name][0] for name in cycles])
    with np.errstate(invalid="ignore"):
        angles = 2 * np.pi * (clock[:, None] % periods / periods)
    return np.stack([np.cos(angles), np.sin(angles)], axis=2).reshape(len(clock), 2 * len(cycles))
