"""Following a recipe, for real or in a forecast, and the record of it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from tangentkit._base.arrays import Array, all_finite
from tangentkit._base.errors import DivergenceWarning, InputError, warn
from tangentkit._base.progress import estimated_task
from tangentkit._base.results import Result, axes_or_new
from tangentkit._base.validation import as_positive
from tangentkit._training.descent import BLOW_UP
from tangentkit._training.losses import Loss
from tangentkit._training.recipe import LOSSES, Recipe
from tangentkit._training.trainer import run

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Each recorded step is a pass over all the rows, so they are this factor apart.
_SPACING = 1.1


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class History(Result):
    """A recipe's training curves, from `simulate` or `train_with`.

    Attributes
    ----------
    steps : ndarray
        0, every step at first, then steps about 10% apart, and the recipe's last.
    loss, accuracy : ndarray
        Over all the training rows. `accuracy` is None under the squared error.
    validation_loss, validation_accuracy : ndarray or None
    diverged : bool
        Whether the run blew up. If so, `steps` holds only those that were reached.
    kernel : "full", "mean" or None
        What a forecast used: the kernel between all outputs, or one n × n kernel for each of them.
    probes : int or None
        From how many random combinations of the outputs that mean was estimated. None if exact.
    network : Network or None
        After real training, the trained network: the untrained one if it diverged.
    recipe : Recipe
    """

    steps: Array
    loss: Array
    accuracy: Array | None
    validation_loss: Array | None
    validation_accuracy: Array | None
    diverged: bool
    kernel: str | None = None
    probes: int | None = field(default=None, repr=False)
    network: Any = field(default=None, repr=False)
    recipe: Recipe = field(repr=False)

    def steps_to(self, loss: float) -> int | None:
        """Return the first recorded step with a training loss this low, or None."""
        reached = self.steps[self.loss <= as_positive(loss, "loss", or_zero=True)]
        return int(reached[0]) if len(reached) else None

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the training and validation losses, dashed for a forecast."""
        ax = axes_or_new(ax)
        kind, style = ("real", "-") if self.kernel is None else ("forecast", "--")
        ax.plot(self.steps, self.loss, style, color="C0", label=f"training, {kind}")
        if self.validation_loss is not None:
            ax.plot(
                self.steps, self.validation_loss, style, color="C1", label=f"validation, {kind}"
            )
        ax.set(xlabel="step", ylabel=loss_name(self.recipe))
        ax.legend()
        return ax


def loss_name(recipe: Recipe) -> str:
    names = "cross-entropy", "binary cross-entropy", "mean squared error"
    return names[LOSSES.index(recipe.loss)]


def recorded_steps(last: int) -> Array:
    spaced = np.ceil(_SPACING ** np.arange(math.log(last, _SPACING)))
    return np.unique(np.r_[: min(last, 10) + 1, spaced, last].clip(max=last)).astype(np.int64)


class Learner(ABC):
    """A real network or its linearisation, in mid-training."""

    @abstractmethod
    def update(self, rows: Array, loss: Loss, learning_rate: float) -> Array:
        """Take one optimiser step on a batch, and return the batch's outputs before it."""

    @abstractmethod
    def outputs(self) -> Sequence[Array]:
        """Return (rows, draws, k) outputs on the training rows, then on any validation rows."""

    def running(self) -> AbstractContextManager[Any]:
        return nullcontext()


def follow(
    learner: Learner,
    recipe: Recipe,
    losses: Sequence[Loss],
    steps: Array,
    what: str,
    until: Callable[[Sequence[float]], bool] = lambda losses: False,
) -> tuple[dict[str, Any], float | None]:
    """Return the curves of a `History` at these steps, and the step of any divergence.

    It ends early once `until` accepts the training losses so far.
    """
    schedule = zip(recipe.batches(len(losses[0].targets)), recipe.learning_rates(), strict=True)
    records: list[list[tuple[float, float]]] = []
    finite = True

    def advance(now: float, stop: float) -> float:
        nonlocal finite
        rows, rate = next(schedule)
        finite = all_finite(learner.update(rows, losses[0], rate))
        return now + 1

    def record() -> bool:
        nonlocal finite
        pairs = zip(losses, learner.outputs(), strict=True)
        new = [(loss.value(outputs), loss.accuracy(outputs)) for loss, outputs in pairs]
        if not records and not math.isfinite(new[0][0]):
            raise InputError("The untrained network's loss overflows. Scale X or the network down.")
        scale = max((records or [new])[0][0][0], float(np.mean(losses[0].targets ** 2)))
        if finite := new[0][0] <= BLOW_UP * scale:
            records.append(new)
        return not finite or until([each[0][0] for each in records])

    stopped = run(
        learner, steps, advance, record, lambda: not finite, lambda _, n: estimated_task(what, n)
    )
    if stopped is None and not finite:
        stopped = float(steps[len(records)])
    (loss, accuracy), *validation = np.moveaxis(np.array(records), 0, -1)
    scored = recipe.loss != "mse"
    curves = {
        "steps": steps[: len(records)],
        "loss": loss,
        "accuracy": accuracy if scored else None,
        "validation_loss": validation[0][0] if validation else None,
        "validation_accuracy": validation[0][1] if validation and scored else None,
        "diverged": stopped is not None,
        "recipe": recipe,
    }
    return curves, stopped


def warn_of_divergence(what: str, recipe: Recipe, step: float | None) -> None:
    if step is not None:
        warn(
            f"{what} had blown up by step {step:,.0f}, and was stopped. Lower learning_rate from "
            f"{recipe.learning_rate:.3g}, or add warmup_steps.",
            DivergenceWarning,
        )
