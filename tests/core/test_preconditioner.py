from functools import partial

import numpy as np
import pytest

import tangentkit as tk
from tangentkit._kernels.backend import Backend
from tangentkit._linalg.conjugate_gradients import conjugate_gradients
from tangentkit._solvers.preconditioner import nystrom


@pytest.mark.parametrize(
    ("features", "scale", "held_in"),
    [(30, 1, np.float32), (30, 1e30, np.float64), (2, 1, np.float64)],
)
def test_float32_is_used_only_where_it_costs_no_accuracy(features, scale, held_in):
    X = scale * np.random.default_rng(0).normal(size=(800, features))
    kernel, alpha, targets = tk.MLP().ntk(), 1e-3 * scale**2, np.sin(X / scale)[:, :2]
    options = {"rank": 500, "centre": False, "dtype": np.dtype(float), "max_bytes": 1e9}
    preconditioner = nystrom(
        partial(Backend().columns, kernel, X), kernel, X, np.ones(800), alpha, **options
    )
    assert preconditioner._factor.dtype == held_in
    matrix = kernel(X) + alpha * np.eye(800)
    solve = conjugate_gradients(lambda vectors: matrix @ vectors, targets, 1e-11, preconditioner)
    np.testing.assert_allclose(matrix @ solve.solution, targets, atol=1e-9)
    assert solve.iterations < 60
