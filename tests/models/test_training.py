from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from matplotlib.figure import Figure
from models.by_autograd import MODELS, Twin, parameters, problem, safe_rate
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import eigsh
from threadpoolctl import threadpool_limits

import tangentkit as tk
from tangentkit._base.errors import DivergenceWarning, LearningRateWarning
from tangentkit._models import two_layer
from tangentkit._training import descent


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(two_layer, "_PRODUCTS_PER_BLOCK", 1)
    monkeypatch.setattr(two_layer, "_MIN_NEURONS", 8)


def assert_trains_like_autograd(model, n, d, k, width, n_steps):
    X, y = problem(n, d, k)
    network = model.build(d, width, k, random_state=3)
    rate, twin, before = safe_rate(network, X), Twin(network), parameters(network)
    run = network.train(X, y, learning_rate=rate, steps=range(n_steps + 1))
    assert_allclose(run.mse, twin.train(X, y, rate, n_steps), rtol=1e-11)
    assert_allclose(parameters(run.network), twin.parameters(), rtol=0, atol=1e-12)
    assert run.mse[-1] < run.mse[0]
    assert_array_equal(parameters(network), before)


@pytest.mark.parametrize(("n", "d", "k"), [(4, 9, 1), (3, 9, 3), (30, 3, 1), (30, 3, 2), (1, 1, 1)])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_training_is_plain_gradient_descent_on_the_weights(model, n, d, k):
    assert_trains_like_autograd(model, n, d, k, width=50, n_steps=11)


@pytest.mark.parametrize(("n", "d"), [(10, 20), (130, 3), (300, 200), (400, 170)])
@pytest.mark.parametrize("model", [MODELS[0], MODELS[5], MODELS[8]], ids=repr)
def test_blocks_and_chunks_change_nothing(model, n, d, small_blocks, monkeypatch):
    monkeypatch.setattr(two_layer, "_MIN_NEURONS", 150)
    assert_trains_like_autograd(model, n, d, 2, width=403, n_steps=12 if n == 10 else 2)


@pytest.mark.parametrize("model", [tk.TwoLayer(), tk.MLP(bias_std=0.1)], ids=repr)
def test_threads_change_nothing(model, small_blocks):
    X, y = problem(6, 5)
    network = model.build(5, 64, random_state=0)

    def train(_=None):
        return network.train(X, y, learning_rate=0.02, steps=range(9)).mse

    with threadpool_limits(1):
        alone = train()
    with threadpool_limits(2), ThreadPoolExecutor(3) as pool:
        assert_array_equal(list(pool.map(train, range(3))), [alone] * 3)


@pytest.mark.parametrize("n", [4, 12])
@pytest.mark.parametrize("model", [MODELS[2], MODELS[5], MODELS[7], MODELS[10]], ids=repr)
def test_movement_and_drift_match_naive_values(model, n):
    X, y = problem(n, 4)
    network = model.build(4, 40, random_state=0)
    rate, twin = safe_rate(network, X), Twin(network)
    start, kernel, movements, drifts = twin.parameters(), twin.ntk(X), [], []
    for n_steps in (0, 3, 12):
        twin.train(X, y, rate, n_steps)
        movements.append(np.linalg.norm(twin.parameters() - start))
        drifts.append(np.linalg.norm(twin.ntk(X) - kernel) / np.linalg.norm(kernel))
    tracked = network.train(X, y, learning_rate=rate, steps=[0, 3, 15], track=True)
    assert_allclose(tracked.weight_movement_curve, movements, atol=1e-12)
    assert_allclose(tracked.kernel_drift_curve, drifts, atol=1e-12)
    plain = network.train(X, y, learning_rate=rate, steps=[15])
    assert plain.weight_movement_curve is plain.kernel_drift_curve is None
    for run in (tracked, plain):
        assert_allclose(
            [run.weight_movement, run.kernel_drift], [movements[-1], drifts[-1]], 0, 1e-12
        )


