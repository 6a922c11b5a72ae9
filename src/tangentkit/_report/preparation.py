"""From a data set as read to the rows and labels that are analysed, with a note of each step."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tangentkit._base.arrays import Array, directions
from tangentkit._base.duplicates import distinct_rows
from tangentkit._base.errors import InputError, count, listing, warn
from tangentkit._base.validation import as_samples
from tangentkit._data.dataset import Dataset
from tangentkit._data.encoding import ColumnReading, TableEncoder
from tangentkit._data.leaks import warn_of_leaks
from tangentkit._data.target import (
    judge_task,
    match_classes,
    merge_spellings,
    read_classes,
    read_quantity,
    stratified_order,
)
from tangentkit._data.values.spelling import label_text
from tangentkit._report.settings import Sampling

_MIN_ROWS = 4
_FEW_INPUTS = 5
# Fewer left-out rows than this give a noisier score than cross-validation does.
_MIN_HELD_OUT = 1000
# Rows that agree to this many decimals differ only by the rounding of their scaling.
_SAME_ROW_DECIMALS = 12


@dataclass(frozen=True)
class Classes:
    """Class numbers become ±1, or centred one-hot rows of mean square 1."""

    names: tuple[str, ...]
    metric = "accuracy"

    def encode(self, truth: Array) -> Array:
        k = len(self.names)
        if k == 2:
            return 2.0 * truth[:, None] - 1
        return (k * (truth[:, None] == np.arange(k)) - 1) / np.sqrt(k - 1)

    def decode(self, outputs: Array) -> Array:
        return (outputs[:, 0] > 0).astype(int) if len(self.names) == 2 else outputs.argmax(axis=1)

    def score(self, truth: Array, predicted: Array) -> float:
        return float(np.mean(truth == predicted))

    def describe(self) -> str:
        if len(self.names) == 2:
            return f"Class “{self.names[0]}” is −1 and class “{self.names[1]}” is +1."
        return (
            f"Each of the {len(self.names):,} classes has an output. The labels are one-hot, "
            "centred and scaled to a mean square of 1."
        )


@dataclass(frozen=True)
class Quantity:
    """A numeric target is standardised."""

    centre: float
    spread: float
    metric = "r2"

    def encode(self, truth: Array) -> Array:
        return (truth[:, None] - self.centre) / self.spread

    def decode(self, outputs: Array) -> Array:
        return outputs[:, 0] * self.spread + self.centre

    def score(self, truth: Array, predicted: Array) -> float:
        variance = np.var(self.encode(truth))
        error = np.mean(((truth - predicted) / self.spread) ** 2)
        return float(1 - error / variance) if variance else float("nan")

    def describe(self) -> str:
        return (
            f"The target is standardised (mean {self.centre:.4g}, "
            f"standard deviation {self.spread:.4g})."
        )


@dataclass(frozen=True)
class Rows:
    """Inputs, their (n, k) training labels, and the class numbers or values behind those."""

    X: Array
    y: Array
    truth: Array

    def __len__(self) -> int:
        return len(self.X)

    def scaled(self, factor: float) -> "Rows":
        return replace(self, X=factor * self.X)

    def __getitem__(self, chosen: Array | slice) -> "Rows":
        return Rows(self.X[chosen], self.y[chosen], self.truth[chosen])


@dataclass(frozen=True, kw_only=True)
class Sample:
    """`groups` gives identical rows of `analysed` the same number."""

    dataset: Dataset
    task: str
    coding: Classes | Quantity
    analysed: Rows
    held_out: Rows | None
    groups: Array
    row_numbers: Array
    notes: list[str]
    columns: tuple[ColumnReading, ...]


def prepare(
    dataset: Dataset, settings: Sampling, limit: int, rng: np.random.Generator, max_held_out: int
) -> Sample:
    notes = list(dataset.notes)
    dataset = replace(dataset, target=merge_spellings(dataset.target, notes))
    task, usable = _usable_rows(dataset, settings, notes)
    coding: Classes | Quantity
    if stratify := task == "classification":
        names, truth = read_classes(dataset.target.iloc[usable])
        coding = Classes(names)
    else:
        truth = read_quantity(dataset.target.iloc[usable])
        size = np.abs(truth).max()
        coding = Quantity(size * np.mean(truth / size), size * np.std(truth / size))

    if len(truth) <= limit:
        order = np.arange(len(truth))
        notes.append(f"All {len(truth):,} rows are analysed.")
    else:
        order = stratified_order(truth, rng) if stratify else rng.permutation(len(truth))
        notes.append(
            f"A random sample of {limit:,} of the {len(truth):,} rows is analysed"
            f"{', with the classes in proportion' if stratify else ''}; --max-rows changes that."
        )
    chosen, spare = np.sort(order[:limit]), order[limit:]
    spare = spare[: max_held_out if len(spare) >= min(_MIN_HELD_OUT, limit) else 0]
    n, both = len(chosen), np.concatenate([chosen, spare])
    X, columns = _features(dataset, usable[both], n, notes)
    groups = _identical_rows(X[:n])
    if settings.unit_norm:
        X, groups = _to_unit_norm(X, groups, notes)
    if groups.max() == 0:
        raise InputError("Every row has the same features, so there is nothing to learn from.")
    if isinstance(dataset.features, pd.DataFrame):
        warn_of_leaks(dataset.features.iloc[usable], truth, task, columns)
    if repeats := n - 1 - groups.max():
        notes.append(f"Rows that repeat the features of another are kept: {repeats:,} in all.")

    rows = Rows(X, coding.encode(truth[both]), truth[both])
    return Sample(
        dataset=dataset,
        task=task,
        coding=coding,
        analysed=rows[:n],
        held_out=rows[n:] if len(spare) else None,
        groups=groups,
        row_numbers=dataset.row_numbers[usable[chosen]],
        notes=notes,
        columns=columns,
    )


def _usable_rows(dataset: Dataset, settings: Sampling, notes: list[str]) -> tuple[str, Array]:
    target = dataset.target
    usable = dataset.rows_with_target(notes)
    if settings.classes:
        if settings.task == "regression":
            raise InputError("--classes picks classes, so it cannot go with --task regression.")
        wanted = match_classes(settings.classes, list(target.iloc[usable].unique()))
        usable = usable[target.iloc[usable].isin(wanted).to_numpy()]
        notes.append(f"Only classes {listing(map(label_text, wanted))} are used, as asked.")
    if len(usable) < _MIN_ROWS:
        raise InputError(
            f"{dataset.name} has {count(len(usable), 'row')} with a target, and the analysis needs "
            f"at least {_MIN_ROWS}."
        )
    task = "classification" if settings.classes else settings.task
    return task or judge_task(target.iloc[usable], dataset.spellings.values(), notes), usable


def _features(
    dataset: Dataset, rows: Array, n_analysed: int, notes: list[str]
) -> tuple[Array, tuple[ColumnReading, ...]]:
    features = dataset.features
    if not isinstance(features, pd.DataFrame):
        notes.append("The rows are images, so their pixels are not standardised.")
        return as_samples(features, dataset.name)[rows].astype(np.float64), ()
    frame = features.iloc[rows]
    encoder = TableEncoder.fit(frame.iloc[:n_analysed])
    notes.append(
        f"The network gets {count(encoder.n_outputs, 'input')} from "
        f"{count(dataset.n_features, 'column')}: "
        "numbers are standardised, categories are one-hot, and missing cells are filled."
    )
    return encoder.transform(frame), tuple(encoder.describe())


def _to_unit_norm(X: Array, groups: Array, notes: list[str]) -> tuple[Array, Array]:
    X = directions(X)
    flat = X.reshape(len(X), -1)
    notes.append("Each row is scaled to unit length, as the theory assumes.")
    if blank := int(np.sum(~flat[: len(groups)].any(axis=1))):
        notes.append(f"Rows of zeros stay as they are: {blank:,} in all.")
    merged = _identical_rows(X[: len(groups)].round(_SAME_ROW_DECIMALS))
    if merged.max() < groups.max():
        warn(
            f"Scaling to unit length left {merged.max() + 1:,} different rows of "
            f"{groups.max() + 1:,}. To tell them apart, add --no-unit-norm --bias-std 1."
        )
    elif flat.shape[1] <= _FEW_INPUTS:
        warn(
            f"With only {count(flat.shape[1], 'input')}, a row's length says much about it, and "
            "scaling to unit length discards that. To keep it, add --no-unit-norm --bias-std 1."
        )
    return X, merged


def _identical_rows(X: Array) -> Array:
    """Number the distinct rows as they first appear, which the seeded draws depend on."""
    return pd.factorize(distinct_rows(X)[1])[0]
