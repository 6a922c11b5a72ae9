"""Choosing among recipes by their forecasts, checked with a few real steps.

A linearised network never blows up under cross-entropy, so forecasts alone favour too high a rate.
Losses here are fractions of the starting loss. The limits were set on the calibration tasks of
`benchmarks/recipe_tasks.py`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tangentkit._analysis.recipes.simulator import Simulator
from tangentkit._analysis.recipes.sweep import Sweep
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._training.history import History
from tangentkit._training.recipe import Recipe

_MIN_CHECK_STEPS, _MAX_CHECK_FRACTION = 10, 0.2
# The real loss tracks within this much of its forecast, and diverges this much above its start.
_MAX_LAG, _MAX_RISE = 0.1, 0.1
# The fractions of the forecast fall that it must make to track (as the forecast must of the real
# one), and not to have stalled.
_MIN_PROGRESS, _STALLED = 0.5, 0.25
# A real loss this far below its forecast shows a growing kernel, which can still turn unstable.
_AHEAD = 0.05
# A forecast that falls by less than this says nothing about the real loss's own fall.
_MIN_FALL = 0.01
# What the lag beyond its limit counts for, as loss.
_LAG_WEIGHT = 0.5
# A rate within this factor of one that failed is a risk, which counts as this much more loss.
_SAFETY_FACTOR, _RISK = 4.0, 0.5


@dataclass(frozen=True)
class _Check:
    history: History
    forecast: Array  # At the same steps.
    length: int  # Any later steps only watch for a run that turns unstable.

    @property
    def real(self) -> Array:
        return self.history.loss / (self.history.loss[0] or 1.0)

    @property
    def lag(self) -> float:
        gaps = (self.real - self.forecast[: len(self.real)])[1:]
        return math.inf if self.history.diverged else float(gaps.max())

    @property
    def lead(self) -> float:
        """How far the real loss got below its forecast, if that is too far to track, or else 0."""
        count = np.searchsorted(self.history.steps, self.length, side="right")
        real, forecast = self.real[:count], self.forecast[:count]
        lead, fall = float((forecast - real).max()), max(1 - forecast[-1], _MIN_FALL)
        return lead if lead > _MAX_LAG or _MIN_PROGRESS * (1 - real[-1]) > fall else 0.0

    @property
    def progress(self) -> float:
        """The real fall in the loss over the forecast one."""
        fall = 1 - self.forecast[len(self.real) - 1]
        return float((1 - self.real[-1]) / fall) if fall > _MIN_FALL else 1.0

    @property
    def failed(self) -> bool:
        return self.verdict == "diverges" or self.progress < _STALLED

    @property
    def verdict(self) -> str:
        if self.history.diverged or self.real[-1] > 1 + _MAX_RISE:
            return "diverges"
        close = self.lag <= _MAX_LAG and self.progress >= _MIN_PROGRESS and not self.lead
        return "tracks" if close else "lags"

    @property
    def signed_lag(self) -> float:
        return -self.lead if self.lead > max(self.lag, 0) else self.lag


def sweep(simulator: Simulator, recipes: Sequence[Recipe], check_steps: int | None) -> Sweep:
    """`check_steps` is None for a length that suits each recipe."""
    if len({recipe.loss for recipe in recipes}) > 1:
        raise InputError("recipes have different losses, which cannot be compared. Sweep each.")
    if check_steps and not simulator.can_check:
        raise InputError(
            "check_steps needs a real network to train from its own outputs. Analyse a Network, or "
            "give one as initial."
        )
    for recipe in recipes:
        simulator.require(recipe)
    histories = [simulator.forecast(recipe)[0] for recipe in recipes]
    promised = [_final_loss(history) for history in histories]
    checks: dict[int, _Check] = {}
    scores = dict(enumerate(promised))
    if is_checked := simulator.can_check and check_steps != 0:
        scores = {}
        for index in np.argsort(promised, kind="stable").tolist():
            # A check can only make a score worse, so the rest cannot win.
            if promised[index] >= min(scores.values(), default=math.inf):
                break
            checks[index] = _check(simulator, histories[index], check_steps)
            scores = {each: promised[each] + _penalty(each, checks) for each in checks}
    winner = min(scores, key=scores.__getitem__, default=None)
    best = None if winner is None or scores[winner] == math.inf else recipes[winner]
    unchecked = ["diverges" if loss == math.inf else "unchecked" for loss in promised]
    places = range(len(recipes))
    return Sweep(
        recipes=tuple(recipes),
        histories=tuple(histories),
        checks=tuple(checks[i].history if i in checks else None for i in places),
        lags=np.array([checks[i].signed_lag if i in checks else np.nan for i in places]),
        verdicts=tuple(checks[i].verdict if i in checks else unchecked[i] for i in places),
        best=best,
        advice=_advice(recipes, best, is_checked),
    )


def _final_loss(history: History) -> float:
    """Return the last validation loss if there is one, and infinity for a forecast that fails."""
    if history.diverged or history.loss[-1] > (1 + _MAX_RISE) * history.loss[0]:
        return math.inf
    curve = history.loss if history.validation_loss is None else history.validation_loss
    return float(curve[-1] / (curve[0] or 1.0))


def _check(simulator: Simulator, forecast: History, check_steps: int | None) -> _Check:
    recipe, start = forecast.recipe, forecast.loss[0] or 1.0
    length = check_steps or recipe.warmup_steps + max(
        _MIN_CHECK_STEPS,
        min(
            (forecast.steps_to(start / 2) or recipe.steps) - recipe.warmup_steps,
            int(_MAX_CHECK_FRACTION * recipe.steps),
        ),
    )
    wanted = 0, -(-length // 2), length, *([] if check_steps else [2 * length])
    steps = np.unique(np.minimum(wanted, recipe.steps))
    expected = simulator.forecast(recipe, steps)[0].loss / start

    def is_settled(losses: Sequence[float]) -> bool:
        place = len(losses) - 1
        gap = losses[-1] / start - expected[place]
        return bool(steps[place] >= length and gap >= -_AHEAD)

    return _Check(simulator.check(recipe, steps, is_settled), expected, length)


def _penalty(index: int, checks: dict[int, _Check]) -> float:
    check = checks[index]
    if check.failed:
        return math.inf
    recipe = check.history.recipe
    failed = (each.history.recipe for each in checks.values() if each.failed)
    at_risk = any(
        _alike(other, recipe) and other.learning_rate <= _SAFETY_FACTOR * recipe.learning_rate
        for other in failed
    )
    return _LAG_WEIGHT * max(check.lag - _MAX_LAG, 0.0) + _RISK * at_risk


def _alike(one: Recipe, other: Recipe) -> bool:
    return replace(one, learning_rate=other.learning_rate) == other


def _advice(recipes: Sequence[Recipe], best: Recipe | None, is_checked: bool) -> str:
    if best is None:
        lowest = min(recipe.learning_rate for recipe in recipes)
        return (
            "No recipe holds up: each diverges or stalls. Try learning rates from "
            f"{lowest / 100:.2g} to {lowest / 3:.2g}, or add warmup_steps."
        )
    if not is_checked:
        return (
            "No real steps were taken, and a forecast alone tends to pick too high a rate. Check "
            "it on a real network."
        )
    rates = [recipe.learning_rate for recipe in recipes if _alike(recipe, best)]
    if len(rates) > 1 and best.learning_rate in (min(rates), max(rates)):
        edge = "high" if best.learning_rate == max(rates) else "low"
        return f"The best rate is the {edge}est that was tried, so try {edge}er ones too."
    return ""
