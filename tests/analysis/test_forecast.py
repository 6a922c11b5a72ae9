import numpy as np
import pytest
from analysis.by_the_book import descend, expected_curve, sphere
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.linalg import expm
from sklearn.datasets import load_digits

import tangentkit as tk
from tangentkit._analysis.gram import dense
from tangentkit._linalg.psd_matrix import PSDMatrix

MODEL = tk.MLP(bias_std=0.1)


@pytest.mark.parametrize("rate", [0.3, 1.0, 1.9])
@pytest.mark.parametrize("shape", [(30,), (30, 3)])
def test_forecast_equals_linearised_descent(rate, shape):
    X, (y, start) = sphere(30, 5), np.random.default_rng(1).standard_normal((2, *shape))
    a, H = tk.analyze(MODEL, X), MODEL.ntk()(X)
    curve, coefficients = descend(H, y - start, rate / a.lambda_max, 81)
    result = a.forecast(y, learning_rate=rate / a.lambda_max, steps=range(82), initial=start)
    np.testing.assert_allclose(result.mse, curve, rtol=1e-10)
    assert result.weight_movement**2 == pytest.approx(np.sum(coefficients * (H @ coefficients)))


def test_flow_equals_the_matrix_exponential():
    X, times = sphere(20, 4), [3.0, 0, 0.01, 40]
    H, y = MODEL.ntk()(X), np.sign(X[:, 0])
    expected = [np.mean((expm(-t * H) @ y) ** 2) for t in times]
    flow = tk.analyze(MODEL, X).flow(y, times=times, initial="zero")
    np.testing.assert_allclose(flow.mse, expected, rtol=1e-9)


def test_an_architecture_gives_the_mean_over_its_networks():
    X, model = sphere(12, 4), tk.TwoLayer(init_std=1.5)
    y, a = np.column_stack([np.sign(X[:, 0]), X[:, 1]]), tk.analyze(model, X)
    curves = [
        a.forecast(y, 0.3, [0, 5, 50], initial=model.build(4, 64, 2, random_state=seed)).mse
        for seed in range(600)
    ]
    error = np.std(curves, axis=0) / np.sqrt(600)
    assert np.all(np.abs(a.forecast(y, 0.3, [0, 5, 50]).mse - np.mean(curves, axis=0)) < 4 * error)


def test_zero_output_starts_from_zero():
    X = sphere(12, 4)
    a = tk.analyze(tk.MLP(zero_output=True), X)
    assert a.forecast(X[:, 0], 0.01, [0]).mse == pytest.approx([np.mean(X[:, 0] ** 2)])


@pytest.mark.parametrize("analyse_network", [False, True])
def test_forecast_follows_a_real_network_and_the_older_formula_does_not(analyse_network):
    images, labels = load_digits(n_class=2, return_X_y=True)
    X = images[:24] / np.linalg.norm(images[:24], axis=1, keepdims=True)
    y, steps = 2.0 * labels[:24] - 1, range(300)
    net = tk.TwoLayer().build(64, 16384, random_state=3)
    a = tk.analyze(net if analyse_network else tk.TwoLayer(), X)
    run = net.train(X, y, learning_rate=1 / a.lambda_max, steps=steps)
    revised, older = (a.forecast(y, run.learning_rate, steps, start) for start in (net, "zero"))
    assert np.abs(revised.mse**0.5 - run.mse**0.5).max() <= 0.012
    assert np.abs(older.mse**0.5 - run.mse**0.5).max() > 0.03
    assert revised.weight_movement == pytest.approx(run.weight_movement, rel=0.03)


@pytest.mark.parametrize("steps", [range(0, 5000, 7), [30_000], [0]])
@pytest.mark.parametrize("duplicates", [0, 5])
def test_quadrature_matches_the_eigendecomposition_without_making_it(
    steps, duplicates, monkeypatch
):
    X = sphere(1100, 40)[[*range(1100), *range(duplicates)]] + 0.1
    y = np.random.default_rng(0).standard_normal((len(X), 3)) * [1, 0, 2]
    H = MODEL.ntk()(X)
    a = tk.analyze(MODEL, X)
    monkeypatch.setattr(PSDMatrix, "eigen", property(lambda self: pytest.fail("eigh was called")))
    for labels in (y, y[:, 0]):
        expected = expected_curve(H, 0 * H, labels, 1 / a.lambda_max, steps)
        result = a.forecast(labels, 1 / a.lambda_max, steps, initial="zero")
        np.testing.assert_allclose(result.mse, expected, rtol=1e-8, atol=1e-14)


