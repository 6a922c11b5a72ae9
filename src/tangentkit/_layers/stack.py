"""Layers in a row: each of a layer's rules, as a loop."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeAlias

from tangentkit._base.namespace import AnyArray
from tangentkit._layers.layer import Layer, Spec
from tangentkit._layers.state import KernelState
from tangentkit._layers.tape import Linearized, Tape, chained
from tangentkit._layers.weights import WeightSpec

Stack: TypeAlias = tuple[Layer, ...]


def kernel(layers: Stack, state: KernelState) -> KernelState:
    for layer in layers:
        state = layer._kernel(state)
    return state


def apply(layers: Stack, x: AnyArray, tape: Tape) -> Linearized:
    steps = []
    for layer in layers:
        x, vjp, jvp = layer._apply(x, tape)
        steps.append(Linearized(None, vjp, jvp))  # Only the values that a derivative needs stay.
    return chained(steps)._replace(value=x)


def specs(layers: Stack, spec: Spec, parent: str = "") -> list[Spec]:
    """Return the spec of each layer's inputs, and last that of the outputs."""
    found = []
    for index, layer in enumerate(layers):
        name = f"a {type(layer).__name__}" if layer._branches else repr(layer)
        found.append(replace(spec, reader=f"{parent}layers[{index}], {name}"))
        spec = layer._output_spec(found[-1])
    return [*found, spec]


def init(layers: Stack, spec: Spec) -> list[WeightSpec]:
    inputs = zip(layers, specs(layers, spec), strict=False)
    return [weights for layer, spec in inputs for weights in layer._init(spec)]


def walk(layers: Stack) -> Iterator[Layer]:
    """Yield every layer, with those inside a layer after it."""
    for layer in layers:
        yield layer
        for branch in layer._branches:
            yield from walk(branch)


def mapped(layers: Stack, function: Callable[[Layer], Layer]) -> Stack:
    """Put `function(layer)` in every layer's place, calling it in the order of `walk`."""
    found = []
    for layer in map(function, layers):
        branches = tuple(mapped(branch, function) for branch in layer._branches)
        found.append(layer._with_branches(branches) if branches else layer)
    return tuple(found)
