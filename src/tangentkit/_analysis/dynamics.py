"""What linearised training does along one eigenvector, in steps or in continuous time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tangentkit._base.arrays import Array


@dataclass(frozen=True)
class Dynamics:
    """Gradient descent, or gradient flow if there is no learning rate.

    Each method maps (p,) eigenvalues and (s,) steps or times to an (s, p) array.
    """

    learning_rate: float | None = None

    def time_at(self, when: float) -> float:
        """Return the time of gradient flow that a step, or a time, stands for."""
        return float(when) * (self.learning_rate or 1.0)

    def remaining(self, eigenvalues: Array, times: Array) -> Array:
        """Return the fraction of the squared residual that is left: (1 − ηλ)^2k or exp(−2λt)."""
        with np.errstate(over="ignore"):
            return np.exp(2 * self._log_shrinkage(eigenvalues, times))

    def gain(self, eigenvalues: Array, times: Array) -> Array:
        """Return (1 − (1 − ηλ)^k) / λ, which at λ = 0 is the time that has passed."""
        log_shrinkage = self._log_shrinkage(eigenvalues, times)
        with np.errstate(over="ignore"):
            fitted = -np.expm1(log_shrinkage)
            if self.learning_rate is not None:
                flipped = (times % 2 == 1)[:, None] & (self.learning_rate * eigenvalues > 1)
                fitted = np.where(flipped, 2 - fitted, fitted)
            positive = eigenvalues > 0
            elapsed = times[:, None] * (self.learning_rate or 1.0)
            return np.where(positive, fitted / np.where(positive, eigenvalues, 1), elapsed)

    def movement(self, eigenvalues: Array, times: Array) -> Array:
        """Return the squared distance that the weights move for a unit of squared residual."""
        with np.errstate(over="ignore"):
            return (np.sqrt(eigenvalues) * self.gain(eigenvalues, times)) ** 2

    def _log_shrinkage(self, eigenvalues: Array, times: Array) -> Array:
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            if self.learning_rate is None:
                rates = -eigenvalues
            else:
                eta_lambda = self.learning_rate * eigenvalues
                rates = np.where(eta_lambda < 1, np.log1p(-eta_lambda), np.log(eta_lambda - 1))
            return np.where(times[:, None] > 0, times[:, None] * rates, 0.0)


class Stop(NamedTuple):
    """Training that is cut short at `when`, a step or a time."""

    dynamics: Dynamics
    when: float

    def gain(self, eigenvalues: Array) -> Array:
        return np.asarray(self.dynamics.gain(eigenvalues, np.array([self.when]))[0])