def test_steps_may_be_unordered_and_repeated():
    X, y = problem(6, 4)
    network, steps = tk.MLP().build(4, 20, random_state=0), [7, 0, 3, 7, 1]
    every = network.train(X, y, learning_rate=0.05, steps=range(8), track=True)
    some = network.train(X, y, learning_rate=0.05, steps=iter(steps), track=True)
    assert_array_equal(some.steps, steps)
    assert_array_equal(some.mse, every.mse[steps])
    assert_array_equal(some.weight_movement_curve, every.weight_movement_curve[steps])
    assert_array_equal(parameters(some.network), parameters(every.network))
    assert_array_equal(some.plot(Figure().subplots()).lines[0].get_xdata(), sorted(steps))


@pytest.mark.parametrize("model", [MODELS[2], MODELS[5], MODELS[9], MODELS[8]], ids=repr)
def test_a_trained_network_trains_on(model):
    X, y = problem(6, 4)
    network = model.build(4, 30, random_state=0)
    whole = network.train(X, y, learning_rate=0.03, steps=[10])
    half = network.train(X, y, learning_rate=0.03, steps=[5]).network
    assert_allclose(half.train(X, y, learning_rate=0.03, steps=[5]).mse, whole.mse, rtol=1e-12)


def test_a_wide_network_follows_its_forecast():
    X, y = problem(8, 5)
    network = tk.TwoLayer().build(5, 16_384, random_state=0)
    schedule = {"learning_rate": 0.3, "steps": range(100)}
    forecast = tk.analyze(network, X).forecast(y, **schedule)
    assert_allclose(np.sqrt(network.train(X, y, **schedule).mse), np.sqrt(forecast.mse), atol=0.012)


def test_rows_of_zeros_train_without_moving():
    network = tk.TwoLayer().build(3, 8, random_state=0)
    X, y = np.zeros((2, 3)), [1, 1]
    for run in (network.train(X, y, learning_rate=9, steps=[4]), network.flow(X, y, times=[4])):
        assert (run.mse[0], run.weight_movement, run.kernel_drift) == (1, 0, 0)


@pytest.mark.parametrize("most_rows", [2048, 100])
@pytest.mark.parametrize("k", [1, 4])
@pytest.mark.parametrize("model", [tk.TwoLayer(), tk.MLP()], ids=repr)
def test_a_rate_past_the_limit_warns_with_the_limit(model, k, most_rows, monkeypatch):
    monkeypatch.setattr(descent, "MAX_KERNEL_ROWS", most_rows)
    X, y = problem(600, 4, k)
    network = model.build(4, 30, k, random_state=0)
    stacked = network.ntk_tensor(X).swapaxes(1, 2).reshape(600 * k, -1)
    limit = 2 / eigsh(stacked, 1, v0=np.ones(600 * k))[0][0]
    network.train(X, y, learning_rate=0.99 * limit, steps=[0])
    with pytest.warns(LearningRateWarning, match=f"2/λ_max = {limit:.6g}") as caught:
        network.train(X, y, learning_rate=1.01 * limit, steps=[0])
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("ignore::tangentkit._base.errors.LearningRateWarning")
@pytest.mark.parametrize("excess", [200, 1e300])
@pytest.mark.parametrize("model", [MODELS[0], MODELS[3], MODELS[5], MODELS[7]], ids=repr)
def test_divergence_stops_and_says_so(model, excess, small_blocks):
    X, y = problem(20, 4)
    network = model.build(4, 64, random_state=0)
    rate = excess * safe_rate(network, X)
    with (
        threadpool_limits(2),
        pytest.warns(DivergenceWarning, match=r"diverged at step \d+ .* 2/λ_max"),
    ):
        run = network.train(X, y, learning_rate=rate, steps=[10**9, 0], track=True)
    assert run.diverged
    assert run.network is network
    assert run.weight_movement == run.kernel_drift == np.inf
    assert_array_equal(run.steps, [0])
    assert_allclose(run.mse, np.mean((network.predict(X) - y[:, 0]) ** 2))
