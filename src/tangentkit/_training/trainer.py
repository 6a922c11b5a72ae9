"""A network's parameters in mid-training, and the one loop that moves them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.namespace import namespace, norm
from tangentkit._base.progress import Advance, estimated_task, task
from tangentkit._kernels.empirical.gradients import Differentiable, Gradients, Pullback
from tangentkit._kernels.empirical.kernel import EmpiricalKernel
from tangentkit._kernels.empirical.operator import full_product, full_product_by_factors
from tangentkit._linalg.lanczos import largest_eigenvalue, top_eigenvalue
from tangentkit._linalg.rounding import DOUBLE

_MAX_FORMED_ROWS = 4000
# Lanczos takes about this many products, each of which costs about this many forward passes.
_USUAL_PRODUCTS, _PASSES_PER_PRODUCT = 30, 10


class Trainable(Differentiable):
    """What training needs of a network, beyond its derivatives."""

    width: int

    @abstractmethod
    def _copy(self) -> Self:
        """Return the same network with trainable parameters of its own."""

    def _trainer(self, X: Array) -> Trainer[Self]:
        """Start training a copy on checked samples."""
        return VjpTrainer(self, X)

    def _weight_norm(self) -> float:
        return norm(self._parameters())

    def _distance(self, other: Self) -> float:
        """Return the Euclidean distance to the parameters of a trained copy."""
        pairs = zip(self._parameters(), other._parameters(), strict=True)
        return norm(after - before for before, after in pairs)

    def _forming_is_quicker(self, X: Array) -> bool:
        """Whether the kernel between all outputs takes less work than Lanczos does without it."""

        def compare(gradients: Gradients) -> bool:
            by_products = _USUAL_PRODUCTS * _PASSES_PER_PRODUCT * len(X) * gradients.pass_work()
            return gradients.kernel_work(len(X), gradients.n_outputs, True) <= by_products

        return self._with_gradients(X, compare, every_pair=True)

    def _largest_eigenvalue(self, X: Array) -> float:
        """Return λ_max of the kernel between all rows and outputs, if possible without it."""
        k = self._apply(X[:1]).shape[1]
        size = len(X) * k

        def top(product: Callable[[Differentiable, Array, Array], Array]) -> float:
            def multiply(vector: Array) -> Array:
                show(1)
                return product(self, X, vector.reshape(-1, k)).reshape(1, -1)

            with estimated_task("Largest eigenvalue", _USUAL_PRODUCTS) as show:
                return top_eigenvalue(multiply, size)

        try:
            return top(full_product)
        except RuntimeError:  # Some of PyTorch's operations have no jvp. The rest is just slower.
            pass
        if size > _MAX_FORMED_ROWS:
            return top(full_product_by_factors)
        return largest_eigenvalue(EmpiricalKernel(self)._full(X, None, k).reshape(size, size))


Net = TypeVar("Net", bound=Trainable)


class Trainer(ABC, Generic[Net]):
    """A copy of a network that is being trained on fixed samples, whose `outputs` are (n, k)."""

    outputs: Array

    @abstractmethod
    def step(self, cotangent: Array) -> None:
        """Add Jᵀ `cotangent` to the parameters, where J is the Jacobian of the outputs."""

    @abstractmethod
    def network(self) -> Net:
        """Return a network with the current parameters."""

    def running(self) -> AbstractContextManager[Any]:
        """Hold whatever the steps need, such as threads."""
        return nullcontext()

    def mse(self, y: Array) -> float:
        residual = y - self.outputs
        return float(np.vdot(residual, residual)) / residual.size

    def descent(self, y: Array, learning_rate: float) -> Callable[[float, float], float]:
        """Return the `advance` with which `run` does gradient descent on ½ Σ (u − y)²."""

        def advance(now: float, stop: float) -> float:
            self.step(learning_rate * (y - self.outputs))
            return now + 1

        return advance


class VjpTrainer(Trainer[Net]):
    """Trains any network. It keeps the forward pass for the next step if that is one batch."""

    def __init__(self, network: Net, X: Array) -> None:
        self._X, self._one_batch = X, len(network._batches(X)) == 1
        with network._running():
            self._live = network._copy()
            self._parameters = self._live._parameters()
            # In low precision, what rounding drops is carried over, or small steps would vanish.
            self._remainders = [
                namespace(each).zeros_like(each)
                for each in (self._parameters if network._epsilon > DOUBLE else ())
            ]
            self._forward()

    def step(self, cotangent: Array) -> None:
        with self._live._running():
            changes = zip(self._parameters, self._pullback(cotangent), strict=True)
            for index, (parameter, change) in enumerate(changes):
                if not self._remainders:
                    parameter += change
                    continue
                self._remainders[index] += change
                moved = parameter + self._remainders[index]
                self._remainders[index] -= moved - parameter
                parameter[...] = moved
            del changes
            self._forward()

    def network(self) -> Net:
        return self._live._copy()

    def _forward(self) -> None:
        live, X = self._live, self._X
        self._pullback: Pullback = lambda cotangent: live._summed_vjp(X, cotangent)
        if self._one_batch:
            self.outputs, self._pullback = live._vjp(X)
        else:
            self.outputs = live._apply(X)


class _Running(Protocol):
    def running(self) -> AbstractContextManager[Any]: ...


def run(
    trainer: _Running,
    stops: Iterable[float],
    advance: Callable[[float, float], float],
    record: Callable[[], bool | None],
    has_diverged: Callable[[], bool] = lambda: False,
    progress: Callable[[str, float], AbstractContextManager[Advance]] = task,
) -> float | None:
    """Train through increasing `stops`, and return the step or time of divergence, if any.

    `advance(now, next_stop)` takes one step and returns the step or time reached. `record()` is
    called at each stop, and ends the run by returning True.
    """
    now, stops = 0.0, list(stops)
    with (
        trainer.running(),
        progress("Training", float(max(stops, default=0))) as show,
        np.errstate(all="ignore"),
    ):
        for stop in stops:
            while now < stop:
                before, now = now, advance(now, stop)
                show(now - before)
                if has_diverged():
                    return now
            if record():
                break
    return None
