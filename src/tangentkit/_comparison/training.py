"""How far and how long gradient descent must go, in terms that ignore a kernel's scale."""

import math
from bisect import bisect_left
from functools import partial

import numpy as np

from tangentkit._analysis.dynamics import Dynamics
from tangentkit._base.arrays import Array
from tangentkit._linalg.psd_matrix import PSDMatrix

# Early steps are cheaper to forecast, so those are searched first.
_HORIZONS = (10**3, 10**6, 10**15)


def complexity(gram: PSDMatrix, Y: Array, n_rows: int) -> float:
    if gram.inverse.unreachable(Y).any():
        return math.inf
    mean_diagonal = np.trace(gram.matrix) / n_rows
    return math.sqrt(2 * gram.inverse.quadratic_form(Y) * mean_diagonal / (n_rows * Y.shape[1]))


def steps_to_reach(gram: PSDMatrix, Y: Array, squared_error: float) -> float:
    """Return the first step, at a rate of 1 / λ_max, with no more than this left of ‖Y‖²."""
    if gram.lambda_max == 0:
        return math.inf
    remaining = Dynamics(1 / gram.lambda_max).remaining

    def first_within(horizon: int) -> int:
        measure = gram.measure(Y, partial(remaining, times=np.geomspace(1, horizon, 16)))

        def reached(step: int) -> bool:
            left = measure.integrate(partial(remaining, times=np.array([step])))
            return bool(left[0] <= squared_error)

        return bisect_left(range(horizon), True, key=reached)

    return next((step for end in _HORIZONS if (step := first_within(end)) < end), math.inf)
