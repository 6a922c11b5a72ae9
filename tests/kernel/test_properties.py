"""What holds for every kernel and any rows."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from kernel.references import MODELS, error

import tangentkit as tk

examples = settings(max_examples=60, deadline=None, derandomize=True, database=None)
entries = st.floats(-1e6, 1e6).map(lambda value: value if abs(value) > 1e-30 else 0.0)
rows = arrays(float, st.tuples(st.integers(1, 24), st.integers(1, 5)), elements=entries)


def kernels_of(models):
    return st.sampled_from([kernel for model in models for kernel in (model.ntk(), model.nngp())])


@examples
@given(kernels_of(MODELS), rows)
def test_positive_semi_definite(kernel, X):
    scales = np.sqrt(kernel.diag(X))
    scales[scales == 0] = 1
    assert np.linalg.eigvalsh(kernel(X) / np.outer(scales, scales))[0] > -1e-13


@examples
@given(kernels_of([tk.TwoLayer(), tk.MLP(hidden_layers=3)]), rows, st.floats(1e-50, 1e50))
def test_homogeneous_without_a_bias(kernel, X, factor):
    diagonal = kernel.diag(X)
    assert error(kernel(factor * X, X) / factor, kernel(X), diagonal, diagonal) < 1e-14


@examples
@given(kernels_of(MODELS), rows, st.integers(0, 1000))
def test_the_order_of_rows_and_features_does_not_matter(kernel, X, seed):
    order, features = map(np.random.default_rng(seed).permutation, X.shape)
    shuffled, diagonal = kernel(X[order][:, features]), kernel.diag(X)[order]
    assert error(shuffled, kernel(X)[order][:, order], diagonal, diagonal) < 1e-14
