"""Kernel ridge by conjugate gradients, against a direct solve of the bordered system."""

import warnings

import numpy as np
import pytest
from harness import peak_bytes
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

import tangentkit as tk
from tangentkit._kernels.backend import Backend
from tangentkit._kernels.fused.relu import ReluKernel
from tangentkit._kernels.operator import KernelOperator
from tangentkit._linalg.conjugate_gradients import conjugate_gradients
from tangentkit._solvers.cg import solve_iteratively

KERNEL = tk.MLP(hidden_layers=2).ntk()


def problem(n=300, d=8, seed=0, noise=0.1):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    Y = np.c_[np.sin(X[:, 0]) + 3, X[:, -1] ** 2] + noise * rng.standard_normal((n, 2))
    return X, Y, rng.uniform(0.2, 3, n)


def solve(X, Y, weights, alpha=0.1, *, store=None, **options):
    options = {"centre": True, "dtype": "float64", "tol": 1e-9, "max_bytes": 1e8} | options
    return solve_iteratively(Backend(store), KERNEL, X, Y, weights, alpha, **options)


def predict(solution, X, Z):
    return KERNEL(Z, X) @ solution.coefficients + solution.intercept


def directly(X, Y, weights, alpha, centre, Z):
    n = len(X)
    system = np.block([[KERNEL(X) + np.diag(alpha / weights), np.ones((n, 1))], [np.ones(n), 0]])
    size = n + centre
    solved = np.linalg.solve(system[:size, :size], np.pad(Y, ((0, 1), (0, 0)))[:size])
    return KERNEL(Z, X) @ solved[:n] + solved[n:].sum(axis=0)


def true_residual(solution, X, Y, weights, alpha):
    roots = np.sqrt(weights)[:, None]
    gaps = roots * (Y - predict(solution, X, X)) - alpha * solution.coefficients / roots
    targets = roots * (Y - np.average(Y, axis=0, weights=weights))
    return (np.linalg.norm(gaps, axis=0) / np.linalg.norm(targets, axis=0)).max()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 200), st.integers(1, 9), st.sampled_from([1e-3, 1, 1e4]), st.booleans())
def test_it_matches_a_direct_solve(n, d, alpha, centre):
    (X, Y, weights), Z = problem(n, d), problem(20, d, seed=1)[0]
    solution = solve(X, Y, weights, alpha, centre=centre)
    expected = directly(X, Y, weights, alpha, centre, Z)
    np.testing.assert_allclose(predict(solution, X, Z), expected, atol=1e-6)


@pytest.mark.parametrize(("dtype", "tol"), [("float64", 1e-6), ("float32", 1e-3)])
@pytest.mark.parametrize("size", [1e-200, 1, 1e200])
def test_the_residual_is_the_true_one_for_targets_of_any_size(dtype, tol, size):
    X, Y, weights = problem()
    solution = solve(X, size * Y, weights, dtype=dtype, tol=tol)
    solution.coefficients[:] /= size
    solution.intercept[:] /= size
    assert solution.residual <= tol
    assert solution.residual == pytest.approx(true_residual(solution, X, Y, weights, 0.1), rel=0.02)


def test_the_preconditioner_saves_most_iterations():
    X, Y, _ = problem(900)
    matrix = KERNEL(X) + 0.1 * np.eye(900)
    plain = conjugate_gradients(matrix.__matmul__, Y, 1e-6)
    np.testing.assert_allclose(matrix @ plain.solution, Y, atol=1e-4)
    assert solve(X, Y, np.ones(900), centre=False, tol=1e-6).iterations < plain.iterations / 3


def test_outputs_help_each_other_even_when_some_repeat():
    X, _, weights = problem(500, 3)
    Y = np.c_[np.eye(4)[np.digitize(X[:, 0], [-1, 0, 1])], X, X[:, 0] + 1e-7 * weights, 0 * weights]
    solution = solve(X, Y, weights)
    expected = directly(X, Y, weights, 0.1, True, X)
    np.testing.assert_allclose(predict(solution, X, X), expected, atol=1e-6)
    assert solution.iterations < solve(X, Y[:, :1], weights).iterations


@pytest.mark.parametrize("centre", [False, True])
@pytest.mark.parametrize("noise", [0, 1])
def test_held_out_rows_are_predicted_by_a_fit_without_them(centre, noise):
    X, Y, weights = problem(500, 4, noise=noise)
    held, rest = np.arange(499, 0, -5), np.arange(500) % 5 != 4
    solution = solve(X, Y, weights, centre=centre, held_out=held)
    expected = directly(X[rest], Y[rest], weights[rest], 0.1, centre, X[held])
    gaps = np.linalg.norm(solution.held_out_predictions - expected, axis=0)
    assert (gaps < 0.1 * np.linalg.norm(Y[held] - expected, axis=0)).all()
    whole = directly(X, Y, weights, 0.1, centre, X)
    np.testing.assert_allclose(predict(solution, X, X), whole, atol=1e-6)


