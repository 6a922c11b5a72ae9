"""The estimators and kernels among scikit-learn's tools."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, WhiteKernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_info

import tangentkit as tk
from tangentkit._estimators import base
from tangentkit._estimators.fitting import fit_blend

X, y = load_iris(return_X_y=True)
X = StandardScaler().fit_transform(X)
MODEL = tk.MLP(bias_std=0.5)


@pytest.mark.parametrize("kind", [tk.NTKRegressor, tk.NTKClassifier])
@pytest.mark.parametrize(
    "options", [{}, {"model": MODEL}, {"model": tk.TwoLayer(), "alpha": 0, "preprocess": None}]
)
@pytest.mark.filterwarnings("ignore:.*delay parameter validation")
def test_check_estimator(kind, options):
    check_estimator(kind(**options), on_skip=None)


def test_a_search_replaces_the_frozen_model():
    pipeline = make_pipeline(StandardScaler(), tk.NTKClassifier(MODEL))
    grid = {"ntkclassifier__model__hidden_layers": [0, 3]}
    search = GridSearchCV(pipeline, grid, cv=3).fit(X, y)
    deep = tk.MLP(hidden_layers=3, bias_std=0.5)
    by_hand = cross_val_score(make_pipeline(StandardScaler(), tk.NTKClassifier(deep)), X, y, cv=3)
    assert search.cv_results_["mean_test_score"][1] == pytest.approx(by_hand.mean())
    assert search.best_estimator_[-1].model_ == deep
    assert pipeline.get_params()["ntkclassifier__model__hidden_layers"] == 2


def test_a_model_and_its_parameters_can_be_set_together():
    estimator = tk.NTKRegressor().set_params(model__init_std=2, model=tk.TwoLayer())
    assert clone(estimator).model == tk.TwoLayer(init_std=2)


def test_a_nested_parameter_must_exist():
    with pytest.raises(ValueError, match=r"model is None.*tk\.MLP"):
        tk.NTKRegressor().set_params(model__hidden_layers=3)
    with pytest.raises(ValueError, match=r"model__depth.*hidden_layers"):
        tk.NTKRegressor(MODEL).set_params(model__depth=3)


def test_n_jobs_limits_threads_only_while_fitting(monkeypatch):
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def spy(*arguments):
        during.update(threads())
        return fit_blend(*arguments)

    before, during = threads(), set()
    monkeypatch.setattr(base, "fit_blend", spy)
    assert tk.NTKRegressor(MODEL, n_jobs=1).fit(X, y).solver_ == "exact"
    assert (during, threads()) == ({1}, before)


def test_svc_takes_a_kernel():
    kernel = MODEL.ntk()
    fitted = pickle.loads(pickle.dumps(clone(SVC(kernel=kernel)).fit(X[::2], y[::2])))
    precomputed = SVC(kernel="precomputed").fit(kernel(X[::2]), y[::2])
    np.testing.assert_allclose(
        fitted.decision_function(X[1::2]), precomputed.decision_function(kernel(X[1::2], X[::2]))
    )
    search = GridSearchCV(SVC(), {"kernel": [kernel, MODEL.nngp()], "C": [1, 10]}, cv=3)
    assert search.fit(X, y).best_score_ > 0.9


def test_a_gaussian_process_matches_its_formulas():
    kernel = MODEL.nngp()
    process = GaussianProcessRegressor(tk.GaussianProcessKernel(kernel), alpha=0.1)
    mean, std = process.fit(X[::2], y[::2]).predict(X[1::2], return_std=True)
    cross = kernel(X[1::2], X[::2])
    gain = cross @ np.linalg.inv(kernel(X[::2]) + 0.1 * np.eye(75))
    np.testing.assert_allclose(mean, gain @ y[::2], atol=1e-9)
    np.testing.assert_allclose(std**2, np.diag(kernel(X[1::2]) - gain @ cross.T), atol=1e-9)


def test_a_gaussian_process_fits_scale_and_noise():
    kernel = ConstantKernel(2) * tk.GaussianProcessKernel(MODEL.ntk()) + WhiteKernel(0.5)
    gradient = kernel(X[:5], eval_gradient=True)[1]
    np.testing.assert_allclose(gradient, np.dstack([2 * MODEL.ntk()(X[:5]), 0.5 * np.eye(5)]))
    noisy = X[:, 0] + 0.5 * np.random.default_rng(0).standard_normal(150)
    fitted = pickle.loads(pickle.dumps(GaussianProcessRegressor(kernel).fit(X, noisy)))
    assert fitted.kernel_.k2.noise_level == pytest.approx(0.25, rel=0.3)
    assert clone(kernel) == kernel


def test_a_gaussian_process_classifies():
    kernel = ConstantKernel() * tk.GaussianProcessKernel(MODEL.ntk())
    assert GaussianProcessClassifier(kernel).fit(X[::3], y[::3]).score(X, y) > 0.9
    with pytest.raises(TypeError, match=r"model\.ntk\(\)"):
        tk.GaussianProcessKernel(MODEL)
