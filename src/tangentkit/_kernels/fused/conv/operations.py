"""Turning a stack into operations on planes of pixel pairs.

Pooling and flattening cut a stack into stages. Within one, a pair of pixels only mixes with pairs
at the same offset, so each offset's plane goes through the whole stage alone, and is then added to
the stage's much smaller store.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import TypeAlias

from tangentkit._layers.activations import Activation, Rectifier
from tangentkit._layers.combinators import Residual
from tangentkit._layers.dense import Affine
from tangentkit._layers.norm import LayerNorm
from tangentkit._layers.pooling import AvgPool, Flatten, GlobalAvgPool
from tangentkit._layers.stack import Stack
from tangentkit._layers.windows import Window

Reduction: TypeAlias = AvgPool | GlobalAvgPool | Flatten
POINT = Window(1, 1, "valid")


class Kind(IntEnum):
    PRODUCTS = 0  # Start a stage from the two images.
    FETCH = 1  # Start it from the previous stage's store.
    MIX = 2  # Sum over a window, scale, and add a bias.
    ADD = 3  # Add a residual block's input.
    RELU = 4
    NORMALISE = 5
    DUAL = 6  # Lay out the variances for any other activation.
    REDUCE = 7  # Add the plane to the stage's store.


NONLINEAR = (Kind.RELU, Kind.NORMALISE, Kind.DUAL)


@dataclass(frozen=True)
class Operation:
    """Reads plane number `source`, of images of `shape`, and writes plane number `target`."""

    kind: Kind
    shape: tuple[int, int]
    source: int = 0
    target: int = 0
    window: Window = POINT
    gain: float = 1.0
    bias: float = 0.0
    trainable: bool = False
    activation: Activation | None = None
    reduction: Reduction | None = None


@dataclass
class _Lowering:
    shape: tuple[int, int]
    operations: list[Operation] = field(default_factory=list)

    def follow(self, layers: Stack, plane: int) -> int:
        """Add the layers' operations, using `plane` and its twin. Return the one written last."""
        for layer in layers:
            here = self.shape, plane, plane
            if isinstance(layer, Affine):
                plane = self._mix(layer, plane)
            elif isinstance(layer, Rectifier):
                self.operations.append(Operation(Kind.RELU, *here, gain=layer._slope))
            elif isinstance(layer, Activation):
                self.operations.append(Operation(Kind.DUAL, *here, activation=layer))
            elif isinstance(layer, LayerNorm):
                self.operations.append(Operation(Kind.NORMALISE, *here))
            elif isinstance(layer, Residual):
                inner = (plane | 1) + 1
                self.operations.append(Operation(Kind.MIX, self.shape, plane, inner))
                inner = self.follow(layer.layers, inner)
                self.operations.append(Operation(Kind.ADD, self.shape, plane, inner))
                self.operations.append(Operation(Kind.MIX, self.shape, inner, plane))
            elif self.shape != (1, 1) and layer != AvgPool(1):
                assert isinstance(layer, Reduction)
                self.reduce(layer, plane)
                self.operations.append(Operation(Kind.FETCH, self.shape, plane, plane))
        return plane

    def reduce(self, layer: Reduction, plane: int) -> None:
        height, width = self.shape
        rows, columns = block_shape(layer, self.shape)
        count = rows * columns if isinstance(layer, Flatten) else (rows * columns) ** 2
        self.operations.append(
            Operation(Kind.REDUCE, self.shape, plane, plane, gain=1 / count, reduction=layer)
        )
        self.shape = height // rows, width // columns

    def _mix(self, layer: Affine, plane: int) -> int:
        window = layer._window or POINT
        scale = layer.weight_std / window.size
        weights = scale * scale, layer.bias_std * layer.bias_std, layer._trainable
        self.operations.append(Operation(Kind.MIX, self.shape, plane, plane ^ 1, window, *weights))
        self.shape = window.output_length(self.shape[0]), window.output_length(self.shape[1])
        return plane ^ 1


def block_shape(layer: Reduction, shape: tuple[int, int]) -> tuple[int, int]:
    return (layer.size, layer.size) if isinstance(layer, AvgPool) else shape


def lower(layers: Stack, shape: tuple[int, int], channels: int) -> list[Operation]:
    lowering = _Lowering(shape, [Operation(Kind.PRODUCTS, shape, gain=1 / channels)])
    lowering.reduce(Flatten(), lowering.follow(layers, 0))
    return lowering.operations
