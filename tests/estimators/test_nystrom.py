"""Nyström against least squares on the same centres."""

import numpy as np
import pandas as pd
import pytest
from harness import peak_bytes
from scipy.linalg import eigh, lstsq

import tangentkit as tk
from tangentkit._solvers import nystrom
from tangentkit._solvers.nystrom import NystromRidge

MODEL = tk.MLP(bias_std=0.5)
rng = np.random.default_rng(0)
X, Z = rng.normal(size=(400, 5)), rng.normal(size=(300, 5))


def truth(rows):
    return np.sin(rows[:, 0]) + rows[:, 1] ** 2 / 2


y = truth(X) + 0.2 * rng.normal(size=len(X))


def regressor(centres=40, **changes):
    parameters = {"model": MODEL, "alpha": 0.1, "preprocess": None} | changes
    return tk.NTKRegressor(solver=tk.Nystrom(centres), **parameters)


def least_squares(kernel, centres, rows, Y, weights, alpha, centre, new):
    values, vectors = eigh(kernel(centres))
    penalty = np.sqrt(alpha * np.maximum(values, 0))[:, None] * vectors.T
    seen, unseen = (
        np.c_[kernel(part, centres), np.full(len(part), centre)] for part in (rows, new)
    )
    roots = np.sqrt(weights)[:, None]
    design = np.r_[roots * seen, np.c_[penalty, np.zeros(len(centres))]]
    return unseen @ lstsq(design, np.r_[roots * Y, np.zeros((len(centres), Y.shape[1]))], 1e-13)[0]


@pytest.mark.parametrize("centre", [False, True])
@pytest.mark.parametrize("alpha", [0, 0.3])
@pytest.mark.parametrize("kernel", [MODEL.ntk(), MODEL.nngp(), tk.TwoLayer().ntk()])
def test_the_solution_and_leave_one_out_match_least_squares(kernel, alpha, centre):
    Y, weights = np.c_[y, 5 + X[:, 3]], rng.uniform(0.5, 3, len(X))
    centres = np.r_[X[:30], X[:5], 2 * X[:5], np.zeros((1, 5))]
    ridge = NystromRidge(kernel, centres, 2, weights @ Y / weights.sum() if centre else None)
    for rows in np.array_split(np.arange(len(X)), 3):
        ridge.add(X[rows], Y[rows], weights[rows])
    path = ridge.path()
    coefficients, intercept = path.solve(alpha)
    expected = least_squares(kernel, centres, X, Y, weights, alpha, centre, Z)
    np.testing.assert_allclose(ridge.block(Z) @ coefficients + intercept, expected, atol=1e-6)
    loo = path.loo(ridge.block(X), Y, weights, np.array([alpha]))[0]
    for row in (0, 100):
        without = weights * (np.arange(len(X)) != row)
        refit = least_squares(kernel, centres, X, Y, without, alpha, centre, X[[row]])
        np.testing.assert_allclose(loo[[row]], refit, atol=1e-6)


def test_a_smooth_kernel_with_nearly_dependent_centres_is_as_good_as_exact():
    model, flat = tk.MLP(hidden_layers=1, activation="erf", bias_std=0.5), X[:, :2] / 3
    shared = {"kernel": "nngp", "alpha": 1e-3, "preprocess": None}
    fitted = regressor(200, model=model, **shared).fit(flat, y)
    exact = tk.NTKRegressor(model, **shared).fit(flat, y)
    np.testing.assert_allclose(fitted.predict(flat), exact.predict(flat), atol=1e-3)


def test_a_weight_equals_repeats_in_any_order():
    weights = np.arange(len(X)) % 4
    order = rng.permutation(np.repeat(np.arange(len(X)), weights))
    weighted = regressor(alpha="auto").fit(X, y, weights)
    repeated = regressor(alpha="auto").fit(X[order], y[order])
    np.testing.assert_allclose(weighted.predict(Z), repeated.predict(Z), atol=1e-8)
    np.testing.assert_allclose(weighted.loo_predictions_[order], repeated.loo_predictions_)


def test_random_state_draws_the_centres():
    first, again, other = (regressor(random_state=s).fit(X, y).predict(Z) for s in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert np.abs(first - other).max() > 1e-3


def test_the_defaults_classify_a_table_with_text(monkeypatch):
    monkeypatch.setattr(nystrom, "MAX_SCORED_ROWS", 250)
    table, new = (pd.DataFrame(r).assign(side=np.where(r[:, 4] > 0, "a", "b")) for r in (X, Z))
    fitted = tk.NTKClassifier(solver=tk.Nystrom(100)).fit(table, y > 0.4)
    accuracy = fitted.score(new, truth(Z) > 0.4)
    assert len(fitted.held_out_rows_) == len(fitted.loo_predictions_) == 250
    assert accuracy > 0.88
    assert fitted.predict_proba(new).max(axis=1).mean() == pytest.approx(accuracy, abs=0.08)


@pytest.mark.parametrize("preprocess", [None, "auto"])
def test_a_mapped_file_larger_than_the_memory_used_streams_through(preprocess, tmp_path):
    rows = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, (30_000, 300))
    rows[:] = np.tile(rng.normal(size=(len(rows), 5)).astype(np.float32), 60) / 17
    targets = truth(17 * rows[:, :2]) + 0.2 * rng.normal(size=len(rows))
    estimator = regressor(100, alpha="auto", preprocess=preprocess, max_bytes=2e7)
    estimator.fit(rows[:200], targets[:200])  # This compiles.
    intervals = []
    peak = peak_bytes(
        lambda: intervals.append(estimator.fit(rows, targets).predict_interval(rows, 0.9))
    )
    (interval,) = intervals
    assert peak < 2e7 < rows.nbytes
    assert estimator.loo_score_ > 0.8
    covered = (interval.lower < targets) & (targets < interval.upper)
    assert covered.mean() == pytest.approx(0.9, abs=0.02)
    tk.save(estimator, tmp_path / "model.npz")
    assert (tmp_path / "model.npz").stat().st_size < 5e5
    assert tk.load(tmp_path / "model.npz").solver == tk.Nystrom(100)


def test_a_bad_cell_in_a_later_block_is_located():
    rows = rng.normal(size=(4000, 5))
    rows[3010, 2] = np.nan
    with pytest.raises(
        ValueError, match=r"from row 3,000 of X: X contains NaN at row 10, column 2"
    ):
        regressor(max_bytes=32 * 40 * 1000).fit(rows, rows[:, 0])


@pytest.mark.parametrize("preprocess", [None, "auto"])
def test_a_constant_target_and_one_centre(preprocess):
    fitted = regressor(1, alpha="auto", preprocess=preprocess).fit(X, np.full(len(X), 3.0))
    assert np.isfinite(fitted.predict(Z)).all()
    assert preprocess is None or (fitted.predict(Z) == 3).all()


def test_too_many_centres_for_the_budget_are_refused():
    with pytest.raises(MemoryError, match=r"300 centres needs .* max_bytes is 1 MB.*fewer centres"):
        regressor(300, max_bytes=1e6).fit(X, y)
