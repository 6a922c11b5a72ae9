"""Convolutional kernels, fused and general, against a naive full tensor."""

import numpy as np
import pytest
from kernel.conv_reference import naive_kernels
from kernel.engines import LIBRARIES, general

from tangentkit._kernels.analytic import AnalyticKernel
from tangentkit._kernels.fused.conv.kernel import ConvKernel
from tangentkit._layers.windows import Window
from tangentkit.layers import (
    Abs,
    AvgPool,
    Conv,
    Dense,
    Erf,
    Flatten,
    GlobalAvgPool,
    LayerNorm,
    LeakyRelu,
    Relu,
    Residual,
)

RELU, CONV = Relu(), Conv(weight_std=1.4)
ACTIVATIONS = [RELU, RELU, LeakyRelu(0.2), Abs(), Erf()]


def random_layers(rng, shape):
    def affine(window=None):
        bias = rng.choice([0, 0.3])
        scales = rng.uniform(0.8, 1.6), bias
        return Conv(*window, *scales) if window else Dense(*scales)

    def window(paddings, strides):
        size = int(rng.integers(1, 5))
        padding = str(rng.choice(paddings)) if size <= min(shape) else "same"
        return None if rng.random() < 0.15 else (size, int(rng.choice(strides)), padding)

    def skip(depth):
        inner = [skip(depth - 1)] if depth and rng.random() < 0.5 else []
        first, second = (affine(window(["same", "circular"], [1])) for _ in range(2))
        return Residual(rng.choice(ACTIVATIONS), first, *inner, RELU, second)

    def maybe_pool(odds):
        nonlocal shape
        size = int(rng.integers(1, 4))
        if rng.random() < odds and size <= min(shape):
            shape = [length // size for length in shape]
            layers.append(AvgPool(size))

    layers = []
    maybe_pool(0.15)
    for _ in range(rng.integers(4)):
        layers.append(affine(chosen := window(["same", "valid", "circular"], [1, 1, 1, 2, 3])))
        shape = list(map(Window(*chosen).output_length, shape)) if chosen else shape
        maybe_pool(0.15)
        layers += [skip(1)] * (rng.random() < 0.3) + [LayerNorm()] * (rng.random() < 0.2)
        layers.append(rng.choice(ACTIVATIONS))
        maybe_pool(0.3)
    layers += [rng.choice([Flatten(), GlobalAvgPool()]) if layers else GlobalAvgPool(), affine()]
    return (*layers, *[rng.choice(ACTIVATIONS), affine()] * (rng.random() < 0.4))


def assert_matches(layers, X):
    for tangent, expected in enumerate(naive_kernels(layers, X)):
        close = {"rtol": 0, "atol": 1e-9 * expected.max()}
        for library in LIBRARIES:
            np.testing.assert_allclose(general(layers, X, X, library)[tangent], expected, **close)
        plain = AnalyticKernel(layers, bool(tangent), "kernel")
        np.testing.assert_allclose(plain(X), expected, **close)
        np.testing.assert_allclose(plain.diag(X), expected.diagonal(), **close)
        kernel = ConvKernel(layers, bool(tangent), "kernel")
        np.testing.assert_allclose(kernel(X), expected, **close)
        np.testing.assert_allclose(kernel(X[1:], X.copy()), expected[1:], **close)
        np.testing.assert_array_equal(kernel.diag(X), kernel(X).diagonal())


@pytest.mark.filterwarnings("ignore:.*window larger than")
@pytest.mark.parametrize("seed", range(60))
def test_random_stacks(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(4, 9, 2).tolist()
    assert_matches(random_layers(rng, shape), rng.standard_normal((3, *shape, rng.integers(1, 4))))


@pytest.mark.parametrize(
    "readout", [(Flatten(),), (GlobalAvgPool(),), (AvgPool(2), CONV, RELU, Flatten())]
)
def test_blank_images_and_flat_backgrounds(readout):
    X = np.zeros((6, 6, 7, 1))
    X[1], X[2], X[3], X[4] = 0.7, 2.1, -0.3, 0.7
    X[4:, 1, 2] = 3
    assert_matches((CONV, RELU, CONV, RELU, *readout, Dense(), RELU, Dense()), X)