def test_a_slow_direction_that_quadrature_cannot_reach_is_not_missed():
    X = sphere(1050, 3)
    y, a = np.random.default_rng(0).standard_normal(1050), tk.analyze(MODEL, X)
    expected = expected_curve(MODEL.ntk()(X), np.zeros((1050, 1050)), y, 1e-3, [10**7])
    assert a.forecast(y, 1e-3, [10**7], "zero").mse == pytest.approx(expected, rel=1e-6, abs=1e-14)


def test_an_estimated_expectation_is_within_its_standard_error(monkeypatch):
    monkeypatch.setattr(dense, "MAX_EXACT_ROWS", 0)
    X, steps = sphere(1200, 30), [0, 1, 10, 100, 1000]
    y, a = X[:, :2], tk.analyze(MODEL, X)
    expected = expected_curve(MODEL.ntk()(X), MODEL.nngp()(X), y, 1 / a.lambda_max, steps)
    estimate = a.forecast(y, 1 / a.lambda_max, steps)
    assert np.all(np.abs(estimate.mse - expected) < 4 * estimate.standard_error)
    assert np.all(estimate.standard_error < 0.03 * expected)
    exact = a.forecast(y, 1 / a.lambda_max, steps, exact=True)
    np.testing.assert_allclose(exact.mse, expected, rtol=1e-9)
    assert not exact.standard_error.any()


def test_conflicting_duplicates_leave_a_floor_however_long_training_runs():
    X = sphere(9, 4)[[*range(9), 0]]
    y = np.append(np.ones(9), -1.0)
    result = tk.analyze(MODEL, X).forecast(y, 0.05, [10**6, 10**18])
    np.testing.assert_allclose(result.mse, 2 / 10)
    assert np.isfinite(result.weight_movement)


def test_an_unstable_rate_warns_with_the_limit_and_gives_no_nan():
    a = tk.analyze(tk.TwoLayer(), np.eye(3))
    with pytest.warns(tk.LearningRateWarning, match=r"2/λ_max = 4\b"):
        result = a.forecast([1, 0, 0], 6.0, [0, 1, 10**6], initial="zero")
    np.testing.assert_allclose(result.mse, [1 / 3, 4 / 3, np.inf])


def test_a_rate_that_fits_in_one_step_starts_from_the_labels():
    result = tk.analyze(tk.MLP(hidden_layers=0), [[1.0]]).forecast([3], 1.0, [0, 1], "zero")
    np.testing.assert_allclose(result.mse, [9, 0], atol=1e-28)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(n=st.integers(1, 15), seed=st.integers(0, 999), rate=st.floats(0.01, 1.99))
def test_a_stable_forecast_never_rises_and_ignores_the_order_of_rows(n, seed, rate):
    X, order = sphere(n, 3, seed), np.random.default_rng(seed).permutation(n)
    a, y = tk.analyze(MODEL, X), np.sin(5 * X[:, 0])
    mse = a.forecast(y, rate / a.lambda_max, range(30)).mse
    assert np.all(np.diff(mse) <= 1e-15)
    shuffled = tk.analyze(MODEL, X[order]).forecast(y[order], rate / a.lambda_max, range(30))
    np.testing.assert_allclose(shuffled.mse, mse, rtol=1e-8, atol=1e-25)


def test_results_plot_and_print_briefly():
    X = sphere(8, 3)
    a, y = tk.analyze(MODEL, X), X[:, 0]
    for result in (a.forecast(y, 0.01, range(500)), a.flow(y, np.arange(500.0))):
        np.testing.assert_array_equal(
            result.plot(Figure().subplots()).lines[0].get_ydata(), result.mse
        )
        assert len(repr(result)) < 250
    assert a.spectrum(y).plot(Figure().subplots()).lines[0].get_ydata()[-1] == pytest.approx(1)
