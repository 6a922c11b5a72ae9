"""Against neural-tangents 0.6.5, as recorded by benchmarks/peer/record_predictions.py."""

import json
from pathlib import Path

import numpy as np
import pytest

import tangentkit as tk

RECORD = json.loads((Path(__file__).parents[1] / "data/peer_predictions.json").read_text())
X, X_TEST, Y = (np.array(RECORD[name]) for name in ("X", "X_test", "y"))
TIMES = RECORD["learning_rate"] * np.array(RECORD["t"]) / Y.size


@pytest.fixture(params=["Erf", "Relu"])
def case(request):
    dense, activation = tk.layers.Dense(1.4, 0.2), getattr(tk.layers, request.param)()
    return tk.Sequential(dense, activation, dense, activation, dense), RECORD[request.param]


def ridge(kernel):
    return RECORD["diag_reg"] * kernel.diag(X).mean()


def agree(ours, theirs):
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-8, strict=True)


@pytest.mark.parametrize(("time", "suffix"), [(TIMES, ""), (None, " at the end")])
def test_gradient_descent(case, time, suffix):
    model, theirs = case
    a, options = tk.analyze(model, X), {"time": time, "alpha": ridge(model.ntk())}
    ensemble = a.predict(Y, X_TEST, covariance=True, **options)
    agree([ensemble.mean, ensemble.covariance], theirs["ensemble" + suffix])
    single = a.predict(Y, X_TEST, initial=RECORD["u"], initial_test=RECORD["u_test"], **options)
    agree([single.mean], [theirs["single" + suffix]])


def test_gp_inference(case):
    model, theirs = case
    for name, given, kernel in [
        ("nngp", model.nngp(), model.nngp()),
        ("ntkgp", model, model.ntk()),
    ]:
        found = tk.analyze(given, X).posterior(Y, X_TEST, ridge(kernel), covariance=True)
        agree([found.mean, found.covariance], theirs[name])


def test_the_nngp_at_a_finite_time(case):
    model, theirs = case
    K = model.nngp()
    a, options = tk.analyze(K, X), {"initial": "zero", "alpha": ridge(K)}
    mean = a.predict(Y, X_TEST, time=TIMES[1], **options).mean
    explained = a.predict(K(X, X_TEST), X_TEST, time=2 * TIMES[1], **options).mean
    agree([mean, K(X_TEST) - explained], theirs["nngp ensemble"])
