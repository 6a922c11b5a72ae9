"""Conjugate gradients against the exact solver, and the choice between them."""

import pickle

import numpy as np
import pytest
from harness import peak_bytes
from sklearn.base import clone
from sklearn.datasets import load_wine

import tangentkit as tk
from tangentkit._base.duplicates import row_keys
from tangentkit._solvers import auto
from tangentkit._solvers.rows import merge_identical

MODEL = tk.MLP(bias_std=0.5)
rng = np.random.default_rng(0)
X, Z = rng.normal(size=(1200, 6)), rng.normal(size=(50, 6))
y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * rng.normal(size=len(X))


def regressor(**changes):
    return tk.NTKRegressor(**{"model": MODEL, "alpha": 0.1, "preprocess": None} | changes)


@pytest.mark.parametrize("preprocess", [None, "auto"])
@pytest.mark.parametrize(
    ("dtype", "tol", "gap"), [("float64", 1e-6, 1e-4), ("float32", 1e-3, 0.05)]
)
def test_cg_gives_the_exact_predictions(preprocess, dtype, tol, gap):
    weights = np.arange(len(X)) % 13
    fitted = regressor(solver="cg", preprocess=preprocess, dtype=dtype).fit(X, y, weights)
    exact = regressor(solver="exact", preprocess=preprocess).fit(X, y, weights)
    assert (fitted.solver_, exact.solver_, exact.residual_) == ("cg", "exact", None)
    assert fitted.residual_ <= tol
    assert weights[fitted.held_out_rows_].all()
    np.testing.assert_allclose(fitted.predict(Z), exact.predict(Z), atol=gap)


def test_cg_scores_rows_that_it_did_not_see():
    twice, targets = np.r_[X, X[:400]], np.r_[y, y[:400]]
    fitted = regressor(solver="cg").fit(twice, targets)
    held = fitted.held_out_rows_
    assert len(np.unique(twice[held], axis=0)) == 120 < len(held)
    rest = regressor().fit(np.delete(twice, held, axis=0), np.delete(targets, held))
    np.testing.assert_allclose(fitted.loo_predictions_, rest.predict(twice[held]), atol=0.05)
    assert fitted.loo_score_ == pytest.approx(rest.score(twice[held], targets[held]), abs=0.01)


def test_a_small_table_gives_the_same_default_model_by_every_solver():
    table, labels = load_wine(return_X_y=True, as_frame=True)
    fits = [tk.NTKClassifier(solver=s).fit(table[::2], labels[::2]) for s in ("cg", "nystrom")]
    expected = tk.NTKClassifier().fit(table[::2], labels[::2]).predict_proba(table[1::2])
    for fitted in fits:
        assert fitted.solver_ == fitted.solver
        np.testing.assert_allclose(fitted.predict_proba(table[1::2]), expected, atol=1e-3)


def test_repeated_rows_keep_their_uncertainty_when_only_some_are_scored():
    labels = np.tile(y > 0, 2)
    fitted = tk.NTKClassifier(MODEL, solver="cg").fit(np.r_[X, X], labels)
    assert fitted.predict_proba(X)[np.arange(len(X)), labels[: len(X)] * 1].mean() > 0.95
    assert 0.7 < fitted.loo_score_ < 0.95


def test_stopping_short_warns_and_reports_the_true_residual():
    estimator = regressor(solver=tk.ConjugateGradients(max_iterations=1), tol=1e-12)
    with pytest.warns(tk.ConvergenceWarning):
        estimator.fit(X, y)
    residual = y - estimator.predict(X)
    residual[np.argsort(row_keys(X))] -= 0.1 * estimator._blend.members[0].coefficients[:, 0]
    assert estimator.n_iter_ == 1
    assert estimator.residual_ == pytest.approx(np.linalg.norm(residual) / np.linalg.norm(y), 1e-3)


def test_auto_iterates_when_the_matrix_does_not_fit(monkeypatch):
    expected = regressor().fit(X, y)
    assert expected.solver_ == "exact"
    assert regressor(max_bytes=8e6).fit(X, y).solver_ == "cg"
    monkeypatch.setattr("tangentkit._base.memory.free_bytes", lambda: 16e6)
    fitted = regressor().fit(X, y)
    assert fitted.solver_ == "cg"
    np.testing.assert_allclose(fitted.predict(Z), expected.predict(Z), atol=1e-4)
    with pytest.raises(MemoryError, match=r"half of the free memory is 8 MB.*solver=\"cg\""):
        regressor(solver="exact").fit(X, y)


def test_auto_iterates_on_many_rows_and_factorises_if_that_stalls(monkeypatch):
    monkeypatch.setattr(auto, "_ROWS_TO_FACTORISE", 1000)
    monkeypatch.setattr(auto, "_ROWS_PER_ITERATION", 5)
    assert regressor().fit(X, y).solver_ == "cg"
    assert regressor(alpha=0).fit(X, y).solver_ == "exact"
    monkeypatch.setattr(auto, "_ROWS_PER_ITERATION", 1000)
    assert regressor(tol=1e-12).fit(X, y).solver_ == "exact"


def test_fitting_and_predicting_keep_to_the_budget():
    wide = rng.normal(size=(2000, 250)) / 16
    estimator = regressor(alpha="auto", max_bytes=16e6)
    clone(estimator).fit(wide, wide[:, 0]).predict(wide)  # This compiles every loop it needs.
    assert peak_bytes(lambda: estimator.fit(wide, wide[:, 0]).predict(wide)) < 16e6


@pytest.mark.parametrize("solver", ["auto", "cg", "nystrom"])
def test_a_budget_too_small_for_anything_is_refused(solver):
    with pytest.raises(MemoryError, match="max_bytes"):
        regressor(solver=solver, max_bytes=1000).fit(X, y)


@pytest.mark.parametrize("kind", [tk.Exact, tk.ConjugateGradients])
def test_a_model_outlives_its_store(kind, tmp_path):
    estimator = clone(regressor(solver=kind(store=tmp_path / "tiles"))).fit(X, y)
    assert any((tmp_path / "tiles").iterdir())
    (tmp_path / "tiles").rename(tmp_path / "moved")
    tk.save(estimator, tmp_path / "model.npz")
    for copy in (tk.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(estimator))):
        np.testing.assert_array_equal(copy.predict(Z), estimator.predict(Z))
        np.testing.assert_array_equal(copy.held_out_rows_, estimator.held_out_rows_)
        assert (copy.residual_, copy.n_iter_) == (estimator.residual_, estimator.n_iter_)
    assert tk.load(tmp_path / "model.npz").solver == estimator.solver_
    assert not (tmp_path / "tiles").exists()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tk.Nystrom(centres=0), "centres must be at least 1"),
        (lambda: tk.ConjugateGradients(max_iterations=2.5), "max_iterations must be a whole"),
        (lambda: tk.Exact(store=3), "store must be the path"),
        (lambda: regressor(solver=tk.Nystrom).fit(X, y), "solver must be a name"),
    ],
)
def test_bad_solvers_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_merging_agrees_with_numpy_across_blocks():
    rows = rng.choice([0.0, -0.0, 1.0], size=(40, 8))[rng.integers(40, size=70_000)]
    merged, places = merge_identical(rows, rows[:, :1], np.ones(len(rows)))
    assert len(merged) == len(np.unique(rows + 0.0, axis=0))
    np.testing.assert_array_equal(merged.X[places], rows)
