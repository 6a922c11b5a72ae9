"""The trials on the deep network, at small sizes, against values worked out by hand."""

import numpy as np
import pytest

import tangentkit as tk
from tangentkit._paper.deep.convergence import rate_trial
from tangentkit._paper.deep.equivalence import equivalence_trial
from tangentkit._paper.deep.halving import with_halved_steps
from tangentkit._paper.deep.measures import slowest_rate
from tangentkit._paper.deep.shrinking_scale import shrinking_trial
from tangentkit._paper.deep.tiny_scale import flow_trial

# With one hidden layer, orthonormal inputs have 2 on the kernel's diagonal and 1/π off it.
ORTHONORMAL_LAMBDA_0 = 2 - 1 / np.pi


def test_slowest_rate_sees_a_stall_but_not_the_floor_of_rounding():
    times, left = np.array([0, 1, 2, 3, 1e6]), np.exp([0, -3, -3, -9, -30])
    assert slowest_rate(times, 7 * left**2) == pytest.approx(1.5)


def test_slowest_rate_is_negative_when_the_residual_grows():
    assert slowest_rate(np.arange(3.0), np.array([1, np.e**2, 0.1])) == pytest.approx(-1)


def test_a_halved_step_is_two_steps_at_half_the_rate():
    X, y = np.eye(3), np.array([1.0, -1, 2])
    network = tk.MLP().build(input_shape=(3,), width=16, random_state=0)
    halved = with_halved_steps(network, y).train(X, y, learning_rate=0.1, steps=[1, 3])
    twice = network.train(X, y, learning_rate=0.05, steps=[2, 6])
    np.testing.assert_allclose(halved.mse, twice.mse, rtol=1e-12)


def test_a_wide_network_converges_at_the_rate_lambda_0():
    row = rate_trial(hidden_layers=1, width=2048, seed=0)
    assert row["lambda_0"] == pytest.approx(ORTHONORMAL_LAMBDA_0)
    assert row["printed_rate"] == pytest.approx(ORTHONORMAL_LAMBDA_0**2 / 2)
    assert row["limit_rate"] >= ORTHONORMAL_LAMBDA_0
    assert row["rate"] == pytest.approx(row["limit_rate"], rel=0.1)


def test_flow_at_a_tiny_scale_descends_while_the_kernel_grows():
    whole, halved = (flow_trial(1e-3, each, width=32, seed=0) for each in (False, True))
    assert whole["kernel_drift"] > 100
    assert whole["residual_left"] < 1e-3
    assert (np.diff(whole["curve"]) <= 0).all()
    assert 0 < np.abs(whole["curve"] - halved["curve"]).max() < 0.05


def test_a_shrinking_scale_moves_the_weights_by_one_over_kappa():
    n = 8
    row = shrinking_trial(n, seed=0)
    assert row["movement_bound"] == pytest.approx(np.sqrt(n) / ORTHONORMAL_LAMBDA_0)
    assert row["output_bound"] == pytest.approx(row["movement_bound"] / n)
    # The labels are an eigenvector of the kernel, and of the output layer's share of it.
    expected = n * np.sqrt(n * (1 - 1 / np.pi)) / ORTHONORMAL_LAMBDA_0
    assert row["movement"] == pytest.approx(expected, rel=0.15)
    assert row["feature_norm"] == pytest.approx(1, abs=0.1)
    assert row["output"] == pytest.approx(1, abs=0.1)
    assert row["gap"] < 2 / n


@pytest.mark.parametrize(("network", "width"), [("two-layer", 4096), ("deep", 512)])
def test_the_gap_to_regression_is_the_spread_over_initialisations(network, width):
    row = equivalence_trial(network, width, seed=0)
    assert row["gap"] == pytest.approx(row["spread"], rel=0.4)
    assert max(row["corrected_gap"], row["zero_output_gap"]) < row["gap"] / 3
    assert 0 < row["kernel_change"] < row["kernel_error"] < 30 / np.sqrt(width)
