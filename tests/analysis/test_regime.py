import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
from analysis.by_the_book import sphere
from matplotlib.figure import Figure

import tangentkit as tk

X, TESTS = sphere(16, 10), sphere(100, 10, seed=1)
Y = np.sign(X[:, 0])
MODELS = [tk.TwoLayer(), tk.MLP(hidden_layers=2)]


def regime(model, rows=X, y=Y, width=1024, **options):
    return tk.analyze(model, rows).regime(y, width, **options)


def needed(*arguments, **options):
    return regime(*arguments, **options).recommended_width


def real_runs(model, rows, y, width, steps, seeds):
    """Return each trained network's gap to the forecast on unseen rows, and its kernel drift."""
    a, gaps, drifts = tk.analyze(model, rows), [], []
    for seed in range(seeds):
        net = model.build(rows.shape[1:], width, y[0].size, random_state=seed)
        run = net.train(rows, y, learning_rate=1 / a.lambda_max, steps=[steps])
        forecast = a.predict(y, TESTS, 1 / a.lambda_max, steps, initial=net).mean
        gaps.append(np.sqrt(np.mean((run.network.predict(TESTS) - forecast) ** 2) / np.mean(y**2)))
        drifts.append(run.kernel_drift)
    return np.array(gaps), np.array(drifts)


