"""What the trained network predicts: eq. 17, corrected for the initial output.

Training turns the residual r₀ into T r₀, with T = H⁻¹ (I − (I − ηH)^t) at step t and T = H⁺ at the
end. With A = H(x, X) T, the prediction at x is f₀(x) + A r₀. Over initialisations its mean is A y,
and its variance K(x, x) − 2 A K(X, x) + A K Aᵀ.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tangentkit._analysis.dynamics import Dynamics, Stop
from tangentkit._analysis.gram.interface import Gram, MatrixFunction
from tangentkit._analysis.problem import Problem, Start, initial_outputs
from tangentkit._base.arrays import Array, spans
from tangentkit._base.errors import InputError
from tangentkit._base.progress import estimated_task
from tangentkit._base.results import Result
from tangentkit._base.samples import AnySamples
from tangentkit._base.validation import as_columns, as_count, as_positive, as_steps
from tangentkit._linalg.chebyshev import MAX_DEGREE


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Prediction(Result):
    """The outputs of the trained network.

    Attributes
    ----------
    mean : ndarray of shape (m,) or (m, k), like y
    std : ndarray of the same shape
        The spread over initialisations, which is zero when the initial output is fixed. It is not
        an error bar for the labels.
    error : ndarray of the same shape
        How far `mean` may be from the exact formula's. It is zero if the matrix was factorised,
        and infinite if the solver stopped short.
    approximate : bool
        As in `Forecast`.
    """

    mean: Array
    std: Array
    error: Array
    approximate: bool


def predict(
    problem: Problem, start: Start, stop: Stop | None, X_test: AnySamples, untrained: Array
) -> Prediction:
    """`untrained` holds the (m, k) initial outputs on `X_test`."""
    H, residual, approximate = problem.system(start, "a prediction")
    mean, (std, error) = untrained.copy(), np.zeros((2, *untrained.shape))
    if len(X_test):
        T: MatrixFunction
        if stop is None:
            T = H.solver(max(start.n_outputs, len(X_test) * start.random))
            rows, floor, residual = H.conflicts(residual)
            problem.warn_of_conflicts(rows, floor, "they are fitted by least squares")
        else:
            T = stopped_early(H, stop)
        coefficients, error[:] = T.with_error(residual, X_test)
        with estimated_task("Predicting", len(X_test)) as advance:
            # For the spread, each test row is a training run of its own.
            for part in spans(len(X_test), T.batch if start.random else H.test_batch):
                tests = X_test[part]
                cross = H.cross(H.kernel, tests) if start.random else H.cross_operator(tests)
                mean[part] += (cross @ coefficients).reshape(len(tests), -1)
                if start.random:
                    std[part] = _spread(H, tests, T(cross.T).T)[:, None]
                del cross  # The budget has room for only one.
                advance(len(tests))
        T.warn_if_unconverged("the prediction is that of unfinished training")
    if start.flat:
        mean, std, error = mean[:, 0], std[:, 0], error[:, 0]
    return Prediction(mean=mean, std=std, error=error, approximate=approximate)


def _spread(H: Gram, X_test: AnySamples, A: Array) -> Array:
    """Return the standard deviation of f₀(x) − A u(0)."""
    assert H.nngp
    terms = H.covariance_times(A.T).T - 2 * H.cross(H.nngp, X_test)
    variance = H.test_diagonal(H.nngp, X_test) + np.einsum("ij,ij->i", terms, A)
    return np.sqrt(np.maximum(variance, 0))


def stopped_early(H: Gram, stop: Stop) -> MatrixFunction:
    """Return T for training that is cut short."""
    if in_steps := stop.dynamics.learning_rate is not None:
        top = H.largest_eigenvalue().upper
        if not abs(float(stop.gain(np.array([top]))[0])) * top < 1e100:
            raise InputError(
                f"The prediction overflows by step {stop.when}, because learning_rate is past the "
                f"limit 2/λ_max = {2 / top:.6g}. Lower it."
            )
    if (T := H.function(stop.gain)) is None:
        raise InputError(
            f"{'step' if in_steps else 'time'}={stop.when:g} is too late to reach without the "
            f"kernel matrix: it takes over {MAX_DEGREE:,} products. Leave it out to train to the "
            "end, or raise max_bytes until the matrix fits."
        )
    return T


def as_stop(learning_rate: float | None, step: int | None, time: float | None) -> Stop | None:
    """Return None for training to the end."""
    if time is not None:
        if step is not None or learning_rate is not None:
            raise InputError("Give either time, or step and learning_rate, but not both.")
        return Stop(Dynamics(), as_positive(time, "time", or_zero=True))
    rate = None if learning_rate is None else as_positive(learning_rate, "learning_rate")
    if step is None:
        return None
    (when,) = as_steps([as_count(step, "step", minimum=0)], "step")
    if rate is None:
        raise InputError(f"step={step} needs a learning_rate. Leave both out to train to the end.")
    return Stop(Dynamics(rate), when)


def untrained_outputs(start: Start, X_test: AnySamples, given: ArrayLike | None) -> Array:
    if start.given != (given is not None):
        raise InputError(
            "An array for initial and initial_test go together: they are the untrained outputs on "
            "X and on X_test. Give both, or pass the Network itself as initial."
        )
    if given is not None:
        return initial_outputs(given, "initial_test", len(X_test), "X_test", start.n_outputs)
    if start.network is not None:
        return as_columns(start.network.predict(X_test))
    return np.zeros((len(X_test), start.n_outputs))
