import pickle

import numpy as np
import pytest
from analysis.by_the_book import sphere
from numpy.testing import assert_allclose

import tangentkit as tk

POINTS = sphere(160, 6)
K = np.exp(POINTS @ POINTS.T) + np.eye(160) / 10
KERNEL, Y = tk.Precomputed(K), POINTS[:150, 0]


@pytest.mark.parametrize("form", [list, np.array, np.uint8, lambda rows: np.c_[rows] * 1.0])
def test_rows_of_any_form_read_the_matrix(form):
    assert (KERNEL(form([5, 2, 5]), range(3)) == K[[5, 2, 5], :3]).all()
    assert (KERNEL.diag(form([5, 2])) == K.diagonal()[[5, 2]]).all()
    a = tk.analyze(KERNEL, form([5, 2]))
    assert_allclose(a.predict([1, 3], range(2, 6, 3), initial="zero").mean, [3, 1])
    assert a.posterior([1, 3], []).mean.shape == (0,)


@pytest.mark.parametrize("budget", [None, 1.25e6])
def test_an_analysis_and_its_pickle(budget):
    a = pickle.loads(pickle.dumps(tk.analyze(KERNEL, range(150), max_bytes=budget)))
    assert a.matrix_free == bool(budget)
    A = K[150:, :150] @ np.linalg.inv(K[:150, :150] + 0.5 * np.eye(150))
    found = a.posterior(Y, range(150, 160), 0.5, covariance=True)
    assert_allclose(found.mean, A @ Y, atol=1e-7)
    assert_allclose(found.covariance, K[150:, 150:] - A @ K[:150, 150:], atol=1e-7)


def test_the_rounding_of_a_float32_matrix_is_not_inverted():
    single = POINTS.astype(np.float32)
    a = tk.analyze(tk.Precomputed(single @ single.T), range(150))
    assert np.count_nonzero(a.eigenvalues) == 6
    assert_allclose(a.posterior(Y, range(150, 160)).mean, POINTS[150:, 0], atol=1e-5)


def test_the_matrix_is_copied_and_names_its_store(tmp_path):
    given = np.eye(3)
    kernel = tk.Precomputed(given)
    given *= 2
    assert (kernel(range(3), store=tmp_path) == np.eye(3)).all()
    with pytest.warns(tk.StoreWarning):
        assert (tk.Precomputed(given)(range(3), store=tmp_path) == given).all()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: tk.Precomputed(K[:3]), ValueError, r"square.*\(3, 160\)"),
        (lambda: tk.Precomputed(K[:0, :0]), ValueError, "square"),
        (lambda: tk.Precomputed([[1, 0], [0.5, 1]]), ValueError, r"symmetric.*K\[1, 0\] is 0.5"),
        (lambda: tk.Precomputed([[1, np.nan], [0, 1]]), ValueError, r"NaN.*K\[0, 1\]"),
        (lambda: tk.Precomputed([[1, 1.01], [1.01, 1]]), ValueError, "semi-definite"),
        (lambda: tk.Precomputed([[0, 1], [1, 0]]), ValueError, "not distances"),
        (lambda: tk.analyze(KERNEL, [0, 160]), ValueError, r"0 to 159, but X\[1\] is 160"),
        (lambda: tk.analyze(KERNEL, [-1]), ValueError, r"X\[0\] is -1"),
        (lambda: tk.analyze(KERNEL, [0]).posterior([1], [0.5]), ValueError, r"whole.*X_test\[0\]"),
        (lambda: tk.analyze(KERNEL, POINTS), ValueError, r"range\(160\)"),
        (lambda: tk.analyze(KERNEL, Y > 0), TypeError, "flatnonzero"),
        (lambda: tk.NTKRegressor(KERNEL).fit(POINTS[:150], Y), TypeError, "tk.analyze"),
        (lambda: tk.save(KERNEL, "unwritten.npz"), TypeError, "is a Precomputed.*pickle"),
    ],
)
def test_mistakes_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
