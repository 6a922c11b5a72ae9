"""PyTorch's SGD, Adam and AdamW, on the arrays of either library."""

import math
from collections.abc import Iterable, Sequence
from typing import Generic

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.namespace import AnyArray, namespace
from tangentkit._kernels.empirical.gradients import Differentiable
from tangentkit._training.history import Learner
from tangentkit._training.losses import Loss
from tangentkit._training.recipe import Recipe
from tangentkit._training.trainer import Net


def batch_gradient(
    network: Differentiable, X: Array, rows: Array, loss: Loss
) -> tuple[Array, list[AnyArray]]:
    """Return a batch's outputs, and the gradient of its loss. Hold `network._running()`."""
    batch, outputs = X[rows], []
    total: list[AnyArray] = []
    for part in network._batches(batch):
        values, pullback = network._vjp(batch[part])
        outputs.append(values)
        new = pullback(loss.gradient(values[:, None], rows[part], len(rows))[:, 0])
        total = [a + b for a, b in zip(total, new, strict=True)] if total else list(new)
    return np.concatenate(outputs), total


class RealLearner(Learner, Generic[Net]):
    """Trains a copy of a network. `samples` are the training rows, then any validation rows."""

    def __init__(
        self,
        network: Net,
        recipe: Recipe,
        samples: Sequence[Array],
        first_outputs: Sequence[Array] | None = None,
    ) -> None:
        self._recipe, self._samples, self._known, self._steps = recipe, samples, first_outputs, 0
        moments = 2 if recipe.optimizer != "sgd" else int(recipe.momentum > 0)
        with network._running():
            self.network = network._copy()
            self._states = [
                (parameter, [namespace(parameter).zeros_like(parameter) for _ in range(moments)])
                for parameter in self.network._parameters()
            ]

    def outputs(self) -> Sequence[Array]:
        return self._known or [self.network._apply(X)[:, None] for X in self._samples]

    def update(self, rows: Array, loss: Loss, learning_rate: float) -> Array:
        self._steps, self._known = self._steps + 1, None
        with self.network._running():
            outputs, gradients = batch_gradient(self.network, self._samples[0], rows, loss)
            self._move(gradients, float(learning_rate))
        return outputs

    def _move(self, gradients: Iterable[AnyArray], rate: float) -> None:
        recipe = self._recipe
        for (parameter, moments), gradient in zip(self._states, gradients, strict=True):
            if recipe.weight_decay and recipe.optimizer == "adamw":
                parameter *= 1 - rate * recipe.weight_decay
            elif recipe.weight_decay:
                gradient = gradient + recipe.weight_decay * parameter
            if recipe.optimizer != "sgd":
                parameter -= self._adam_step(gradient, rate, *moments)
            elif moments:
                (velocity,) = moments
                velocity *= recipe.momentum
                velocity += gradient
                parameter -= rate * velocity
            else:
                parameter -= rate * gradient

    def _adam_step(
        self, gradient: AnyArray, rate: float, mean: AnyArray, square: AnyArray
    ) -> AnyArray:
        (beta1, beta2), eps = self._recipe.betas, self._recipe.eps
        mean *= beta1
        mean += (1 - beta1) * gradient
        square *= beta2
        square += (1 - beta2) * gradient * gradient
        # Both moments are corrected for having started at zero.
        correction = math.sqrt(1 - beta2**self._steps)
        step = namespace(square).sqrt(square)
        step += eps * correction
        step = mean / step
        step *= rate * correction / (1 - beta1**self._steps)
        return step
