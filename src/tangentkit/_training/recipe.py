"""A training recipe, in PyTorch's units."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, fields
from itertools import chain, count, islice
from typing import Any

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._base.pickling import Picklable
from tangentkit._base.validation import as_choice, as_count, as_positive, shown

LOSSES = ("cross_entropy", "binary_cross_entropy", "mse")
OPTIMIZERS = ("sgd", "adam", "adamw")
SCHEDULES = ("constant", "cosine", "linear")
_MAX_STEPS = 10_000_000
_ADAM_DEFAULTS = (0.9, 0.999), 1e-8


@dataclass(frozen=True, repr=False)
class Recipe(Picklable):
    """How to train. Every number means what it does in PyTorch, with a mean loss.

    Parameters
    ----------
    learning_rate : float
        The highest rate of the schedule.
    steps : int
        How many optimiser steps, warm-up included.
    loss : "cross_entropy", "binary_cross_entropy" or "mse"
        `CrossEntropyLoss` on class numbers, `BCEWithLogitsLoss` or `MSELoss`.
    optimizer : "sgd", "adam" or "adamw"
    momentum : float
        SGD's, with no dampening.
    weight_decay : float
        On every trainable parameter. SGD and Adam add it to the gradient, and AdamW decouples it.
    batch_size : int, optional
        By default all the rows. Each epoch shuffles them, and its last batch may be short.
    schedule : "constant", "cosine" or "linear"
        After the warm-up, the last two fall towards zero at `steps`.
    warmup_steps : int
        The rate first rises linearly from zero, as in Hugging Face's `get_scheduler`.
    random_state : int
        Fixes the order of the batches.
    betas, eps
        Adam's.
    """

    learning_rate: float = 1e-3
    steps: int = 200
    loss: str = "cross_entropy"
    optimizer: str = "sgd"
    momentum: float = 0.0
    weight_decay: float = 0.0
    batch_size: int | None = None
    schedule: str = "constant"
    warmup_steps: int = 0
    random_state: int = 0
    _: KW_ONLY
    betas: tuple[float, float] = _ADAM_DEFAULTS[0]
    eps: float = _ADAM_DEFAULTS[1]

    def __post_init__(self) -> None:
        if not (isinstance(self.betas, tuple | list) and len(self.betas) == 2):
            raise TypeError(f"betas must be two numbers, but is {shown(self.betas)}.")
        vars(self).update(
            learning_rate=as_positive(self.learning_rate, "learning_rate"),
            steps=as_count(self.steps, "steps"),
            loss=as_choice(self.loss, "loss", LOSSES),
            optimizer=as_choice(self.optimizer, "optimizer", OPTIMIZERS),
            momentum=_as_decay(self.momentum, "momentum"),
            weight_decay=as_positive(self.weight_decay, "weight_decay", or_zero=True),
            batch_size=None if self.batch_size is None else as_count(self.batch_size, "batch_size"),
            schedule=as_choice(self.schedule, "schedule", SCHEDULES),
            warmup_steps=as_count(self.warmup_steps, "warmup_steps", minimum=0),
            random_state=as_count(self.random_state, "random_state", minimum=0),
            betas=tuple(_as_decay(beta, "betas") for beta in self.betas),
            eps=as_positive(self.eps, "eps"),
        )
        if self.steps > _MAX_STEPS:
            raise InputError(f"steps is {shown(self.steps)}; the limit is {_MAX_STEPS:,}.")
        if self.warmup_steps > self.steps:
            raise InputError(
                f"warmup_steps is {shown(self.warmup_steps)}, but steps, which includes them, is "
                f"only {self.steps:,}."
            )
        if self.optimizer != "sgd" and self.momentum:
            raise InputError(
                f"momentum is for SGD, but optimizer is {self.optimizer!r}. Leave it out: Adam's "
                "own is the first of betas."
            )
        if self.optimizer == "sgd" and (self.betas, self.eps) != _ADAM_DEFAULTS:
            raise InputError("betas and eps are for Adam, but optimizer is 'sgd'. Use momentum.")

    def __repr__(self) -> str:
        changed = (
            f"{field.name}={getattr(self, field.name)!r}"
            for field in fields(self)
            if field.name in ("learning_rate", "steps")
            or getattr(self, field.name) != field.default
        )
        return f"Recipe({', '.join(changed)})"

    def learning_rates(self) -> Array:
        """Return the rate of each step."""
        step, warmup = np.arange(self.steps), self.warmup_steps
        done = (step - warmup) / max(self.steps - warmup, 1)
        factor = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + np.cos(math.pi * done)) / 2}
        rising = step / max(warmup, 1)
        return self.learning_rate * np.where(step < warmup, rising, factor[self.schedule])

    def batches(self, n_rows: int) -> Iterator[Array]:
        """Yield the row numbers of each step's batch, for a loop of your own to follow."""
        n_rows, rng = as_count(n_rows, "n_rows"), np.random.default_rng(self.random_state)
        size = min(self.batch_size or n_rows, n_rows)
        orders = (np.arange(n_rows) if size == n_rows else rng.permutation(n_rows) for _ in count())
        epochs = (np.split(order, range(size, n_rows, size)) for order in orders)
        return islice(chain.from_iterable(epochs), self.steps)


def as_recipe(value: Any, name: str = "recipe") -> Recipe:
    if not isinstance(value, Recipe):
        raise TypeError(f"{name} must be a tk.Recipe(...), but is {shown(value)}.")
    return value


def _as_decay(value: Any, name: str) -> float:
    if (number := as_positive(value, name, or_zero=True)) >= 1:
        raise InputError(f"{name} must be below 1, but is {number:g}.")
    return number
