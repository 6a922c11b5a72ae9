"""The analysis through products, against the one that factorises the matrix."""

from functools import cache

import numpy as np
import pytest
from analysis.by_the_book import descend, expected_curve, sphere
from harness import peak_bytes

import tangentkit as tk

N, BUDGET = 300, 3e6
X, X_TEST = sphere(N, 8), sphere(7, 8, seed=1)
Y = np.sign(X[:, :2])
MODELS = [tk.TwoLayer(), tk.MLP(hidden_layers=3, bias_std=0.3)]
STEPS = [0, 1, 10, 100, 1000, 100_000]


@cache
def both(model):
    return tk.analyze(model, X, max_bytes=BUDGET), tk.analyze(model, X)


def assert_covers(value, error, truth, within):
    assert np.all(np.abs(value - truth) <= error)
    assert np.max(error) <= within * np.max(np.abs(truth))


def test_the_budget_decides_the_way():
    free, whole = both(MODELS[0])
    assert free.matrix_free
    assert "matrix-free" in repr(free)
    assert not whole.matrix_free
    assert whole.lambda_max_error == 0
    assert not tk.analyze(tk.MLP(), X, max_bytes=1e8).matrix_free
    assert tk.analyze(tk.MLP(), np.ones((3_000_000, 1), np.uint8)).matrix_free


@pytest.mark.parametrize("model", MODELS)
def test_the_top_of_the_spectrum(model):
    free, whole = both(model)
    truth = np.linalg.eigvalsh(model.ntk()(X))[::-1]
    top = free.top_eigenvalues(12)
    assert_covers(top.values, top.error, truth[:12], 1e-6)
    assert_covers(free.lambda_max, free.lambda_max_error, truth[0], 1e-6)
    assert 2 - 1e-5 < free.max_learning_rate * truth[0] <= 2
    np.testing.assert_allclose(whole.top_eigenvalues(12).values, truth[:12])


def test_repeated_eigenvalues_are_all_found():
    angles = 2 * np.pi * np.arange(1200) / 1200
    circle = np.c_[np.cos(angles), np.sin(angles)]
    truth = np.sort(np.fft.fft(tk.MLP().ntk()(circle[:1], circle)[0]).real)[::-1][:7]
    for budget in (2e7, None):
        top = tk.analyze(tk.MLP(), circle, max_bytes=budget).top_eigenvalues(7)
        np.testing.assert_allclose(top.values, truth, rtol=1e-9)


@pytest.mark.parametrize("model", MODELS)
def test_curves_lie_within_their_errors(model):
    free, whole = both(model)
    rate = 0.9 * whole.max_learning_rate
    for initial, within in (("zero", 1e-5), ("model", 0.05)):
        curve = free.forecast(Y, rate, STEPS, initial)
        truth = whole.forecast(Y, rate, STEPS, initial)
        assert_covers(curve.mse, curve.error, truth.mse, within)
        assert curve.weight_movement == pytest.approx(truth.weight_movement, rel=within)
        assert curve.standard_error.any() == (initial == "model")
    flow = free.flow(Y[:, 0], [0, 0.1, 10], "zero")
    assert_covers(flow.mse, flow.error, whole.flow(Y[:, 0], [0, 0.1, 10], "zero").mse, 1e-5)


def test_the_least_budget_still_gives_the_expected_curve():
    model = MODELS[1]
    rate = 1 / both(model)[1].lambda_max
    curve = tk.analyze(model, X, max_bytes=7e5).forecast(Y, rate, STEPS[:5])
    truth = expected_curve(model.ntk()(X), model.nngp()(X), Y, rate, STEPS[:5])
    assert_covers(curve.mse, curve.error, truth, 0.05)


def test_a_curve_that_does_not_settle_warns_and_is_still_covered(monkeypatch):
    monkeypatch.setattr("tangentkit._analysis.gram.matrix_free.MAX_PRODUCTS", 12)
    free, whole = both(MODELS[0])
    with pytest.warns(tk.TangentkitWarning, match="did not settle"):
        curve = free.forecast(Y, 1 / whole.lambda_max, STEPS, "zero")
    truth = whole.forecast(Y, 1 / whole.lambda_max, STEPS, "zero").mse
    assert np.abs(curve.mse - truth).max() > 1e-5
    assert_covers(curve.mse, curve.error, truth, 1)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("initial", "within"), [("zero", 1e-6), ("model", 0.05)])
def test_complexity_lies_within_its_error(model, initial, within):
    found, truth = (a.complexity(Y, initial) for a in both(model))
    assert_covers(found.value, found.error, truth.value, within)
    assert found.weight_movement == pytest.approx(truth.weight_movement, rel=within)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("stop", [{}, {"step": 0}, {"step": 301}, {"time": 2.0}])
