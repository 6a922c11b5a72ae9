"""How a stack reads its samples: as vectors, or as positions with channels."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tangentkit._base.errors import InputError, warn
from tangentkit._base.namespace import AnyArray, namespace
from tangentkit._base.samples import AnySamples, arrays_of, read_samples, values_of, with_values
from tangentkit._layers import stack
from tangentkit._layers.graph import Aggregate
from tangentkit._layers.layer import Layer, Spec, by
from tangentkit._layers.masks import check_mask
from tangentkit._layers.pooling import Flatten
from tangentkit._layers.sliding import Sliding
from tangentkit._layers.stack import Stack
from tangentkit._layers.state import KernelState
from tangentkit._layers.tape import Linearized, Tape

_MAX_COLOURS = 4
# Two or four planes are rarer than one or three, so only a side this long gives them away.
_LONG_SIDE = 16
# Deep networks end with windows of this size on maps that are smaller still.
_USUAL_WINDOW = 3
# A stack is checked before it sees any data, at a length that every stride divides.
_ANY_LENGTH = math.factorial(20) << 1024


@dataclass(frozen=True)
class SpatialAxes(Layer):
    """Ends a stack whose number of axes of positions was stated. It does nothing."""

    count: int

    def _output_spec(self, spec: Spec) -> Spec:
        return spec

    def _kernel(self, state: KernelState) -> KernelState:
        return state

    def _apply(self, x: AnyArray, tape: Tape) -> Linearized:
        return stack.apply((), x, tape)


def is_spatial(layers: Stack) -> bool:
    """Whether its samples keep their positions. Any other stack flattens them first."""
    return not isinstance(layers[0], Flatten) and any(
        layer._reads_positions or isinstance(layer, Flatten) for layer in stack.walk(layers)
    )


def spatial_axes(layers: Stack) -> int:
    if not is_spatial(layers):
        return 0
    return layers[-1].count if isinstance(layers[-1], SpatialAxes) else 2


def sample_shape(layers: Stack, shape: tuple[int, ...], name: str) -> tuple[int, ...]:
    """Return the checked shape in which the stack reads one sample: (*positions, channels)."""
    if not (rank := spatial_axes(layers)):
        return (math.prod(shape),)
    if len(shape) == 1 and not any(layer._reads_positions for layer in stack.walk(layers)):
        return *(1,) * rank, shape[0]  # Flatten() leaves a table's row as it is.
    shape = _with_channels(tuple(shape), rank, name)
    if not isinstance(layers[-1], SpatialAxes):
        _require_channels_last(shape, name)
    source = f"The {by(shape[:-1])} {'images' if rank == 2 else 'positions'} of {name}"
    stack.specs(layers, Spec(shape[:-1], shape[-1], width=1, source=source))
    return shape


def input_spec(layers: Stack, shape: tuple[int, ...], width: int, name: str = "X") -> Spec:
    *positions, channels = sample_shape(layers, shape, name)
    return Spec(tuple(positions), channels, width)


def any_specs(layers: Stack, rank: int) -> list[Spec]:
    """Return `stack.specs` before there are samples. Branches may agree only at odd lengths."""
    with suppress(InputError):
        return stack.specs(layers, Spec((_ANY_LENGTH,) * rank, channels=1, width=1))
    return stack.specs(layers, Spec((_ANY_LENGTH + 1,) * rank, channels=1, width=1))


def read_inputs(layers: Stack, X: Any, name: str) -> AnySamples:
    """Return checked samples in the shape that was given, with any mask and adjacency."""
    if not is_spatial(layers):
        return read_samples(X, name, allow_empty=True)
    graph = any(isinstance(layer, Aggregate) for layer in stack.walk(layers))
    accepted = ["mask", "adjacency"] if graph else ["mask"]
    samples = read_samples(X, name, accepted=accepted, allow_empty=True)
    spec, arrays = input_spec(layers, samples.shape[1:], 1, name), arrays_of(samples)
    if graph and "adjacency" not in arrays:
        raise InputError(
            f"The model has an Aggregate layer, but {name} has no graphs. Give "
            f"tk.Samples({name}, adjacency=...), with one matrix for each sample."
        )
    if "mask" in arrays:
        check_mask(layers, spec, arrays["mask"], name)
    _warn_of_large_windows(layers, spec)
    return samples


def _warn_of_large_windows(layers: Stack, inputs: Spec) -> None:
    for layer, spec in stack.walk_specs(layers, stack.specs(layers, inputs)):
        if isinstance(layer, Sliding):
            lengths = [max(length, _USUAL_WINDOW) for length in spec.positions]
            sizes = zip(layer._windows(len(lengths)), lengths, strict=True)
            if any(window.size > max(n, window.output_length(n)) for window, n in sizes):
                warn(
                    f"{spec.reader}, has a window larger than its {by(spec.positions)} positions. "
                    "Its first argument is the window's size, not a width: that is width=."
                )
                return


def _with_channels(shape: tuple[int, ...], rank: int, name: str) -> tuple[int, ...]:
    if len(shape) == rank + 1:
        return shape
    if len(shape) == rank == 2:
        return *shape, 1
    kind, axes = {
        1: ("sequences or graphs", "length"),
        2: ("images", "height, width"),
        3: ("volumes", "depth, height, width"),
    }[rank]
    raise InputError(
        f"This model takes {kind} of shape ({axes}, channels), but the samples of {name} have "
        f"shape {shape}. Reshape the data to (n, {axes}, channels), set Sequential's "
        "spatial_axes, or use a model with no convolution or pooling."
    )


def _require_channels_last(shape: tuple[int, ...], name: str) -> None:
    shortest = _MAX_COLOURS + 1 if shape[0] in (1, 3) else _LONG_SIDE
    if shape[0] <= _MAX_COLOURS and min(shape[1:]) >= shortest:
        raise InputError(
            f"The images of {name} have shape {shape}, which looks channels-first. The order is "
            "(height, width, channels): use numpy.moveaxis(images, 1, -1). If they really are "
            f"{shape[0]} high, say so with Sequential(..., spatial_axes=2)."
        )


def shaped(X: AnySamples, shape: tuple[int, ...]) -> AnySamples:
    """Give checked samples their `sample_shape`, and zeros at their masked positions."""
    xp = namespace(values := values_of(X))
    values = xp.reshape(values, (len(values), *shape))
    if (mask := arrays_of(X).get("mask")) is not None:
        values = xp.where(mask[..., None] > 0, values, xp.zeros_like(values))
    return with_values(X, values)
