"""The two-layer trials, against eq. 3 trained by hand and against closed forms."""

import itertools

import numpy as np
import pytest

import tangentkit as tk
from tangentkit._paper.images import Images, on_sphere
from tangentkit._paper.two_layer import initial_kernel, runs
from tangentkit._paper.two_layer.contraction import contraction_trial
from tangentkit._paper.two_layer.curve import curve_trial
from tangentkit._paper.two_layer.held_out_output import held_out_trial
from tangentkit._paper.two_layer.initial_output import initial_output_trial
from tangentkit._paper.two_layer.measures import hidden_weights
from tangentkit._paper.two_layer.movement import movement_trial
from tangentkit._paper.two_layer.orthonormal import orthonormal_trial
from tangentkit._paper.two_layer.small_scale_curve import small_curve_trial
from tangentkit._paper.two_layer.small_scale_loss import loss_trial

WIDTH = 64


def made_up_images(n_features):
    rng = np.random.default_rng(0)
    return Images("made up", rng.standard_normal((100, n_features)), np.arange(100) % 2)


IMAGES = made_up_images(60)


def gram(X, gates):
    return X @ X.T * (gates.astype(float) @ gates.T) / gates.shape[1]


@pytest.fixture(scope="module")
def by_hand():
    """The sample, H*, and the residuals and weights at every step."""
    sample = runs.draw_sample(IMAGES)
    X, rng = sample.X, np.random.default_rng([0, WIDTH])
    network = tk.TwoLayer().build(input_shape=X.shape[1:], width=WIDTH, random_state=rng)
    signs = network._copies[0][1].matrix[0] / np.sqrt(WIDTH)
    weights, residuals = [hidden_weights(network)], []
    for _ in range(sample.steps + 1):
        signals = X @ weights[-1].T
        residuals.append(sample.y - np.maximum(signals, 0) @ signs)
        pull = (signals >= 0) * np.outer(residuals[-1], signs)
        weights.append(weights[-1] + sample.learning_rate * pull.T @ X)
    cosines = np.clip(X @ X.T, -1, 1)
    limit = cosines * (np.pi - np.arccos(cosines)) / (2 * np.pi)
    return sample, limit, np.array(residuals), np.array(weights[:-1])


def test_the_sample_keeps_the_angles_between_the_images():
    rows, labels = IMAGES.two_classes(40, np.random.default_rng(0))
    sample = runs.draw_sample(IMAGES)
    kept = np.vstack([sample.X, sample.held_out])
    np.testing.assert_allclose(kept @ kept.T, rows @ rows.T, atol=1e-12)
    np.testing.assert_array_equal(sample.y, labels[:20])


@pytest.mark.parametrize("n_features", [1, 2])
def test_nearly_parallel_rows_are_replaced_openly(n_features):
    sample = runs.draw_sample(made_up_images(n_features))
    assert "too nearly parallel" in sample.description
    assert sample.analysis.lambda_min > 0.05


def test_contraction_speeds(by_hand):
    sample, limit, residuals, _ = by_hand
    losses = np.sum(residuals**2, axis=1)
    promised = 1 - sample.learning_rate * np.linalg.eigvalsh(limit)[0] / 2
    row = contraction_trial(IMAGES, WIDTH, 0)
    assert promised ** row["step_speed"] == pytest.approx(max(losses[1:] / losses[:-1]))
    overall = max((loss / losses[0]) ** (1 / k) for k, loss in enumerate(losses[1:], 1))
    assert promised ** row["overall_speed"] == pytest.approx(overall)


def test_gaps_to_the_curves(by_hand):
    sample, limit, residuals, _ = by_hand
    step = np.eye(20) - sample.learning_rate * limit
    row = curve_trial(IMAGES, WIDTH, 0)
    for name, first in ("revised", residuals[0]), ("original", sample.y):
        linear = [np.linalg.matrix_power(step, k) @ first for k in range(len(residuals))]
        gaps = np.linalg.norm(residuals, axis=1) - np.linalg.norm(linear, axis=1)
        errors = np.linalg.norm(residuals - linear, axis=1)
        assert row[f"{name}_gap"] == pytest.approx(np.abs(gaps).max() / np.sqrt(20), rel=1e-5)
        assert row[f"{name}_vector_gap"] == pytest.approx(errors.max() / np.sqrt(20), rel=1e-5)


