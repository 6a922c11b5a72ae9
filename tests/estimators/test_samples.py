"""Samples of several arrays, on every route from a kernel to a fitted estimator."""

import pickle

import numpy as np
import pytest
from estimators.masked import N_DISTINCT, PADDED, MaskedMean, by_formula, ridge_by_formula, y
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_predict

import tangentkit as tk

KERNEL, K = MaskedMean().ntk(), by_formula(PADDED, PADDED)
NEW = tk.Samples(PADDED.X[:30], np.tile([True, True, False, False, True], (30, 1)))


def regressor(**changes):
    return tk.NTKRegressor(**{"model": MaskedMean(), "alpha": 0.1, "preprocess": None} | changes)


def test_tiles_and_operators():
    assert_allclose(KERNEL(PADDED), K)
    assert_allclose(KERNEL(NEW, PADDED), by_formula(NEW, PADDED))
    assert_allclose(KERNEL.diag(PADDED), np.diagonal(K))
    for max_bytes in (1e5, None):
        assert_allclose(KERNEL.operator(PADDED, max_bytes=max_bytes) @ y, K @ y)


def test_a_store_tells_masks_apart(tmp_path):
    for _ in range(2):
        assert_allclose(KERNEL(PADDED, store=tmp_path), K)
    other = tk.Samples(PADDED.X, PADDED.mask[::-1])
    with pytest.warns(tk.TangentkitWarning, match="other data"):
        assert_allclose(KERNEL(other, store=tmp_path), by_formula(other, other))


@pytest.mark.parametrize("solver", ["auto", "exact", "cg", "nystrom", tk.Nystrom(150)], ids=str)
def test_every_solver_gives_the_plain_formula(solver):
    fitted = regressor(solver=solver, tol=1e-10).fit(PADDED, y)
    assert len(fitted._blend.X) == getattr(solver, "centres", N_DISTINCT)
    restored = tk.NTKRegressor._from_state(fitted._to_state())
    for each in (fitted, restored, pickle.loads(pickle.dumps(fitted))):
        assert_allclose(each.predict(NEW), ridge_by_formula(NEW, 0.1), atol=1e-4)


@pytest.mark.parametrize("kind", [tk.Exact, tk.ConjugateGradients])
def test_solvers_with_a_store(kind, tmp_path):
    for _ in range(2):
        fitted = regressor(solver=kind(store=tmp_path), tol=1e-10).fit(PADDED, y)
        assert_allclose(fitted.predict(NEW), ridge_by_formula(NEW, 0.1), atol=1e-6)


def test_rows_are_left_out_together_only_if_their_masks_agree():
    fitted = regressor(alpha="auto").fit(PADDED, y)
    for copies in ([0], [60], [120, 180]):
        rest = np.delete(np.arange(len(y)), copies)
        system = K[np.ix_(rest, rest)] + fitted.alpha_ * np.eye(len(rest))
        expected = K[np.ix_(copies, rest)] @ np.linalg.solve(system, y[rest])
        assert_allclose(fitted.loo_predictions_[copies], expected)


def test_weights_classes_and_cross_validation():
    kept = np.arange(len(y)) % 2 == 1
    classifier = tk.NTKClassifier(MaskedMean(), preprocess=None)
    weighted = classifier.fit(PADDED, y > 3, kept * 1.0).predict_proba(NEW)
    assert_allclose(weighted, classifier.fit(PADDED[kept], y[kept] > 3).predict_proba(NEW))
    folds = [(np.flatnonzero(side), np.flatnonzero(~side)) for side in (kept, ~kept)]
    found = cross_val_predict(regressor(), PADDED, y, cv=folds)[~kept]
    assert_allclose(found, regressor().fit(PADDED[kept], y[kept]).predict(PADDED[~kept]))


def test_one_array_is_the_same_wrapped_or_not():
    X = PADDED.X[:60, 0]
    wrapped = tk.NTKRegressor().fit(tk.Samples(X), y[:60])
    assert_array_equal(wrapped.predict(tk.Samples(X)), tk.NTKRegressor().fit(X, y[:60]).predict(X))


def test_the_row_that_overflows_is_named():
    X = PADDED.X.copy()
    X[[7, 67], 1] = 1e3  # The first of these masks it out.
    with pytest.raises(ValueError, match="row 67 of X"):
        regressor().fit(tk.Samples(X, PADDED.mask), y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: regressor(model=None).fit(PADDED, y), "mask, which only a given model"),
        (lambda: regressor(model=tk.MLP()).fit(PADDED, y), "mask, which this model cannot use"),
        (lambda: regressor().fit(PADDED, y).predict(NEW.X), "the same arrays"),
        (lambda: tk.NTKRegressor(tk.MLP()).fit(PADDED.X, y).predict(NEW), "the same arrays"),
    ],
)
def test_an_array_is_never_dropped_or_done_without(call, message):
    with pytest.raises(ValueError, match=message):
        call()
