"""The layers of a `tangentkit.Sequential`.

Weights are divided by √fan-in and activations are unscaled, as in neural-tangents.
"""

from tangentkit._layers.activations import Abs, Erf, Gelu, LeakyRelu, Relu, Silu, Sin, Tanh
from tangentkit._layers.combinators import Residual
from tangentkit._layers.conv import Conv
from tangentkit._layers.dense import Dense
from tangentkit._layers.elementwise import Elementwise
from tangentkit._layers.layer import Layer
from tangentkit._layers.norm import LayerNorm
from tangentkit._layers.pooling import AvgPool, Flatten, GlobalAvgPool

__all__ = [
    "Abs",
    "AvgPool",
    "Conv",
    "Dense",
    "Elementwise",
    "Erf",
    "Flatten",
    "Gelu",
    "GlobalAvgPool",
    "Layer",
    "LayerNorm",
    "LeakyRelu",
    "Relu",
    "Residual",
    "Silu",
    "Sin",
    "Tanh",
]