def test_rows_of_no_weight_change_nothing():
    X, Y, weights = problem()
    weights[:50] = 0
    expected = directly(X[50:], Y[50:], weights[50:], 0.1, True, X)
    np.testing.assert_allclose(predict(solve(X, Y, weights), X, X), expected, atol=1e-6)


def test_a_constant_target_is_exact():
    X, _, weights = problem()
    solution = solve(X, np.full((300, 1), 0.1), weights, held_out=np.arange(9))
    assert (solution.iterations, solution.residual, solution.intercept[0]) == (0, 0, 0.1)
    assert (solution.held_out_predictions == 0.1).all()


def test_no_ridge_interpolates():
    X, Y, weights = problem()
    np.testing.assert_allclose(predict(solve(X, Y, weights, 0.0), X, X), Y, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("kind", ["duplicates", "one feature", "zeros", "one row"])
def test_a_singular_system_warns_and_does_no_worse_than_the_mean(kind, dtype):
    X, Y, weights = problem()
    X = {
        "duplicates": np.r_[X[:290], X[:10]],
        "one feature": X[:, :1],
        "zeros": 0 * X,
        "one row": X[[0] * 300],
    }[kind]
    with pytest.warns(tk.ConvergenceWarning, match="singular"):
        solution = solve(X, Y, weights, 0.0, dtype=dtype, tol=1e-4)
    assert solution.iterations < 300
    assert solution.residual <= 1
    assert solution.residual == pytest.approx(true_residual(solution, X, Y, weights, 0), rel=0.02)


def test_a_tolerance_beyond_float32_warns():
    with pytest.warns(tk.ConvergenceWarning, match='dtype="float64"'):
        assert solve(*problem(), dtype="float32", tol=1e-12).residual < 1e-4


def test_stopping_short_warns_with_the_true_residual():
    data = problem()
    with pytest.warns(tk.ConvergenceWarning, match="after 2 iterations.*max_iterations"):
        solution = solve(*data, max_iterations=2)
    assert solution.residual == pytest.approx(true_residual(solution, *data, 0.1))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("d", "max_bytes"), [(8, 3e6), (200, 4e6), (200, 2e7)])
def test_it_stays_within_its_budget(dtype, d, max_bytes):
    X, Y, weights = problem(1200, d)
    options = {"dtype": dtype, "tol": 1e-2, "held_out": np.arange(200)}
    solve(X[:520], Y[:520], weights[:520], 10, **options)  # Compiling is not working memory.
    solutions, options = [], options | {"max_bytes": max_bytes}
    with threadpool_limits(2, user_api="blas"):
        peak = peak_bytes(lambda: solutions.append(solve(X, Y, weights, 10, **options)))
    (solution,) = solutions
    assert peak <= max_bytes
    assert true_residual(solution, X, Y, weights, 10) <= 1.01e-2


def test_a_budget_too_small_says_what_is_needed():
    with pytest.raises(MemoryError, match=r"max_bytes is 1 kB.*need [\d.]+ kB"):
        solve(*problem(), max_bytes=1000)


def test_an_interrupted_solve_resumes_without_recomputing(tmp_path, monkeypatch):
    data, products = problem(600), []
    whole = solve(*data)
    multiply = KernelOperator._matmat

    def counted(operator, vectors):
        products.append(vectors)
        return multiply(operator, vectors)

    def interrupted(operator, vectors):
        if len(products) == whole.iterations - 5:
            raise KeyboardInterrupt
        return counted(operator, vectors)

    monkeypatch.setattr("tangentkit._solvers.cg._CHECKPOINT_INTERVAL", 0)
    monkeypatch.setattr(KernelOperator, "_matmat", interrupted)
    with pytest.raises(KeyboardInterrupt):
        solve(*data, store=tmp_path)
    products.clear()
    monkeypatch.setattr(KernelOperator, "_matmat", counted)
    monkeypatch.setattr(ReluKernel, "_block", lambda *_: pytest.fail("a tile was recomputed"))
    resumed = solve(*data, store=tmp_path)
    assert len(products) < whole.iterations / 2
    np.testing.assert_allclose(resumed.coefficients, whole.coefficients, atol=1e-7)
    np.testing.assert_allclose(resumed.intercept, whole.intercept, atol=1e-6)


def test_a_store_serves_other_targets_ridges_and_budgets(tmp_path):
    X, Y, weights = problem()
    solve(X, Y, weights, store=tmp_path)
    with warnings.catch_warnings(action="error"):
        solution = solve(X, -Y, weights, 2.0, store=tmp_path, max_bytes=1.5e6)
    expected = directly(X, -Y, weights, 2.0, True, X)
    np.testing.assert_allclose(predict(solution, X, X), expected, atol=1e-6)
