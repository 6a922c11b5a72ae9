"""Ready-made architectures: the paper's two, and a plain convolutional one."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tangentkit._base.errors import InputError
from tangentkit._base.validation import as_choice, as_count, as_flag, as_positive
from tangentkit._layers.activations import (
    Abs,
    Activation,
    Erf,
    Gelu,
    LeakyRelu,
    Relu,
    Silu,
    Sin,
    Tanh,
)
from tangentkit._layers.conv import Conv
from tangentkit._layers.dense import Dense, PaperDense
from tangentkit._layers.elementwise import Elementwise, Function
from tangentkit._layers.layer import Layer
from tangentkit._layers.pooling import Flatten, GlobalAvgPool
from tangentkit._layers.splicing import not_a_layer
from tangentkit._layers.stack import Stack
from tangentkit._layers.state import GaussianPair
from tangentkit._models.architecture import Architecture

ActivationLike: TypeAlias = str | Activation | Function

ACTIVATIONS: dict[str, Activation] = {
    "relu": Relu(),
    "leaky_relu": LeakyRelu(0.01),
    "abs": Abs(),
    "erf": Erf(),
    "gelu": Gelu(),
    "sin": Sin(),
    "tanh": Tanh(),
    "silu": Silu(),
}
_MAX_HIDDEN_LAYERS = 100_000


@dataclass(frozen=True, kw_only=True)
class TwoLayer(Architecture):
    """f(x) = Σ_r a_r relu(w_r · x) / √width, where only w trains and each a_r is ±1 (eq. 3).

    Parameters
    ----------
    init_std : float
        The standard deviation κ of the initial weights. It scales the initial output and leaves
        the NTK unchanged.
    zero_output : bool
        Use (f₁ − f₂) / √2, of two copies that start identical, so that the initial output is 0.
    """

    init_std: float = 1.0
    zero_output: bool = False

    _saved_name = "two-layer"

    def __post_init__(self) -> None:
        self._store(
            init_std=as_positive(self.init_std, "init_std"),
            zero_output=as_flag(self.zero_output, "zero_output"),
        )

    def _layers(self) -> Stack:
        hidden = PaperDense(_divided=False, _init_std=self.init_std)
        return hidden, Relu(), PaperDense(_signs=True, _trainable=False)


@dataclass(frozen=True, kw_only=True)
class MLP(Architecture):
    """A fully connected network with standard normal weights (eq. 13).

    Each hidden layer is √(c / width) · σ(W x + bias_std · b), where c = 1 / E[σ(z)²] is 2 for a
    ReLU. The first is not divided by the square root of the number of features, so rows of about
    unit norm suit it.

    Parameters
    ----------
    hidden_layers : int
        With 0 the network is linear.
    activation : str, layer or function
        "relu", "leaky_relu" (slope 0.01), "abs", "erf", "gelu", "sin", "tanh" or "silu"; a layer
        such as `LeakyRelu(0.2)`; or a function that works on each entry of a NumPy array.
    bias_std : float
        The scale of every layer's bias, the output's included.
    output_scale : float
        The multiplier κ on the output. It multiplies both kernels by κ².
    frozen_layers : int
        How many weight layers, counted from the input, do not train. Nor do their biases.
    zero_output : bool
        Use (f₁ − f₂) / √2, of two copies that start identical, so that the initial output is 0.
    """

    hidden_layers: int = 2
    activation: ActivationLike = "relu"
    bias_std: float = 0.0
    output_scale: float = 1.0
    frozen_layers: int = 0
    zero_output: bool = False

    _saved_name = "mlp"

    def __post_init__(self) -> None:
        self._store(
            hidden_layers=_as_depth(self.hidden_layers, "hidden_layers", minimum=0),
            bias_std=as_positive(self.bias_std, "bias_std", or_zero=True),
            output_scale=as_positive(self.output_scale, "output_scale"),
            frozen_layers=as_count(self.frozen_layers, "frozen_layers", minimum=0),
            zero_output=as_flag(self.zero_output, "zero_output"),
        )
        _gain(_as_activation(self.activation))
        if self.frozen_layers > self.hidden_layers:
            raise InputError(
                f"frozen_layers={self.frozen_layers} leaves nothing to train. With hidden_layers="
                f"{self.hidden_layers} it can be at most {self.hidden_layers}."
            )

    def _layers(self) -> Stack:
        activation = _as_activation(self.activation)
        gain = _gain(activation)
        layers: list[Layer] = []
        for index in range(self.hidden_layers + 1):
            scale = self.output_scale if index == self.hidden_layers else 1.0
            dense = PaperDense(
                weight_std=scale * (gain if index else 1.0),
                bias_std=scale * self.bias_std,
                _divided=index > 0,
                _trainable=index >= self.frozen_layers,
            )
            layers += [dense, activation]
        return tuple(layers[:-1])


@dataclass(frozen=True, kw_only=True)
class ConvNet(Architecture):
    """3 × 3 convolutions and ReLUs, then a dense readout, for (n, height, width, channels) images.

    Every layer has `weight_std=√2` and no bias. Standardised channels suit it.

    Parameters
    ----------
    conv_layers : int
    readout : "flatten" or "average"
        Read every pixel, or their mean. The mean's kernel compares all pairs of pixels, so it
        takes far longer.
    zero_output : bool
        Use (f₁ − f₂) / √2, of two copies that start identical, so that the initial output is 0.
    """

    conv_layers: int = 2
    readout: str = "flatten"
    zero_output: bool = False

    _saved_name = "conv-net"

    def __post_init__(self) -> None:
        self._store(
            conv_layers=_as_depth(self.conv_layers, "conv_layers", minimum=1),
            readout=as_choice(self.readout, "readout", ("flatten", "average")),
            zero_output=as_flag(self.zero_output, "zero_output"),
        )

    def _layers(self) -> Stack:
        hidden = (Conv(weight_std=math.sqrt(2)), Relu()) * self.conv_layers
        gather = Flatten() if self.readout == "flatten" else GlobalAvgPool()
        return *hidden, gather, Dense(weight_std=math.sqrt(2))


def _as_activation(value: Any) -> Activation:
    if isinstance(value, Activation):
        return value
    if isinstance(value, type):
        raise TypeError(f"activation {not_a_layer(value)}")
    if callable(value):
        return Elementwise(value)
    return ACTIVATIONS[as_choice(value, "activation", ACTIVATIONS)]


def _as_depth(value: object, name: str, minimum: int) -> int:
    depth = as_count(value, name, minimum)
    if depth > _MAX_HIDDEN_LAYERS:
        raise InputError(f"{name} is {depth:,}; the limit is {_MAX_HIDDEN_LAYERS:,}.")
    return depth


def _gain(activation: Activation) -> float:
    """Return √c_σ, which keeps a mean square of 1 from layer to layer."""
    one = np.ones(1)
    with np.errstate(over="ignore", invalid="ignore"):
        size = float(activation._expectations(GaussianPair(one, one, one))[0][0])
    if not 0 < size < math.inf:
        raise InputError(
            f"activation has a mean square of {size:.3g} on standard normal inputs, so the layers "
            "cannot be scaled by it. It must be positive and finite."
        )
    return math.sqrt(1 / size)
