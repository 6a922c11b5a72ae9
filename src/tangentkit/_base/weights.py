"""Sample weights, and how many rows they stand for."""

from typing import Any

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._base.validation import as_real_array


def as_weights(sample_weight: Any, n_rows: int) -> Array:
    """Return a float64 weight for each row, of which some are positive."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = as_real_array(sample_weight, "sample_weight").astype(np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise InputError(
            f"sample_weight must have shape ({n_rows},), one for each row, but has {weights.shape}."
        )
    if len(bad := np.flatnonzero(weights < 0)):
        raise InputError(
            f"sample_weight cannot be negative, but sample_weight[{bad[0]}] is {weights[bad[0]]}."
        )
    if not weights.any():
        raise InputError("sample_weight is zero for every row. Give some row a positive weight.")
    return weights


def row_counts(weights: Array) -> Array:
    """Return how many rows each row stands for. Fractional weights are scaled to average one."""
    if (weights == np.floor(weights)).all() and weights.max() < 2**53:
        return weights
    relative = weights / weights.max()
    return relative / relative[relative > 0].mean()


def weighted_mean(Y: Array, weights: Array) -> Array:
    """Return the mean row. Averaging differences keeps a constant column exact."""
    first = Y[np.argmax(weights)]
    return first + weights / weights.sum() @ (Y - first)
