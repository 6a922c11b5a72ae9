"""The laziness check on built-in networks."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import tangentkit as tk

X = np.random.default_rng(0).standard_normal((16, 8))
X /= np.linalg.norm(X, axis=1, keepdims=True)
y = np.sign(X[:, 0])


def check(model, width, labels=y, **options):
    network = model.build(X.shape[1:], width, n_outputs=labels[0].size, random_state=0)
    return tk.analyze(network, X).laziness(labels, **options)


def cosine(a, b):
    return np.sum(a * b) / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize("labels", [y, X[:, :3] + 1], ids=["one output", "three outputs"])
def test_each_measure_follows_its_definition(labels):
    network = tk.MLP().build(X.shape[1:], 24, n_outputs=labels[0].size, random_state=0)
    analysis = tk.analyze(network, X)
    rate = analysis.max_learning_rate / 8
    result = analysis.laziness(labels, learning_rate=rate, steps=30)
    run = network.train(X, labels, learning_rate=rate, steps=result.steps, track=True)
    first, last = network.ntk()(X), run.network.ntk()(X)
    centring = np.eye(len(X)) - 1 / len(X)
    centred = centring @ labels.reshape(len(X), -1)
    weights = np.concatenate([layer.matrix.ravel() for layer in network._copies[0]])

    assert (result.steps[0], result.steps[-1]) == (0, 30)
    assert result.loss == pytest.approx(run.mse)
    assert result.forecast == pytest.approx(analysis.forecast(labels, rate, result.steps).mse)
    assert result.kernel_drift == pytest.approx(run.kernel_drift_curve)
    assert result.kernel_scale[-1] == pytest.approx(np.linalg.norm(last) / np.linalg.norm(first))
    assert result.kernel_shape_change[-1] == pytest.approx(np.sqrt(2 - 2 * cosine(first, last)))
    assert result.relative_weight_movement == pytest.approx(
        run.weight_movement_curve / np.linalg.norm(weights)
    )
    assert result.alignment[-1] == pytest.approx(
        cosine(centring @ last @ centring, centred @ centred.T)
    )


def test_a_wide_network_is_lazy_and_a_small_scale_is_not():
    assert check(tk.TwoLayer(), 4096).verdict == "kernel"
    rich = check(tk.MLP(output_scale=0.01), 64)
    assert rich.verdict == "feature-learning"
    assert rich.alignment[-1] > rich.alignment[0]


def test_a_kernel_that_only_grows_is_not_lazy_though_its_cosine_stays_high():
    # Nearly parallel rows give a kernel of nearly rank one, which can do little but change size.
    rows = 1 + 0.05 * X
    network = tk.MLP(output_scale=0.05).build(X.shape[1:], 64, random_state=0)
    result = tk.analyze(network, rows).laziness(np.full(len(X), 4.0))
    assert 1 - result.kernel_shape_change.max() ** 2 / 2 > 0.999
    assert result.kernel_scale[-1] > 2
    assert result.verdict == "feature-learning"
    assert replace(result, forecast=None).verdict == "feature-learning"


def test_a_kernel_that_moves_and_returns_is_not_lazy():
    lazy = check(tk.TwoLayer(), 4096)
    for furthest in (0.5, 2.0):
        scale = np.where(lazy.steps == 1, furthest, 1.0)
        assert replace(lazy, kernel_scale=scale).verdict == "feature-learning"


def test_training_that_goes_nowhere_proves_nothing():
    result = check(tk.MLP(output_scale=0.01), 64, learning_rate=1e-6, steps=5)
    assert result.verdict == "inconclusive"
    assert "Train longer" in result.reason


def test_divergence_is_a_verdict():
    with pytest.warns(tk.TangentkitWarning) as caught:
        result = check(tk.MLP(), 32, learning_rate=100.0, steps=200)
    assert {each.category for each in caught} == {tk.LearningRateWarning, tk.DivergenceWarning}
    assert result.verdict == "diverged"
    assert np.isfinite(result.loss).all()


def test_the_plots_show_the_measures():
    result = check(tk.MLP(), 32, steps=10)
    measures, losses = Figure().subplots(1, 2)
    assert result.verdict in result.plot(measures).get_title()
    assert measures.lines[0].get_ydata() == pytest.approx(result.kernel_scale - 1)
    assert measures.lines[1].get_ydata() == pytest.approx(result.kernel_shape_change)
    assert result.plot_loss(losses).lines[1].get_ydata() == pytest.approx(result.forecast)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="real network"):
        tk.analyze(tk.MLP(), X).laziness(y)
    with pytest.raises(TypeError, match="steps must be a whole number"):
        check(tk.MLP(), 8, steps=range(5))
    with pytest.raises(ValueError, match="learning_rate must be finite and positive"):
        check(tk.MLP(), 8, learning_rate=0)
    with pytest.raises(ValueError, match="kernel is zero"):
        tk.analyze(tk.MLP().build((8,), 8, random_state=0), 0 * X).laziness(y)
