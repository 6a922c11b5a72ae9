"""Printing a score beside that of a constant guess."""

import math
from collections.abc import Sequence

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.errors import count, listing
from tangentkit._cli.terminal import line_width, say
from tangentkit._data.names import quoted
from tangentkit._pipeline.scoring import ClassScore, QuantityScore, Score

_MAX_CLASSES_SHOWN, _MAX_MISTAKES_SHOWN = 10, 5
_INDENT = "  "


def say_score(kind: str, score: Score, labels: Sequence[str], where: str = "") -> None:
    """`kind` starts the heading, and `where` ends it."""
    say()
    if isinstance(score, QuantityScore):
        _say_quantity(kind, score, where)
    else:
        _say_classes(kind, score, labels, where)


def _say_quantity(kind: str, score: QuantityScore, where: str) -> None:
    error = f"The mean absolute error is {_figure(score.error)}."
    if math.isnan(score.r2):
        say(f"{kind} R²: none, as the target does not vary{where}", bold=True)
        say(error, indent=_INDENT)
    else:
        say(f"{kind} R²: {score.r2:.3f}{where}", bold=True)
        say(f"Always guessing the mean, {_figure(score.mean)}, scores 0. {error}", indent=_INDENT)
    if score.covered is not None:
        coverage = f"{100 * score.coverage:g}%"
        say(f"The {coverage} intervals hold {score.covered:.1%} of these targets.", indent=_INDENT)


def _say_classes(kind: str, score: ClassScore, labels: Sequence[str], where: str) -> None:
    sizes = score.confusion.sum(axis=1)
    say(f"{kind} accuracy: {score.accuracy:.1%}{where}", bold=True)
    guess = quoted(labels[sizes.argmax()])
    say(f"Always guessing {guess} scores {score.guess_score:.1%}.", indent=_INDENT)
    against = f"against {score.guess_log_loss:.3f} for a constant guess"
    say(f"Log loss: {score.log_loss:.3f}, {against}. Lower is better.", indent=_INDENT)
    if not math.isnan(score.auc):
        mean = " It is the mean of each class against the rest." * (len(labels) > 2)
        say(f"AUC: {score.auc:.3f}, against 0.5. Higher is better.{mean}", indent=_INDENT)
    table = _table(score.confusion, labels) if len(labels) <= _MAX_CLASSES_SHOWN else []
    if table and len(_INDENT + table[0]) <= line_width():
        say()
        for line in table:
            say(line, indent=_INDENT)
    else:
        _say_mistakes(score.confusion, labels)


def _table(confusion: Array, labels: Sequence[str]) -> list[str]:
    rows = [["actual \\ predicted", *(_cut(label, 12) for label in labels), "right"]]
    for at, counts in enumerate(confusion):
        right = f"{counts[at] / counts.sum():.0%}" if counts.any() else "-"
        rows.append([_cut(labels[at], 24), *(f"{each:,}" for each in counts), right])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]


def _say_mistakes(confusion: Array, labels: Sequence[str]) -> None:
    wrong = confusion - np.diag(np.diag(confusion))
    commonest = np.argsort(-wrong, axis=None, kind="stable")[:_MAX_MISTAKES_SHOWN]
    mistakes = [
        f"{quoted(labels[real])} as {quoted(labels[other])} ({count(wrong[real, other], 'row')})"
        for real, other in zip(*np.unravel_index(commonest, wrong.shape), strict=True)
        if wrong[real, other]
    ]
    if mistakes:
        say(f"Most often confused: {listing(mistakes)}.", indent=_INDENT)


def _cut(label: str, most: int) -> str:
    return label if len(label) <= most else label[: most - 1] + "…"


def _figure(number: float) -> str:
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e15 else f"{number:.4g}"
