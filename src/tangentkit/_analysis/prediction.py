"""What the trained network predicts: eq. 17, corrected for the initial output.

Training turns the residual r₀ into T r₀, with T = G⁻¹ (I − (I − ηG)^t) at step t and T = G⁺ at the
end, where G = H + αI. With A = H(x, X) T, the prediction at x is f₀(x) + A r₀. Over initialisations
its mean is A y, and its covariance K(x, x) − A K(X, x) − K(x, X) Aᵀ + A K Aᵀ.

The Gaussian process with kernel H and noise α has the same mean at the end, and the covariance
H(x, x) − A H(X, x).
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tangentkit._analysis.dynamics import Dynamics, Stop
from tangentkit._analysis.gram.interface import Gram, MatrixFunction
from tangentkit._analysis.problem import Problem, Start, initial_outputs
from tangentkit._base.arrays import Array, spans
from tangentkit._base.errors import InputError
from tangentkit._base.memory import require_memory
from tangentkit._base.progress import estimated_task
from tangentkit._base.results import Result
from tangentkit._base.samples import AnySamples
from tangentkit._base.validation import (
    as_columns,
    as_count,
    as_flag,
    as_positive,
    as_steps,
    as_times,
)
from tangentkit._linalg.chebyshev import MAX_DEGREE


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Prediction(Result):
    """The outputs of the trained network, or of a Gaussian process.

    For a sequence of steps or times, each array has a leading axis along it.

    Attributes
    ----------
    mean : ndarray of shape (m,) or (m, k), like y
    std : ndarray of the same shape
        From `predict`, the spread over initialisations, which is zero when the initial output is
        fixed. It is not an error bar for the labels. From `posterior`, that of the function,
        without the noise `alpha`.
    error : ndarray of the same shape
        How far `mean` may be from the exact formula's. It is zero if the matrix was factorised,
        and infinite if the solver stopped short.
    approximate : bool
        As in `Forecast`.
    covariance : ndarray of shape (m, m), or None unless it was asked for
        That between the test rows. The outputs are independent, and all have this one.
    alpha : float
        The ridge, as given or chosen.
    """

    mean: Array
    std: Array
    error: Array
    approximate: bool
    covariance: Array | None = None
    alpha: float = 0.0


def predict(
    problem: Problem,
    start: Start,
    stop: Stop | list[Stop] | None,
    X_test: AnySamples,
    untrained: Array,
    alpha: float = 0.0,
    covariance: bool = False,
) -> Prediction:
    """`untrained` holds the (m, k) initial outputs on `X_test`. A list of stops adds an axis."""
    stops = stop if isinstance(stop, list) else [stop] if stop else []
    s, (m, k) = len(stops) or 1, untrained.shape
    random, covariance = start.random or start.posterior, as_flag(covariance, "covariance")
    problem.require_answerable(start, 1, _latest_time(stops, alpha))
    # A covariance pairs the test rows, so they all go in one batch.
    together = random and covariance
    entries = m * (3 * s * k + covariance * (s + 2) * m + together * 5 * problem.n)
    require_memory(8 * entries, f"Predicting {m:,} rows", "Use fewer test rows, steps or times.")
    what = f"the covariance of {m:,} predictions from an analysis" if together else "a prediction"
    H, residual, approximate = problem.system(start, what, held=(s - 1) * k + together * m)

    mean, (std, error) = np.stack(s * [untrained]), np.zeros((2, s, m, k))
    covariances = np.zeros((s, m, m)) if covariance else None
    if m:
        trainings = [stopped_early(H, each, alpha) for each in stops]
        trainings = trainings or [H.solver(max(k, m * random), alpha=alpha)]
        if not (stops or alpha):
            rows, floor, residual = H.conflicts(residual)
            problem.warn_of_conflicts(rows, floor, "they are fitted by least squares")
        coefficients = np.empty((len(residual), s, residual.shape[1]))
        for i, T in enumerate(trainings):
            coefficients[:, i], error[i] = T.with_error(residual, X_test)
        # For the spread, each test row is a training run of its own.
        batch = m if together else T.batch if random else H.test_batch
        with estimated_task("Predicting", m) as advance:
            for part in spans(m, batch):
                tests = X_test[part]
                cross = H.cross(H.kernel, tests) if random else H.cross_operator(tests)
                change = cross @ coefficients.reshape(len(residual), -1)
                mean[:, part] += np.stack(np.hsplit(change, s)).reshape(s, -1, k)
                if random:
                    spread = _spread(H, trainings, tests, cross, start.posterior, covariances)
                    std[:, part] = spread[:, :, None]
                del cross  # The budget has room for only one.
                advance(len(tests))
        T.warn_if_unconverged("the prediction is that of unfinished training")

    when = slice(None) if isinstance(stop, list) else 0
    place = when, slice(None), 0 if start.flat else slice(None)
    return Prediction(
        mean=mean[place],
        std=std[place],
        error=error[place],
        approximate=approximate,
        covariance=None if covariances is None else covariances[when],
        alpha=alpha,
    )


def _spread(
    H: Gram,
    trainings: list[MatrixFunction],
    X_test: AnySamples,
    cross: Array,
    posterior: bool,
    covariances: Array | None,
) -> Array:
    """Return the (s, m) standard deviations, and fill in any (s, m, m) `covariances`.

    Each is the prior's plus the symmetric part of A B, where B is K Aᵀ − 2 K(X, x) or, for a
    posterior, −H(X, x).
    """
    prior = H.kernel if posterior else H.nngp
    assert prior
    prior_cross = cross if posterior else H.cross(prior, X_test)
    variances = np.stack(len(trainings) * [H.test_diagonal(prior, X_test)])
    if covariances is not None:
        covariances[:] = prior(X_test)
    for i, T in enumerate(trainings):
        A = T(cross.T).T
        for part in spans(len(A), T.batch):
            if posterior:
                B = -cross[part].T
            else:
                B = H.covariance_times(A[part].T)
                B -= 2 * prior_cross[part].T
            variances[i, part] += np.einsum("ij,ji->i", A[part], B)
            if covariances is not None:
                covariances[i, :, part] += A @ B
        del A, B
        variances[i] = np.maximum(variances[i], 0)
        if covariances is not None:
            covariances[i] = (covariances[i] + covariances[i].T) / 2
            np.fill_diagonal(covariances[i], variances[i])
    return np.sqrt(variances)


def stopped_early(H: Gram, stop: Stop, alpha: float = 0.0) -> MatrixFunction:
    """Return T for training that is cut short."""
    if in_steps := stop.dynamics.learning_rate is not None:
        top = H.largest_eigenvalue().upper + alpha
        if not abs(float(stop.gain(np.array([top]))[0])) * top < 1e100:
            raise InputError(
                f"The prediction overflows by step {stop.when}, because learning_rate is past the "
                f"limit 2/λ_max = {2 / top:.6g}. Lower it."
            )
    if (T := H.function(stop.gain, alpha)) is None:
        raise InputError(
            f"{'step' if in_steps else 'time'}={stop.when:g} is too late to reach without the "
            f"kernel matrix: it takes over {MAX_DEGREE:,} products. Leave it out to train to the "
            "end, or raise max_bytes until the matrix fits."
        )
    return T


def _latest_time(stops: list[Stop], alpha: float) -> float | None:
    """Under a ridge, nothing is slower than 1 / α."""
    times = [each.dynamics.time_at(each.when) for each in stops]
    return min(max(times), 1 / alpha if alpha else math.inf) if times else None


def as_stop(learning_rate: float | None, step: Any, time: Any) -> Stop | list[Stop] | None:
    """Return None for training to the end, and a list for a sequence of steps or times."""
    if time is not None:
        if step is not None or learning_rate is not None:
            raise InputError("Give either time, or step and learning_rate, but not both.")
        if _is_sequence(time):
            return [Stop(Dynamics(), each) for each in as_times(time, "time")]
        return Stop(Dynamics(), as_positive(time, "time", or_zero=True))
    rate = None if learning_rate is None else as_positive(learning_rate, "learning_rate")
    if step is None:
        return None
    steps = as_steps(step if _is_sequence(step) else [as_count(step, "step", minimum=0)], "step")
    if rate is None:
        raise InputError("step needs a learning_rate. Leave both out to train to the end.")
    stops = [Stop(Dynamics(rate), each) for each in steps]
    return stops if _is_sequence(step) else stops[0]


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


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
