"""Rough counts of work, from which defaults are chosen. No clock is read, so runs repeat."""

import math

from tangentkit._layers import stack
from tangentkit._layers.inputs import input_spec, is_spatial
from tangentkit._models.architecture import Architecture
from tangentkit._models.stack_network import weight_specs


def is_costly(model: Architecture) -> bool:
    """Say whether forming the kernel matrix can take longer than solving with it."""
    layers = model._layers()
    return is_spatial(layers) or any(layer._cost > 1 for layer in stack.walk(layers))


def affordable_rows(model: Architecture, shape: tuple[int, ...], budget: float) -> int:
    """Return the side of the kernel matrix that takes `budget` ReLU covariances to form."""
    layers, work, paired = model._layers(), 1.0, False
    specs = stack.specs(layers, input_spec(layers, shape, width=1))
    for layer, spec in reversed(list(zip(layers, specs, strict=False))):
        inner = list(stack.walk((layer,)))
        paired |= any(each._mixes_positions for each in inner)
        work += sum(each._cost for each in inner) * math.prod(spec.positions) ** (1 + paired)
    return math.isqrt(int(2 * budget / work))


def multiply_adds(model: Architecture, shape: tuple[int, ...], width: int) -> float:
    """Return those of one sample's way through a real network, up to its readout."""
    hidden = weight_specs(model._layers(), shape, width, 1)[:-1]
    once = sum(spec.positions * spec.fan_in * spec.fan_out for spec in hidden)
    return float(once * (1 + model.zero_output))
