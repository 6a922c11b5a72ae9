"""Sketched gradients."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

import tangentkit as tk
from tangentkit.torch import wrap


@pytest.fixture(scope="module")
def case():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(512, 128), nn.ReLU()
    return nn.Sequential(*layers, nn.Linear(128, 3)).double(), torch.randn(40, 3, 6, 6).double()


@pytest.mark.parametrize("size", [256, 4096])
def test_the_stated_error_holds_and_is_not_idle(case, size):
    module, X = case
    exact, network = wrap(module).ntk_tensor(X), wrap(module, projection=size)
    scale = np.sqrt(np.einsum("iiaa->ia", exact))
    errors = (network.ntk_tensor(X) - exact) / np.einsum("ia,jb->ijab", scale, scale)
    assert network.projection_error / 4 < np.sqrt(np.mean(errors**2)) < network.projection_error
    assert f"projection_error={network.projection_error:.2g}" in repr(network)


def test_every_route_uses_the_same_sketch(case):
    module, X = case
    network = wrap(module, projection=1000)
    K = network.ntk()(X)
    assert_allclose(network.ntk()(X[:7], X), K[:7])
    assert_allclose(network.ntk().diag(X), K.diagonal())
    assert_allclose(network.ntk().operator(X) @ np.ones(40), K.sum(axis=1))
    assert_allclose(wrap(module, projection=1000, max_bytes=6e6).ntk()(X), K)
    assert_allclose(sum(network.ntk_by_layer(X).values()), wrap(module).ntk()(X))


def test_what_is_kept_of_a_row_is_its_sketch(case, monkeypatch):
    module, X = case
    kept = []
    monkeypatch.setattr(
        "tangentkit._kernels.empirical.accumulate.Accumulator._add",
        lambda self, target, left, *_: kept.extend(each.gradients.shape for each in left.values()),
    )
    wrap(module, projection=500).ntk()(X)
    assert kept == [(40, 3, 500)]


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_sketch_forecasts_nearly_the_same(case, optimizer):
    module, X = case
    recipe = tk.Recipe(0.1 if optimizer == "sgd" else 3e-4, 30, optimizer=optimizer, batch_size=10)
    exact, sketched = (
        tk.analyze(wrap(module, projection=size), X).simulate(np.arange(40) % 3, recipe).loss
        for size in (None, 16_384)
    )
    assert exact[-1] < 0.8 * exact[0]
    assert 0 < np.abs(sketched - exact).max() < 0.03 * exact[0]


def test_a_sketch_larger_than_the_gradients_is_not_used(case):
    assert wrap(case[0], projection=10**9).projection_error == wrap(case[0]).projection_error == 0
    with pytest.raises(ValueError, match="projection must be at least 1"):
        wrap(case[0], projection=0)
