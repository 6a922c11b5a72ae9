"""Stacks and samples for the fused GPU loops, and the jobs that Triton's interpreter runs."""

import os
import warnings
from unittest import mock

import numpy as np
import torch

import tangentkit as tk
from tangentkit import layers as L
from tangentkit._kernels.fused.choice import kernel_of
from tangentkit._kernels.fused.gpu import choice

CONV, POOL = (L.Conv(weight_std=1.4), L.Relu()), L.AvgPool(2)
POOLED = tk.ConvNet(conv_layers=5, readout="average")._layers()
MYRTLE_5 = (*CONV * 2, POOL, *CONV, POOL, *CONV, POOL, POOL, POOL, L.Flatten(), L.Dense())
MYRTLE_10 = (*CONV * 3, POOL, *CONV * 3, POOL, *CONV * 3, L.GlobalAvgPool(), L.Dense())
DEEP = tk.MLP(hidden_layers=10, bias_std=0.3, frozen_layers=1)._layers()
EVERY_DENSE_RULE = (
    *(L.Flatten(), L.Dense(), L.LeakyRelu(-0.3), L.Dense(1.2, 0.2)),
    L.Residual(L.LayerNorm(), L.Abs(), L.Dense()),
    *(L.Erf(), L.Dense(2.0), L.Gelu(), L.Dense()),
)
EVERY_IMAGE_RULE = (
    L.Conv(2, bias_std=0.2),
    L.Residual(L.LayerNorm(), L.Erf(), L.Conv(padding="circular")),
    *(L.Gelu(), L.GlobalAvgPool(), L.Dense(), L.LeakyRelu(0.2), L.Dense()),
)


def samples(n, shape):
    """The first two are equal and the third is zero. All are exact in float32."""
    X = np.random.default_rng(n).standard_normal((n, *shape), np.float32).astype(float)
    X[1], X[2] = X[0], 0
    return X


def error(found, layers, tangent, X, Z):
    """Return the largest gap from the CPU's kernel, over the root of the two diagonals."""
    kernel = kernel_of(layers, tangent, "kernel")
    scale = np.sqrt(np.outer(np.diag(kernel(X)), np.diag(kernel(Z))))
    assert found.shape == scale.shape
    return (np.abs(found - kernel(X, Z)) / np.where(scale > 0, scale, 1)).max()


def start_interpreter():
    os.environ["TRITON_INTERPRET"] = "1"
    torch.use_deterministic_algorithms(True)  # Memory that is never written now holds NaN.


def unchecked_block(layers, tangent, X, Z, dtype, warps):
    """The interpreter's time goes by the number of blocks, so most tests make them huge."""
    left = torch.tensor(X, dtype=dtype)
    right = left if Z is X else torch.tensor(Z, dtype=dtype)
    with mock.patch("tangentkit._kernels.fused.gpu.images._WARPS", warps):
        return choice._block(layers, tangent, left, right).numpy()


def first_uses(layers, X, pi):
    """Return both tiles, an entry's size and the warnings, from loops with this value of π."""
    from tangentkit._kernels.fused.gpu import rules

    choice._works.cache_clear()
    X = torch.tensor(X)
    with mock.patch.object(rules, "_PI", pi), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", tk.TangentkitWarning)
        tiles = [choice.fused_block(layers, tangent, X, X) for tangent in (False, True)]
        size = choice.fused_entry_bytes(layers, X.shape[1:], X.dtype, X.device)
    tiles = [None if tile is None else tile.numpy() for tile in tiles]
    return (
        tiles,
        size,
        [str(each.message) for each in caught if each.category is tk.TangentkitWarning],
    )
