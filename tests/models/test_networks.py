import pickle

import numpy as np
import pytest
import torch
from models.by_autograd import MODELS, Twin, parameters, problem
from numpy.testing import assert_allclose, assert_array_equal

import tangentkit as tk


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_outputs_and_kernel_match_autograd(model, k):
    X, _ = problem(6, 4)
    X[2] = 0  # Puts every bias-free gate at its kink.
    network = model.build(4, 17, k, random_state=1)
    twin = Twin(network)
    outputs, expected = network.predict(X), twin.ntk(X)
    assert outputs.shape == ((6,) if k == 1 else (6, k))
    assert_allclose(outputs.reshape(6, k), twin(X).detach(), atol=1e-13)
    assert_allclose(network.ntk()(X), expected, atol=1e-13)
    assert_allclose(network.ntk()(X[:2], X[1:]), expected[:2, 1:], atol=1e-13)
    assert_allclose(network.ntk().diag(X), expected.diagonal(), atol=1e-13)
    assert_allclose(network.ntk()(X, dtype="float32"), expected, atol=1e-5)
    assert outputs.any() != model.zero_output


@pytest.mark.parametrize("model", [MODELS[1], MODELS[7], MODELS[9]], ids=repr)
def test_kernel_matches_finite_differences(model):
    X, _ = problem(5, 3)
    network = model.build(3, 6, random_state=2)
    twin, slopes, h = Twin(network), [], 1e-6
    with torch.no_grad():
        for flat in (part.view(-1) for part in twin.trained):
            for index, value in enumerate(flat.tolist()):
                ends = []
                for moved in (value + h, value - h, value):
                    flat[index] = moved
                    ends.append(twin(X)[:, 0].numpy())
                slopes.append((ends[0] - ends[1]) / (2 * h))
    assert_allclose(network.ntk()(X), np.transpose(slopes) @ slopes, atol=1e-8)


@pytest.mark.parametrize("model", [MODELS[2], MODELS[5], MODELS[7], MODELS[11]], ids=repr)
def test_empirical_kernel_error_falls_as_one_over_root_width(model):
    X, _ = problem(12, 6)
    limit, widths = model.ntk()(X), [16, 64, 256]
    rng = np.random.default_rng(0)

    def error(width):
        gaps = [model.build(6, width, 2, rng).ntk()(X) - limit for _ in range(40)]
        return np.sqrt(np.mean(np.square(gaps)))

    errors = [error(width) for width in widths]
    assert np.polyfit(np.log(widths), np.log(errors), 1)[0] == pytest.approx(-0.5, abs=0.1)


@pytest.mark.parametrize("model", [MODELS[i] for i in (1, 3, 4, 7, 11)], ids=repr)
def test_initial_output_has_the_covariance_of_the_nngp(model):
    X, _ = problem(5, 4)
    rng = np.random.default_rng(0)
    draws = np.array([model.build(4, 96, 64, rng).predict(X) for _ in range(700)])
    estimates = draws @ draws.transpose(0, 2, 1) / 64
    standard_error = estimates.std(axis=0) / np.sqrt(len(draws))
    expected = model.nngp()(X)
    assert np.all(np.abs(estimates.mean(axis=0) - expected) < 4 * standard_error)
    assert standard_error.max() < 0.02 * expected.max()


def test_two_layer_is_drawn_as_in_the_paper():
    hidden, top = tk.TwoLayer(init_std=0.3).build(10, 4000, random_state=0)._copies[0]
    assert hidden.matrix.std() == pytest.approx(0.3, rel=0.02)
    assert set(top.matrix.ravel()) == {-1, 1}
    assert abs(top.matrix.mean()) < 0.05


def test_a_seed_fixes_the_network():
    first, again, other = (parameters(tk.MLP().build(3, 8, 1, seed)) for seed in (5, 5, 6))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_integer_images_count_as_their_float_rows():
    images = np.random.default_rng(0).integers(0, 256, (5, 3, 2, 2), dtype=np.uint8)
    rows = images.reshape(5, -1).astype(float)
    shaped, flat = (tk.MLP().build(shape, 9, random_state=0) for shape in ((3, 2, 2), 12))
    assert_array_equal(shaped.predict(images), flat.predict(rows))
    assert_array_equal(shaped.ntk()(images), flat.ntk()(rows))
    schedule = {"y": np.arange(5), "learning_rate": 1e-7, "steps": [3]}
    assert_array_equal(shaped.train(images, **schedule).mse, flat.train(rows, **schedule).mse)


def test_no_rows_give_no_outputs():
    network = tk.MLP().build(3, 8, 2, random_state=0)
    assert network.predict(np.empty((0, 3))).shape == (0, 2)
    assert network.ntk()(np.empty((0, 3)), np.ones((2, 3))).shape == (0, 2)


@pytest.mark.parametrize("model", [MODELS[2], MODELS[7]], ids=repr)
def test_everything_pickles(model):
    X, y = problem(5, 3)
    network = model.build(3, 8, random_state=0)
    run = network.train(X, y, learning_rate=0.01, steps=[0, 3])
    model_2, network_2, kernel_2, run_2 = pickle.loads(
        pickle.dumps((model, network, network.ntk(), run))
    )
    assert {model, model_2} == {model}
    assert_array_equal(kernel_2(X), network.ntk()(X))
    assert_array_equal(run_2.network.predict(X), run.network.predict(X))
    assert_array_equal(network_2.train(X, y, learning_rate=0.01, steps=[0, 3]).mse, run_2.mse)


def test_weights_do_not_repeat_data_drawn_from_the_same_seed():
    X = np.random.default_rng(0).standard_normal((1, 10_000))
    network = tk.TwoLayer().build(X.shape[1:], width=1, random_state=0)
    # A weight vector equal to the row would give an output of 10,000, and an independent one 100.
    assert np.abs(network.predict(np.vstack([X, -X]))).max() < 500
