"""Batch normalisation in training mode."""

import copy
import pickle

import numpy as np
import pytest
import torch
from pytorch.zoo import assert_close, by_backward_passes, mean_block
from torch import nn

import tangentkit as tk
from tangentkit.torch import wrap

X = torch.tensor(np.random.default_rng(0).normal(1, 2, (7, 2, 4)))
X[3] = X[1]


def network(**options):
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3, **options), nn.Tanh(), nn.Flatten()),
        *(nn.Linear(9, 4), nn.BatchNorm1d(4, **options), nn.Tanh(), nn.Linear(4, 2)),
    ).double()


@pytest.mark.parametrize("max_bytes", [None, 12_000])
@pytest.mark.parametrize(
    "given", [network, lambda: network().eval(), lambda: network(track_running_stats=False)]
)
def test_x_is_one_batch_and_z_another(given, max_bytes):
    module, Z = network(), X[2:6]
    both = by_backward_passes(Halves(module), torch.cat([X, Z]))
    wrapped = wrap(given(), batch_norm="batch", max_bytes=max_bytes)
    kernel, own, across = wrapped.ntk(), mean_block(both[:7, :7]), mean_block(both[:7, 7:])
    assert_close(wrapped.ntk_tensor(X), both[:7, :7])
    assert_close(wrapped.ntk_tensor(X, Z), both[:7, 7:])
    assert_close(kernel(X), own)
    assert_close(kernel.diag(X), np.diagonal(own))
    assert_close(sum(wrapped.ntk_by_layer(X, Z).values()), across)
    assert_close(kernel.operator(X, Z) @ np.eye(4), across)
    assert_close(kernel.operator(X, Z).T @ np.eye(7), across.T)
    assert_close(pickle.loads(pickle.dumps(wrapped)).predict(X), module(X).detach().numpy())


class Halves(nn.Sequential):
    def forward(self, x):
        return torch.cat([self[0](part) for part in x.split(len(X))])


def test_the_safe_rate_is_that_of_training_mode():
    full = by_backward_passes(network(), X).transpose(0, 2, 1, 3).reshape(14, 14)
    analysis = tk.analyze(wrap(network(), batch_norm="batch"), X)
    assert analysis.max_learning_rate == pytest.approx(2 / np.linalg.eigvalsh(full)[-1])


def test_training_takes_true_steps_and_keeps_the_running_statistics():
    module, y = network(), X[:, 0, :2]
    module(X)
    before = copy.deepcopy(module.state_dict())
    wrapped = wrap(module, batch_norm="batch", max_bytes=12_000)
    trained = wrapped.train(X, y, learning_rate=0.01, steps=[3]).network.to_module()
    for each in (module, wrapped.to_module()):
        assert each[1].training
        assert all(torch.equal(each.state_dict()[key], before[key]) for key in before)
    optimiser = torch.optim.SGD(module.parameters(), 0.01)
    for _ in range(3):
        optimiser.zero_grad()
        ((module(X) - y).square().sum() / 2).backward()
        optimiser.step()
    assert_close(trained(X).detach().numpy(), module(X).detach().numpy())


def test_a_layer_that_was_frozen_stays_frozen():
    module = network()
    module[1].eval()
    assert_close(wrap(module, batch_norm="batch").ntk_tensor(X), by_backward_passes(module, X))


def test_untrained_running_statistics_get_a_warning():
    module = network()
    with pytest.warns(tk.TangentkitWarning, match="'1' and '5'.*untrained.*batch_norm=.batch."):
        wrap(module.eval())
    module.train()(X)
    assert_close(wrap(module.eval()).ntk_tensor(X), by_backward_passes(module, X))


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"training mode.*batch_norm=.batch."):
        wrap(network()).ntk()(X)
    with pytest.raises(ValueError, match="batch_norm is 'train'"):
        wrap(network(), batch_norm="train")
    with pytest.raises(ValueError, match="Z has one row"):
        wrap(network(), batch_norm="batch").ntk()(X, X[:1])
    with pytest.raises(ValueError, match="batch_size, a step has one row"):  # PyTorch refuses too.
        wrap(network(), batch_norm="batch").train_with(X, [0] * 7, tk.Recipe(batch_size=3))
    with pytest.raises(ValueError, match="Dropout"):
        wrap(network().append(nn.Dropout()), batch_norm="batch").ntk()(X)