@pytest.mark.parametrize(
    ("model", "rows", "y", "tolerance"),
    [
        (tk.TwoLayer(), X, Y, 0.05),
        (tk.TwoLayer(init_std=0.1), X, Y, 0.05),
        (tk.TwoLayer(zero_output=True), X, np.sign(X[:, :3]), 0.1),
        (tk.TwoLayer(), X[:8].repeat(6, axis=0), Y[:8].repeat(6), 0.05),
        (tk.MLP(hidden_layers=1, bias_std=0.3), X, Y, 0.05),
        (tk.MLP(hidden_layers=2), X, Y, 0.2),
    ],
    ids=["two-layer", "small κ", "three outputs", "copies", "biases", "deep"],
)
def test_real_networks_need_about_the_recommended_width(model, rows, y, tolerance):
    width = needed(model, rows, y, tolerance=tolerance, steps=60)
    gaps, drifts = real_runs(model, rows, y, width, steps=60, seeds=12)
    # If 19 networks in 20 keep within it, fewer than 9 of 12 do so about once in 450 tries.
    assert np.sum(gaps <= tolerance) >= 9
    expected = regime(model, rows, y, width, steps=60)
    assert 0.5 < np.median(gaps) / expected.prediction_gap < 2
    assert 1 / 3 < np.median(drifts) / expected.kernel_drift < 3
    assert np.median(real_runs(model, rows, y, width // 16, steps=60, seeds=3)[0]) > tolerance


@pytest.mark.parametrize("n", [1, 2, 5])
def test_the_width_is_enough_when_no_row_can_be_held_out(n):
    width = needed(tk.TwoLayer(), X[:n], Y[:n], steps=60)
    gaps, _ = real_runs(tk.TwoLayer(), X[:n], Y[:n], width, steps=60, seeds=6)
    assert np.all(gaps <= 0.05)
    assert np.median(gaps) > 0.005


@pytest.mark.parametrize("model", MODELS)
def test_a_wider_network_is_never_judged_worse(model):
    results = [regime(model, width=2**power) for power in (0, 4, 7, 8, 9, 10, 11, 17)]
    assert np.all(np.diff([result.prediction_gap for result in results]) < 0)
    assert np.all(np.diff([result.kernel_drift for result in results]) < 0)
    order = ["feature-learning", "borderline", "kernel"]
    verdicts = [result.verdict for result in results]
    assert verdicts == sorted(verdicts, key=order.index)
    assert set(verdicts) == set(order)
    assert len({result.recommended_width for result in results}) == 1
    for result in results:
        assert (result.verdict == "feature-learning") == (result.prediction_gap > 0.1)


@pytest.mark.parametrize("model", MODELS)
def test_the_verdict_turns_at_the_recommended_width(model):
    width = needed(model)
    assert regime(model, width=width).verdict == "kernel"
    assert regime(model, width=width - 1).verdict == "borderline"
    assert regime(model, width=10**400).verdict == "kernel"


@pytest.mark.parametrize("model", MODELS)
def test_a_looser_tolerance_needs_less_width(model):
    widths = [needed(model, tolerance=tolerance) for tolerance in np.geomspace(1e-3, 0.3, 6)]
    assert np.all(np.diff(widths) < 0)
    # No gap falls faster than the sampling error's 1 / √width.
    assert widths[0] / widths[1] > 0.99 * 300 ** (2 / 5)


def test_the_result_is_repeatable_and_picklable():
    first = regime(tk.MLP())
    for other in (regime(tk.MLP()), pickle.loads(pickle.dumps(first))):
        assert (other.prediction_gap, repr(other)) == (first.prediction_gap, repr(first))


def test_a_network_is_judged_as_its_architecture_at_its_own_width():
    net = tk.MLP().build(10, 64, random_state=0)
    assert repr(tk.analyze(net, X).regime(Y)) == repr(regime(tk.MLP(), width=64))


def test_scaling_the_labels_with_kappa_changes_nothing():
    for scaled, plain in zip(
        [tk.TwoLayer(init_std=8), tk.MLP(output_scale=8)], MODELS, strict=True
    ):
        assert needed(scaled, y=8 * Y) == pytest.approx(needed(plain), rel=1e-3)


def test_a_small_kappa_needs_a_width_of_its_inverse_square():
    small, smaller = (needed(tk.TwoLayer(init_std=kappa)) for kappa in (1e-4, 1e-6))
    assert smaller / small == pytest.approx(1e4, rel=0.01)


def test_a_large_kappa_costs_width_only_through_the_initial_output():
    assert needed(tk.TwoLayer(init_std=100)) > 100 * needed(tk.TwoLayer())
    huge, plain = (tk.TwoLayer(init_std=kappa, zero_output=True) for kappa in (1e6, 1))
    assert needed(huge) <= needed(plain)


def test_depth_needs_width():
    widths = [needed(tk.MLP(hidden_layers=depth), steps=100) for depth in (0, 1, 10, 100)]
    assert widths[0] == 1
    assert np.all(np.diff(widths) > 0)


def test_frozen_hidden_layers_do_not_drift_but_are_still_random():
    result = regime(tk.MLP(hidden_layers=2, frozen_layers=2))
    assert result.kernel_drift == 0
    assert result.prediction_gap > 0.01


@pytest.mark.parametrize(
    ("model", "y", "steps"), [(tk.MLP(), Y, 0), (tk.MLP(zero_output=True), 0 * Y, None)]
)
def test_a_network_that_does_not_move_may_have_any_width(model, y, steps):
    result = regime(model, y=y, width=1, steps=steps)
    assert (result.verdict, result.prediction_gap, result.kernel_drift) == ("kernel", 0, 0)


def test_labels_of_zero_still_leave_the_initial_output_to_undo():
    assert 100 < needed(tk.TwoLayer(), y=0 * Y) < needed(tk.TwoLayer())


@pytest.mark.parametrize("model", MODELS)
def test_many_steps_are_training_to_the_end(model):
    assert needed(model, steps=1) < needed(model)
    assert needed(model, steps=10**6) == pytest.approx(needed(model), rel=1e-3)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("n", [1, 5, 16])
@pytest.mark.parametrize("kind", ["copies", "near copies", "zeros"])
def test_rows_that_add_nothing_barely_change_the_width(model, n, kind):
    rows, y = X[:n].repeat(8, axis=0), Y[:n].repeat(8)
    if kind == "zeros":
        kept = np.arange(8 * n) % 8 == 0
        rows, y = rows * kept[:, None], y * kept
    if kind == "near copies" and n > 1:
        rows = rows + 1e-4 * sphere(8 * n, 10, seed=2)
    # The tolerance is relative to the labels, which zeros make smaller.
    padded = needed(model, rows, y, tolerance=0.05 / np.sqrt(np.mean(y**2)), steps=200)
    assert 0.5 < padded / needed(model, X[:n], Y[:n], steps=200) < 2


def test_rows_that_say_nothing_of_each_other_still_need_width():
    assert needed(tk.TwoLayer(), np.eye(16), Y) > 1000


def test_conflicting_copies_warn_and_stay_finite():
    rows, y = np.r_[X, X[:2]], np.r_[Y, -Y[:2]]
    with pytest.warns(tk.LabelConflictWarning):
        result = regime(tk.TwoLayer(), rows, y)
    assert result.theorem_width == math.inf
    assert 0.5 < result.recommended_width / needed(tk.TwoLayer()) < 2


def test_stopping_early_keeps_nearly_singular_data_practical():
    rows, y = np.r_[X, X[:1] + 1e-4 * TESTS[:1]], np.r_[Y, -Y[:1]]
    assert needed(tk.TwoLayer(), rows, y) > 1e9
    assert needed(tk.TwoLayer(), rows, y, steps=100) < 1e4


def test_rows_beyond_the_probes_sample_count():
    rows = sphere(1000, 10)
    y = np.random.default_rng(0).choice([-1.0, 1.0], 1000)
    assert needed(tk.TwoLayer(), rows, y) > 2 * needed(tk.TwoLayer(), rows[:320], y[:320])


def test_the_theorem_width_is_that_of_theorem_2_1():
    lambda_min = np.linalg.eigvalsh(tk.TwoLayer().ntk()(X))[0]
    expected = 16**6 / (lambda_min**4 * 0.5**2 * 0.1**3)
    assert regime(tk.TwoLayer(init_std=0.5)).theorem_width == pytest.approx(expected)


def test_the_cause_tells_a_rough_sample_from_a_moving_kernel():
    rough, moving = (regime(tk.TwoLayer(init_std=kappa), width=300) for kappa in (10, 0.01))
    assert rough.verdict == moving.verdict == "feature-learning"
    assert (rough.cause, moving.cause) == ("rough-sample", "moving-kernel")
    assert regime(tk.TwoLayer(), width=10**8).cause is None
    named = rough.plot(Figure().subplots()).get_legend_handles_labels()[1]
    assert {"rough sample", "moving kernel"} <= set(named)


def test_the_map_is_drawn_for_a_width_past_64_bits():
    found = replace(regime(tk.TwoLayer(), width=300), recommended_width=10**20)
    assert found.plot(Figure().subplots()).get_ylim()[1] > 1e20


@pytest.mark.parametrize("kappa", [1e-3, 1, 50])
def test_the_map_marks_the_network_and_agrees_with_other_kappas(kappa):
    ax = regime(tk.TwoLayer(init_std=kappa), width=300).plot(Figure().subplots())
    boundary, marker = ax.lines
    assert marker.get_xydata().tolist() == [[kappa, 300]]
    assert ax.get_ylim()[0] < 300 < ax.get_ylim()[1]
    for other, width in boundary.get_xydata()[::90]:
        assert width == pytest.approx(needed(tk.TwoLayer(init_std=other)), rel=0.01)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (tk.MLP().ntk(), {}, "bare Kernel has no width"),
        (tk.MLP(), {"width": 0}, "width must be at least 1"),
        (tk.MLP(), {"tolerance": 0}, "tolerance must be"),
        (tk.MLP(), {"steps": -1}, "steps must be at least 0"),
        (tk.MLP(), {"learning_rate": 100}, "past the limit"),
        (tk.TwoLayer(init_std=1e-200), {}, "overflows"),
        (tk.MLP(output_scale=1e-200), {"steps": 10}, "overflows"),
    ],
)
def test_bad_input_is_explained(model, options, message):
    with pytest.raises(ValueError, match=message):
        regime(model, **options)
