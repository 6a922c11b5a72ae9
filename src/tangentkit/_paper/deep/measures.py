"""Measurements that the experiments on the deep network share."""

import math

import numpy as np

from tangentkit._analysis.analysis import Analysis
from tangentkit._base.arrays import Array

# A network counts as trained once this share of its initial residual is left.
FITTED = 1e-3


def alternating_labels(n: int) -> Array:
    return np.resize([1.0, -1.0], n)


def steps_to_fit(analysis: Analysis, learning_rate: float) -> int:
    """Return the steps in which the kernel's slowest direction shrinks to `FITTED`."""
    return math.ceil(-math.log(FITTED) / (learning_rate * analysis.lambda_min))


def slowest_rate(times: Array, mse: Array) -> float:
    """Return the largest c with ‖u(t) − y‖ ≤ exp(−c t) ‖u(0) − y‖, from a curve that starts at 0.

    The curve is read up to its first fitted point, since what follows ends in rounding error.
    """
    left = np.sqrt(mse[1:] / mse[0])
    unfitted = np.append(True, left[:-1] > FITTED).cumprod().astype(bool)
    return float(np.min(-np.log(left[unfitted]) / times[1:][unfitted]))


def printed_rate(lambda_0: float) -> float:
    """Return the rate that eq. 18 demands, in units of κ²."""
    return lambda_0**2 / 2


def times_to_fit(lambda_0: float, first: float) -> Array:
    """Return values of κ²t from 0 to the one by which half of the rate λ₀ would fit."""
    return np.append(0, np.geomspace(first, -2 * math.log(FITTED) / lambda_0, 120))
