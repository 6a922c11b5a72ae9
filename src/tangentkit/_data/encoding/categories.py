"""Columns of unordered categories, as centred one-hot vectors."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._data.encoding.table import Column
from tangentkit._data.values.spelling import BOOLEANS, MISSING_IN_TEXT, fold, is_missing

MAX_CATEGORIES = 256

# Answers that people type in either case.
_ANSWERS = frozenset(["", "m", "f", "y", "n", "t", "yes", "no"])
_TRUTHS = {
    **dict.fromkeys(["1", "true", "t", "yes", "y"], True),
    **dict.fromkeys(["0", "false", "f", "no", "n"], False),
}


@dataclass(frozen=True)
class Categories:
    """Each label has a slot, and the `rare` ones share a last slot. The label "" is a missing cell.

    The outputs' variances add up to one. An unknown label gives zeros, the training mean.
    """

    labels: tuple[str, ...]
    rare: tuple[str, ...]
    shares: tuple[float, ...]

    @classmethod
    def fit(cls, totals: dict[str, float]) -> Categories:
        common = sorted(totals, key=lambda label: (label != "", -totals[label], label))
        if len(common) > MAX_CATEGORIES:
            common = [label for label in common[: MAX_CATEGORIES - 1] if totals[label] > 1]
        labels, rare = sorted(common), sorted(totals.keys() - common)
        sizes = [totals[label] for label in labels]
        if rare:
            sizes.append(math.fsum(totals[label] for label in rare))
        total = math.fsum(sizes)
        return cls(tuple(labels), tuple(rare), tuple(size / total for size in sizes))

    @property
    def width(self) -> int:
        """Two slots mirror each other, so one output says it all."""
        return 1 if len(self.shares) == 2 else len(self.shares)

    @property
    def kind(self) -> str:
        words = [label for label in self.labels if label not in MISSING_IN_TEXT]
        booleans = {BOOLEANS.get(word.lower()) for word in words if not is_missing(word)}
        return "yes/no" if _are_truths(words) or booleans == {True, False} else "category"

    @property
    def note(self) -> str:
        if self.kind == "yes/no":
            return ""
        count = len(self.labels) + len(self.rare) - ("" in self.labels + self.rare)
        pooled = f", the {len(self.rare):,} rarest pooled" if self.rare else ""
        return f"{count:,} {'category' if count == 1 else 'categories'}{pooled}"

    @property
    def missing_share(self) -> float:
        shares = zip(self.labels, self.shares, strict=False)
        return sum(share for label, share in shares if label in MISSING_IN_TEXT)

    def unseen(self, column: Column) -> list[str]:
        places = find_labels(column.labels, self.labels + self.rare)
        return [label for label, at in zip(column.labels, places, strict=True) if label and at < 0]

    def encode(self, column: Column) -> Array:
        shares = np.array(self.shares)
        vectors = (np.eye(len(shares)) - shares)[:, -self.width :]
        vectors /= math.sqrt(math.fsum((shares[:, None] * vectors**2).flat))
        vectors = np.vstack([vectors, np.zeros(self.width)])
        slots = np.minimum(find_labels(column.labels, self.labels + self.rare), len(self.labels))
        return vectors[slots[column.codes]]


def count_categories(column: Column, counts: Array) -> dict[str, float]:
    """Return the rows in each category, under its first spelling in sorted order."""
    truths = _are_truths(column.labels)
    groups: defaultdict[object, dict[str, float]] = defaultdict(dict)
    for label, total in zip(column.labels, np.bincount(column.codes, counts).tolist(), strict=True):
        groups[_TRUTHS.get(fold(label)) if truths else fold(label)][label] = total
    may_split = not truths and not groups.keys() <= _ANSWERS
    totals: dict[str, float] = {}
    for spellings in groups.values():
        if may_split and len(spellings) > 1 and _case_matters(spellings):
            totals.update(spellings)
        else:
            totals[min(spellings)] = math.fsum(spellings.values())
    return totals


def find_labels(labels: Sequence[str], known: Sequence[str]) -> Array:
    """Return each label's place among the known ones, or -1. An exact spelling wins."""
    key = _truth_key if _are_truths(known) else fold
    exact = {label: place for place, label in enumerate(known)}
    near = {key(label): place for label, place in exact.items()}
    places = [exact[label] if label in exact else near.get(key(label), -1) for label in labels]
    return np.array(places, dtype=np.intp)


def _truth_key(label: str) -> str:
    truth = _TRUTHS.get(fold(label))
    return label if truth is None else str(truth)


def _are_truths(labels: Sequence[str]) -> bool:
    truths = {_TRUTHS.get(fold(label)) for label in labels[:50] if label}
    return len(labels) <= 50 and truths == {True, False}


def _case_matters(spellings: dict[str, float]) -> bool:
    """Spot short codes in regular use that only case tells apart: a and A, or Aa and AA."""
    minimum = max(2, sum(spellings.values()) / 10)
    regular = [label for label, total in spellings.items() if total >= minimum]
    if len(regular) < 2 or not all(label.isalpha() and len(label) <= 2 for label in regular):
        return False
    mixed = any(not (label.islower() or label.isupper()) for label in regular)
    return len(regular[0]) == 1 or (mixed and fold(regular[0]) not in _ANSWERS)
