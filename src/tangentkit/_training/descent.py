"""Gradient descent and gradient flow on the squared error, with what is measured of them."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Generic

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.errors import DivergenceWarning, InputError, warn, warn_if_unstable
from tangentkit._kernels.empirical.kernel import EmpiricalKernel
from tangentkit._linalg.lanczos import largest_eigenvalue
from tangentkit._training.runs import FlowRun, TrainingRun
from tangentkit._training.trainer import Net, run

MAX_KERNEL_ROWS = 2048
# A loss can spike by a factor of the order of the width and still recover, so leave room.
BLOW_UP = 1e12
# Euler's error at time t is about step / t, so the steps of a flow can grow with t.
_FLOW_STEP_FRACTION = 0.002
# How far one step may move the weights, as a fraction of their size.
_FLOW_MOVEMENT_FRACTION = 0.001
# A residual this far below the first is rounding, and the flow has ended.
_FITTED = 1e-13


class _MeasuredRun(Generic[Net]):
    """A trainer, with the measurements that are taken of it."""

    def __init__(self, network: Net, X: Array, y: Array) -> None:
        self.start, self.y = network, y
        with np.errstate(over="ignore", invalid="ignore"):
            self.trainer = network._trainer(X)
            self.scale = max(self.trainer.mse(y), float(np.mean(y**2)))
        if not math.isfinite(self.scale):
            raise InputError("The untrained network's loss overflows. Scale X or the network down.")
        self._sample = X
        if len(X) > MAX_KERNEL_ROWS:
            self._sample = X[np.random.default_rng(0).choice(len(X), MAX_KERNEL_ROWS, False)]
        self._X, self._kernel = X, EmpiricalKernel(network)(self._sample)

    @cached_property
    def _mean_lambda_max(self) -> float:
        return largest_eigenvalue(self._kernel)

    @cached_property
    def lambda_max(self) -> float:
        """That of the kernel between all outputs, which is what limits the learning rate."""
        if self._sample is self._X and self.y.shape[1] == 1:
            return self._mean_lambda_max
        return self.start._largest_eigenvalue(self._X)

    def surely_stable(self, rate: float) -> bool:
        """λ_max is at most k times that of the outputs' mean kernel, which is already formed."""
        return self._sample is self._X and rate * self.y.shape[1] * self._mean_lambda_max <= 2

    def residual(self) -> Array:
        return self.y - self.trainer.outputs

    def measure(self) -> tuple[Net, float, float]:
        """Return the network as it is now, its weight movement and its kernel drift."""
        network = self.trainer.network()
        largest = np.abs(self._kernel).max()
        if largest == 0:
            return network, self.start._distance(network), 0.0
        change = np.linalg.norm((EmpiricalKernel(network)(self._sample) - self._kernel) / largest)
        drift = float(change / np.linalg.norm(self._kernel / largest))
        return network, self.start._distance(network), drift

    def run(
        self, schedule: Array, advance: Callable[[float, float], float], unit: str, track: bool
    ) -> tuple[Array, dict[str, Any]]:
        """Train through the schedule.

        Return the part of the schedule that was reached, and the fields that all runs share.
        """
        stops = np.unique(schedule)
        losses: list[float] = []
        measures: list[tuple[float, float]] = []
        latest = None

        def record() -> None:
            nonlocal latest
            losses.append(self.trainer.mse(self.y))
            if track:
                latest = None  # Free the last copy of the weights before making the next.
                latest = self.measure()
                measures.append(latest[1:])

        def has_diverged() -> bool:
            return not self.trainer.mse(self.y) / BLOW_UP <= self.scale

        diverged_at = run(self.trainer, stops, advance, record, has_diverged)
        if diverged_at is not None:
            warn(
                f"Training diverged at {unit} {diverged_at:.10g} and was stopped. Use a learning "
                f"rate below 2/λ_max = {2 / self.lambda_max:.6g}. If it already is, the kernel "
                "grew during training: lower the rate further, or widen the network.",
                DivergenceWarning,
            )
            network, movement, drift = self.start, math.inf, math.inf
        else:
            network, movement, drift = latest or self.measure()
        order = np.searchsorted(stops, schedule)
        reached = order < len(losses)
        order = order[reached]
        curves = np.reshape(measures, (-1, 2))[order].T if track else (None, None)
        return schedule[reached], {
            "mse": np.array(losses)[order],
            "network": network,
            "weight_movement": movement,
            "kernel_drift": drift,
            "diverged": diverged_at is not None,
            "weight_movement_curve": curves[0],
            "kernel_drift_curve": curves[1],
        }


def descend(
    network: Net,
    X: Array,
    y: Array,
    learning_rate: float,
    steps: Array,
    track: bool,
    check_rate: bool = True,
) -> TrainingRun[Net]:
    """Checking the rate takes λ_max, which can cost as much as a short run."""
    measured = _MeasuredRun(network, X, y)
    if check_rate and not measured.surely_stable(learning_rate):
        warn_if_unstable(learning_rate, measured.lambda_max)
    advance = measured.trainer.descent(y, learning_rate)
    reached, fields = measured.run(steps, advance, "step", track)
    return TrainingRun(steps=reached, learning_rate=learning_rate, **fields)


def flow(
    network: Net, X: Array, y: Array, times: Array, max_step: float, track: bool
) -> FlowRun[Net]:
    # Adaptive solvers stall on the ReLU's kinks, so this takes small Euler steps.
    measured = _MeasuredRun(network, X, y)
    lambda_max, travelled = measured.lambda_max, 0.0
    rounding = max(_FITTED, network._epsilon) * math.sqrt(measured.scale * y.size)

    def advance(now: float, stop: float) -> float:
        nonlocal lambda_max, travelled
        residual = measured.residual()
        size = float(np.linalg.norm(residual))
        if size <= rounding or lambda_max == 0:
            return stop
        accurate = _FLOW_STEP_FRACTION * max(now, 1 / lambda_max)
        # With a small κ the weights outrun the outputs, so also limit how far a step moves them.
        speed = math.sqrt(lambda_max) * size
        gentle = _FLOW_MOVEMENT_FRACTION * max(math.sqrt(network.width), travelled) / speed
        later = min(now + min(accurate, gentle, 0.5 / lambda_max, max_step), stop)
        if later == now:
            raise InputError(f"The flow's steps are too short to pass time {now:.6g}. Rescale y.")
        measured.trainer.step((later - now) * residual)
        travelled += (later - now) * speed
        # A kernel that has grown shows in how fast the outputs answer, unless that is rounding.
        answer = float(np.linalg.norm(measured.residual() - residual))
        if answer > 1000 * rounding:
            lambda_max = max(lambda_max, answer / ((later - now) * size))
        return later

    reached, fields = measured.run(times, advance, "time", track)
    return FlowRun(times=reached, **fields)
