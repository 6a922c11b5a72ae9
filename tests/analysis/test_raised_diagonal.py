"""Under dropout, kernel(X) has a raised diagonal, and kernel(X, Z) never has."""

import numpy as np
import pytest
from analysis.by_the_book import expected_curve, sphere
from numpy.testing import assert_allclose

import tangentkit as tk

N = 150
X, Y = sphere(N, 8), np.random.default_rng(0).standard_normal(N)
X[1] = X[0]  # Their labels differ, yet do not conflict.
each_way = pytest.mark.parametrize("budget", [None, 1.25e6])


class Raised(tk.Kernel):
    def __init__(self, gamma):
        self.gamma = gamma

    def _prepare(self, X, dtype):
        return (X.astype(dtype),)

    def _block(self, left, right, dtype):
        block = np.exp(self.gamma * (left[0] @ right[0].T - 1))
        return block + np.eye(len(block)) / 2 if right is left else block

    def _diagonal(self, prepared):
        return np.full(len(prepared[0]), 1.5)


class WithDropout(tk.MLP):
    def ntk(self, device=None):
        return Raised(2.0)

    def nngp(self, device=None):
        return Raised(1.0)


H_CROSS, K_CROSS = (np.exp(gamma * (X @ X.T - 1)) for gamma in (2.0, 1.0))
H, K = H_CROSS + np.eye(N) / 2, K_CROSS + np.eye(N) / 2


@each_way
def test_the_expected_curve(budget):
    a = tk.analyze(WithDropout(), X, max_bytes=budget)
    assert a.matrix_free == bool(budget)
    curve = a.forecast(Y, 0.01, [0, 30])
    assert_allclose(curve.mse, expected_curve(H, K, Y, 0.01, [0, 30]), rtol=0.03)


@each_way
def test_predictions_at_the_training_rows(budget):
    A = H_CROSS @ np.linalg.inv(H)
    found = tk.analyze(WithDropout(), X, max_bytes=budget).predict(Y, X)
    assert_allclose(found.mean, A @ Y, atol=1e-6)
    assert_allclose(found.std**2, np.diag(K - 2 * A @ K_CROSS + A @ K @ A.T), atol=1e-6)


@each_way
def test_covariances(budget):
    a, A = (
        tk.analyze(WithDropout(), X, max_bytes=budget),
        H_CROSS[:4] @ np.linalg.inv(H + np.eye(N)),
    )
    spread = K[:4, :4] - A @ K_CROSS[:, :4] - K_CROSS[:4] @ A.T + A @ K @ A.T
    assert_allclose(a.predict(Y, X[:4], alpha=1, covariance=True).covariance, spread, atol=1e-6)
    posterior = H[:4, :4] - A @ H_CROSS[:, :4]
    assert_allclose(a.posterior(Y, X[:4], 1, covariance=True).covariance, posterior, atol=1e-6)
