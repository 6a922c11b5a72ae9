"""Finding targets that are too far from the rest to be part of their tail."""

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.errors import listing, warn

_MIN_ROWS = 10
_MIN_RATIO = 3
# A tail with no mistakes has such a gap with a chance of about exp(-_SURPRISE).
_SURPRISE = 5.5
# Codes for a missing value, of either sign, which may fill many rows.
_NO_VALUE = 10.0 ** np.arange(2, 10) - 1


def warn_of_wild_targets(truth: Array, predicted: Array, row_numbers: Array, row_word: str) -> bool:
    """Say whether there are any. `predicted` comes from a fit without the row, or is NaN."""
    if len(rows := find_wild(truth, predicted)):
        usual = np.delete(truth, rows)
        places = [f"{truth[row]:.10g} on {row_word} {row_numbers[row]}" for row in rows]
        what = "target is" if len(rows) == 1 else "targets are"
        warn(
            f"{len(rows):,} {what} far from the others, which run from {usual.min():.7g} to "
            f"{usual.max():.7g}: {listing(places)}. One such value can spoil the model and its "
            "score. Correct any mistake, or leave its cell empty."
        )
    return bool(len(rows))


def find_wild(truth: Array, predicted: Array) -> Array:
    """Return the few rows beyond a gap that the tail below it cannot explain, furthest first.

    In a Pareto tail of any weight, the k-th largest distance's log ratio to the next, times k, is
    exponential with one mean for all k (Hill's estimator). So prices and counts raise no alarm.
    """
    distances = np.abs(truth / 2 - np.median(truth) / 2)
    order = np.argsort(-distances, kind="stable")[: np.count_nonzero(distances)]
    if len(order) < _MIN_ROWS:
        return order[:0]
    gaps = -np.diff(np.log(distances[order]))
    spacings = gaps * np.arange(1, len(order))
    coded = np.isin(np.abs(truth[order]), _NO_VALUE).sum()
    most = max(len(order) // 10, min(3, len(order) // 5)) + min(coded, len(order) // 2)
    for at in np.flatnonzero(gaps[:most] > np.log(_MIN_RATIO))[::-1]:
        below = spacings[at + 1 :][: min(max(len(order) // 10, 10), 50)]
        if spacings[at] > _SURPRISE * max(below.mean(), 0.2):
            rows = order[: at + 1]
            # Large values that the model foresees are real.
            return rows[~(np.abs(truth[rows] / 2 - predicted[rows] / 2) < distances[rows] / 2)]
    return order[:0]
