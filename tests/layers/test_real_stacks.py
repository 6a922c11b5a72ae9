import numpy as np
import pytest
import torch
from layers.stacks import IMAGE, STACKS, StackTwin, build, samples
from models.by_autograd import Twin, parameters, problem, safe_rate
from numpy.testing import assert_allclose

import tangentkit as tk
from tangentkit._models import stack_network


def assert_matches(network, twin, X):
    y = np.random.default_rng(1).standard_normal((len(X), network.n_outputs))
    assert_allclose(network.predict(X).reshape(y.shape), twin(X).detach(), atol=1e-12)
    kernel, expected = network.ntk(), twin.ntk(X)
    assert_allclose(kernel(X), expected, atol=1e-8)
    assert_allclose(kernel(X[:1], X), expected[:1], atol=1e-8)
    assert_allclose(kernel.diag(X), np.diag(expected), atol=1e-8)
    assert_allclose(kernel.operator(X) @ y[:, 0], expected @ y[:, 0], atol=1e-8)
    rate, start = safe_rate(network, X), twin.parameters()
    run = network.train(X, y, learning_rate=rate, steps=range(4))
    assert_allclose(run.mse, twin.train(X, y, rate, 3), atol=1e-8)
    assert_allclose(parameters(run.network), twin.parameters(), atol=1e-8)
    assert_allclose(run.weight_movement, np.linalg.norm(twin.parameters() - start), atol=1e-8)
    assert_allclose(parameters(network), start, rtol=0)


@pytest.mark.parametrize("name", STACKS)
@pytest.mark.parametrize(("n_outputs", "zero_output"), [(1, False), (2, True)])
def test_outputs_kernel_and_training_match_autograd(name, n_outputs, zero_output):
    network = build(name, 6, n_outputs, zero_output=zero_output)
    assert_matches(network, StackTwin(network), samples(network.input_shape))


@pytest.mark.filterwarnings("ignore:.*window larger than")
def test_a_window_may_wrap_round_several_times():
    conv = tk.layers.Conv(6, 1, "circular")
    network = tk.Sequential(conv, conv, tk.layers.GlobalAvgPool()).build((3, 2, 1), 4)
    assert_matches(network, StackTwin(network), samples((3, 2, 1)))


@pytest.mark.parametrize("factored", [True, False])
def test_factors_and_whole_gradients_both_match_autograd(factored, monkeypatch):
    def choose(gradients, *_):
        gradients.factored = set(gradients.uses) if factored else set()

    monkeypatch.setattr(stack_network._StackGradients, "choose_factors", choose)
    network = build("strides", 6, 2)
    assert_matches(network, StackTwin(network), samples(IMAGE))


def test_working_a_row_at_a_time_changes_nothing(monkeypatch):
    monkeypatch.setattr("tangentkit._kernels.empirical.budget._CPU_PASS_BYTES", 0)
    monkeypatch.setattr("tangentkit._kernels.empirical.budget._CPU_TILE_BYTES", 0)
    monkeypatch.setattr(stack_network, "_BATCH_BYTES", 1)
    network = build("strides", 6, 2, zero_output=True)
    assert_matches(network, StackTwin(network), samples(IMAGE))


@pytest.mark.parametrize("name", ["strides", "Relu()"])
def test_tiles_give_the_same_kernel(name, tmp_path):
    network = build(name, 6, 2, zero_output=True)
    X, kernel = samples(network.input_shape, 5), network.ntk()
    assert_allclose(kernel(X, store=tmp_path), kernel(X), atol=1e-12)
    assert_allclose(kernel.operator(X, dtype="float32") @ np.eye(5), kernel(X), atol=1e-5)


def test_an_operator_needs_no_room_for_the_weights():
    network, X = tk.TwoLayer().build(2000, 300, random_state=0), samples((2000,), 20)
    product = network.ntk().operator(X, max_bytes=3e6) @ np.ones(20)
    assert_allclose(product, network.ntk()(X).sum(axis=1))


class SineTwin(Twin):
    def _one_copy(self, copy, x):
        gain = 2 / (1 - np.exp(-2))  # 1 / E[sin²z]
        for weights, bias in copy[:-1]:
            x = (gain / self.width) ** 0.5 * torch.sin(x @ weights.T + self.model.bias_std * bias)
        weights, bias = copy[-1]
        return self.model.output_scale * (x @ weights.T + self.model.bias_std * bias)


@pytest.mark.parametrize("frozen", [0, 1, 2])
def test_an_mlp_scales_its_activation_and_freezes_layers(frozen):
    model = tk.MLP(activation="sin", bias_std=0.3, output_scale=0.5, frozen_layers=frozen)
    network = model.build(3, 7, 2, random_state=0)
    assert_matches(network, SineTwin(network), problem(5, 3)[0])


def test_flow_is_the_limit_of_small_steps():
    network, X, y = build("conv residual", 4), samples(IMAGE[:2]), np.array([1.0, -1, 1, -1])
    rate = safe_rate(network, X) / 100
    stepped = network.train(X, y, learning_rate=rate, steps=[0, 100]).mse
    assert stepped[1] < 0.95 * stepped[0]
    assert_allclose(network.flow(X, y, times=[0, 100 * rate]).mse, stepped, rtol=2e-3)


def test_no_rows_blank_images_and_overflow():
    network = build("dense on pixels", 4)
    blank = np.zeros((600, *IMAGE), np.uint8)
    assert network.predict(blank[:0]).shape == (0,)
    assert network.ntk()(blank[:0], blank).shape == (0, 600)
    assert np.isfinite(network.ntk()(blank[:2], dtype="float32")).all()
    with pytest.raises(ValueError, match="overflows at row 0"):
        network.predict(1e200 * samples(IMAGE))