def test_movement(by_hand):
    sample, limit, residuals, weights = by_hand
    moved, first = weights[-1] - weights[0], residuals[0]
    before, after = (sample.X @ weights[k].T >= 0 for k in (0, -1))
    last = runs.train(sample, WIDTH, 0).changes[-1]
    assert last.neuron_movement == pytest.approx(np.linalg.norm(moved, axis=1).max())
    assert last.gradient_change**2 == pytest.approx(np.sum(before != after) / WIDTH)
    change = gram(sample.X, after) - gram(sample.X, before)
    assert last.kernel_change == pytest.approx(np.linalg.norm(change))
    row = movement_trial(IMAGES, WIDTH, 0)
    assert row["weight_movement"] == pytest.approx(np.linalg.norm(moved))
    assert row["forecast_movement"] ** 2 == pytest.approx(first @ np.linalg.solve(limit, first))
    bound = 4 * np.sqrt(20 / WIDTH) * np.linalg.norm(first) / np.linalg.eigvalsh(limit)[0]
    assert row["neuron_bound"] == pytest.approx(bound)


def test_eq_83_misses_by_the_initial_output_at_the_scale_that_the_width_sets():
    sample, rng = runs.draw_sample(IMAGES), np.random.default_rng([0, 4096])
    network = tk.TwoLayer().build(input_shape=sample.X.shape[1:], width=4096, random_state=rng)
    at_scale_one = np.sqrt(np.mean(network.predict(sample.X) ** 2))
    row = small_curve_trial(IMAGES, 4096, 0)
    assert row["kappa"] == pytest.approx(0.5)
    assert row["original_vector_gap"] == pytest.approx(0.5 * at_scale_one)


def test_the_held_out_output_is_of_a_network_trained_on_n_rows():
    sample, rng = runs.draw_sample(IMAGES, 40), np.random.default_rng([0, WIDTH])
    X, y = sample.X[:5], sample.y[:5]
    limit = tk.analyze(tk.TwoLayer(), X)
    start = tk.TwoLayer().build(input_shape=X.shape[1:], width=WIDTH, random_state=rng)
    steps = range(int(np.ceil(4 * limit.lambda_max / limit.lambda_min)) + 1)
    trained = [start.train(X, y, learning_rate=1 / limit.lambda_max, steps=[k]) for k in steps]
    outputs = [np.abs(run.network.predict(sample.held_out)).max() for run in trained]
    row = held_out_trial(IMAGES, 5, WIDTH, 0)
    assert row["lambda_min"] == pytest.approx(limit.lambda_min)
    assert max(outputs[0], outputs[-1]) - 1e-9 <= row["held_out_output"] <= max(outputs) + 1e-9


def test_the_test_loss_is_measured_on_new_rows():
    row = loss_trial(n=10, seed=0)
    assert row["residual"] < 0.01 < row["test_loss"]
    assert row["zero_loss"] == pytest.approx(0.2587, rel=0.1)  # E|x₁| in 10 dimensions.


def test_with_a_tiny_scale_a_quarter_of_the_neurons_fit_each_orthonormal_sample():
    row = orthonormal_trial(n=2, width=8192, kappa=1e-12, seed=0)
    assert row["step_speed"] == pytest.approx(2, rel=0.05)  # (1 − η/4)² against 1 − η/4.
    assert row["steps"] == pytest.approx(np.log(1e-6) / np.log(1 - 0.5 / 4), rel=0.05)
    assert row["residual"] <= 1e-6
    assert row["kernel_drift"] == pytest.approx(0.5, rel=0.05)
    assert row["output"] == pytest.approx(2)


def test_initial_output_has_variance_half_kappa_squared():
    row = initial_output_trial(n=50, kappa=3.0, seed=0)
    assert row["output"] == pytest.approx(4.5, rel=0.15)
    assert row["residual"] == pytest.approx(5.5, rel=0.15)
    assert row["output_tail"] > row["output"]


def test_initial_kernel_error_is_that_of_a_mean_of_coin_tosses():
    X, width = initial_kernel.inputs(), 4096
    cosines = np.clip(X @ X.T, -1, 1)
    both_open = (np.pi - np.arccos(cosines)) / (2 * np.pi)
    variance = np.sum(cosines**2 * both_open * (1 - both_open)) / width
    rows = [initial_kernel.initial_kernel_trial(width, seed) for seed in range(20)]
    assert np.mean([r["frobenius_error"] ** 2 for r in rows]) == pytest.approx(variance, rel=0.3)
    assert np.mean([r["flip_share"] for r in rows]) == pytest.approx(0.00798, rel=0.05)


def test_worst_change_covers_every_way_of_flipping():
    rng = np.random.default_rng(0)
    X, gates = on_sphere(3, 4, rng), rng.random((3, 10)) < 0.5
    can_flip = np.arange(30).reshape(3, 10) % 7 == 0
    largest = 0.0
    for flips in itertools.product([False, True], repeat=can_flip.sum()):
        flipped = gates.copy()
        flipped[can_flip] ^= flips
        largest = max(largest, np.linalg.norm(gram(X, flipped) - gram(X, gates), 2))
    assert largest <= initial_kernel.worst_change(X, can_flip) <= 3 * largest
