"""Turning a table into standardised numbers, and saying what was done to each column."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, listing, warn
from tangentkit._base.memory import require_memory
from tangentkit._base.pickling import Picklable
from tangentkit._base.weights import as_weights, row_counts
from tangentkit._data.encoding.categories import Categories
from tangentkit._data.encoding.dates import Date
from tangentkit._data.encoding.measures import Duration, Number, Rank
from tangentkit._data.encoding.ranges import as_written, far_cells
from tangentkit._data.encoding.scaling import NO_LIMIT, Scaling
from tangentkit._data.encoding.state import DAMAGED, frozen_fields, plain_fields, seal, unseal
from tangentkit._data.encoding.survey import Rule, Survey, read_measures
from tangentkit._data.encoding.table import Table
from tangentkit._data.names import quoted

# These keys are written in saved models.
_RULES: dict[str, type[Rule]] = {
    "number": Number,
    "rank": Rank,
    "duration": Duration,
    "date": Date,
    "categories": Categories,
}
# In standard deviations. A kernel multiplies squared norms, which overflows soon after.
_FURTHEST = 1e60
# A column that is often empty in training may be so in every new row, by at least this chance.
_CHANCE = 1e-4


@dataclass(frozen=True)
class ColumnReading(Picklable):
    """How a column was read. `kind` is number, category, yes/no, date, duration or dropped."""

    name: str
    kind: str
    detail: str


@dataclass(frozen=True, eq=False, repr=False)
class TableEncoder:
    """Encodes a table so that every output has mean zero, and every column a variance near one.

    Numbers, durations, ordered categories and a date's trend are standardised. A missing cell
    becomes the mean, with an indicator if training had any. So does a fill value such as 1e20.
    Other columns are one-hot. Columns that are empty or constant but for rounding, identifiers and
    free text are dropped, which may leave no outputs.

    A table may have 200,000 columns. Past 256 categories in a column, the rarest are pooled.
    """

    _readings: tuple[ColumnReading, ...]
    _named: bool
    _scaling: Scaling
    _rules: dict[int, Rule]

    @classmethod
    def fit(cls, frame: Any, sample_weight: Any = None) -> TableEncoder:
        """Learn from a data frame or a 2-D array. A whole weight equals that many repeats."""
        table = Table(frame)
        if not len(table.rows) or not table.names:
            raise InputError(f"The table is empty: its shape is {table.data.shape}.")
        counts = row_counts(as_weights(sample_weight, len(table.rows)))
        table.keep_rows(counts > 0)
        counts = counts[counts > 0]
        survey = Survey(table, counts)
        scaling = Scaling.fit(survey.measured, survey.values, counts)
        readings = _describe_columns(table.names, survey, scaling, counts)
        rules = {k: rule for k, rule in survey.rules.items() if readings[k].kind != "dropped"}
        return cls(readings, table.named, scaling, dict(sorted(rules.items())))

    def transform(self, frame: Any) -> Array:
        """Return float64 rows. A frame's columns are found by name, and an array's by position."""
        table = Table(frame)
        positions = self._locate(table)
        size = 8 * len(table.rows) * self.n_outputs
        require_memory(3 * size, "Encoding the table", "Use fewer rows or columns.")
        blocks = self._encode_measures(table, positions)
        blocks += [rule.encode(table.column(positions[k])) for k, rule in self._expanding.items()]
        blocks = [block for block in blocks if block.shape[1]] or blocks[:1]
        if len(blocks) == 1:
            return np.ascontiguousarray(blocks[0])
        return np.hstack(blocks).take(self._order, axis=1)

    def unseen(self, frame: Any) -> dict[str, list[str]]:
        """Return the categories that training never had, by column."""
        table = Table(frame)
        positions = self._locate(table)
        found = {
            self._readings[k].name: rule.unseen(table.column(positions[k]))
            for k, rule in self._rules.items()
            if isinstance(rule, Categories)
        }
        return {name: labels for name, labels in found.items() if labels}

    def warn_of_surprises(self, frame: Any) -> None:
        """Name the columns that are far outside their training range, or wholly missing."""
        table, scaling = Table(frame), self._scaling
        positions, names = self._locate(table), [each.name for each in self._readings]
        values = read_measures(table, scaling.sources, positions[scaling.sources], self._rules)
        values = scaling.without_fills(values)
        far, places = far_cells(values, scaling), []
        for at in np.flatnonzero(far.any(axis=0)):
            assert scaling.low is not None
            assert scaling.high is not None
            source, cells = scaling.sources[at], values[far[:, at], at]
            found = (cells[0], scaling.low[at], scaling.high[at])
            value, low, high = (as_written(each, self._rules.get(source)) for each in found)
            often = "mostly" if 2 * len(cells) > len(values) else "some"
            what = f"{often} values such as {value}" if len(cells) > 1 else value
            places.append(f"{quoted(names[source])} has {what}, against {low} to {high}")
        if places:
            warn(
                f"Values lie far outside their training range: {listing(places, 5)}. The "
                "predictions for such rows are guesses. Check the units and the format."
            )
        empty = np.isnan(values).all(axis=0)
        rates = dict(zip(scaling.sources[empty], scaling.missing[empty], strict=True))
        for source, rule in self._rules.items():
            if isinstance(rule, Categories) and table.column(positions[source]).cells.isna().all():
                rates[source] = rule.missing_share
        if absent := [k for k in sorted(rates) if rates[k] ** len(values) < _CHANCE]:
            warn(
                f"Every value is missing in {listing(quoted(names[k]) for k in absent)}, which "
                "the model uses. Check that the values are there, and are written as in training."
            )

    def describe(self) -> list[ColumnReading]:
        """Return a reading for each training column, in order."""
        return list(self._readings)

    def number_rules(self) -> dict[int, Number]:
        """Return, by column, what training needed to read numbers from text."""
        return {k: rule for k, rule in self._rules.items() if isinstance(rule, Number)}

    def with_units(self, units: Mapping[str, str | None]) -> TableEncoder:
        """Also read the units that a file's reader took off these columns before training."""
        numbers, rules = self.number_rules(), dict(self._rules)
        for k, reading in enumerate(self._readings):
            if reading.kind == "number" and (unit := units.get(reading.name)):
                rules[k] = replace(numbers.get(k, Number()), unit=unit)
        return replace(self, _rules=dict(sorted(rules.items())))

    @property
    def n_outputs(self) -> int:
        return len(self._order)

    @property
    def sources(self) -> Array:
        """The training column that each output comes from. They ascend."""
        return self._block_sources[self._order]

    @property
    def is_continuous(self) -> Array:
        """Whether each output is a standardised measure, not an indicator, one-hot or cycle."""
        return self._order < np.count_nonzero(self._scaling.std)

    def to_state(self) -> dict[str, Any]:
        """Return everything learnt, as strict JSON values."""
        keys = {kind: key for key, kind in _RULES.items()}
        content = {
            "readings": [[each.name, each.kind, each.detail] for each in self._readings],
            "named": self._named,
            "scaling": plain_fields(self._scaling),
            "rules": [[k, keys[type(rule)], plain_fields(rule)] for k, rule in self._rules.items()],
        }
        return seal(content)

    @classmethod
    def from_state(cls, state: Any) -> TableEncoder:
        content = unseal(state)
        try:
            arrays = {
                name: np.array(values, dtype=int if name in ("sources", "exponent") else float)
                for name, values in content["scaling"].items()
            }
            if len({array.shape for array in arrays.values()}) > 1:
                raise InputError(DAMAGED)
            rules = {k: _RULES[key](**frozen_fields(rest)) for k, key, rest in content["rules"]}
            readings = tuple(ColumnReading(*reading) for reading in content["readings"])
            return cls(readings, content["named"], Scaling(**arrays), rules)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(DAMAGED) from error

    def __repr__(self) -> str:
        return f"TableEncoder({len(self._readings):,} columns, {self.n_outputs:,} outputs)"

    def _locate(self, table: Table) -> Array:
        names = tuple(reading.name for reading in self._readings)
        return table.locate(names, self._named, np.unique(self.sources))

    def _encode_measures(self, table: Table, positions: Array) -> list[Array]:
        scaling = self._scaling
        positions = positions[scaling.sources]
        values = read_measures(table, scaling.sources, positions, self._rules)
        values = scaling.without_fills(values)
        scores = scaling.standardise(values)
        if max(scores.max(initial=0), -scores.min(initial=0)) > _FURTHEST:
            row, place = np.argwhere(np.abs(scores) > _FURTHEST)[0]
            advice = ", too far from the values in training to use. Check its unit."
            table.column(positions[scaling.std > 0][place]).refuse(row, advice)
        return [scores, scaling.mark_missing(values)]

    @property
    def _expanding(self) -> dict[int, Categories | Date]:
        return {k: rule for k, rule in self._rules.items() if isinstance(rule, Categories | Date)}

    @cached_property
    def _block_sources(self) -> Array:
        """The outputs' sources in the order that `transform` computes them."""
        scaling = self._scaling
        measures = [scaling.sources[scaling.std > 0], scaling.sources[scaling.missing > 0]]
        others = [np.full(rule.width, source) for source, rule in self._expanding.items()]
        return np.concatenate(measures + others)

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self._block_sources, kind="stable")


