"""How a stack reads its samples: as vectors, or as images."""

import math

from tangentkit._base.errors import InputError
from tangentkit._layers import stack
from tangentkit._layers.layer import Spec
from tangentkit._layers.pooling import Flatten
from tangentkit._layers.stack import Stack

_MAX_COLOURS = 4
# Two or four planes are rarer than one or three, so only a side this long gives them away.
_LONG_SIDE = 16


def is_spatial(layers: Stack) -> bool:
    """Whether its samples keep their positions. Any other stack flattens them first."""
    return not isinstance(layers[0], Flatten) and any(
        layer._reads_positions or isinstance(layer, Flatten) for layer in stack.walk(layers)
    )


def sample_shape(layers: Stack, shape: tuple[int, ...], name: str) -> tuple[int, ...]:
    """Return the checked shape in which the stack reads one sample: (d,) or (h, w, c)."""
    if not is_spatial(layers):
        return (math.prod(shape),)
    if len(shape) == 1 and not any(layer._reads_positions for layer in stack.walk(layers)):
        return 1, 1, shape[0]  # Flatten() leaves a table's row as it is.
    image = _as_image(tuple(shape), name)
    source = f"The {image[0]} × {image[1]} images of {name}"
    stack.specs(layers, Spec(image[:-1], image[-1], width=1, source=source))
    return image


def input_spec(layers: Stack, shape: tuple[int, ...], width: int, name: str = "X") -> Spec:
    *positions, channels = sample_shape(layers, shape, name)
    return Spec(tuple(positions), channels, width)


def _as_image(shape: tuple[int, ...], name: str) -> tuple[int, ...]:
    if len(shape) not in (2, 3):
        raise InputError(
            f"This model takes images of shape (height, width, channels), but the samples of "
            f"{name} have shape {shape}. Reshape the data to (n, height, width, channels), or use "
            "a model with no convolution or pooling."
        )
    if len(shape) == 2:
        return *shape, 1
    shortest = _MAX_COLOURS + 1 if shape[0] in (1, 3) else _LONG_SIDE
    if shape[0] <= _MAX_COLOURS and min(shape[1:]) >= shortest:
        raise InputError(
            f"The images of {name} have shape {shape}, which looks channels-first. The order is "
            "(height, width, channels): use numpy.moveaxis(images, 1, -1). If they really are "
            f"{shape[0]} high, swap their height and width."
        )
    return shape
