"""The stacks that the loops know, and how one is laid out for them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tangentkit._kernels.fused.options import are_plain
from tangentkit._layers.activations import Abs, Erf, Gelu, LeakyRelu, Rectifier, Relu
from tangentkit._layers.combinators import Residual
from tangentkit._layers.conv import Conv
from tangentkit._layers.dense import Affine, Dense, PaperDense, affine_layers
from tangentkit._layers.inputs import SpatialAxes
from tangentkit._layers.layer import Layer
from tangentkit._layers.norm import LayerNorm
from tangentkit._layers.pooling import AvgPool, Flatten, GlobalAvgPool
from tangentkit._layers.stack import Stack, walk


class Step(NamedTuple):
    name: str
    size: int  # How many rows of a plane it spans, or 0 if it needs the variances.
    numbers: tuple[float, float, float, float] = (0, 0, 0, 0)

    @property
    def lag(self) -> int:
        """How many rows below the one that it writes it must have read."""
        return {"pool": self.size - 1, "add": 0}.get(self.name, self.size // 2)


# These exact classes: a subclass may have another rule.
_NAMES = {Erf: "erf", Gelu: "gelu", LayerNorm: "normalise"}
_KNOWN = {*_NAMES, Dense, PaperDense, Relu, LeakyRelu, Abs, Flatten, GlobalAvgPool, SpatialAxes}
# For images, a row must fit in one warp, and the layers and their windows are unrolled.
_MAX_SIDE, _MAX_LAYERS, _MAX_WINDOW = 32, 128, 8


def knows(layers: Stack, shape: tuple[int, ...]) -> bool:
    """Whether the loops have every layer and option of the stack, for samples of this shape."""
    if len(shape) not in (1, 3) or not are_plain(layers):
        return False
    for layer in walk(layers):
        if type(layer) is Conv:
            known = layer.stride == 1 and layer.padding != "valid" and _size(layer) <= _MAX_WINDOW
        elif type(layer) is AvgPool:
            known = _size(layer) <= _MAX_WINDOW
        elif type(layer) is Residual:  # Only one input is kept, and only within a stage.
            known = not any(isinstance(inner, Residual | AvgPool) for inner in layer.layers)
        else:
            known = type(layer) in _KNOWN
        if not known:
            return False
    return len(shape) == 1 or (max(shape[:2]) <= _MAX_SIDE and len([*walk(layers)]) <= _MAX_LAYERS)


def _size(layer: Conv | AvgPool) -> int:
    return layer._windows(1)[0].size


def input_gain(layers: Stack, channels: int) -> float:
    return 1 / channels if affine_layers(layers)[0]._divided else 1.0


def steps_of(layers: Stack) -> list[Step]:
    return [step for layer in layers for step in _steps(layer)]


def _steps(layer: Layer) -> list[Step]:
    if isinstance(layer, Affine):
        size = layer._taps(1)
        name = "circular" if isinstance(layer, Conv) and layer.padding == "circular" else "affine"
        scale, bias = layer.weight_std / size, layer.bias_std * layer.bias_std
        gain, trains = scale * scale, layer._trainable
        carried = gain * layer._init_std * layer._init_std
        return [Step(name, size, (carried, bias, trains * gain, trains * bias))]
    if isinstance(layer, Rectifier):
        return [Step("rectify", 0, (layer._mean_square, layer._slope, layer._kink, 0))]
    if isinstance(layer, Residual):
        branch = steps_of(layer.layers)
        return [Step("keep", 1), *branch, Step("add", 1 + sum(step.lag for step in branch))]
    return [] if isinstance(layer, Flatten | SpatialAxes) else [Step(_NAMES[type(layer)], 0)]


@dataclass(frozen=True)
class Stage:
    """The layers up to a pooling or flattening, within which a pair of pixels keeps its offset."""

    steps: list[Step]
    # How many offsets the output depends on, down and across and centred on 0, then the shape.
    planes: tuple[int, ...]
    parts: int  # Each cell that it hands on is the sum of this many, times the gain.
    gain: float
    pool: int = 0  # The size of the AvgPool that ends it, or 0 if it ends in one sum.
    store: tuple[int, ...] = (1, 1, 1, 1)  # The next stage's planes.


def stages_of(layers: Stack, shape: tuple[int, ...]) -> list[Stage]:
    """Cut a stack for images of this height and width. The last stage has one pixel."""
    ends = (i for i, x in enumerate(layers) if isinstance(x, AvgPool | GlobalAvgPool | Flatten))
    if (end := next(ends, None)) is None:
        return [Stage(steps_of(layers), (1, 1, *shape), 1, 1.0)]
    steps, layer, rest = steps_of(layers[:end]), layers[end], layers[end + 1 :]
    if not isinstance(layer, AvgPool):
        planes = (1, 1, *shape) if isinstance(layer, Flatten) else (*shape, *shape)
        stage = Stage(steps, planes, planes[0] * planes[1], 1 / math.prod(planes))
        return [stage, *stages_of(rest, (1, 1))]
    size = _size(layer)
    later = stages_of(rest, tuple(length // size for length in shape))
    # Pixels that are dropped lengthen the way round the edge.
    offsets = (
        min(size * (count + 1) - 1 + 2 * (length % size), length)
        for count, length in zip(later[0].planes[:2], shape, strict=True)
    )
    steps.append(Step("pool", size, (1, 0, 0, 0)))
    parts = (2 * size - 1) ** 2
    return [Stage(steps, (*offsets, *shape), parts, size**-4, size, later[0].planes), *later]


def peak_cells(layers: Stack, shape: tuple[int, ...]) -> int:
    """Count what one kernel of a pair of images holds: a stage's source, parts and their sum."""
    peak = source = 0
    for stage in stages_of(layers, shape):
        size = math.prod(stage.store)
        peak, source = max(peak, source + (stage.parts + 1) * size), size
    return peak
