"""Each activation's dual, against quadrature."""

import math
from functools import partial

import numba
import numpy as np
import pytest
from kernel.engines import LIBRARIES
from scipy.special import erf, expit, ndtr

import tangentkit as tk
from tangentkit._base.errors import InputError, TangentkitWarning
from tangentkit._kernels.fused.duals import apply_dual, arctan_of_ratio, decay
from tangentkit._layers.state import GaussianPair
from tangentkit._models.presets import ACTIVATIONS
from tangentkit.layers import Abs, Elementwise, Erf, Gelu, LeakyRelu, Relu, Silu, Sin, Tanh

CORRELATIONS = (-1, -0.9999, -0.4, 0.01, 0.8, 1 - 1e-6, 1)
TOLERANCES = {
    Relu(): 1e-11,
    LeakyRelu(0.2): 1e-11,
    Abs(): 1e-11,
    Erf(): 1e-9,
    Gelu(): 1e-9,
    Tanh(): 1e-6,
    Silu(): 1e-6,
}
NODES, WEIGHTS = np.polynomial.legendre.leggauss(12)


def normal_rule(centres, finest):
    """Return nodes and weights for a standard normal, in panels that shrink to each centre."""
    steps = np.geomspace(finest, 1, 2 + int(-1.2 * math.log(finest)))
    edges = centres[:, None] + np.r_[-steps, 0, steps]
    edges = np.sort(np.hstack([edges.clip(-9, 9), np.tile(np.arange(-9, 10), (len(edges), 1))]))
    half = np.diff(edges)[..., None] / 2
    z = edges[:, :-1, None] + half * (1 + NODES)
    weights = half * WEIGHTS * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    return z.reshape(len(z), -1), weights.reshape(len(z), -1)


def expectation(f, q, r, rho):
    finest, rest = 0.1 / math.sqrt(max(q, r, 1)), math.sqrt((1 - rho) * (1 + rho))
    (z,), (weights,) = normal_rule(np.zeros(1), min(finest, rest or 1))
    inner = f(math.sqrt(r) * rho * z)
    if rest:
        w, inner_weights = normal_rule(-rho * z / rest, finest)
        inner = (f(math.sqrt(r) * (rho * z[:, None] + rest * w)) * inner_weights).sum(axis=1)
    return weights @ (f(math.sqrt(q) * z) * inner)


def transformed(activation, q, r, correlations=CORRELATIONS):
    ones = np.ones(len(correlations))
    covariance, tangent = math.sqrt(q * r) * np.array(correlations, float), 2 * ones
    pair = covariance.copy(), q * ones, r * ones
    apply_dual(activation, q * ones, r * ones, covariance, tangent)
    agreement = 1e-7 if isinstance(activation, Elementwise) else 1e-9
    for library in LIBRARIES:  # The layer's own rule gives the same.
        plain = activation._expectations(GaussianPair(*map(library.asarray, pair)))
        for found, fused in zip(plain, (covariance, tangent / 2), strict=True):
            assert np.abs(np.asarray(found) - fused).max() <= agreement * np.abs(fused).max()
    return covariance, tangent / 2


def assert_matches_quadrature(activation, q, r, tolerance):
    for found, of in zip(
        transformed(activation, q, r), (activation._function, activation._derivative), strict=True
    ):
        expected = [expectation(of, q, r, rho) for rho in CORRELATIONS]
        assert np.abs(found - expected).max() <= tolerance * np.abs(expected).max()


@pytest.mark.parametrize("activation", TOLERANCES, ids=repr)
@pytest.mark.parametrize(("q", "r"), [(1e-12, 1e-9), (0.7, 2.0), (30, 0.01), (1e6, 3e6), (1e9, 1)])
def test_duals_match_quadrature(activation, q, r):
    assert_matches_quadrature(activation, q, r, TOLERANCES[activation])


