"""Sweeps, against training every recipe."""

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from torch import nn

import tangentkit as tk
from tangentkit.torch import wrap

DIGITS, CLASSES = load_digits(return_X_y=True)
X, y, VALIDATION = DIGITS[:100] / 16, CLASSES[:100], (DIGITS[100:300] / 16, CLASSES[100:300])


def recipes(*rates, **options):
    return [tk.Recipe(rate, 60, momentum=0.9, batch_size=20, **options) for rate in rates]


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    hidden = nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()
    return wrap(nn.Sequential(*hidden, nn.Linear(128, 10)))


@pytest.fixture(scope="module")
def analysis(network):
    return tk.analyze(network, X)


@pytest.mark.filterwarnings("ignore::tangentkit.DivergenceWarning")
def test_real_steps_correct_a_forecast_that_picks_too_high_a_rate(network, analysis):
    candidates = recipes(0.001, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
    real = [network.train_with(X, y, recipe, VALIDATION) for recipe in candidates]
    accuracy = {run.recipe: 0 if run.diverged else run.validation_accuracy[-1] for run in real}
    sweep = analysis.sweep(y, candidates, VALIDATION)
    unchecked = analysis.sweep(y, candidates, VALIDATION, check_steps=0)
    assert accuracy[sweep.best] > max(accuracy.values()) - 0.05
    assert accuracy[unchecked.best] < max(accuracy.values()) - 0.2
    assert set(unchecked.verdicts) == {"unchecked"}
    assert "No real steps" in repr(unchecked)
    assert sweep.verdicts[0] == "unchecked"
    for run, verdict, check in zip(real, sweep.verdicts, sweep.checks, strict=True):
        if run.diverged or run.loss[-1] > 0.8 * run.loss[0]:
            assert verdict != "tracks"
        if check is not None and not check.diverged:
            shared = np.intersect1d(check.steps, run.steps, return_indices=True)
            assert_allclose(check.loss[shared[1]], run.loss[shared[2]], rtol=1e-5)
    alone = tk.analyze(network, X).simulate(y, candidates[2], VALIDATION)
    assert_array_equal(sweep.histories[2].validation_loss, alone.validation_loss)


def test_if_no_recipe_holds_up_it_says_what_to_try(analysis):
    sweep = analysis.sweep(y, recipes(5.0, 20.0))
    assert sweep.best is None
    assert "tracks" not in sweep.verdicts
    assert "Try learning rates from 0.05 to 1.7" in sweep.advice
    assert sweep.advice in repr(sweep)


def test_a_recipe_that_lags_can_be_the_best(analysis):
    fast, slow = (tk.Recipe(rate, 60, optimizer="adam", batch_size=20) for rate in (0.05, 1e-5))
    sweep = analysis.sweep(y, [slow, fast], VALIDATION)
    assert (sweep.best, sweep.verdicts[1]) == (fast, "lags")
    assert "try higher ones" in sweep.advice


def test_a_run_far_ahead_of_its_forecast_does_not_track_it():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(64, 32), nn.Linear(32, 10))
    for parameter in module.parameters():  # Small weights grow fast, and the kernel with them.
        parameter.data /= 20
    recipe = tk.Recipe(0.01, 100, optimizer="adam")
    sweep = tk.analyze(wrap(module), X).sweep(y, [recipe])
    half = sweep.histories[0].loss[0] / 2
    real = wrap(module).train_with(X, y, recipe).steps_to(half)
    assert 2 * real < (sweep.histories[0].steps_to(half) or np.inf)
    assert (sweep.verdicts, sweep.best) == (("lags",), recipe)
    assert sweep.lags[0] < -0.1
    assert "lags (real is ahead)" in repr(sweep)


def test_a_check_outlasts_the_warm_up_unless_its_length_is_given(analysis):
    warming = recipes(0.01, warmup_steps=25)
    assert analysis.sweep(y, warming).checks[0].steps[-1] >= 35
    assert analysis.sweep(y, iter(warming), check_steps=6).checks[0].steps.tolist() == [0, 3, 6]


def test_an_architecture_is_checked_only_on_a_network_that_is_given():
    analysis, candidates = tk.analyze(tk.MLP(), X / 4), recipes(0.01, 0.1)
    assert analysis.sweep(y, candidates).verdicts == ("unchecked",) * 2
    with pytest.raises(ValueError, match="check_steps needs a real network"):
        analysis.sweep(y, candidates, check_steps=5)
    network = tk.MLP().build(64, 512, 10, random_state=0)
    assert analysis.sweep(y, candidates, initial=network).verdicts[1] == "tracks"


def test_a_forecast_that_blows_up_is_never_the_best():
    candidates = [tk.Recipe(rate, 50, "mse") for rate in (0.01, 100.0)]
    sweep = tk.analyze(tk.MLP(), X).sweep(y, candidates)
    assert (sweep.best, sweep.verdicts) == (candidates[0], ("unchecked", "diverges"))


def test_the_table_and_the_plots(analysis):
    sweep = analysis.sweep(y, [*recipes(0.03), tk.Recipe(0.002, 60, optimizer="adam")], VALIDATION)
    frame = sweep.to_frame()
    assert frame["optimizer"].tolist() == ["sgd", "adam"]
    assert frame["validation_accuracy"].tolist() == [
        h.validation_accuracy[-1] for h in sweep.histories
    ]
    assert [sweep.recipes[index] for index in np.flatnonzero(frame["best"])] == [sweep.best]
    ax = sweep.plot(Figure().subplots())
    assert_array_equal(ax.lines[0].get_ydata(), sweep.histories[0].loss)
    assert ax.get_legend().get_title().get_text().startswith("learning rate, optimizer")
    assert ax.lines[0].get_label().startswith("0.03, sgd")
    lines = sweep.histories[0].plot(Figure().subplots()).lines
    assert_array_equal(lines[1].get_ydata(), sweep.histories[0].validation_loss)


@pytest.mark.parametrize(
    ("candidates", "error", "message"),
    [
        ([], ValueError, "recipes is empty"),
        (tk.Recipe(), TypeError, "recipes must be a list"),
        ([0.1], TypeError, r"recipes\[0\] must be a tk.Recipe"),
        ([tk.Recipe(), tk.Recipe(loss="mse")], ValueError, "different losses"),
    ],
)
def test_bad_recipes(analysis, candidates, error, message):
    with pytest.raises(error, match=message):
        analysis.sweep(y, candidates)
