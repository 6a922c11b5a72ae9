import pickle

import numpy as np
import pytest
from core.cases import fit, wavy
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import r2_score

import tangentkit as tk
from tangentkit._base.errors import InputError
from tangentkit._estimators import selection
from tangentkit._estimators.blend import Blend

EVERY_MODE = pytest.mark.parametrize(
    "mode",
    [{"table": True}, {"table": True, "alpha": 0.0}, {}, {"model": tk.TwoLayer()}],
    ids=["table", "no ridge", "as given", "one model"],
)


@pytest.fixture(params=["all rows", "a sample"])
def sampling(request, monkeypatch):
    if request.param == "a sample":
        for limit in ("_ROWS_FOR_ONE", "_ROWS_FOR_MANY", "_LARGE_ROWS"):
            monkeypatch.setattr(selection, limit, 40)


@EVERY_MODE
def test_a_weight_is_a_repeated_row_in_any_order(mode, sampling):
    (X, Y), rng = wavy(90), np.random.default_rng(3)
    Z = np.r_[X[:9], wavy(9, seed=1)[0]]
    counts = rng.integers(1, 4, len(X))
    copies = rng.permutation(np.repeat(np.arange(len(X)), counts))
    weighted, repeated = fit(X, Y, counts, **mode), fit(X[copies], Y[copies], **mode)
    assert_allclose(repeated.blend.predict(Z), weighted.blend.predict(Z), rtol=1e-9)
    assert_allclose(repeated.loo, weighted.loo[copies], rtol=1e-9)


@EVERY_MODE
@pytest.mark.parametrize("X", [np.ones((6, 3)), np.zeros((6, 3)), np.zeros((6, 0))])
def test_one_distinct_row_predicts_the_mean(mode, X):
    result = fit(X, np.arange(6.0), **mode)
    assert_allclose(result.blend.predict(X + 1), 2.5)
    assert_array_equal(result.loo, 0)


@EVERY_MODE
@pytest.mark.parametrize("value", [0.0, 0.1])
def test_a_constant_target_is_returned(mode, value):
    X = wavy(20)[0]
    result = fit(X, np.full(20, value), **mode)
    assert_allclose(np.r_[result.blend.predict(X + 1), result.loo], value, rtol=1e-14)


@EVERY_MODE
def test_each_of_two_rows_is_predicted_by_the_other(mode):
    assert_allclose(fit(wavy(2)[0], np.array([1.0, 5.0]), **mode).loo[:, 0], [5, 1], rtol=1e-6)


def test_no_rows_are_refused():
    with pytest.raises(InputError, match="no rows"):
        fit(np.zeros((0, 2)), np.zeros((1, 1)))


@pytest.mark.parametrize("scale", [1e-100, 1e-3, 1e100])
def test_the_units_of_x_and_of_each_output_do_not_matter(scale):
    (X, Y), units = wavy(50), np.array([scale**2, 1])
    assert_allclose(fit(scale * X, Y * units).loo / units, fit(X, Y).loo, rtol=1e-4)


def test_nngp_alone_is_used_when_asked():
    members = fit(*wavy(40), table=True, kernel="nngp").blend.members
    assert {member.kernel for member in members} == {"nngp"}


def test_a_hundred_classes_are_learnt():
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 100
    X = rng.standard_normal((100, 12))[labels] + 0.1 * rng.standard_normal((400, 12))
    blend = fit(X[:300], np.eye(100)[labels[:300]], table=True, task="classification").blend
    assert np.mean(blend.predict(X[300:]).argmax(axis=1) == labels[300:]) > 0.97


def test_random_labels_score_no_better_than_chance_on_wide_tables():
    accuracies = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X, labels = rng.standard_normal((60, 300)), rng.integers(2, size=60)
        loo = fit(X, np.eye(2)[labels], table=True, task="classification").loo
        accuracies.append(np.mean(loo.argmax(axis=1) == labels))
    assert np.mean(accuracies) < 0.58


def test_noise_columns_cost_less_than_they_cost_a_forest():
    X, y = make_friedman1(800, 30, noise=1.0, random_state=0)
    predictions = fit(X[:300], y[:300], table=True).blend.predict(X[300:])
    forest = RandomForestRegressor(50, random_state=0).fit(X[:300], y[:300])
    assert r2_score(y[300:], predictions) > forest.score(X[300:], y[300:]) + 0.1


def test_relevance_does_not_spoil_intervals():
    coverages = []
    for seed in range(12):  # One sample's coverage varies by two or three points.
        X, y = make_friedman1(600, 30, noise=1.0, random_state=seed)
        result = fit(X[:200], y[:200], table=True)
        half_width = np.quantile(np.abs(result.loo[:, 0] - y[:200]), 0.9, method="higher")
        coverages.append(np.abs(result.blend.predict(X[200:])[:, 0] - y[200:]) < half_width)
    assert 0.87 < np.mean(coverages) < 0.94


@pytest.mark.parametrize("own_share", [0.0, 0.5, 1.0])
def test_a_row_that_comes_again_is_trusted_as_far_as_copies_agree(own_share):
    rng = np.random.default_rng(0)
    X, own = rng.standard_normal((300, 3)), np.sqrt(own_share) * rng.standard_normal(300)
    copies = np.r_[:300, :150]
    y = own[copies] + np.sqrt(1 - own_share) * rng.standard_normal(450)
    result = fit(X[copies], y, table=True)
    # For a row seen once, the best guess at its own effect is own_share times its target.
    slope = np.polyfit(y[150:300], result.blend.predict(X[150:])[:, 0], 1)[0]
    assert slope == pytest.approx(own_share, abs=0.15)
    assert r2_score(y, result.loo) < 0.05


def test_columns_that_matter_only_together_are_still_used():
    X = np.random.default_rng(0).uniform(-1, 1, (600, 3))
    y = X[:, 0] + 3 * X[:, 1] * X[:, 2]
    assert r2_score(y[300:], fit(X[:300], y[:300], table=True).blend.predict(X[300:])) > 0.98


@EVERY_MODE
def test_a_blend_survives_its_state_and_pickling(mode):
    X, Y = wavy(80)
    blend, Z = fit(X, Y, 1 + np.arange(80) % 2, **mode).blend, np.r_[X, X + 1]
    for copy in (Blend.from_state(blend.to_state()), pickle.loads(pickle.dumps(blend))):
        assert_array_equal(copy.predict(Z), blend.predict(Z))


@pytest.mark.parametrize("nonsense", [-1, "text", np.zeros(1000), np.array([np.nan]), []])
def test_nonsense_in_any_part_of_a_state_is_refused(nonsense):
    state = fit(*wavy(30), np.full(30, 2), table=True).blend.to_state()
    member = state["members"][0]
    for part in (state, state["recall"], member, member["view"]):
        for key in part.keys() - {"name"}:
            part[key], intact = nonsense, part[key]
            with pytest.raises(InputError, match="damaged"):
                Blend.from_state(state)
            part[key] = intact
