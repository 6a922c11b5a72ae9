"""From a data set as read to the rows that are analysed, with a note of each step."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tangentkit._base.arrays import Array, directions
from tangentkit._base.errors import InputError, count, listing, warn
from tangentkit._base.validation import as_samples
from tangentkit._data.dataset import Dataset
from tangentkit._data.encoding import ColumnReading, TableEncoder
from tangentkit._data.leaks import warn_of_leaks
from tangentkit._data.target import match_classes, merge_spellings
from tangentkit._data.training_rows import judge_task, rows_with_target, stratified_order
from tangentkit._data.values.spelling import label_text
from tangentkit._report.settings import Sampling
from tangentkit._report.targets import Classes, Quantity, read_target

_MIN_ROWS = 4
_FEW_INPUTS = 5
# Fewer left-out rows than this give a noisier score than cross-validation does.
_MIN_HELD_OUT = 1000
# Rows that agree to this many decimals differ only by the rounding of their scaling.
_SAME_ROW_DECIMALS = 12


@dataclass(frozen=True)
class Rows:
    """Inputs, their (n, k) training labels, and the class numbers or values behind those."""

    X: Array
    y: Array
    truth: Array

    def __len__(self) -> int:
        return len(self.X)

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
    notes: tuple[str, ...]
    columns: tuple[ColumnReading, ...]

    def scaled(self, factor: float) -> "Sample":
        analysed, held_out = self.analysed, self.held_out
        return replace(
            self,
            analysed=replace(analysed, X=factor * analysed.X),
            held_out=held_out and replace(held_out, X=factor * held_out.X),
        )


def prepare(
    dataset: Dataset,
    settings: Sampling,
    limit: int,
    rng: np.random.Generator,
    max_held_out: int = 0,
) -> Sample:
    notes = list(dataset.notes)
    dataset = replace(dataset, target=merge_spellings(dataset.target, notes))
    task, usable = _usable_rows(dataset, settings, notes)
    coding, truth = read_target(dataset.target.iloc[usable], task)

    chosen, spare = _subsample(truth, isinstance(coding, Classes), limit, rng, notes)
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
        notes=tuple(notes),
        columns=columns,
    )


def _usable_rows(dataset: Dataset, settings: Sampling, notes: list[str]) -> tuple[str, Array]:
    target = dataset.target
    usable = rows_with_target(dataset, notes)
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


def _subsample(
    truth: Array, stratify: bool, limit: int, rng: np.random.Generator, notes: list[str]
) -> tuple[Array, Array]:
    n = len(truth)
    if n <= limit:
        notes.append(f"All {n:,} rows are analysed.")
        return np.arange(n), np.arange(0)
    order = stratified_order(truth, rng) if stratify else rng.permutation(n)
    notes.append(
        f"A random sample of {limit:,} of the {n:,} rows is analysed"
        f"{', with the classes in proportion' if stratify else ''}; --max-rows changes that."
    )
    return np.sort(order[:limit]), order[limit:]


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
    numbers: dict[bytes, int] = {}
    # Adding zero turns −0 into 0.
    return np.array([numbers.setdefault((row + 0.0).tobytes(), len(numbers)) for row in X])
