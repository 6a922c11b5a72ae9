"""Leave-one-out, influence and learning curves, against refitting."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

import tangentkit as tk
from tangentkit import layers as L
from tangentkit._analysis.questions.extrapolation import error_left

RNG = np.random.default_rng(0)
X, Z = RNG.normal(size=(24, 4)), RNG.normal(size=(3, 4))
X[20:] = X[:4]  # Copies, whose labels will differ.
Y = np.column_stack([np.sin(X[:, 0]) + 2, 50 * X[:, 1]]) + RNG.normal(0, 0.1, (24, 2))
NAMES = np.array(["rare", *np.where(X[1:, 0] > 0, "up", "down")])
MODEL = tk.MLP(bias_std=0.5)
A = tk.analyze(MODEL, X)
SEQUENCES = tk.Samples(RNG.normal(size=(27, 3, 2)), mask=np.arange(3) <= np.arange(27)[:, None] % 3)
POOLED = tk.Sequential(L.Dense(), L.Relu(), L.GlobalAvgPool(), L.Dense(), spatial_axes=1)
SOURCES = {
    "architecture": (MODEL, X, Z),
    "low rank": (tk.MLP(hidden_layers=0), X, Z),
    "network": (MODEL.build(4, 32, 2, random_state=0), X, Z),
    "matrix": (tk.Precomputed(MODEL.nngp()(np.vstack([X, Z]))), np.arange(24), [24, 25, 26]),
    "samples": (POOLED, SEQUENCES[:24], SEQUENCES[24:]),
}


def refitted(K, cross, Y, alpha):
    """Return each row's left-out prediction, and what its absence takes from the test rows."""

    def weights(kept):
        return np.linalg.pinv((K + alpha * np.eye(len(K)))[kept][:, kept], 1e-11) @ Y[kept]

    whole, others = cross @ weights(slice(None)), ~np.eye(len(K), dtype=bool)
    left_out = [K[i, kept] @ weights(kept) for i, kept in enumerate(others)]
    return np.array(left_out), np.array([whole - cross[:, kept] @ weights(kept) for kept in others])


@pytest.mark.parametrize("alpha", [0, 0.3, "auto"])
@pytest.mark.parametrize("source", SOURCES)
def test_numbers_equal_refits(source, alpha):
    model, rows, tests = SOURCES[source]
    kernel, a = model if isinstance(model, tk.Kernel) else model.ntk(), tk.analyze(model, rows)
    found, moved = a.leave_one_out(Y, alpha), a.influence(Y, tests, alpha)
    assert found.alpha == moved.alpha == (alpha and a.posterior(Y, tests, alpha).alpha)
    left_out, changes = refitted(kernel(rows), kernel(tests, rows), Y, found.alpha)
    assert_allclose(found.predictions, left_out, atol=1e-5)
    assert_allclose(moved.values, changes, atol=1e-5)
    assert found.score == pytest.approx(r2_score(Y, left_out))
    error = a.learning_curve(Y, [24], alpha).error
    assert error == pytest.approx([np.mean((left_out - Y) ** 2)])


@pytest.mark.parametrize(
    "y",
    [NAMES, list(NAMES), pd.Series(NAMES, dtype="category"), NAMES == "up", 7 * (NAMES == "up")],
)
def test_classes_equal_refits_of_one_hot_rows(y):
    labels, classes = np.asarray(y), np.unique(y)
    one_hot = 1.0 * (labels[:, None] == classes)
    outputs, changes = refitted(MODEL.ntk()(X), MODEL.ntk()(Z, X), one_hot, 0.1)
    found, guesses = A.leave_one_out(y, 0.1), classes[outputs.argmax(axis=1)]
    assert_array_equal(found.predictions, guesses)
    assert found.score == np.mean(guesses == labels)
    assert A.learning_curve(y, [24], 0.1).error == pytest.approx([np.mean(guesses != labels)])
    assert_allclose(A.influence(y, Z, 0.1, task="classification").values, changes, atol=1e-9)


def test_task_decides_what_whole_numbers_mean():
    y = np.arange(24) % 3
    assert A.leave_one_out(y, task="regression").score == A.leave_one_out(1.0 * y).score
    assert A.leave_one_out(1.0 * y, task="classification").score == A.leave_one_out(y).score
    assert A.influence(y, Z).values.shape == (24, 3)
    assert A.influence(NAMES, Z[:0]).values.shape == (24, 0, 3)
    with pytest.warns(tk.TangentkitWarning, match='24 classes.*task="regression"'):
        A.leave_one_out(np.arange(24))