def test_predictions_lie_within_their_errors(model, stop):
    if "step" in stop:
        stop = stop | {"learning_rate": 0.9 * both(model)[1].max_learning_rate}
    found, truth = (a.predict(Y, X_TEST, **stop) for a in both(model))
    assert_covers(found.mean, found.error, truth.mean, 1e-4)
    np.testing.assert_allclose(found.std, truth.std, atol=1e-5)


def test_errors_cover_an_ill_conditioned_kernel():
    rows = np.vstack([X, X[:10] + 1e-4 * sphere(10, 8, seed=2)]) * np.linspace(0.1, 3, 8)
    y = np.random.default_rng(0).standard_normal(len(rows))
    ways = [tk.analyze(tk.MLP(), rows, max_bytes=budget) for budget in (5e6, None)]
    assert ways[1].lambda_max > 1e6 * ways[1].lambda_min
    found, truth = (a.complexity(y, "zero") for a in ways)
    assert_covers(found.value, found.error, truth.value, 1e-6)
    found, truth = (a.predict(y, X_TEST, initial="zero") for a in ways)
    assert_covers(found.mean, found.error, truth.mean, 1e-2)


def test_repeated_and_zero_rows_are_named_only_if_their_labels_conflict():
    rows, y = np.vstack([X, X[:2], np.zeros((1, 8))]), np.r_[Y[:, 0], Y[:2, 0], 0]
    ways = [tk.analyze(tk.MLP(), rows, max_bytes=budget) for budget in (BUDGET, None)]
    found, truth = (a.complexity(y) for a in ways)
    assert_covers(found.value, found.error, truth.value, 0.05)
    y[-2:] = -y[1], 1
    with pytest.warns(tk.LabelConflictWarning):
        found, truth = (a.complexity(y, "zero") for a in ways)
    with pytest.warns(tk.LabelConflictWarning):
        means = [a.predict(y, X_TEST, initial="zero").mean for a in ways]
    assert found.value == np.inf
    assert list(found.conflicting_rows) == [1, N + 1, N + 2]
    assert found.mse_floor == pytest.approx(truth.mse_floor)
    assert found.weight_movement == pytest.approx(truth.weight_movement)
    np.testing.assert_allclose(*means, atol=1e-5)


def test_labels_out_of_the_kernels_reach_give_an_infinite_error():
    narrow = tk.TwoLayer().build(input_shape=(8,), width=20, random_state=0)
    a = tk.analyze(narrow, X, max_bytes=BUDGET)
    with pytest.warns(tk.TangentkitWarning, match="singular or nearly so"):
        assert a.complexity(Y[:, 0]).error == np.inf
    with pytest.warns(tk.TangentkitWarning, match="unfinished training"):
        assert np.isinf(a.predict(Y[:, 0], X_TEST).error).all()
    rate, residual = 1 / a.lambda_max, Y[:, 0] - narrow.predict(X)
    curve = a.forecast(Y[:, 0], rate, range(201))
    assert_covers(curve.mse, curve.error, descend(narrow.ntk()(X), residual, rate, 200)[0], 1e-5)


@pytest.mark.parametrize("scale", [0.0, 1e-40, 1e40])
def test_the_scale_of_the_kernel_does_not_matter(scale):
    free, whole = (tk.analyze(tk.MLP(), scale * X, max_bytes=b) for b in (BUDGET, None))
    y, rate = scale * Y[:, 0], 1 / (whole.lambda_max or 1)
    for ask in (
        lambda a: a.top_eigenvalues(3).values,
        lambda a: a.forecast(y, rate, [0, 50], "zero").mse,
        lambda a: a.complexity(y, "zero").value,
        lambda a: a.predict(y, scale * X_TEST, initial="zero").mean,
    ):
        np.testing.assert_allclose(ask(free), ask(whole), rtol=1e-4)


@pytest.mark.parametrize("double", [False, True])
def test_a_wrapped_module(double):
    torch = pytest.importorskip("torch")
    from tangentkit.torch import wrap

    torch.manual_seed(0)
    layers = torch.nn.Linear(30, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)
    module, rows = torch.nn.Sequential(*layers), sphere(250, 30)
    net, y = wrap(module.double() if double else module), np.sign(rows[:, 0])
    free, whole = tk.analyze(net, rows, max_bytes=3e6), tk.analyze(net, rows)
    assert free.matrix_free
    assert_covers(free.lambda_max, free.lambda_max_error, whole.lambda_max, 1e-5)
    found, truth = (a.forecast(y, 1 / whole.lambda_max, [0, 10, 300]) for a in (free, whole))
    assert_covers(found.mse, found.error, truth.mse, 1e-3)
    found, truth = (a.complexity(y) for a in (free, whole))
    assert_covers(found.value, found.error, truth.value, 1e-2)


