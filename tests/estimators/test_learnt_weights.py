import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import check_grad, minimize
from sklearn.metrics import roc_auc_score
from sklearn.utils.class_weight import compute_sample_weight

import tangentkit as tk
from tangentkit._estimators import column_weights

_rng = np.random.default_rng(0)
X = _rng.normal(size=(900, 25))
# Neither column says anything alone.
y = X[:, 0] * X[:, 1] + 0.1 * _rng.normal(size=900)


def test_columns_that_matter_only_together_are_found(monkeypatch):
    learnt = tk.NTKRegressor().fit(X[:300], y[:300])
    assert learnt.members_[0].inputs == "learnt steps"
    backwards = tk.NTKRegressor().fit(X[299::-1], y[299::-1])
    assert_allclose(backwards.predict(X[300:]), learnt.predict(X[300:]), atol=1e-5)
    monkeypatch.setattr(column_weights, "MIN_ROWS", 301)
    plain = tk.NTKRegressor().fit(X[:300], y[:300])
    assert 1 - learnt.score(X[300:], y[300:]) < (1 - plain.score(X[300:], y[300:])) / 1.5


def test_weights_learnt_from_noise_do_not_flatter_the_score():
    assert tk.NTKRegressor().fit(X[:150, 2:], y[:150]).loo_score_ < 0.05


def test_the_gradient_is_that_of_the_likelihood(monkeypatch):
    errors = []

    def checked(function, start, **options):
        point = start + np.cos(np.arange(len(start)))
        errors.append(check_grad(lambda x: function(x)[0], lambda x: function(x)[1], point))
        return minimize(function, start, **options)

    monkeypatch.setattr(column_weights, "minimize", checked)
    labels, weights = np.digitize(y[:100], [-0.3, 0.3]), 1 + np.arange(100) % 3
    tk.NTKClassifier().fit(X[:100, :3], labels, weights, groups=np.arange(100) // 5)
    assert errors == pytest.approx([0, 0], abs=1e-4)


def test_balanced_sample_weights_do_not_leak_the_labels():
    rng = np.random.default_rng(1)
    table = rng.integers(0, 50, (400, 2)).astype(str).astype(object) + "x"
    labels = rng.random(400) < 0.08
    fitted = tk.NTKClassifier().fit(table, labels, compute_sample_weight("balanced", labels))
    assert roc_auc_score(labels, fitted._held_out_probabilities[:, 1]) < 0.65
