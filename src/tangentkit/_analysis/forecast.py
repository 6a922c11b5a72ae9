"""The training curve of a wide network, without training it (Theorem 2.3, Corollary 2.1).

With (λᵢ, vᵢ) the eigenpairs of the tangent kernel H, and r₀ = y − u(0), the squared error at step t
is Σ (1 − ηλᵢ)^2t (vᵢᵀr₀)², which is r₀ᵀ f(H) r₀ for f(λ) = (1 − ηλ)^2t. If u(0) is random with
covariance K, its expectation is yᵀ f(H) y + tr(f(H) K) for each output.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tangentkit._analysis.dynamics import Dynamics
from tangentkit._analysis.problem import Problem, Start
from tangentkit._base.arrays import Array, spans
from tangentkit._base.errors import ConvergenceWarning, warn
from tangentkit._base.results import Result, plot_loss
from tangentkit._linalg.quadrature import STANDARD_ERRORS, Functions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CHECKED_POINTS = 32


def training_curve(
    problem: Problem, start: Start, dynamics: Dynamics, times: Array, exact: bool = False
) -> dict[str, Any]:
    """Return the fields that `Forecast` and `Flow` share, at these steps or times."""
    H, residual, approximate = problem.system(start, "a forecast")
    functions = _convergence_functions(dynamics, times, H.diagonal.max())
    # The trace comes first, because an eigendecomposition that it makes also serves the labels.
    trace = H.trace(functions, exact) if start.random else None
    # It holds the weights (vᵢᵀr₀)² at the nodes λᵢ, so integrating f gives r₀ᵀ f(H) r₀.
    total = H.quadratic_form(residual, functions)
    if trace is not None:
        total = total.plus(start.n_outputs, trace)

    mse, standard_error, error = np.zeros((3, len(times)))
    for part in spans(len(times), max(H.block_entries // len(total.mean.nodes), 1)):
        f = partial(dynamics.remaining, times=times[part])
        mse[part] = np.maximum(total.mean.integrate(f), 0) / residual.size
        standard_error[part] = total.standard_error(f) / residual.size
        error[part] = total.error(f) / residual.size + STANDARD_ERRORS * standard_error[part]
    (movement,) = total.mean.integrate(partial(dynamics.movement, times=times.max(keepdims=True)))
    if total.stopped_after:
        warn(
            f"The forecast did not settle in {total.stopped_after:,} products, and its mse may be "
            f"off by {error.max():.2g}. Ask for earlier steps, or raise max_bytes.",
            ConvergenceWarning,
        )
    return {
        "mse": mse,
        "standard_error": standard_error,
        "error": error,
        "weight_movement": math.sqrt(max(movement, 0)),
        "approximate": approximate,
    }


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _Curve(Result):
    mse: Array
    standard_error: Array
    error: Array
    weight_movement: float
    approximate: bool


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Forecast(_Curve):
    """What gradient descent will do.

    Attributes
    ----------
    steps, mse : ndarray
        The steps asked for, and the mean of (y − u)² over rows and outputs at each.
    standard_error : ndarray
        That of `mse` where an expectation was estimated from random probes, and otherwise zero.
    error : ndarray
        How far `mse` may be from the exact forecast: four standard errors, plus the bound on the
        quadrature of a matrix-free analysis.
    weight_movement : float
        ‖θ − θ(0)‖ after the last step (Lemma A.12). Over initialisations, its root mean square.
    approximate : bool
        Whether a network's outputs were treated as independent, as its full kernel did not fit.
    learning_rate : float
    """

    steps: Array
    learning_rate: float

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the loss against the step."""
        return plot_loss(ax, self.steps, self.mse, "step", label="forecast", linestyle="--")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Flow(_Curve):
    """What gradient flow will do: the fields of `Forecast`, with `times` for its steps and rate."""

    times: Array

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the loss against time."""
        return plot_loss(ax, self.times, self.mse, "time", label="forecast", linestyle="--")


def _convergence_functions(dynamics: Dynamics, times: Array, entry_size: float) -> Functions:
    """Return the dimensionless functions that a quadrature must get right."""
    checked, last = _spread_over(times), times.max(keepdims=True)
    return lambda values: np.vstack(
        [dynamics.remaining(values, checked), dynamics.movement(values, last) * entry_size]
    )


def _spread_over(times: Array) -> Array:
    """Pick a few of the points, evenly on a log scale. The curve is smooth between them."""
    points = np.unique(times)
    if len(points) <= _CHECKED_POINTS:
        return points
    wanted = np.geomspace(points[1], points[-1], _CHECKED_POINTS)
    return np.unique(points[np.searchsorted(points, wanted).clip(max=len(points) - 1)])
