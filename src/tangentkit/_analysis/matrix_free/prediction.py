"""The trained network's predictions from products alone."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tangentkit._analysis.dynamics import Dynamics
from tangentkit._analysis.matrix_free.inverse import IterativeInverse, split_reachable
from tangentkit._analysis.matrix_free.workspace import Workspace
from tangentkit._analysis.prediction import Prediction, Stop, Training, require_no_overflow
from tangentkit._analysis.problem import Start
from tangentkit._base.arrays import Array, column_norms, column_units, spans
from tangentkit._base.errors import InputError
from tangentkit._base.progress import estimated_task, task
from tangentkit._linalg import chebyshev

# The coefficients of the training rows, and a map from the test rows' K(x, x) to their errors.
Trained: TypeAlias = tuple[Array, Callable[[Array], Array]]

_VECTORS_PER_COLUMN = 10


def predict(
    space: Workspace, start: Start, stop: Stop | None, X_test: Array, untrained: Array
) -> Prediction:
    """`untrained` holds the (m, k) initial outputs on `X_test`."""
    space.require_same_rows()
    room, approximate = space.free_vectors(start, "a prediction"), space.is_approximate(start)
    mean, (std, error) = untrained.copy(), np.zeros((2, *untrained.shape))
    if len(X_test):
        columns = max(start.n_outputs, len(X_test) * start.random)
        trainer = _ToTheEnd(space, room, columns) if stop is None else _Stopped(space, room, *stop)
        with task("Training"):
            coefficients, error_of = trainer.train(start.residual)
        kernel = space.kernel
        for rows in spans(len(X_test), space.n):
            mean[rows] += space.side_operator(kernel, X_test[rows]) @ coefficients
        error += error_of(space.diagonal(kernel, X_test)[:, None])
        if start.random:
            std += _spread(space, trainer.apply, trainer.batch, X_test)[:, None]
        trainer.finish()
    if start.flat:
        mean, std, error = mean[:, 0], std[:, 0], error[:, 0]
    return Prediction(mean=mean, std=std, error=error, approximate=approximate)


class _ToTheEnd:
    def __init__(self, space: Workspace, room: int, columns: int) -> None:
        self._space, self._inverse = space, IterativeInverse(space, room, columns)
        self.batch = self._inverse.batch

    def train(self, residual: Array) -> Trained:
        targets, rows, floor = split_reachable(self._space, residual)
        self._space.problem.warn_of_conflicts(rows, floor, "they are fitted by least squares")
        found = self._inverse.solve(targets)
        misfit = self._inverse.misfit(found)
        # The error is aᵀr, for the row's weights a = H⁺k, and ‖a‖² ≤ K(x, x) / λ_min. The
        # solution's Rayleigh quotient stands in for λ_min.
        units = column_units(targets)
        coefficients = found.coefficients / units
        costs = np.abs(np.einsum("ij,ij->j", coefficients, targets / units))
        softness = (column_norms(coefficients) / np.sqrt(costs + (costs == 0))) ** 2
        return found.coefficients, lambda diagonal: np.where(
            found.trusted, misfit * np.sqrt(np.maximum(diagonal * softness, 1)), np.inf
        )

    def apply(self, columns: Array) -> Array:
        return self._inverse.solve(columns).coefficients

    def finish(self) -> None:
        self._inverse.warn_if_short("the prediction is that of unfinished training")


class _Stopped:
    def __init__(self, space: Workspace, room: int, dynamics: Dynamics, when: Array) -> None:
        self._space, self.batch = space, room // _VECTORS_PER_COLUMN
        top = sum(space.lambda_max) or 1.0
        ends = np.array([top, 0.0])
        require_no_overflow(dynamics.gain(ends, when)[0], ends, when)
        self._most_gain = np.abs(dynamics.gain(ends, when)).max()
        polynomial = chebyshev.approximate(lambda values: dynamics.gain(values, when)[0], top)
        if polynomial is None:
            unit = "time" if dynamics.learning_rate is None else "step"
            raise InputError(
                f"{unit}={when[0]:g} is too late to reach without the kernel matrix: it takes over "
                f"{chebyshev.MOST_DEGREE:,} products. Leave it out to train to the end, or raise "
                "max_bytes until the matrix fits."
            )
        self._polynomial = polynomial

    def train(self, residual: Array) -> Trained:
        polynomial, noise = self._polynomial, self._space.noise
        slack = (polynomial.error + noise * self._most_gain) * column_norms(residual)
        # A test row's kernel with the training rows has a length of at most √(K(x, x) λ_max).
        return self.apply(
            residual
        ), lambda diagonal: np.sqrt(diagonal) * np.sqrt(polynomial.top) * slack

    def apply(self, columns: Array) -> Array:
        parts = spans(columns.shape[1], self.batch)
        return np.hstack(
            [self._polynomial.apply(self._space.multiply, columns[:, p]) for p in parts]
        )

    def finish(self) -> None:
        """A polynomial cannot stop short."""


def _spread(space: Workspace, training: Training, batch: int, X_test: Array) -> Array:
    """Return the standard deviation of f₀(x) − A u(0). Each test row is a training run."""
    kernel, nngp, X = space.kernel, space.problem.nngp, space.problem.X
    variance = space.diagonal(nngp, X_test)
    with estimated_task("Spread over initialisations", len(X_test)) as advance:
        for rows in spans(len(X_test), min(batch, space.n)):
            smoother = training(space.columns(kernel, X_test[rows]))
            pulled = space.side_operator(nngp, X) @ smoother
            pulled -= 2 * space.columns(nngp, X_test[rows])
            variance[rows] += np.einsum("ij,ij->j", pulled, smoother)
            del smoother, pulled
            advance(rows.stop - rows.start)
    return np.sqrt(np.maximum(variance, 0))
