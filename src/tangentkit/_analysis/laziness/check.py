"""Training a copy of a network, to see whether its kernel stays put."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from tangentkit._analysis.dynamics import Dynamics
from tangentkit._analysis.forecast import training_curve
from tangentkit._analysis.laziness.result import Laziness
from tangentkit._analysis.laziness.rows import chosen_rows
from tangentkit._analysis.problem import Problem, Start
from tangentkit._base.arrays import Array
from tangentkit._base.errors import DivergenceWarning, InputError, warn, warn_if_unstable
from tangentkit._base.progress import estimated_task
from tangentkit._base.samples import AnySamples
from tangentkit._base.validation import as_count, as_positive
from tangentkit._models.network import Network
from tangentkit._training.descent import BLOW_UP
from tangentkit._training.trainer import run

MIN_STEPS, MAX_STEPS = 100, 2000
# By default training lasts until the forecast or the real loss has fallen to this fraction.
_LOSS_LEFT = 0.1
_MEASUREMENTS, MAX_MEASURED_ROWS = 16, 256
# A kernel that grows can make 1/λ_max unstable, so the default rate has these to fall back on.
_RELATIVE_RATES = (1.0, 1 / 4, 1 / 16, 1 / 64, 1 / 256)
# At those rates a lazy network's loss never rises. One that overshoots can kill its own units.
_OVERSHOOT = 1.01


class DriftMeter:
    """Measures later states of a network against its first, on fixed samples."""

    def __init__(self, first: Network, X: AnySamples, y: Array | None) -> None:
        self._first, self._X = first, X
        self._labels = None if y is None else _unit(y - y.mean(axis=0))[0]
        self._weight_norm = first._weight_norm()
        self._shape, self._size = _unit(first.ntk()(X))
        if self._size == 0:
            raise InputError(
                "The untrained network's kernel is zero on these rows, so it cannot start to "
                "learn. Check for dead units, weights that are all zero and rows of zeros."
            )

    def read(self, network: Network, kernel: Array | None = None) -> list[float]:
        """Return the scale, change of shape, drift, weight movement and alignment."""
        shape, size = self._shape, self._size
        if network is not self._first:
            shape, size = _unit(network.ntk()(self._X) if kernel is None else kernel)
        scale, distance = size / self._size, self._first._distance(network)
        return [
            scale,
            float(np.linalg.norm(shape - self._shape)),
            float(np.linalg.norm(scale * shape - self._shape)),
            distance / self._weight_norm if self._weight_norm else distance and math.inf,
            self._alignment(shape),
        ]

    def result(
        self,
        steps: Array,
        readings: list[list[float]],
        loss: Array | None,
        baseline: float | None,
        diverged: bool,
    ) -> Laziness:
        """Gather readings into a result that has no forecast yet."""
        scale, shape, drift, movement, alignment = np.transpose(readings)
        return Laziness(
            steps=steps,
            kernel_scale=scale,
            kernel_shape_change=shape,
            kernel_drift=drift,
            relative_weight_movement=movement,
            alignment=None if self._labels is None else alignment,
            loss=loss,
            forecast=None,
            approximate=False,
            baseline=None if loss is None else baseline,
            learning_rate=None,
            diverged=diverged,
        )

    def _alignment(self, kernel: Array) -> float:
        if (y := self._labels) is None:
            return 0.0
        centred = kernel - kernel.mean(axis=0)
        centred -= centred.mean(axis=1, keepdims=True)
        sizes = float(np.linalg.norm(centred) * np.linalg.norm(y.T @ y))
        return float(np.vdot(y, centred @ y)) / sizes if sizes else 0.0


def baseline_mse(first_mse: float, y: Array) -> float:
    """Unlearning a large initial output is not progress, so a constant guess caps the start."""
    varied = bool(np.ptp(y, axis=0).any())
    return min(first_mse, float(y.var(axis=0).mean())) if varied else first_mse


def train_and_measure(
    problem: Problem,
    y: ArrayLike,
    learning_rate: float | None,
    steps: int | None,
    zero_output: bool = False,
) -> tuple[Laziness, Network]:
    """Return the check, and the trained copy as it was last measured."""
    network = problem.model
    if not isinstance(network, Network):
        raise InputError(
            "The laziness check trains a real network, but an architecture or a kernel was "
            "analysed. Analyse model.build(...) or a wrapped module instead."
        )
    last = None if steps is None else as_count(steps, "steps")
    given = None if learning_rate is None else as_positive(learning_rate, "learning_rate")
    start = problem.start(y, "zero" if zero_output else "model")
    rows = chosen_rows(problem.n, MAX_MEASURED_ROWS, seed=0)
    meter = DriftMeter(network, problem.X[rows], start.targets[rows])
    approximate, lambda_max = problem.system(start).approximate, problem.coupled_lambda_max
    if given:
        warn_if_unstable(given, lambda_max)
    first = float(np.mean(start.residual**2))
    goal = _LOSS_LEFT * baseline_mse(first, start.targets)
    blown_up = BLOW_UP * max(first, float(np.mean(start.targets**2)))
    rates = [given] if given else [relative / lambda_max for relative in _RELATIVE_RATES]
    for rate in rates:
        checkpoints = _spaced(last or _default_steps(problem, start, rate, goal))
        bounds = -math.inf if last else goal, blown_up if rate == rates[-1] else _OVERSHOOT * first
        result, trained = _train(network, problem.X, start, meter, rate, checkpoints, bounds)
        if not result.diverged:
            break
    else:
        warn(f"At learning_rate={rate:.6g}: {result.reason}", DivergenceWarning)
    forecast = _forecast(problem, start, rate, result.steps)
    return replace(result, forecast=forecast, approximate=approximate, learning_rate=rate), trained


def _train(
    network: Network,
    X: AnySamples,
    start: Start,
    meter: DriftMeter,
    rate: float,
    checkpoints: Array,
    bounds: tuple[float, float],
) -> tuple[Laziness, Network]:
    """Train until the last checkpoint, or until the loss leaves its `bounds`: goal and ceiling."""
    trainer = network._trainer(X)
    # Training u − u(0) towards y is training u towards y + u(0).
    y = start.targets if start.network else start.targets + trainer.outputs

    losses, readings = [trainer.mse(y)], [meter.read(network)]
    goal, ceiling = bounds

    def record() -> bool:
        nonlocal network
        losses.append(trainer.mse(y))
        readings.append(meter.read(network := trainer.network()))
        return losses[-1] <= goal and checkpoints[len(losses) - 1] >= MIN_STEPS

    def has_diverged() -> bool:
        return not trainer.mse(y) <= ceiling

    stops, advance = checkpoints[1:], trainer.descent(y, rate)
    diverged = run(trainer, stops, advance, record, has_diverged, estimated_task) is not None
    baseline = baseline_mse(losses[0], start.targets)
    reached = checkpoints[: len(losses)]
    return meter.result(reached, readings, np.array(losses), baseline, diverged), network


def _default_steps(problem: Problem, start: Start, rate: float, goal: float) -> int:
    options = np.geomspace(MIN_STEPS, MAX_STEPS, _MEASUREMENTS).round().astype(np.int64)
    return int(options[_forecast(problem, start, rate, options) <= goal].min(initial=MAX_STEPS))


def _forecast(problem: Problem, start: Start, rate: float, checkpoints: Array) -> Array:
    return np.asarray(training_curve(problem, start, Dynamics(rate), checkpoints)["mse"])


def _spaced(last: int) -> Array:
    return np.unique(np.r_[0, np.geomspace(1, last, _MEASUREMENTS).round()]).astype(np.int64)


def _unit(matrix: Array) -> tuple[Array, float]:
    """Return the matrix over its norm, and that norm, with no overflow on the way."""
    largest = float(np.abs(matrix).max())
    if largest == 0:
        return matrix, 0.0
    scaled = np.divide(matrix, largest, dtype=np.float64)
    norm = float(np.linalg.norm(scaled))
    return scaled / norm, norm * largest