def test_outputs_that_pull_on_one_another_keep_a_safe_rate_and_say_what_is_approximate():
    net = tk.MLP().build(input_shape=(8,), width=32, n_outputs=2, random_state=0)
    free = tk.analyze(net, X, max_bytes=BUDGET)
    assert free.max_learning_rate == pytest.approx(tk.analyze(net, X).max_learning_rate)
    with pytest.warns(tk.ApproximationWarning):
        assert free.forecast(Y, free.max_learning_rate / 2, [0, 5]).approximate


def test_everything_stays_within_the_budget():
    def ask(rows, budget):
        a, y = tk.analyze(tk.MLP(), rows, max_bytes=budget), np.sign(rows[:, :3])
        a.top_eigenvalues(8)
        a.forecast(y, 1 / a.lambda_max, range(100))
        a.complexity(y, "zero")
        a.predict(y, rows[:40], learning_rate=1 / a.lambda_max, step=10)
        a.predict(y, rows[:40], time=[0.001, 0.002], alpha="auto", covariance=True)

    ask(sphere(N, 40), BUDGET)  # Compiling takes memory of its own.
    rows = sphere(1100, 40)
    assert peak_bytes(lambda: ask(rows, 6e6)) < 6e6 < 8 * len(rows) ** 2


@pytest.mark.parametrize(
    ("ask", "name"),
    [
        (lambda a: a.lambda_min, "lambda_min"),
        (lambda a: a.eigenvalues, "eigenvalues"),
        (lambda a: a.spectrum(Y), "spectrum"),
        (lambda a: a.regime(Y, width=64), "regime"),
        (lambda a: a.theory(Y[:, 0], width=64), "theory"),
        (lambda a: a.laziness(Y), "laziness"),
        (lambda a: a.flow(Y, [1], exact=True), "exact=True"),
    ],
)
def test_what_needs_the_matrix_says_so(ask, name):
    with pytest.raises(MemoryError, match=f"{name} cannot be had without.*raise max_bytes"):
        ask(both(MODELS[0])[0])


def test_bad_input():
    free = both(MODELS[0])[0]
    with pytest.raises(ValueError, match="max_bytes"):
        tk.analyze(tk.MLP(), X, max_bytes=-1)
    with pytest.raises(MemoryError, match=r"max_bytes is 1 kB.*Raise max_bytes"):
        _ = tk.analyze(tk.MLP(), X, max_bytes=1000).lambda_max
    with pytest.raises(ValueError, match="only 300 rows"):
        free.top_eigenvalues(N + 1)
    with pytest.raises(ValueError, match="too late"):
        free.predict(Y, X_TEST, time=1e12)
    with pytest.warns(tk.LearningRateWarning), pytest.raises(ValueError, match="past the limit"):
        free.predict(Y, X_TEST, learning_rate=10, step=10_000)
    with pytest.warns(tk.LearningRateWarning):
        assert free.forecast(Y, 10, [0, 10_000], "zero").mse[1] == np.inf
    assert free.predict(Y, X_TEST[:0]).mean.shape == (0, 2)


def test_rows_too_large_to_copy_may_not_change():
    rows = sphere(N, 400)
    a = tk.analyze(tk.MLP(), rows, max_bytes=BUDGET)
    rows[5] *= 2
    with pytest.raises(ValueError, match="X has changed"):
        _ = a.lambda_max


def test_images_need_no_channel_axis():
    images = np.random.default_rng(0).normal(size=(407, 4, 4))
    model, train, test = tk.ConvNet(conv_layers=1), images[:400], images[400:]
    y = np.sign(train[:, 0, 0])
    free, whole = tk.analyze(model, train, max_bytes=6e6), tk.analyze(model, train)
    assert free.matrix_free
    ours, exact = (a.complexity(y, initial="zero").value for a in (free, whole))
    assert ours == pytest.approx(exact, rel=1e-4)
    ours, exact = (a.predict(y, test) for a in (free, whole))
    np.testing.assert_allclose(ours.mean, exact.mean, atol=1e-4)
    np.testing.assert_allclose(ours.std, exact.std, atol=1e-3)


def test_no_rate_is_too_high_for_a_kernel_of_zeros():
    a = tk.analyze(tk.MLP(), 0 * X, max_bytes=BUDGET)
    found = a.predict(Y, X_TEST, learning_rate=10, step=10_000, initial="zero")
    assert not found.mean.any()
