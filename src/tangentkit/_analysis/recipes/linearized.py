"""Optimisers on a linearised network, f = f₀ + J (w − w₀), followed through its outputs alone.

A step on the weights by g = Jᵀr moves the outputs by J g = H r, where r is the gradient of a
batch's loss by its outputs. So a step costs the same however large the network is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tangentkit._analysis.recipes.response import Response, network_response, weight_response
from tangentkit._base.arrays import Array
from tangentkit._base.namespace import AnyArray, like, namespace, to_numpy
from tangentkit._base.progress import estimated_task
from tangentkit._kernels.empirical.adapters import Preconditioned
from tangentkit._models.network import Network
from tangentkit._training.history import Learner
from tangentkit._training.losses import Loss
from tangentkit._training.optimizers import batch_gradient
from tangentkit._training.recipe import Recipe

# Adam's scales are estimated on whole epochs, with at least this many batches.
_MIN_BATCHES = 10


class LinearizedSGD(Learner):
    """`start` is f₀ on all rows, the first `n` of which train. `decayed` is J w₀."""

    def __init__(
        self, recipe: Recipe, response: Response, start: Array, n: int, decayed: Array | float
    ) -> None:
        self._recipe, self._response, self._n = recipe, response, n
        self._outputs = like(start.copy(), response.matrix)
        self._moment = namespace(self._outputs).zeros_like(self._outputs)
        # J w = J w₀ + f − f₀ is this plus the outputs.
        self._offset = like(decayed - start, self._outputs)

    def outputs(self) -> Sequence[Array]:
        return np.split(to_numpy(self._outputs), [self._n] if self._n < len(self._outputs) else [])

    def update(self, rows: Array, loss: Loss, learning_rate: float) -> Array:
        before = to_numpy(self._outputs[rows])
        gradient = loss.gradient(before, rows, len(rows))
        self._outputs -= float(learning_rate) * self._direction(rows, gradient)
        return before

    def _direction(self, rows: Array, gradient: Array) -> AnyArray:
        self._moment *= self._recipe.momentum
        self._moment += self._response(rows, gradient) + self._decay()
        return self._moment

    def _decay(self) -> Array | float:
        decay = self._recipe.weight_decay
        return decay and decay * (self._offset + self._outputs)


@dataclass(frozen=True, eq=False)
class AdamKernel:
    """H_D = J D Jᵀ, where D = 1 / (√v + ε) and v is each weight's mean squared gradient at first.

    Adam's own weight decay λ adds λ w₀ to each gradient: `decay` is λ J D w₀, and `decay_size` is
    λ² w₀ᵀ D w₀.
    """

    response: Response
    decay: Array
    decay_size: float
    first_size: float = 1.0  # The mean of gᵀ D g at the start.

    def step(self, rows: Array, gradient: Array) -> tuple[AnyArray, float]:
        """Return J D g, and gᵀ D g as a multiple of its first mean."""
        change = self.response(rows, gradient) + like(self.decay, self.response.matrix)
        size = np.vdot(gradient, to_numpy(change[rows]) + self.decay[rows]) + self.decay_size
        return change, max(float(size), 0.0) / self.first_size


class LinearizedAdam(LinearizedSGD):
    """The first moment is followed through H_D, and the second as one factor for all weights."""

    def __init__(
        self, recipe: Recipe, kernel: AdamKernel, start: Array, n: int, decayed: Array | float
    ) -> None:
        super().__init__(recipe, kernel.response, start, n, decayed)
        self._kernel, self._square, self._steps = kernel, 0.0, 0

    def _direction(self, rows: Array, gradient: Array) -> AnyArray:
        (beta1, beta2), (change, size) = self._recipe.betas, self._kernel.step(rows, gradient)
        self._steps += 1
        self._moment = beta1 * self._moment + (1 - beta1) * change
        self._square = beta2 * self._square + (1 - beta2) * size
        root = math.sqrt(self._square / (1 - beta2**self._steps))
        direction = self._moment / ((1 - beta1**self._steps) * (root or 1.0))
        return direction + (self._decay() if self._recipe.optimizer == "adamw" else 0.0)


def adam_kernel(
    network: Network, samples: Sequence[Array], loss: Loss, recipe: Recipe, kind: str
) -> AdamKernel:
    """It depends on the labels, the batch size and Adam's own weight decay, but not on the rate."""
    X, decay = samples[0], recipe.weight_decay * (recipe.optimizer == "adam")
    per_epoch = -(-len(X) // (recipe.batch_size or len(X)))
    count = 1 if per_epoch == 1 else per_epoch * -(-_MIN_BATCHES // per_epoch)
    batches = list(Recipe(steps=count, batch_size=recipe.batch_size).batches(len(X)))
    weights, outputs = network._parameters(), []
    with network._running(), estimated_task("Adam's scales", count) as advance:
        squares = [namespace(each).zeros_like(each) for each in weights]
        # The same with the decay added to each gradient.
        totals = [namespace(each).zeros_like(each) for each in weights] if decay else squares
        for rows in batches:
            values, gradients = batch_gradient(network, X, rows, loss)
            outputs.append(values[:, None])
            for index, gradient in enumerate(gradients):
                squares[index] += gradient * gradient
                if decay:
                    totals[index] += (gradient + decay * weights[index]) ** 2
            advance(1)
    divisors = [(total / count) ** 0.5 + recipe.eps for total in totals]
    response = network_response(
        network, samples, loss, kind, lambda each: Preconditioned(each, divisors, squares)
    )
    kernel = AdamKernel(response, np.zeros((sum(map(len, samples)), 1, 1)), 0.0)
    if decay:
        scaled = [decay * weight / each for weight, each in zip(weights, divisors, strict=True)]
        size = decay * sum(float((a * b).sum()) for a, b in zip(scaled, weights, strict=True))
        kernel = AdamKernel(response, weight_response(network, samples, scaled), size)
    sizes = [
        kernel.step(rows, loss.gradient(values, rows, len(rows)))[1]
        for rows, values in zip(batches, outputs, strict=True)
    ]
    return replace(kernel, first_size=float(np.mean(sizes)) or 1.0)
