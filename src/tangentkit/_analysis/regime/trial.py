"""The regime of a network that has no width to vary, found by training a copy of it."""

import math

import numpy as np
from numpy.typing import ArrayLike

from tangentkit._analysis.dynamics import Dynamics, Stop
from tangentkit._analysis.laziness.check import train_and_measure
from tangentkit._analysis.prediction import predict
from tangentkit._analysis.problem import Problem
from tangentkit._analysis.regime.verdict import BORDERLINE, Regime
from tangentkit._base.arrays import root_mean_square
from tangentkit._base.errors import InputError, warn
from tangentkit._base.validation import as_columns

_ROWS_PER_HELD_OUT = 5


def try_regime(
    problem: Problem,
    y: ArrayLike,
    width: int | None,
    tolerance: float,
    steps: int | None,
    learning_rate: float | None,
) -> Regime:
    if width is not None:
        warn(f"width={width} is ignored: a wrapped module is judged as it is. Leave it out.")
    if problem.n < 2:
        raise InputError("X has one row, but judging a wrapped module needs one to hold out.")
    targets = problem.start(y, "model").targets
    order = np.random.default_rng(0).permutation(problem.n)
    held, kept = np.split(order, [max(problem.n // _ROWS_PER_HELD_OUT, 1)])
    part, unseen = problem.subset(kept), problem.X[held]
    check, trained = train_and_measure(part, targets[kept], learning_rate, steps)
    gap = math.inf
    rate = check.learning_rate
    if not check.diverged and rate and rate * part.coupled_lambda_max <= 2:
        start = part.start(targets[kept], "model")
        assert start.network is not None
        untrained = as_columns(start.network.predict(unseen))
        stop = Stop(Dynamics(rate), check.steps[-1])
        expected = predict(part, start, stop, unseen, untrained).mean
        gap = root_mean_square(as_columns(trained.predict(unseen)) - expected)
        gap /= root_mean_square(targets) or 1.0
    verdict = "kernel" if gap <= tolerance and check.verdict == "kernel" else "borderline"
    if gap > BORDERLINE * tolerance or check.verdict == "feature-learning":
        verdict = "feature-learning"
    return Regime(
        verdict=verdict,
        recommended_width=None,
        theorem_width=None,
        prediction_gap=float(gap),
        kernel_drift=math.inf if check.diverged else float(check.kernel_drift[-1]),
        width=None,
        kappa=None,
        tolerance=tolerance,
        steps=int(check.steps[-1]),
        laziness=check,
        _rule=None,
    )
