"""Differentiating a real network with no autograd library.

A layer returns its outputs together with both products of its Jacobian. It reaches its weights only
through the tape, which notes what each of them read and the gradient that came back to it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

from tangentkit._base.namespace import AnyArray, like, namespace, to_numpy
from tangentkit._layers.weights import Weights
from tangentkit._layers.windows import Window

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


class Tape(Protocol):
    def affine(self, x: AnyArray, window: Window | None = None) -> Linearized:
        """Apply the next weights to each position's channels, or to each window of them."""

    def numpy_function(self, x: AnyArray, function: Function, derivative: Function) -> AnyArray:
        """Apply a function of each entry that takes only NumPy arrays."""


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
    def __init__(self, weights: Iterable[Weights]) -> None:
        self._weights = iter(weights)
        self.calls: list[LayerCall] = []

    def affine(self, x: AnyArray, window: Window | None = None) -> Linearized:
        if window is None:
            return self._dense(x)
        shape = x.shape
        patches = Linearized(
            window.patches(x), lambda cotangent: window.unpatch(cotangent, shape), window.patches
        )
        return chained([patches, self._dense(patches.value)])

    def numpy_function(self, x: AnyArray, function: Function, derivative: Function) -> AnyArray:
        return like(function(to_numpy(x)), x)

    def _dense(self, x: AnyArray) -> Linearized:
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
