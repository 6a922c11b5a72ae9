"""Forecasts of recipes, against training the linearised network and the real one."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from recipes.plain import LOSSES, SGD_RECIPES, labels_for, plain_loop, rows, small_module
from sklearn.datasets import load_digits
from torch import nn
from torch.func import functional_call, jvp

import tangentkit as tk
from tangentkit._kernels.empirical.adapters import Preconditioned
from tangentkit._kernels.empirical.gradients import Gradients
from tangentkit._kernels.empirical.kernel import EmpiricalKernel
from tangentkit.torch import export, wrap

X, X_VALIDATION = rows(11), rows(5, seed=1)
DIGITS, CLASSES = load_digits(return_X_y=True)
DIGITS = DIGITS / np.linalg.norm(DIGITS, axis=1, keepdims=True)
HELD_OUT = DIGITS[60:100], CLASSES[60:100]


class Linearised(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module
        self.first = {name: each.detach().clone() for name, each in module.named_parameters()}

    def forward(self, x):
        change = {name: each - self.first[name] for name, each in self.module.named_parameters()}
        return sum(jvp(lambda w: functional_call(self.module, w, x), (self.first,), (change,)))


def largest_error(forecast, real):
    gaps = forecast.loss - real.loss, forecast.validation_loss - real.validation_loss
    return np.abs(gaps).max() / real.loss[0]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("options", SGD_RECIPES, ids=str)
def test_sgd_is_exact_on_the_linearised_network(options, loss):
    recipe, y = tk.Recipe(0.3, 14, loss, **options), labels_for(loss, 11)
    validation = X_VALIDATION, labels_for(loss, 5)
    forecast = tk.analyze(wrap(small_module()), X).simulate(y, recipe, validation)
    assert (forecast.kernel, forecast.probes, forecast.network) == ("full", None, None)
    for name, curve in plain_loop(Linearised(small_module()), recipe, (X, y), validation).items():
        if getattr(forecast, name) is not None:
            assert_allclose(getattr(forecast, name), curve[forecast.steps], atol=1e-10)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"learning_rate": 1.0, "momentum": 0.9}, 0.02),
        ({"learning_rate": 2e-3, "optimizer": "adam"}, 0.05),
    ],
    ids=str,
)
def test_a_wide_network_follows_its_forecast(options, tolerance):
    network = tk.MLP(hidden_layers=1).build(64, 2048, 10, random_state=0)
    recipe = tk.Recipe(steps=40, batch_size=20, **options)
    forecast = tk.analyze(network, DIGITS[:60]).simulate(CLASSES[:60], recipe, HELD_OUT)
    real = network.train_with(DIGITS[:60], CLASSES[:60], recipe, HELD_OUT)
    assert_array_equal(forecast.steps, real.steps)
    assert real.loss[-1] < 0.6 * real.loss[0]
    assert largest_error(forecast, real) <= tolerance


@pytest.mark.parametrize(("optimizer", "decay"), [("adam", 0.002), ("adamw", 3.0)])
def test_weight_decay_changes_adams_forecast_as_it_does_the_linearised_network(optimizer, decay):
    network, training = tk.MLP(hidden_layers=1).build(64, 256, 10, 0), (DIGITS[:60], CLASSES[:60])
    analysis, forecasts, exact = tk.analyze(network, training[0]), [], []
    for weight_decay in (0, decay):
        recipe = tk.Recipe(4e-3, 40, "cross_entropy", optimizer, 0, weight_decay, 20)
        forecasts.append(analysis.simulate(training[1], recipe).loss[-1])
        exact.append(plain_loop(Linearised(export(network)), recipe, training)["loss"][-1])
    assert abs(np.diff(exact)) > 0.1
    assert_allclose(np.diff(forecasts), np.diff(exact), rtol=0.25)


def test_an_architecture_forecasts_a_network_from_its_initial_outputs():
    model, recipe = tk.MLP(hidden_layers=1), tk.Recipe(1.0, 40, momentum=0.9, batch_size=20)
    network, analysis = model.build(64, 8192, 10, random_state=0), tk.analyze(model, DIGITS[:60])
    forecast = analysis.simulate(CLASSES[:60], recipe, HELD_OUT, initial=network)
    assert forecast.kernel == "mean"
    assert (
        largest_error(forecast, network.train_with(DIGITS[:60], CLASSES[:60], recipe, HELD_OUT))
        < 0.02
    )
    outputs = network.predict(np.vstack([DIGITS[:60], HELD_OUT[0]]))
    assert_allclose(analysis.simulate(CLASSES[:60], recipe, HELD_OUT, outputs).loss, forecast.loss)


@pytest.mark.parametrize(("initial", "tolerance"), [("zero", 1e-10), ("model", 0.2)])
def test_full_batch_descent_on_the_squared_error_is_the_classic_forecast(initial, tolerance):
    analysis, y = tk.analyze(tk.MLP(), X), labels_for("mse", 11)
    history = analysis.simulate(y, tk.Recipe(0.2, 30, "mse"), initial=initial)
    classic = analysis.forecast(y, 0.2 * 2 / y.size, history.steps, initial)
    assert_allclose(history.loss, classic.mse, rtol=tolerance)


def test_equal_outputs_score_as_a_guess():
    history = tk.analyze(tk.MLP(zero_output=True), X).simulate(np.arange(11) % 4, tk.Recipe())
    assert (history.loss[0], history.accuracy[0]) == pytest.approx((np.log(4), 0.25))


def test_the_mean_kernel_and_its_estimate_come_close_for_a_wide_network(monkeypatch):
    network = tk.MLP(hidden_layers=1).build(64, 2048, 10, random_state=0)

    def forecast(**options):
        recipe = tk.Recipe(3.0, 30, batch_size=20)
        return tk.analyze(network, DIGITS[:60]).simulate(CLASSES[:60], recipe, HELD_OUT, **options)

    full, mean = forecast(kernel="full"), forecast(kernel="mean")
    monkeypatch.setattr("tangentkit._analysis.recipes.response._QUICK_WORK", 0)
    monkeypatch.setattr("tangentkit._analysis.recipes.response._EPOCHS", 0)
    probed = forecast()
    assert [(each.kernel, each.probes) for each in (mean, probed)] == [("mean", None), ("mean", 1)]
    assert 0 < largest_error(mean, full) < 0.02
    assert 0 < largest_error(probed, full) < 0.03


def test_recipes_share_their_kernel(monkeypatch):
    analysis, y = tk.analyze(wrap(small_module()), X), labels_for("cross_entropy", 11)
    for optimizer in ("sgd", "adam"):
        analysis.simulate(y, tk.Recipe(optimizer=optimizer, steps=2))
    monkeypatch.delattr(EmpiricalKernel, "_full")
    analysis.simulate(y[::-1], tk.Recipe(0.5, 3, momentum=0.9, batch_size=2))
    analysis.simulate(y, tk.Recipe(0.5, 3, optimizer="adamw", weight_decay=0.1))
    with pytest.raises(AttributeError):  # Adam's depends on the labels.
        analysis.simulate(y[::-1], tk.Recipe(optimizer="adam"))


def tiny_gpt():
    from transformers import GPT2Config, GPT2ForSequenceClassification

    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "vocab_size": 12, "n_positions": 4}
    config = GPT2Config(num_labels=3, pad_token_id=0, bos_token_id=0, eos_token_id=0, **sizes)
    return GPT2ForSequenceClassification(config), {"input_ids": torch.randint(1, 12, (5, 4))}


def tiny_cnn():
    layers = nn.Conv2d(2, 3, 2), nn.GroupNorm(1, 3), nn.Tanh(), nn.Flatten(), nn.Linear(12, 3)
    return nn.Sequential(*layers), torch.randn(5, 2, 3, 3).double()


@pytest.mark.parametrize("factored", [False, True])
@pytest.mark.parametrize("make", [tiny_gpt, tiny_cnn, None])
def test_adams_kernel_weighs_each_weight_by_its_own_scale(make, factored, monkeypatch):
    def choose(gradients, *_):
        gradients.factored = set(gradients.uses) if factored else set()

    monkeypatch.setattr(Gradients, "choose_factors", choose)
    torch.manual_seed(0)
    built = tk.MLP().build(4, 6, 3, random_state=0)
    module, x = make() if make else (export(built), torch.tensor(X[:5]))
    module = module.double().eval()
    network, parameters = wrap(module) if make else built, list(module.parameters())
    # Factors can hold only scales of rank one.
    scales = [
        (torch.rand(len(p), 1) + 0.1).double() * (torch.rand(p[0].numel()) + 0.1).double()
        for p in parameters
    ]
    scales = [each.reshape(p.shape) for each, p in zip(scales, parameters, strict=True)]
    outputs = module(**x).logits if isinstance(x, dict) else module(x)
    gradients = (torch.autograd.grad(u, parameters, retain_graph=True) for u in outputs.flatten())
    J = torch.stack([torch.cat([each.flatten() for each in row]) for row in gradients])
    expected = (J / torch.cat([each.flatten() for each in scales]) @ J.T).reshape(5, 3, 5, 3)
    scales = scales if make else [each.numpy() for each in scales]
    found = network.ntk()._full(
        network._samples(x, "X"), None, 3, lambda g: Preconditioned(g, scales, scales)
    )
    assert_allclose(found, expected, atol=1e-4 * float(expected.max()))


@pytest.mark.parametrize("options", [{"optimizer": "adam"}, {"weight_decay": 0.1}], ids=str)
def test_what_acts_on_weights_needs_a_real_network(options):
    analysis, y = tk.analyze(tk.MLP(), X), labels_for("cross_entropy", 11)
    with pytest.raises(ValueError, match=f"{next(iter(options))}.* needs a real network"):
        analysis.simulate(y, tk.Recipe(**options))
    network = tk.MLP().build(4, 200, 3, random_state=0)
    history = analysis.simulate(y, tk.Recipe(0.01, 20, **options), initial=network)
    assert history.loss[-1] < history.loss[0]


def test_a_bare_kernel_needs_an_initial_output():
    y, analysis = labels_for("cross_entropy", 11), tk.analyze(tk.MLP().ntk(), X)
    with pytest.raises(ValueError, match="no initial output"):
        analysis.simulate(y, tk.Recipe())
    expected = tk.analyze(tk.MLP(), X).simulate(y, tk.Recipe(), initial="zero")
    assert_array_equal(analysis.simulate(y, tk.Recipe(), initial="zero").loss, expected.loss)


def test_a_forecast_that_blows_up_stops_and_says_so():
    with pytest.warns(tk.DivergenceWarning, match="The forecast had blown up"):
        history = tk.analyze(tk.MLP(), X).simulate(X[:, 0], tk.Recipe(100, 10**6, "mse"))
    assert history.diverged
    assert np.isfinite(history.loss).all()


def test_validation_needs_rows():
    y = labels_for("cross_entropy", 11)
    with pytest.raises(ValueError, match="validation's X has no rows"):
        tk.analyze(tk.MLP(), X).simulate(y, tk.Recipe(), validation=(X[:0], y[:0]))


def test_a_sweep_runs_in_inference_mode():
    analysis, y = tk.analyze(wrap(nn.Linear(4, 3)), X), labels_for("cross_entropy", 11)
    with torch.inference_mode():
        sweep = analysis.sweep(y, [tk.Recipe(0.01, 3, optimizer="adamw", weight_decay=0.1)])
    assert sweep.verdicts == ("tracks",)
