import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import balanced_accuracy_score

import tangentkit as tk

_rng = np.random.default_rng(0)
X = _rng.normal(size=(1300, 3))
y = np.where(2 * X[:, 0] + _rng.logistic(size=1300) > 4, 7, 2)
TRAIN, TEST = slice(300), slice(300, None)


def fitted(class_weight):
    return tk.NTKClassifier(tk.MLP(), class_weight=class_weight).fit(X[TRAIN], y[TRAIN])


def test_balanced_weights_multiply_the_odds_and_find_the_rare_class():
    plain, balanced = fitted(None), fitted("balanced")
    odds = [np.divide(*each.predict_proba(X[TEST]).T[::-1]) for each in (plain, balanced)]
    assert_allclose(odds[1] / odds[0], np.mean(y[TRAIN] == 2) / np.mean(y[TRAIN] == 7))
    assert_allclose(balanced.decision_function(X[TEST]), np.log(odds[1]))
    scores = [balanced_accuracy_score(y[TEST], each.predict(X[TEST])) for each in (plain, balanced)]
    assert scores[1] > scores[0] + 0.1
    assert balanced.loo_score_ == pytest.approx(np.mean(balanced.loo_predictions_ == y[TRAIN]))


@pytest.mark.parametrize("class_weight", ["balanced", {np.int64(7): 5}, {2: 0}])
def test_it_is_saved(class_weight, tmp_path):
    tk.save(estimator := fitted(class_weight), tmp_path / "model.npz")
    for each in (tk.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(estimator))):
        assert each.class_weight == class_weight
        assert_array_equal(each.decision_function(X[:9]), estimator.decision_function(X[:9]))


@pytest.mark.parametrize("class_weight", ["auto", {"7": 2}, {7: -1}, {7: 0, 2: 0}, [1, 2]])
def test_bad_weights_are_named(class_weight):
    with pytest.raises(ValueError, match="class_weight"):
        fitted(class_weight)


def test_booleans_are_weighted_by_0_and_1():
    estimator = tk.NTKClassifier(tk.MLP(), class_weight={0: 1, 1: 5}).fit(X[TRAIN], y[TRAIN] == 7)
    assert_allclose(estimator.predict_proba(X[:9]), fitted({7: 5}).predict_proba(X[:9]))
