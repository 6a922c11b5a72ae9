"""Ridges, covariances, several times and the posterior, with the matrix and without."""

import pickle
from functools import cache

import numpy as np
import pytest
from analysis.by_the_book import descend, sphere
from numpy.testing import assert_allclose
from scipy.linalg import expm
from sklearn.gaussian_process import GaussianProcessRegressor

import tangentkit as tk

N, BUDGET, ALPHA = 150, 1.25e6, 0.3
MODEL = tk.MLP(hidden_layers=1, bias_std=0.3)
X, TESTS = sphere(N, 4), sphere(5, 4, seed=1)
Y = X[:, :2] + 0.3 * np.random.default_rng(2).standard_normal((N, 2))
H, CROSS = MODEL.ntk()(X), MODEL.ntk()(TESTS, X)
G = H + ALPHA * np.eye(N)
each_way = pytest.mark.parametrize("budget", [None, BUDGET])


@cache
def analysis(budget):
    a = tk.analyze(MODEL, X, max_bytes=budget)
    assert a.matrix_free == bool(budget)
    return a


def check(found, A):
    """The prediction is A y + f₀(x) − A u(0), for each of any number of A."""
    weights = np.concatenate([-A, np.broadcast_to(np.eye(5), (*A.shape[:-1], 5))], axis=-1)
    covariance = weights @ MODEL.nngp()(np.vstack([X, TESTS])) @ weights.swapaxes(-1, -2)
    variance = np.diagonal(covariance, axis1=-2, axis2=-1)
    assert_allclose(found.mean, A @ Y, atol=1e-7, strict=True)
    assert np.all(np.abs(found.mean - A @ Y) <= found.error + 1e-11)
    assert_allclose(found.std**2, np.stack([variance] * 2, axis=-1), atol=1e-7, strict=True)
    assert_allclose(found.covariance, covariance, atol=1e-7, strict=True)
    assert (found.covariance == found.covariance.swapaxes(-1, -2)).all()


@each_way
def test_the_end_of_training(budget):
    for alpha in (ALPHA, 2.0, 0.0):
        found = analysis(budget).predict(Y, TESTS, alpha=alpha, covariance=True)
        check(found, CROSS @ np.linalg.inv(H + alpha * np.eye(N)))
        assert found.alpha == alpha


@each_way
def test_several_steps(budget):
    rate, steps = 1.8 / np.linalg.eigvalsh(G)[-1], [7, 0, 20]
    found = analysis(budget).predict(Y, TESTS, rate, steps, alpha=ALPHA, covariance=True)
    check(found, np.array([descend(G, CROSS.T, rate, step)[1].T for step in steps]))


@each_way
def test_several_times(budget):
    found = analysis(budget).predict(Y, TESTS, time=(0.1, 0.4), alpha=ALPHA, covariance=True)
    check(
        found,
        np.array([np.linalg.solve(G, CROSS.T - expm(-t * G) @ CROSS.T).T for t in (0.1, 0.4)]),
    )


@each_way
def test_a_fixed_start_has_no_covariance(budget):
    a, options = analysis(budget), {"initial": "zero", "alpha": ALPHA}
    found = a.predict(Y[:, 0], TESTS, time=[0, 0.1], covariance=True, **options)
    assert_allclose(found.covariance, np.zeros((2, 5, 5)), strict=True)
    single = a.predict(Y[:, 0], TESTS, time=0.1, **options)
    assert_allclose(found.mean, [np.zeros(5), single.mean], strict=True)
    assert single.covariance is None
    assert a.predict(Y, TESTS[:0], time=[1], covariance=True).covariance.shape == (1, 0, 0)


def test_a_covariance_of_more_rows_than_one_batch():
    tests = sphere(40, 4, seed=3)
    found, truth = (
        analysis(budget).predict(Y, tests, time=0.01, covariance=True) for budget in (BUDGET, None)
    )
    assert_allclose(found.covariance, truth.covariance, atol=1e-10)
    with pytest.raises(MemoryError, match=r"covariance of 150 predictions.*Raise max_bytes"):
        analysis(BUDGET).predict(Y, X, covariance=True)


