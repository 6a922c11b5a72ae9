"""Stacks that between them use every layer, and the same networks written with torch."""

import math

import numpy as np
import torch
from models.by_autograd import Twin
from torch.nn import functional

import tangentkit as tk
from tangentkit import layers as L

ROW, IMAGE = (5,), (5, 4, 2)


def softplus(x):
    return np.logaddexp(0, x)


D, C = L.Dense(1.3, 0.4), L.Conv(weight_std=1.3, bias_std=0.4)
IN_TORCH = {
    L.Relu(): torch.relu,
    L.LeakyRelu(0.3): lambda x: functional.leaky_relu(x, 0.3),
    L.Abs(): torch.abs,
    L.Erf(): torch.erf,
    L.Gelu(): functional.gelu,
    L.Sin(): torch.sin,
    L.Tanh(): torch.tanh,
    L.Silu(): functional.silu,
    L.Elementwise(softplus): functional.softplus,
    L.Elementwise(np.arctan, lambda x: 1 / (1 + x * x)): torch.atan,
}
RELU, FLAT, MEAN = L.Relu(), L.Flatten(), L.GlobalAvgPool()
STACKS = {repr(each): (ROW, [D, each, D]) for each in IN_TORCH} | {
    "layer norm": (ROW, [D, L.LayerNorm(), RELU, L.Dense()]),
    "two dense in a row": (ROW, [D, D, RELU, D]),
    "nested residuals": (ROW, [D, L.Residual(RELU, D, L.Residual(L.Erf(), D)), RELU, D]),
    "residual after an activation": (ROW, [D, RELU, L.Residual(D, L.LayerNorm()), D]),
    "silent branch": (ROW, [D, L.Residual(RELU, L.Dense(0.0)), RELU, D]),
    "silent layer": (ROW, [L.Dense(0.0, 1.0), RELU, D]),
    "flatten on a table": (ROW, [D, RELU, FLAT, D]),
    "flatten first": (IMAGE, [FLAT, D, RELU, D]),
    "pooling first": (IMAGE, [L.AvgPool(2), C, RELU, FLAT, D]),
    "average first": (IMAGE, [MEAN, D, RELU, D]),
    "dense on pixels": (IMAGE, [D, RELU, C, L.LayerNorm(), RELU, MEAN, D]),
    "activation after pooling": (IMAGE, [C, L.AvgPool(2), RELU, C, MEAN, L.Erf(), FLAT, D]),
    "strides": (IMAGE, [C, RELU, L.Conv(4, 2), RELU, L.Conv(2, 2, "valid"), RELU, FLAT, D]),
    "circular": (IMAGE, [C, RELU, L.Conv(2, 2, "circular"), RELU, L.Conv(3, 1, "circular"), MEAN]),
    "conv residual": (IMAGE[:2], [C, L.Residual(RELU, C), RELU, FLAT, D]),
}


def samples(shape, n=4):
    return np.random.default_rng(0).standard_normal((n, *shape))


class StackTwin(Twin):
    """Reads the user's layers, not the plan. Only the drawn weights are shared."""

    def __init__(self, network):
        self.model = network.architecture
        self.copies = [
            [(torch.tensor(layer.matrix), torch.tensor(layer.bias)) for layer in chain]
            for chain in network._copies
        ]
        self.trained = [part.requires_grad_() for c in self.copies for pair in c for part in pair]

    def _one_copy(self, copy, x):
        return _run(self.model.layers, iter(copy), x[..., None] if x.ndim == 3 else x)


def _run(layers, weights, x):
    for layer in layers:
        match layer:
            case L.Dense() | L.Conv():
                W, b = next(weights)
                product = x @ W.T if isinstance(layer, L.Dense) else _convolve(layer, W, x)
                x = layer.weight_std * product / math.sqrt(W.shape[1]) + layer.bias_std * b
            case L.AvgPool():
                x = functional.avg_pool2d(x.movedim(3, 1), layer.size).movedim(1, 3)
            case L.GlobalAvgPool():
                x = x.mean((1, 2))
            case L.Flatten():
                x = x.flatten(1)
            case L.LayerNorm():
                x = functional.layer_norm(x, x.shape[-1:], eps=1e-12)
            case L.Residual():
                x = x + _run(layer.layers, weights, x)
            case _:
                x = IN_TORCH[layer](x)
    return x


def _convolve(layer, W, x):
    for axis in (1, 2) if layer.padding != "valid" else ():
        side = x.shape[axis]
        extra = max(layer.size - (side % layer.stride or layer.stride), 0)
        places = torch.arange(side + extra) - extra // 2
        x = x.index_select(axis, places % side)
        if layer.padding == "same":
            x = (x.movedim(axis, -1) * ((places >= 0) & (places < side))).movedim(-1, axis)
    filters = W.reshape(len(W), layer.size, layer.size, -1).movedim(3, 1)
    return functional.conv2d(x.movedim(3, 1), filters, stride=layer.stride).movedim(1, 3)


def build(name, width, n_outputs=1, random_state=0, **options):
    shape, layers = STACKS[name]
    return tk.Sequential(*layers, **options).build(shape, width, n_outputs, random_state)
