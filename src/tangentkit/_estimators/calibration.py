"""Turning ridge scores into probabilities, without changing which class leads.

A ridge score estimates a probability, but strays outside [0, 1] and is shrunk towards the middle.
A class's logit is a · s + b · log softplus(s): the first term is a temperature, and the second a
power of the score, which tells 0.01 from 0.1 where there are many classes. Both rise with s.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import log_softmax, softmax

from tangentkit._base.arrays import Array, column_units
from tangentkit._estimators.state import State, require, shaped_entry

# Scores within about this much of zero are noise.
_NOISE = 0.05
# Above zero, so that probabilities rank the classes as the scores do.
MIN_SLOPE = 1e-3
# Among a handful of distinct rows, leaving one out says little. So the slopes start from those that
# take the scores at face value, which count for this many rows.
_FACE_VALUE = np.array([0.0, 1.0])
_PRIOR_ROWS = 5


@dataclass(frozen=True, eq=False)
class Calibration:
    """`slopes` holds a and b. A fraction `uniform` of the probability is spread evenly."""

    slopes: Array
    uniform: float

    @classmethod
    def fit(cls, scores: Array, codes: Array, counts: Array, n_distinct: int) -> Calibration:
        """Minimise the log loss of held-out scores, against smoothed labels."""
        total, n_classes = counts.sum(), scores.shape[1]
        # The rule of succession: n rows without a surprise leave a chance of about 1 / n for one.
        smoothing = 1 / (total + 2)
        targets = np.full(scores.shape, smoothing / (n_classes - 1))
        targets[np.arange(len(codes)), codes] = 1 - smoothing
        slopes = _fit_slopes(_features(scores), targets, counts / total)
        slopes += (_FACE_VALUE - slopes) * _PRIOR_ROWS / (_PRIOR_ROWS + n_distinct)
        return cls(slopes, max(smoothing / 10, 1e-12))

    def probabilities(self, scores: Array) -> Array:
        sharp = softmax(_features(scores) @ self.slopes, axis=1)
        return (1 - self.uniform) * sharp + self.uniform / scores.shape[1]

    def to_state(self) -> State:
        return {"slopes": self.slopes, "doubt": self.uniform}

    @classmethod
    def from_state(cls, state: State) -> Calibration:
        require(0 < state["doubt"] < 1, "doubt")
        return cls(shaped_entry(state, "slopes", 2, at_least=0), state["doubt"])


def _features(scores: Array) -> Array:
    centred = scores - scores.mean(axis=1, keepdims=True) + 1 / scores.shape[1]
    ratio = centred / _NOISE
    # Far below zero, log softplus(x) is x.
    logs = np.where(ratio < -40, ratio, np.log(np.logaddexp(0, np.maximum(ratio, -40))))
    return np.stack([centred, logs], axis=-1)


def _fit_slopes(features: Array, targets: Array, weights: Array) -> Array:
    # A large ridge leaves the scores tiny, so each slope is sought in its feature's own unit.
    features = features - features[:, :1]
    units = column_units(features.reshape(-1, 2))
    features /= units

    def loss_and_gradient(slopes: Array) -> tuple[float, Array]:
        logs = log_softmax(features @ slopes, axis=1)
        residuals = weights[:, None] * (np.exp(logs) - targets)
        return -weights @ (targets * logs).sum(axis=1), np.tensordot(residuals, features, 2)

    # The loss is convex. It is followed down to rounding, so that the rows' order does not show.
    # L-BFGS-B can stall short of a bound, so a second run starts afresh from where it stopped.
    slopes, bounds = MIN_SLOPE * units, Bounds(MIN_SLOPE * units)
    for _ in range(2):
        slopes = minimize(
            loss_and_gradient,
            slopes,
            jac=True,
            method="L-BFGS-B",
            bounds=bounds,
            options={"ftol": 0, "gtol": 1e-13},
        ).x
    return np.asarray(slopes / units)
