"""Layers in a row: each of a layer's rules, as a loop."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeAlias

from tangentkit._base.namespace import AnyArray
from tangentkit._layers.layer import Layer, Spec
from tangentkit._layers.state import KernelState
from tangentkit._layers.tape import Linearized, Tape, chained, scaled
from tangentkit._layers.weights import WeightSpec

Stack: TypeAlias = tuple[Layer, ...]


def kernel(layers: Stack, state: KernelState) -> KernelState:
    for layer in layers:
        masks = state.masks
        # Masked positions count as 0 after every layer, which only these can notice.
        if masks and layer._reads_positions:
            state = state.weighted(masks)
        state = layer._kernel(state)
        if masks:
            left, right = map(layer._output_mask, masks)
            state = replace(state, masks=None if left is None else (left, right))
    return state


def apply(layers: Stack, x: AnyArray, tape: Tape) -> Linearized:
    steps, first_mask = [], tape.mask
    for layer in layers:
        mask = tape.mask
        if mask is not None and layer._reads_positions:
            x, vjp, jvp = scaled(x, mask[..., None])
            steps.append(Linearized(None, vjp, jvp))
        x, vjp, jvp = layer._apply(x, tape)
        steps.append(Linearized(None, vjp, jvp))  # Only the values that a derivative needs stay.
        tape.mask = None if mask is None else layer._output_mask(mask)
    tape.mask = first_mask  # The next branch starts from the same.
    return chained([*steps, Linearized(x, _unchanged, _unchanged)])


def _unchanged(x: AnyArray) -> AnyArray:
    return x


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


def walk_specs(layers: Stack, found: list[Spec]) -> Iterator[tuple[Layer, Spec]]:
    """Yield every layer as `walk` does, with its inputs' spec. `found` are the stack's `specs`."""
    for layer, spec in zip(layers, found, strict=False):
        yield layer, spec
        for branch, inner in zip(layer._branches, layer._branch_specs(spec), strict=True):
            yield from walk_specs(branch, inner)


def mapped(layers: Stack, function: Callable[[Layer], Layer]) -> Stack:
    """Put `function(layer)` in every layer's place, calling it in the order of `walk`."""
    found = []
    for layer in map(function, layers):
        branches = tuple(mapped(branch, function) for branch in layer._branches)
        found.append(layer._with_branches(branches) if branches else layer)
    return tuple(found)