@each_way
def test_the_posterior_is_that_of_scikit_learn(budget):
    kernel = tk.GaussianProcessKernel(MODEL.ntk())
    process = GaussianProcessRegressor(kernel, alpha=ALPHA).fit(X, Y[:, 0])
    mean, covariance = process.predict(TESTS, return_cov=True)
    found = analysis(budget).posterior(Y[:, 0], TESTS, ALPHA, covariance=True)
    assert_allclose(found.mean, mean, atol=1e-7)
    assert_allclose(found.covariance, covariance, atol=1e-7)
    assert_allclose(analysis(budget).posterior(Y[:, 0], TESTS, ALPHA).std ** 2, np.diag(covariance))


def test_auto_has_the_least_error_on_rows_that_are_left_out():
    rows, y = X[:20], Y[:20, 0]

    def error(alpha):
        others = ~np.eye(20, dtype=bool)
        fits = [np.linalg.solve(H[:20, :20][k][:, k] + alpha * np.eye(19), y[k]) for k in others]
        return sum((H[i, :20][others[i]] @ fit - y[i]) ** 2 for i, fit in enumerate(fits))

    best = min(np.logspace(2, -7, 19) * np.diag(H)[:20].mean(), key=error)
    assert tk.analyze(MODEL, rows).posterior(y, TESTS).alpha == pytest.approx(best)


def test_auto_is_the_choice_of_the_estimators():
    rows = np.arange(60) % 40  # Copies would predict one another, with no ridge at all.
    fit = tk.NTKRegressor(MODEL, preprocess=None).fit(X[rows], Y[rows])
    found = tk.analyze(MODEL, X[rows]).predict(Y[rows], TESTS, alpha="auto")
    assert found.alpha == pytest.approx(fit.alpha_)
    assert_allclose(found.mean, fit.predict(TESTS))


def test_without_the_matrix_auto_chooses_on_a_sample():
    found, truth = (analysis(budget).posterior(Y, TESTS) for budget in (BUDGET, None))
    assert 0.1 <= found.alpha / truth.alpha <= 10


@pytest.mark.parametrize("when", [{}, {"time": 1e9}])
def test_a_ridge_covers_conflicts_and_a_kernel_that_is_singular_to_rounding(when):
    model, rows = tk.MLP(activation="erf"), np.linspace(-0.3, 0.3, 40)[np.arange(50) % 40, None]
    tests, y = np.array([[3.0], [0.1]]), Y[:50, 0]
    expected = model.ntk()(tests, rows) @ np.linalg.solve(model.ntk()(rows) + 1e-4 * np.eye(50), y)
    found = tk.analyze(model, rows).predict(y, tests, alpha=1e-4, **when)
    assert_allclose(found.mean, expected, rtol=1e-8)


def test_a_network_couples_its_outputs_in_training_but_not_in_the_posterior():
    net, rows, y = MODEL.build(4, 16, 2, random_state=0), X[:8], Y[:8]
    a, everything = tk.analyze(net, rows), np.vstack([rows, TESTS])
    full = net.ntk_tensor(everything).transpose(0, 2, 1, 3).reshape(26, 26)
    residual = (y - net.predict(rows)).ravel()
    ridged = full[:16, :16] + ALPHA * np.eye(16)
    changes = [full[16:, :16] @ descend(ridged, residual, 0.01, step)[1] for step in (2, 9)]
    expected = net.predict(TESTS) + np.reshape(changes, (2, 5, 2))
    assert_allclose(a.predict(y, TESTS, 0.01, [2, 9], alpha=ALPHA).mean, expected)
    mean = net.ntk()(TESTS, rows) @ np.linalg.solve(net.ntk()(rows) + ALPHA * np.eye(8), y)
    assert_allclose(a.posterior(y, TESTS, ALPHA).mean, mean)


def test_the_ridge_lowers_the_limit_of_the_rate():
    a = analysis(None)
    with pytest.warns(tk.LearningRateWarning):
        a.predict(Y, TESTS, 0.9 * a.max_learning_rate, 3, alpha=a.lambda_max)


def test_a_prediction_pickles_with_its_covariance():
    found = analysis(None).posterior(Y, TESTS, ALPHA, covariance=True)
    again = pickle.loads(pickle.dumps(found))
    assert again.alpha == ALPHA
    assert (again.covariance == found.covariance).all()
