import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score

import tangentkit as tk

MODEL = tk.MLP(bias_std=0.5)


def visits(n_groups, seed=0):
    """Each group has a place and an effect of its own, and a few rows that barely differ."""
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(n_groups), rng.integers(1, 8, n_groups))
    X = rng.normal(size=(n_groups, 4))[groups] + 0.01 * rng.normal(size=(len(groups), 4))
    return X, X[:, 0] + rng.normal(size=n_groups)[groups], groups


@pytest.mark.parametrize("alpha", ["auto", 0.1, 0])
@pytest.mark.parametrize("device", [None, "cpu"])
def test_each_prediction_is_that_of_a_fit_without_the_group(alpha, device):
    X, y, groups = visits(8)
    X[-1], X[1] = X[0], X[0]
    weights = 1.0 + np.arange(len(y)) % 3
    options = {"preprocess": None, "device": device}
    fitted = tk.NTKRegressor(MODEL, alpha=alpha, **options).fit(X, y, weights, groups=groups)
    again = tk.NTKRegressor(MODEL, alpha=fitted.alpha_, **options)
    assert_allclose(fitted.predict(X), again.fit(X, y, weights).predict(X), atol=1e-7)
    for out in (groups == each for each in range(8)):
        expected = again.fit(X[~out], y[~out], weights[~out]).predict(X[out])
        assert_allclose(fitted.loo_predictions_[out], expected, atol=1e-8 if alpha else 1e-3)


def test_the_intercept_is_refitted_too():
    X, y, groups = visits(5)
    X = ((X - X.mean(axis=0)) / X.std(axis=0)) / 2
    fitted = tk.NTKRegressor(MODEL, alpha=0.3).fit(X, y + 10, groups=list(map(str, groups)))
    K = MODEL.ntk()(X) + 1e6  # A large constant is a free intercept.
    for out in (groups == each for each in range(5)):
        solved = np.linalg.solve(K[~out][:, ~out] + 0.3 * np.eye((~out).sum()), y[~out] + 10)
        assert_allclose(fitted.loo_predictions_[out], K[out][:, ~out] @ solved, atol=1e-3)


@pytest.mark.parametrize("solver", ["exact", "cg", tk.Nystrom(200)], ids=str)
def test_scores_and_intervals_hold_for_new_groups(solver, monkeypatch):
    monkeypatch.setattr("tangentkit._solvers.cg.MAX_LOO_ROWS", 10)
    (X, y, groups), (X_new, y_new, _) = visits(100 if solver == "exact" else 300), visits(300, 1)
    estimator = tk.NTKRegressor(None if solver == "exact" else MODEL, solver=solver)
    assert estimator.fit(X, y).loo_score_ > 0.7
    estimator.fit(X, y, groups=groups)
    scored = np.isin(np.arange(len(y)), estimator.held_out_rows_)
    assert not set(groups[scored]) & set(groups[~scored])
    interval = estimator.predict_interval(X_new)
    assert estimator.loo_score_ == pytest.approx(r2_score(y_new, interval.prediction), abs=0.2)
    assert np.mean((interval.lower <= y_new) & (y_new <= interval.upper)) > 0.8


def test_a_classifier_gets_no_credit_for_knowing_a_group():
    X, _, groups = visits(60)
    labels = np.random.default_rng(1).integers(0, 2, 60)[groups]
    assert tk.NTKClassifier().fit(X, labels).loo_score_ > 0.9
    assert tk.NTKClassifier().fit(X, labels, groups=groups).loo_score_ < 0.7


@pytest.mark.parametrize(
    ("groups", "message"),
    [([1] * 4, "one group"), ([1, 2], "groups has shape"), (["a", None, "b", "a"], "rows 1")],
)
def test_bad_groups(groups, message):
    with pytest.raises(ValueError, match=message):
        tk.NTKRegressor().fit(np.eye(4), np.arange(4), groups=groups)
