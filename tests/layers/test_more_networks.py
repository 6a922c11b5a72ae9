"""Real networks of the layers with branches, other shapes, masks and graphs."""

import pickle

import numpy as np
import pytest
import torch
from layers.more_stacks import CASES, arrays_of, each_case, model_of, samples_of
from numpy.testing import assert_allclose

import tangentkit as tk
from tangentkit.torch import export

Y = np.array([[1.0, 0.0], [-1.0, 0.5], [0.0, 2.0]])


@pytest.mark.parametrize("name", [name for name in CASES if "dropout" not in name])
def test_both_products_of_the_jacobian_match_autograd(name):
    X, given = samples_of(name), {key: torch.tensor(a) for key, a in arrays_of(name).items()}
    network = model_of(name).build(X.shape[1:], 3, 2, random_state=0)
    module = pickle.loads(pickle.dumps(export(network)))
    outputs = module(given.pop("X"), **given)
    assert_allclose(network.predict(X), outputs.detach(), atol=1e-12)
    rows = [
        torch.autograd.grad(u, [*module.parameters()], retain_graph=True) for u in outputs.ravel()
    ]
    J = np.array([torch.cat([part.flatten() for part in row]).numpy() for row in rows])
    assert_allclose(
        network.ntk_tensor(X).transpose(0, 2, 1, 3).reshape(6, 6),
        J @ J.T,
        atol=1e-9 * np.max(J) ** 2,
    )
    assert_allclose(network._largest_eigenvalue(X), np.linalg.norm(J, 2) ** 2, rtol=1e-2)
    tangents = network._summed_vjp(X, Y)
    assert_allclose(network._jvp(X, tangents).ravel(), J @ J.T @ Y.ravel(), rtol=1e-8, atol=1e-12)


def gaps(name, width, draws):
    """Return the mean gap of the sampled NTKs and NNGPs, and their mean's, both relative."""
    model, X = model_of(name, widen=width // 4), samples_of(name)[1:]
    limits, sampled = np.array([model.ntk()(X), model.nngp()(X)]), []
    for seed in range(draws):
        outputs = model.build(X.shape[1:], width, 8 * width, seed).predict(X)
        sampled.append(
            [model.build(X.shape[1:], width, 1, seed).ntk()(X), outputs @ outputs.T / (8 * width)]
        )
    errors = (sampled - limits) / np.linalg.norm(limits, axis=(1, 2), keepdims=True)
    return np.linalg.norm(errors, axis=(2, 3)).mean(axis=0), np.linalg.norm(
        errors.mean(axis=0), axis=(1, 2)
    )


@pytest.mark.parametrize("name", [name for name in CASES if name != "myrtle5"])
def test_sampled_networks_approach_both_kernels_as_they_widen(name):
    (narrow, _), (wide, bias) = gaps(name, 4, 9), gaps(name, 128, 9)
    # Their mean is within 3 standard errors of 0.
    assert (wide < narrow / 2).all()
    assert (bias < wide).all()


@pytest.mark.parametrize(
    "name", ["masked-transformer", "graph-padded", "dropout-dense", "standard-dense"]
)
def test_a_wide_network_follows_its_forecast(name):
    model, X, y = model_of(name, widen=32), samples_of(name), Y[:, 0]
    network, analysis = model.build(X.shape[1:], 256, random_state=0), tk.analyze(model, X)
    rate, steps = analysis.max_learning_rate / 20, [0, 3, 10]
    real = network.train(X, y, learning_rate=rate, steps=steps).mse
    assert real[-1] < real[0]
    assert_allclose(analysis.forecast(y, rate, steps, initial=network).mse, real, rtol=0.15)
    recipe = tk.Recipe(rate, 3, loss="mse", batch_size=2)
    simulated = tk.analyze(network, X).simulate(y, recipe).loss
    assert_allclose(simulated, network.train_with(X, y, recipe).loss, rtol=0.05)
    assert analysis.regime(y, 256).width == (160 if "standard" in name else 256)


@each_case
def test_two_copies_cancel(name):
    model, X = model_of(name), samples_of(name)
    doubled = tk.Sequential(model.layers, zero_output=True, spatial_axes=model.spatial_axes)
    network = pickle.loads(pickle.dumps(doubled.build(X.shape[1:], 3, 2, random_state=0)))
    assert_allclose(network.predict(X), 0, atol=1e-12)


def test_dropout_is_fixed_for_each_sample_until_it_is_exported():
    X = samples_of("dropout-dense")
    network = model_of("dropout-dense").build(X.shape[1:], 50, random_state=0)
    assert_allclose(network.predict(X[::-1])[::-1], network.predict(X))
    module, x = export(network), torch.tensor(X)
    assert not torch.equal(module(x), module(x))
    assert torch.equal(module.eval()(x), module(x))


@pytest.mark.parametrize("name", ["mask", "adjacency"])
def test_an_exported_network_does_not_broadcast_a_mask_or_a_graph(name):
    given = {key: torch.tensor(a) for key, a in arrays_of("graph-padded").items()}
    module = export(model_of("graph-padded").build(given["X"].shape[1:], 3))
    with pytest.raises(ValueError, match=f"{name} has shape"):
        module(given.pop("X"), **given | {name: given[name][:, :1]})