def _describe_columns(
    names: tuple[str, ...], survey: Survey, scaling: Scaling, counts: Array
) -> tuple[ColumnReading, ...]:
    dropped, n_missing = dict(survey.dropped), dict(survey.n_missing)
    for place in np.flatnonzero(~np.isin(survey.measured, scaling.sources)):
        empty = np.isnan(survey.values[0, place])
        dropped[survey.measured[place]] = "empty" if empty else "constant"
    n_missing.update(zip(scaling.sources.tolist(), scaling.missing * counts.sum(), strict=True))
    constant = set(scaling.sources[scaling.std == 0].tolist())
    limits = {}
    if scaling.limit is not None:
        limits = dict(zip(scaling.sources.tolist(), scaling.limit, strict=True))
    plain = Number()

    def read(source: int, name: str) -> ColumnReading:
        if source in dropped:
            return ColumnReading(name, "dropped", dropped[source])
        rule = survey.rules.get(source, plain)
        notes = ["constant where present" if source in constant else rule.note]
        if limits.get(source, NO_LIMIT) < NO_LIMIT:
            notes.append(f"fill values beyond ±{limits[source]:.3g} read as missing")
        if n_missing[source]:
            notes.append(f"{max(round(n_missing[source]), 1):,} missing")
        return ColumnReading(name, rule.kind, "; ".join(filter(None, notes)))

    return tuple(read(source, name) for source, name in enumerate(names))