def test_influence_warns_of_a_networks_class_numbers_read_as_a_quantity():
    a, y = tk.analyze(SOURCES["network"][0], X), np.arange(24) % 2
    with pytest.warns(tk.TangentkitWarning, match='task="classification"'):
        assert a.influence(y, Z).values.shape == (24, 3)
    assert a.influence(y, Z, task="regression").values.shape == (24, 3)


def test_influence_draws_the_predicted_class():
    moved = A.influence(NAMES, X[[int(np.argmax(X[:, 0]))]], alpha=0.01)
    assert moved.plot(Figure().subplots()).get_xlabel().endswith("class up")
    assert moved.plot(Figure().subplots(), output=0).get_xlabel().endswith("class down")


def test_wrong_classes_lead_the_suspects():
    y = np.arange(60) % 4
    rows = 4 * np.eye(4)[y] + np.random.default_rng(0).normal(size=(60, 4))
    y[[7, 30]] = 0
    suspects = tk.analyze(MODEL, rows).leave_one_out(y).suspects
    assert (set(suspects[:2]), sorted(suspects)) == ({7, 30}, list(range(60)))


def test_a_wrong_number_leads_the_suspects_whatever_the_units():
    y = np.column_stack([Y, np.zeros(24)])
    y[11, 0] += 8
    assert A.leave_one_out(y).suspects[0] == 11


def test_the_curve_holds_the_error_of_real_fits():
    rows = np.random.default_rng(1).normal(size=(2000, 6))
    y, K = rows[:, 0] * rows[:, 1] > 0.2 * rows[:, 2], MODEL.ntk()(rows, rows[:1000])
    sizes = [1000, 60, 250, 60]
    curve = tk.analyze(MODEL, rows[:250]).learning_curve(y[:250], sizes)
    assert (list(curve.sizes), list(curve.extrapolated)) == (sizes, [True, False, False, False])
    for m, lower, upper in zip(sizes, curve.lower, curve.upper, strict=True):
        weights = np.linalg.solve(K[:m, :m] + curve.alpha * np.eye(m), 2.0 * y[:m] - 1)
        assert lower < np.mean((K[1000:, :m] @ weights > 0) != y[1000:]) < upper < lower + 0.12


def test_a_known_law_is_recovered():
    sizes = np.geomspace(1 / 8, 1, 7)
    squared = 3 + sizes**-0.5
    hopeful, likeliest, wary = error_left(sizes, squared, squared**2, np.array([4.0]))
    assert hopeful < likeliest == pytest.approx((3.5 / 4) ** 2)
    assert likeliest < wary < 1


@pytest.mark.parametrize("y", [np.zeros(24), 1e140 * Y, np.arange(24) == 0, X[:, 0] > 0])
def test_far_sizes_are_called_a_guess_and_stay_in_order(y):
    with pytest.warns(tk.TangentkitWarning, match="only a guess"):
        curve = A.learning_curve(y, [1, 24, 192, 1e9])
    assert ["guess" in line for line in repr(curve).splitlines()[1:]] == [False] * 3 + [True]
    assert np.all((curve.lower >= 0) & (curve.lower <= curve.error) & (curve.error <= curve.upper))
    assert np.all(np.diff(curve.error[1:]) <= 0)


def test_results_are_drawn_and_pickled():
    for result in A.leave_one_out(NAMES), A.influence(Y, Z), A.learning_curve(NAMES):
        assert result.plot(Figure().subplots()).has_data()
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: A.leave_one_out(NAMES[1:]), "each of the 24 rows"),
        (lambda: A.leave_one_out([*NAMES[1:], np.nan]), r"missing at row\(s\) 23"),
        (lambda: A.leave_one_out(np.ones(24, int)), "only one class"),
        (lambda: A.leave_one_out(np.full(24, 0.1)), "y is constant"),
        (lambda: A.leave_one_out(Y, task="classification"), "argmax"),
        (lambda: A.leave_one_out(Y, task="ranking"), "choices"),
        (lambda: A.leave_one_out(Y, alpha=-1), "alpha must"),
        (lambda: A.influence(Y, Z[:, :2]), "X_test"),
        (lambda: A.learning_curve(Y, 100), "sizes must list"),
        (lambda: A.learning_curve(Y, [5, 0]), r"sizes\[1\] is 0"),
        (lambda: A.learning_curve(Y, [0.5]), "whole numbers"),
        (lambda: tk.analyze(MODEL, X[:9]).learning_curve(Y[:9]), "sizes up to 9"),
        (lambda: tk.analyze(MODEL, X[:1]).leave_one_out(Y[:1]), "only one row"),
        (lambda: tk.analyze(MODEL, X, max_bytes=3e4).influence(Y, Z), "raise max_bytes"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        call()
