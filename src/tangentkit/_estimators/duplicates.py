"""Predicting rows that training saw before, and how sure to be of them.

Leaving identical rows out together tunes the members for new rows. If copies of a row agree
better than that, each row has an effect of its own, which a random-effects model estimates. In a
table of few distinct rows hardly any row is new, and its error is measured by leaving out one copy
and keeping the others.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.duplicates import average_copies
from tangentkit._estimators.state import State, array_entry, require
from tangentkit._solvers.rows import Rows

# Until copies show otherwise, a row has no effect of its own. That belief is worth this many.
_PRIOR_COPIES = 4
# Enough for a 95% interval.
MIN_COPIES = 20


@dataclass(frozen=True, eq=False)
class RowEffects:
    """A prediction for training row i moves `trust[i]` of the way to its mean target."""

    targets: Array
    trust: Array

    @classmethod
    def fit(cls, rows: Rows, scored: Array, errors: Array, scatter: float) -> RowEffects | None:
        """Take the `scored` rows' squared held-out errors, and the copies' squared scatter."""
        copies = np.maximum(rows.weights - 1, 0).sum()
        if copies == 0:
            return None
        weights = rows.weights[scored]
        noise = (scatter + _PRIOR_COPIES * np.mean(errors * weights)) / (copies + _PRIOR_COPIES)
        own_variance = np.mean(errors - noise / weights)
        if own_variance < 1e-24:
            return None
        return cls(rows.Y, own_variance / (own_variance + noise / rows.weights))

    def adjust(self, predictions: Array, places: Array) -> None:
        """Change `predictions` in place, given their rows' places in training, or -1."""
        seen = places >= 0
        places = places[seen]
        predictions[seen] += self.trust[places, None] * (self.targets[places] - predictions[seen])

    def to_state(self) -> State:
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: State, shape: tuple[int, int]) -> RowEffects:
        trust = array_entry(state, "trust", shape[:1])
        require(0 <= trust.min() <= trust.max() <= 1, "trust")
        return cls(array_entry(state, "targets", shape), trust)


@dataclass(frozen=True)
class Copies:
    """`among_distinct` marks the blend's repeated rows, and `rows` their copies among the scored.

    `held_out` predicts each of those copies from all other rows.
    """

    among_distinct: Array
    rows: Array
    held_out: Array


def leave_one_copy_out(
    effects: RowEffects | None, Y: Array, counts: Array, places: Array, scored: Array, loo: Array
) -> Copies | None:
    """Return None unless most rows are repeats, and they have effects of their own.

    `places` numbers the rows among the distinct ones, and `loo` predicts those numbered `scored`.
    """
    if effects is None:
        return None
    first = np.unique(places, return_index=True)[1]
    means, totals = average_copies(Y, counts, first, places)
    places, Y, counts = places[scored], Y[scored], counts[scored]
    repeated = totals >= 2
    rows = repeated[places]
    if counts[rows].sum() < max(MIN_COPIES, counts.sum() / 2):
        return None
    at, loo = places[rows], loo[rows]
    total, trust = totals[at, None], effects.trust[at, None]
    others = (total * means[at] - Y[rows]) / (total - 1)
    # The odds of trusting a row's own target grow in proportion to its copies.
    trust = trust * (total - 1) / (total - trust)
    return Copies(repeated, rows, loo + trust * (others - loo))
