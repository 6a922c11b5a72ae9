"""A ReLU network with no bias is homogeneous, so the units of X and y must not matter."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tangentkit as tk

X, Z = np.split(np.random.default_rng(0).normal(size=(64, 5)), [60])
Y = np.sin(X[:, 0]) + X[:, 1]
SOLVERS = ["exact", "cg", tk.Nystrom(30)]


def answers(size, unit=1.0, alpha=0.01, **options):
    alpha = alpha if alpha == "auto" else alpha * size * size
    model = tk.NTKRegressor(tk.MLP(), alpha=alpha, preprocess=None, **options)
    return np.r_[model.fit(size * X, unit * Y).predict(size * Z) / unit, model.loo_score_]


@pytest.mark.parametrize("size", [1e-140, 1e-25, 1e80, 1e140])
def test_nystrom_solves_its_normal_equations_in_any_units(size):
    model = tk.NTKRegressor(tk.MLP(), alpha=0.01 * size**2, preprocess=None, solver=tk.Nystrom(9))
    found, ntk = model.fit(size * X, Y).predict(size * Z), tk.MLP().ntk()
    centres = model._blend.X / size
    block = ntk(X, centres)
    coefficients = np.linalg.solve(block.T @ block + 0.01 * ntk(centres), block.T @ Y)
    assert_allclose(found, ntk(Z, centres) @ coefficients, rtol=1e-8)


@pytest.mark.parametrize("solver", ["exact", "cg"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("alpha", [0, 0.01, "auto"])
def test_units_do_not_matter(solver, dtype, alpha):
    expected = answers(1, alpha=alpha)
    for size, unit in [(1e-140, 1), (1e-25, 1), (1e-20, 1e100), (1, 1e-200), (1e25, 1), (1e140, 1)]:
        found = answers(size, unit, alpha, solver=solver, dtype=dtype)
        assert_allclose(found, expected, atol=0.03 if dtype == "float32" else 1e-4)


@pytest.mark.parametrize("solver", SOLVERS, ids=str)
@pytest.mark.parametrize("alpha", [0, 0.01, "auto"])
@pytest.mark.parametrize(
    ("size", "unit", "words"),
    [
        (1e-200, 1, "kernel underflows"),
        (1e-158, 1, "kernel underflows"),
        (1e152, 1, "kernel overflows"),
        (1e-100, 1e140, "solution overflows"),
        (1e100, 1e-200, "solution underflows"),
    ],
)
def test_what_float64_cannot_hold_is_refused(solver, alpha, size, unit, words):
    with pytest.raises(ValueError, match=words):
        answers(size, unit, alpha, solver=solver)


@pytest.mark.parametrize(
    "options",
    [{}, {"model": tk.MLP()}, {"model": tk.MLP(), "alpha": 0.1, "solver": tk.Nystrom(9)}],
    ids=str,
)
def test_a_row_that_would_drown_the_rest_is_refused(options):
    spoilt = X.copy()
    spoilt[7, 0] = -1e20
    with pytest.raises(ValueError, match="longest row"):
        tk.NTKRegressor(preprocess=None, **options).fit(spoilt, Y)
