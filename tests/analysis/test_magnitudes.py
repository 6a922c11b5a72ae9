"""At any scale, an answer is right or refused."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tangentkit as tk
from tangentkit.layers import Dense, Relu

X, Z = np.split(np.random.default_rng(0).normal(size=(102, 5)), [100])
Y = np.sin(X[:, 0]) + X[:, 1]
BUDGETS = [None, 5e5]


def answers(size, unit, max_bytes):
    """Return results that a homogeneous network gives alike in any units."""
    a, y, time = tk.analyze(tk.MLP(), size * X, max_bytes=max_bytes), unit * Y, 0.1 / size / size
    assert a.matrix_free == bool(max_bytes)
    flow, random = a.flow(y, [time], "zero"), a.flow(size * Y, [time])
    complexity = a.complexity(y, "zero")
    end, early = a.predict(y, size * Z), a.predict(y, size * Z, time=time)
    return np.r_[
        np.r_[flow.mse / unit, end.mean, end.error, early.mean, early.error] / unit,
        np.r_[flow.weight_movement, complexity.value, complexity.error] * size / unit,
        np.r_[random.mse / size, random.error / size, end.std, early.std] / size,
    ]


@pytest.mark.parametrize("max_bytes", BUDGETS)
def test_units_do_not_matter(max_bytes):
    expected = answers(1, 1, max_bytes)
    for size, unit in [(1e-140, 1), (1e-140, 1e-145), (1e140, 1e149)]:
        assert_allclose(answers(size, unit, max_bytes), expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("max_bytes", BUDGETS)
@pytest.mark.parametrize(
    ("model", "size", "unit", "words"),
    [
        (tk.MLP(), 1e-200, 1, "kernel underflows"),
        (tk.MLP(), 1e-158, 1, "kernel underflows"),
        (tk.MLP(), np.c_[[1e-170] + [1] * 99], 1, "kernel underflows"),
        (tk.MLP(output_scale=1e-200), 1, 1, "kernel underflows"),
        (tk.Sequential([Dense(), Relu()] * 1060, Dense()), 1, 1, "kernel underflows"),
        (tk.MLP(), 1e153, 1, "kernel overflows"),
        (tk.MLP(), 1e-100, 1e140, "solution overflows"),
        (tk.MLP(), 1e100, 1e-140, "solution underflows"),
    ],
)
def test_what_float64_cannot_hold_is_refused(model, size, unit, words, max_bytes):
    a, y = tk.analyze(model, size * X, max_bytes=max_bytes), unit * Y
    for ask in (lambda: a.flow(y, [1]), lambda: a.complexity(y), lambda: a.predict(y, Z)):
        with pytest.raises(ValueError, match=words):
            ask()


def test_tiny_labels_have_a_spectrum_but_no_square():
    a = tk.analyze(tk.MLP(), X)
    assert_allclose(a.spectrum(1e-200 * Y).shares, a.spectrum(Y).shares, atol=1e-14)
    with pytest.raises(ValueError, match="too small to square"):
        a.complexity(1e-200 * Y, "zero")


@pytest.mark.parametrize("lengths", [[1, 1e9, 1], [1e-9, 1, 1], [1e20, 1e-10, 1e40]], ids=str)
def test_rows_of_very_different_lengths(lengths):
    rows, y, ntk = X[:8] * np.c_[lengths + [1] * 5], Y[:8], tk.MLP().ntk()
    a = tk.analyze(tk.MLP(), rows)
    with mp.workdps(200):
        values, vectors = mp.eigsy(mp.matrix(ntk(rows).tolist()))
        assert_allclose(a.eigenvalues[::-1], np.array(list(values), float), rtol=1e-9)
        for time in (1e-19, 1, 1e25):
            left = vectors * mp.diag([mp.exp(-time * v) for v in values]) * vectors.T
            gain = vectors * mp.diag([-mp.expm1(-time * v) / v for v in values]) * vectors.T
            mse = float(mp.norm(left * mp.matrix(y)) ** 2 / 8)
            mean = np.array(list(mp.matrix(ntk(Z, rows).tolist()) * gain * mp.matrix(y)), float)
            assert_allclose(a.flow(y, [time], "zero").mse, mse, atol=1e-10)
            assert_allclose(a.predict(y, Z, time=time).mean, mean, rtol=1e-7, atol=1e-10)


def test_a_long_row_among_repeats_and_zeros():
    rows, y = X[:8] * np.c_[[1, 1e9] + [1] * 6], Y[:8]
    expected = tk.analyze(tk.MLP(), rows).predict(y, Z).mean
    a, y = tk.analyze(tk.MLP(), np.vstack([0 * X[:1], rows, rows[:2]])), np.r_[0, y, y[:2]]
    assert np.count_nonzero(a.eigenvalues) == 8
    assert a.flow(y, [1e6], "zero").mse[0] < 1e-12
    assert_allclose(a.predict(y, Z, time=1e6).mean, expected, rtol=1e-6)


@pytest.mark.parametrize(("n", "max_bytes"), [(1001, None), (100, 5e5)])
def test_a_long_row_among_many_is_refused_once_it_matters(n, max_bytes):
    rows = np.random.default_rng(0).normal(size=(n, 5))
    rows[0] *= 1e9
    a, y = tk.analyze(tk.MLP(), rows, max_bytes=max_bytes), np.ones(n)
    assert_allclose(a.flow(y, [1e-15], "zero").mse, 1 - 1 / n, rtol=1e-6)
    for ask in (lambda: a.flow(y, [1]), lambda: a.predict(y, Z, time=1)):
        with pytest.raises(ValueError, match="differ too much in length"):
            ask()


@pytest.mark.parametrize("size", [1e-200, 1e-160])
def test_a_curve_of_eigenvalues_that_underflow_is_refused(size):
    with pytest.raises(ValueError, match="kernel underflows"):
        tk.lambda_min_curve(size * X, model=tk.MLP(), unit_rows=False)
