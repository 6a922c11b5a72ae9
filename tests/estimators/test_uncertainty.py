"""Probabilities and intervals."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from scipy.stats import entropy

import tangentkit as tk
from tangentkit._estimators.calibration import Calibration

MODEL = tk.MLP(bias_std=1.0)


def clusters(n_classes, rows_each, spread):
    rng = np.random.default_rng(0)
    y = np.tile(np.arange(n_classes), rows_each)
    return rng.normal(size=(n_classes, 8))[y] + spread * rng.normal(size=(len(y), 8)), y


def test_calibration_undoes_the_shrinking_of_a_large_ridge():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 2))
    truth = expit(3 * X[:, 0])
    fitted = tk.NTKClassifier(MODEL, alpha=500).fit(X[:500], rng.random(500) < truth[:500])
    true = np.c_[1 - truth, truth][500:]
    raw = np.clip((1 + fitted.decision_function(X[500:])) / 2, 1e-3, 1 - 1e-3)
    divergence = entropy(true, fitted.predict_proba(X[500:]), axis=1).mean()
    assert divergence < entropy(true, np.c_[1 - raw, raw], axis=1).mean()


@pytest.mark.parametrize("n_classes", [2, 10])
def test_calibration_recovers_a_known_temperature(n_classes):
    rng = np.random.default_rng(0)
    scores = 0.1 * rng.normal(size=(200, n_classes))
    truth = softmax(15 * scores, axis=1)
    # Every row appears with every label, as often as the truth says.
    codes, counts = np.tile(np.arange(n_classes), 200), 1e6 * truth.ravel()
    fitted = Calibration.fit(scores.repeat(n_classes, axis=0), codes, counts, n_distinct=10**8)
    np.testing.assert_allclose(fitted.probabilities(scores), truth, atol=1e-3)


def test_a_few_distinct_rows_keep_their_evidence():
    X, y = np.array(list("abcd") * 10)[:, None], np.array([0, 1] * 20)
    assert tk.NTKClassifier().fit(X, y).predict_proba(X)[np.arange(40), y].min() > 0.7


def test_noise_gives_no_confidence():
    X, y = clusters(3, 100, spread=1e6)
    probabilities = tk.NTKClassifier().fit(X[:150], y[:150]).predict_proba(X[150:])
    assert -np.log(probabilities[np.arange(150), y[150:]]).mean() < np.log(3) + 0.05


@pytest.mark.parametrize(("n_classes", "n_rows"), [(2, 2), (2, 10), (5, 9), (5, 5), (100, 300)])
@pytest.mark.parametrize("preprocess", ["auto", None])
@pytest.mark.filterwarnings("ignore:Values lie far outside")
def test_probabilities_are_proper_and_agree_with_predict(n_classes, n_rows, preprocess):
    X, y = clusters(n_classes, 8, spread=0.1)
    fitted = tk.NTKClassifier(MODEL, preprocess=preprocess).fit(X[:n_rows], y[:n_rows])
    X = np.vstack([X, X * 1e6])
    probabilities = fitted.predict_proba(X)
    assert 0 < probabilities.min() <= probabilities.max() < 1
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(probabilities.argmax(axis=1), fitted.predict(X))


def test_many_clear_classes_give_confidence():
    X, y = clusters(100, 5, spread=0.1)
    probabilities = tk.NTKClassifier(MODEL).fit(X[:400], y[:400]).predict_proba(X[400:])
    assert np.diag(probabilities).mean() > 0.9


@pytest.mark.parametrize(
    ("n_rows", "coverage", "rank"), [(9, 0.9, 9), (19, 0.9, 18), (20, 0.5, 11)]
)
def test_the_width_is_the_conformal_order_statistic(n_rows, coverage, rank):
    X, _ = clusters(1, n_rows, spread=1)
    fitted = tk.NTKRegressor(MODEL).fit(X[:, 2:], X[:, :2])
    half = np.sort(np.abs(X[:, :2] - fitted.loo_predictions_), axis=0)[rank - 1]
    interval = fitted.predict_interval(X[:, 2:], coverage)
    np.testing.assert_allclose(interval.upper, fitted.predict(X[:, 2:]) + half)
    np.testing.assert_allclose(interval.lower, fitted.predict(X[:, 2:]) - half)


def test_intervals_cover_new_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3))
    y = np.sin(X[:, 0]) + np.abs(X[:, 1]) * rng.normal(size=3000)
    interval = tk.NTKRegressor(MODEL).fit(X[:600], y[:600]).predict_interval(X[600:])
    assert 0.87 < np.mean((interval.lower <= y[600:]) & (y[600:] <= interval.upper)) < 0.94


def test_too_few_rows_or_a_bad_coverage():
    X, _ = clusters(1, 8, spread=1)
    fitted = tk.NTKRegressor(MODEL).fit(X, X[:, 0])
    with pytest.warns(tk.TangentkitWarning, match="needs 9 training rows and there were 8"):
        assert np.isposinf(fitted.predict_interval(X).upper).all()
    for coverage in (0, 1, 90, np.nan):
        with pytest.raises(ValueError, match="coverage must"):
            fitted.predict_interval(X, coverage)


def test_intervals_for_repeated_rows_are_as_wide_as_the_noise(tmp_path):
    rng, covered = np.random.default_rng(0), []
    # One training set's coverage has a spread of two points.
    for _ in range(8):
        X = rng.integers(0, 2, (2300, 2))
        y = 5 * (X[:, 0] ^ X[:, 1]) + rng.normal(0, 0.5, 2300)
        tk.save(tk.NTKRegressor().fit(X[:300], y[:300]), tmp_path / "m")
        fitted = tk.load(tmp_path / "m")
        found = fitted.predict_interval(X[300:])
        covered.append((found.lower <= y[300:]) & (y[300:] <= found.upper))
    assert 0.87 < np.mean(covered) < 0.94
    mixed = fitted.predict_interval([[0, 1], [0.5, 0.5]])
    assert mixed.upper - mixed.prediction == pytest.approx([1.645 * 0.5, 4], rel=0.4)


@pytest.mark.parametrize("flipped", [0, 0.2])
def test_probabilities_for_repeated_rows_are_their_frequencies(flipped, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (600, 2))
    y = X[:, 0] ^ X[:, 1] ^ (rng.random(600) < flipped)
    tk.save(tk.NTKClassifier().fit(X, y), tmp_path / "m")
    rows = np.unique(X, axis=0)
    frequencies = [y[np.all(row == X, axis=1)].mean() for row in rows]
    found = tk.load(tmp_path / "m").predict_proba(rows)[:, 1]
    np.testing.assert_allclose(found, frequencies, atol=0.03)


def test_a_given_model_learns_from_a_few_distinct_rows():
    x = np.arange(200)[:, None] % 2
    regressor = tk.NTKRegressor(tk.MLP()).fit(x, 5.0 * x[:, 0])
    assert regressor.predict([[0], [1]]) == pytest.approx([0, 5], abs=0.2)


@pytest.mark.parametrize("size", [1e-6, 1e-12])
def test_calibration_recovers_the_odds_from_tiny_scores(size):
    scores = size * np.array([[1.0, -1.0], [1.0, -1.0]])
    fitted = Calibration.fit(scores, np.array([0, 1]), np.array([8e6, 2e6]), n_distinct=10**8)
    np.testing.assert_allclose(fitted.probabilities(scores[:1]), [[0.8, 0.2]], atol=1e-3)


def test_calibration_reaches_a_least_loss_that_lies_on_a_bound():
    labels = np.arange(10) % 3
    rows = np.random.default_rng(1).normal(size=(10, 2)) + np.outer(labels, [1, 0])
    slopes = tk.NTKClassifier(tk.MLP()).fit(rows, labels)._calibration.slopes
    by_newton, face_value = np.array([1.85934905, 1e-3]), np.array([0, 1])
    np.testing.assert_allclose(slopes, (2 * by_newton + face_value) / 3, rtol=1e-5)


@pytest.mark.parametrize("growth", [0, 1])
def test_intervals_follow_the_size_of_the_errors(growth, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, (3600, 1))
    y = np.exp(x[:, 0]) + 0.2 * np.exp(growth * x[:, 0]) * rng.normal(size=3600)
    tk.save(tk.NTKRegressor(tk.MLP(bias_std=1.0)).fit(x[:600], y[:600]), tmp_path / "model.npz")
    interval = tk.load(tmp_path / "model.npz").predict_interval(x[600:])
    inside = (interval.lower <= y[600:]) & (y[600:] <= interval.upper)
    by_fifth = inside[np.argsort(interval.prediction)].reshape(5, -1).mean(axis=1)
    assert by_fifth == pytest.approx(0.9, abs=0.06)
    few = tk.NTKRegressor(tk.MLP()).fit(x[:99], y[:99]).predict_interval(x[600:])
    assert np.ptp(few.upper - few.lower) < 1e-12
