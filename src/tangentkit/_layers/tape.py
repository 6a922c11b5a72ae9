"""Differentiating a real network with no autograd library.

A layer returns its outputs together with both products of its Jacobian. It reaches its weights only
through the tape, which notes what each of them read and the gradient that came back to it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from tangentkit._base.namespace import AnyArray, like, namespace, to_numpy
from tangentkit._layers.weights import Weights

Function: TypeAlias = Callable[[AnyArray], AnyArray]


class Linearized(NamedTuple):
    value: AnyArray
    vjp: Function  # From a cotangent of the outputs to that of the inputs.
    jvp: Function  # From a tangent of the inputs to that of the outputs.


def chained(steps: Sequence[Linearized]) -> Linearized:
    """Compose steps of which each read the value of the one before."""
    vjps, jvps = [step.vjp for step in reversed(steps)], [step.jvp for step in steps]
    return Linearized(steps[-1].value, lambda x: _through(vjps, x), lambda x: _through(jvps, x))


def _through(functions: list[Function], x: AnyArray) -> AnyArray:
    for function in functions:
        x = function(x)
    return x


def scaled(x: AnyArray, factors: AnyArray) -> Linearized:
    return Linearized(x * factors, lambda vector: vector * factors, lambda vector: vector * factors)


def joined(
    parts: Sequence[Linearized],
    value: AnyArray,
    vjp: Callable[[AnyArray], Iterable[AnyArray]],
    jvp: Callable[..., AnyArray],
) -> Linearized:
    """Compose `parts`, which read the same inputs, with a function of all their values."""
    vjps, jvps = [part.vjp for part in parts], [part.jvp for part in parts]
    return Linearized(
        value,
        lambda cotangent: sum(f(each) for f, each in zip(vjps, vjp(cotangent), strict=True)),
        lambda tangent: jvp(*(f(tangent) for f in jvps)),
    )


class Tape(Protocol):
    mask: AnyArray | None  # Ones and zeros, for the positions that reach the current layer.
    adjacency: AnyArray | None

    def affine(self, x: AnyArray) -> Linearized:
        """Apply the next weights to each position's channels."""

    def numpy_function(self, x: AnyArray, function: Function, derivative: Function) -> AnyArray:
        """Apply a function of each entry that takes only NumPy arrays."""

    def dropout(self, x: AnyArray, rate: float) -> AnyArray:
        """Return a factor for each entry: 0 at this rate, and otherwise 1 / (1 − rate)."""


@dataclass(eq=False)
class LayerCall:
    """One use of trainable weights. Its arrays have a row for each position of each sample."""

    weights: Weights
    inputs: AnyArray
    # The gradient at the outputs, which each vjp leaves here.
    cotangent: AnyArray = None
    # The change in the matrix and in the bias, which a jvp finds here.
    tangent: Weights | None = None


class RecordingTape:
    """`seeds` has one number for each sample, which fixes what dropout does to it."""

    def __init__(
        self,
        weights: Iterable[Weights],
        mask: AnyArray | None,
        adjacency: AnyArray | None,
        seeds: Iterable[int],
    ) -> None:
        self._weights, self.mask, self.adjacency = iter(weights), mask, adjacency
        self._generators = [np.random.default_rng(seed) for seed in seeds]
        self.calls: list[LayerCall] = []

    def numpy_function(self, x: AnyArray, function: Function, derivative: Function) -> AnyArray:
        return like(function(to_numpy(x)), x)

    def dropout(self, x: AnyArray, rate: float) -> AnyArray:
        draws = np.reshape([rng.random(x.shape[1:]) for rng in self._generators], x.shape)
        return like((draws >= rate) / (1 - rate), x)

    def affine(self, x: AnyArray) -> Linearized:
        weights, xp, shape = next(self._weights), namespace(x), x.shape
        call = LayerCall(weights, xp.reshape(x, (-1, shape[-1])))
        output_shape = (*shape[:-1], len(weights.matrix))
        # Nothing below the first trainable weights moves, so its derivatives need no products.
        inputs_move = bool(self.calls)
        if weights.trainable:
            self.calls.append(call)

        def vjp(cotangent: AnyArray) -> AnyArray:
            call.cotangent = xp.reshape(cotangent, (-1, output_shape[-1]))
            if not inputs_move:
                return xp.broadcast_to(like(0.0, cotangent), shape)
            return xp.reshape(weights.weight_scale * call.cotangent @ weights.matrix, shape)

        def jvp(tangent: AnyArray) -> AnyArray:
            change = like(0.0, tangent) if call.tangent is None else call.tangent(call.inputs)
            if inputs_move:
                rows = weights.weight_scale * xp.reshape(tangent, call.inputs.shape)
                change = change + rows @ weights.matrix.T
            rows_shape = len(call.inputs), output_shape[-1]
            return xp.reshape(xp.broadcast_to(change, rows_shape), output_shape)

        return Linearized(xp.reshape(weights(call.inputs), output_shape), vjp, jvp)
