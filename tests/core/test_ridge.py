import numpy as np
import pytest
from core.cases import fit, wavy
from numpy.testing import assert_allclose

import tangentkit as tk
from tangentkit._linalg.ridge import RidgeSystem

DEEP, LINEAR = tk.MLP(bias_std=0.5), tk.MLP(hidden_layers=0)


def naive(kernel, X, Y, weights, alpha, centre, Z):
    """Weighted least squares of least norm, on unmerged rows."""
    K, cross, roots = kernel(X), kernel(Z, X), np.sqrt(weights)[:, None]
    shares = centre * weights / weights.sum()
    centring = np.eye(len(X)) - shares
    system = roots * (centring @ K @ centring.T) * roots.T + alpha * np.eye(len(X))
    solved = np.linalg.pinv(system, rcond=1e-11, hermitian=True) @ (roots * (centring @ Y))
    return (cross - shares @ K) @ centring.T @ (roots * solved) + shares @ Y


def naive_loo(kernel, X, Y, weights, alpha, centre):
    others = [(row != X).any(axis=1) for row in X]
    return np.vstack(
        [
            naive(kernel, X[kept], Y[kept], weights[kept], alpha, centre, row[None])
            for row, kept in zip(X, others, strict=True)
        ]
    )


def awkward():
    """Conflicting copies, a zero row, parallel rows, and a row alone in its direction."""
    X, Y = wavy(16)
    X[:, 3] = 0
    X[1], X[2], X[3], X[4], X[5, 3] = X[0], X[0], 0, 2 * X[6], 1
    return X, Y, np.random.default_rng(1).uniform(0.2, 3, len(X))


@pytest.mark.parametrize("centre", [False, True])
@pytest.mark.parametrize("alpha", [0.0, 0.3])
@pytest.mark.parametrize("model", [DEEP, LINEAR, tk.TwoLayer()], ids=["deep", "linear", "two"])
def test_predictions_and_leave_one_out_match_refits(model, alpha, centre):
    (X, Y, weights), Z = awkward(), wavy(5, seed=2)[0]
    result = fit(X, Y, weights, model=model, alpha=alpha, centre=centre)
    problem = model.ntk(), X, Y, weights, alpha, centre
    assert_allclose(result.blend.predict(Z), naive(*problem, Z), atol=1e-8)
    assert_allclose(result.loo, naive_loo(*problem), atol=1e-8)


@pytest.mark.parametrize("centre", [False, True])
def test_the_path_matches_refits(centre):
    (X, Y), weights, alphas = wavy(12), np.arange(1.0, 13), np.array([1e-6, 0.1, 1e3])
    path = RidgeSystem(DEEP.nngp()(X), Y, weights, centre).loo_path(alphas)
    for loo, alpha in zip(path, alphas, strict=True):
        assert_allclose(loo, naive_loo(DEEP.nngp(), X, Y, weights, alpha, centre), atol=1e-8)


def test_no_ridge_is_the_limit_of_training():
    (X, Y), Z = wavy(30), wavy(5, seed=2)[0]
    X[0] *= 1e-9
    expected = tk.analyze(tk.TwoLayer(), X).predict(Y, Z, initial="zero").mean
    blend = fit(X, Y, model=tk.TwoLayer(), alpha=0.0, centre=False).blend
    assert_allclose(blend.predict(Z), expected, rtol=1e-8)


def test_a_given_ridge_needs_no_eigendecomposition(monkeypatch):
    monkeypatch.delattr(RidgeSystem, "loo_path")
    assert fit(*wavy(20), model=DEEP, alpha=0.25).blend.members[0].alpha == 0.25


@pytest.mark.parametrize(("model", "alpha"), [(DEEP, 0.1), (LINEAR, 1e-5), (LINEAR, 0.0)])
def test_float32_is_close_even_where_it_cannot_factorise(model, alpha):
    X, Y = wavy(80)
    double = fit(X, 1e60 * Y, model=model, alpha=alpha)
    single = fit(X, 1e60 * Y, model=model, alpha=alpha, dtype=np.dtype("float32"))
    assert_allclose(single.loo, double.loo, atol=1e57)
    assert_allclose(single.blend.predict(X), double.blend.predict(X), atol=1e57)


def test_the_memory_budget_is_kept():
    X, Y = wavy(200)
    with pytest.raises(MemoryError, match=r"200 distinct rows needs 320 kB, but max_bytes is 100"):
        fit(X, Y, max_bytes=1e5, solver=tk.Exact())
    blend = fit(X, Y, max_bytes=4e5).blend
    assert_allclose(blend.predict(X, max_bytes=1e5), blend.predict(X))