@pytest.mark.parametrize(("q", "r"), [(1e-12, 1e-9), (0.7, 2.0), (6, 5)])
def test_sine_matches_quadrature(q, r):
    assert_matches_quadrature(Sin(), q, r, 1e-11)


@pytest.mark.parametrize(
    ("kind", "slope"),
    [("erf", 4 / math.pi), ("gelu", 0.25), ("sin", 1), ("tanh", 1), ("silu", 0.25)],
)
def test_zero_variance(kind, slope):
    assert transformed(ACTIVATIONS[kind], 0, 0, (1,))[0].tolist() == [0]
    assert transformed(ACTIVATIONS[kind], 0, 0, (1,))[1] == pytest.approx([slope], rel=1e-6)


def test_sine_of_a_wide_input():
    values, slopes = transformed(Sin(), 1e6, 1e6, (-1, 0.5, 1))
    assert (values.tolist(), slopes.tolist()) == ([-0.5, 0, 0.5], [0.5, 0, 0.5])


@pytest.mark.parametrize(
    ("name", "mean_square"), [("relu", 0.5), ("erf", 2 / math.pi * math.asin(2 / 3))]
)
def test_an_mlp_divides_by_the_mean_square(name, mean_square):
    top = tk.MLP(hidden_layers=1, activation=name)._layers()[-1]
    assert top.weight_std**-2 == pytest.approx(mean_square, 1e-14)


def test_elementary_functions_keep_their_digits():
    x = np.geomspace(1e-20, 1e20, 2001)
    both = numba.njit(lambda y: (arctan_of_ratio(-y, 1.0), *decay(y)))
    angle, remaining, lost = np.array([both(y) for y in x]).T
    np.testing.assert_allclose(angle, -np.arctan(x), rtol=1e-15)
    np.testing.assert_allclose(remaining, np.exp(-x), rtol=1e-13, atol=1e-300)
    np.testing.assert_allclose(lost, -np.expm1(-x), rtol=1e-15)


@pytest.mark.parametrize(
    ("function", "derivative"),
    [(np.tanh, None), (partial(np.logaddexp, 0), expit), (np.cos, None), (np.square, None)],
)
@pytest.mark.parametrize(("q", "r"), [(0, 1), (1e-6, 1e-4), (0.7, 2.0), (6, 0.1)])
def test_own_functions_match_quadrature(function, derivative, q, r):
    if q == 0 and function in (np.cos, np.square):
        q = 0.01  # They and their slopes vanish, which leaves no scale for the error.
    assert_matches_quadrature(Elementwise(function, derivative), q, r, 1e-6)


@pytest.mark.parametrize(("kind", "function"), [("erf", erf), ("gelu", lambda x: x * ndtr(x))])
def test_own_functions_match_closed_forms(kind, function):
    own = transformed(Elementwise(function), 1.5, 3)
    np.testing.assert_allclose(own, transformed(ACTIVATIONS[kind], 1.5, 3), atol=1e-8)


@pytest.mark.parametrize(
    ("function", "known", "q"),
    [(np.abs, Abs(), 1), (np.tanh, Tanh(), 60)],
)
def test_a_warning_bounds_the_error(function, known, q):
    with pytest.warns(TangentkitWarning, match="accurate to") as caught:
        own = transformed(Elementwise(function), q, q)
    bound = max(float(str(w.message).split("accurate to ")[1].split(",")[0]) for w in caught)
    for found, expected in zip(own, transformed(known, q, q), strict=True):
        assert np.abs(found - expected).max() <= bound * expected.max()


@pytest.mark.filterwarnings("ignore::tangentkit._base.errors.TangentkitWarning")
@pytest.mark.parametrize(
    ("function", "q", "message"),
    [
        (np.tanh, 1e6, "could be wrong by"),
        (np.sin, 1e4, "could be wrong by"),
        (lambda x: np.log(x + 5), 1, "must be finite"),
    ],
)
def test_unusable_functions_are_refused(function, q, message):
    with pytest.raises(InputError, match=message):
        transformed(Elementwise(function), q, q)
