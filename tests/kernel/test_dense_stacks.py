"""Dense stacks' kernels, against a naive recursion in high precision."""

import pickle

import mpmath as mp
import numpy as np
import pytest
from kernel.engines import LIBRARIES, general

from tangentkit._base.errors import InputError
from tangentkit._kernels.fused.choice import kernel_of
from tangentkit._kernels.fused.relu import ReluKernel
from tangentkit._layers.activations import Activation
from tangentkit._layers.dense import Affine, PaperDense
from tangentkit.layers import (
    Abs,
    Dense,
    Elementwise,
    Erf,
    Gelu,
    LayerNorm,
    LeakyRelu,
    Relu,
    Residual,
    Silu,
    Sin,
    Tanh,
)

DENSE, BARE = Dense(1.3, 0.2), Dense(0.9)
FROZEN = PaperDense(bias_std=0.4, _trainable=False, _divided=False)
RELU, LEAKY, ABS, ERF = Relu(), LeakyRelu(0.2), Abs(), Erf()
RECTIFIED = {
    "relu": (DENSE, RELU, BARE, RELU, DENSE),
    "linear": (DENSE, BARE),
    "abs": (BARE, ABS, BARE, ABS, DENSE),
    "frozen": (FROZEN, LEAKY, DENSE, LayerNorm(), RELU, BARE),
    "nested": (BARE, Residual(RELU, DENSE, Residual(LEAKY, BARE)), LayerNorm(), ABS, DENSE),
    "no weights": (Dense(0.0, 0.5), RELU, DENSE),
}
KNOWN = RECTIFIED | {
    "erf": (FROZEN, ERF, DENSE, Residual(ERF, BARE, LayerNorm(), LEAKY, DENSE), ERF, BARE),
    "small start": (PaperDense(_init_std=0.1, bias_std=0.3), RELU, DENSE),
}
SMOOTH = {
    layer._saved_name: (DENSE, layer, DENSE, layer, DENSE, RELU, BARE)
    for layer in (Gelu(), Sin(), Tanh(), Silu())
}
ALL = KNOWN | SMOOTH


def naive_dual(layer, q, r, c):
    if layer == ERF:
        product = (1 + 2 * q) * (1 + 2 * r)
        return 2 / mp.pi * mp.asin(2 * c / mp.sqrt(product)), 4 / mp.pi / mp.sqrt(
            product - 4 * c**2
        )
    sine = mp.sqrt(max(q * r - c**2, 0))
    opening, bend = mp.pi - mp.atan2(sine, c), (1 - mp.mpf(layer._slope)) ** 2 / (2 * mp.pi)
    return layer._slope * c + bend * (sine + opening * c), layer._slope + bend * opening


def naive_steps(layers, state):
    for layer in layers:
        q, r, c, t = state
        if isinstance(layer, Affine):
            gain, bias = mp.mpf(layer.weight_std) ** 2, mp.mpf(layer.bias_std) ** 2
            carried = gain * mp.mpf(layer._init_std) ** 2
            own = layer._trainable * (gain * c + bias)
            state = [*(carried * x + bias for x in (q, r, c)), carried * t + own]
        elif isinstance(layer, Activation):
            value, slope = naive_dual(layer, q, r, c)
            state = [naive_dual(layer, q, q, q)[0], naive_dual(layer, r, r, r)[0], value, t * slope]
        elif isinstance(layer, LayerNorm):
            a, b = q + 1e-12, r + 1e-12
            state = [q / a, r / b, c / mp.sqrt(a * b), t / mp.sqrt(a * b)]
        elif isinstance(layer, Residual):
            state = [x + y for x, y in zip(state, naive_steps(layer.layers, state), strict=True)]
    return state


def naive(layers, X, tangent):
    fan_in = 1 if FROZEN in layers else X.shape[1]

    def entry(x, z):
        products = [mp.fdot(u.tolist(), v.tolist()) / fan_in for u, v in ((x, x), (z, z), (x, z))]
        return float(naive_steps(layers, [*products, 0])[3 if tangent else 2])

    with mp.workdps(50):
        return np.array([[entry(x, z) for z in X] for x in X])


def rows(n):
    return np.random.default_rng(0).standard_normal((n, 5))


def assert_close(found, expected, tolerance):
    assert np.abs(found - expected).max() <= tolerance * np.abs(expected).max()


def assert_every_engine_matches(layers, X, tangent, tolerance):
    expected = naive(layers, X, tangent)
    for library in LIBRARIES:
        assert_close(general(layers, X, X, library)[tangent], expected, tolerance)
    assert_close(kernel_of(layers, tangent, "")(X), expected, tolerance)


@pytest.mark.parametrize("name", KNOWN)
@pytest.mark.parametrize("tangent", [True, False])
def test_kernels_match_the_naive_recursion(name, tangent):
    X = np.vstack([rows(4), np.zeros(5), -rows(1), 3 * rows(1)])
    assert_every_engine_matches(KNOWN[name], X, tangent, 1e-12)


@pytest.mark.parametrize("name", RECTIFIED)
def test_near_duplicates_keep_their_digits(name):
    X = rows(1) + rows(5) * np.array([0, 1e-12, 1e-9, 1e-7, 1e-4])[:, None]
    assert_every_engine_matches(KNOWN[name], X, True, 1e-13)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("scale", [1e-3, 1, 1e4])
def test_every_route_to_an_entry_agrees(name, scale, small_tiles):
    X, kernel = scale * np.vstack([rows(36), np.zeros(5)]), kernel_of(ALL[name], True, name)
    K = kernel(X)
    np.testing.assert_allclose(np.diag(K), kernel.diag(X), rtol=1e-12)
    np.testing.assert_allclose(np.diag(kernel(X, X[::-1].copy())[:, ::-1]), np.diag(K), rtol=1e-12)
    assert_close(kernel(X[:20], X[5:]), K[:20, 5:], 1e-12)
    assert_close(kernel(X, dtype="float32"), K, 1e-5)
    assert np.linalg.eigvalsh(K)[0] >= -1e-12 * K.max()


@pytest.mark.parametrize("name", ["erf", "nested"])
def test_many_strips_and_none(name):
    X, kernel = rows(200), kernel_of(ALL[name], True, name)
    assert_close(kernel(X, X.copy())[-7:], kernel(X[-7:], X), 1e-13)
    assert kernel(X[:0], X).shape == kernel(X, X[:0]).T.shape == (0, 200)
    assert pickle.loads(pickle.dumps(kernel)) == kernel


def test_an_own_function_matches_the_built_in_one():
    own, known = (
        kernel_of((DENSE, activation, DENSE, activation, BARE), True, "")(rows(100))
        for activation in (Elementwise(np.tanh), Tanh())
    )
    assert_close(own, known, 1e-6)


def test_plain_relu_stacks_take_the_fastest_route():
    assert isinstance(kernel_of(ALL["relu"], True, ""), ReluKernel)


@pytest.mark.parametrize("name", ["relu", "abs", "nested", "erf", "gelu", "sin"])
def test_overflow_says_so(name):
    with pytest.raises(InputError, match="overflows float64 at row 1"):
        kernel_of(ALL[name], True, name)(rows(2) * [[1], [1e200]])
