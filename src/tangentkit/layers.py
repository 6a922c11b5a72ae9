"""The layers of a `tangentkit.Sequential`.

Weights are divided by √fan-in and activations are unscaled, as in neural-tangents.
"""

from tangentkit._layers.activations import (
    Abs,
    Cos,
    Erf,
    Gelu,
    LeakyRelu,
    Rbf,
    Relu,
    Sign,
    Silu,
    Sin,
    Tanh,
)
from tangentkit._layers.attention import GlobalSelfAttention
from tangentkit._layers.combinators import Concat, Product, Residual, Sum
from tangentkit._layers.conv import Conv, ConvLocal, ConvTranspose
from tangentkit._layers.dense import Dense
from tangentkit._layers.dropout import Dropout
from tangentkit._layers.elementwise import Elementwise
from tangentkit._layers.graph import Aggregate
from tangentkit._layers.layer import Layer
from tangentkit._layers.norm import LayerNorm
from tangentkit._layers.pooling import AvgPool, Flatten, GlobalAvgPool, GlobalSumPool, SumPool

__all__ = [
    "Abs",
    "Aggregate",
    "AvgPool",
    "Concat",
    "Conv",
    "ConvLocal",
    "ConvTranspose",
    "Cos",
    "Dense",
    "Dropout",
    "Elementwise",
    "Erf",
    "Flatten",
    "Gelu",
    "GlobalAvgPool",
    "GlobalSelfAttention",
    "GlobalSumPool",
    "Layer",
    "LayerNorm",
    "LeakyRelu",
    "Product",
    "Rbf",
    "Relu",
    "Residual",
    "Sign",
    "Silu",
    "Sin",
    "Sum",
    "SumPool",
    "Tanh",
]
