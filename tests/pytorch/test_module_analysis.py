import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from pytorch.zoo import by_backward_passes, case
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tangentkit as tk
from tangentkit._training import trainer
from tangentkit.torch import wrap


def seeded(make, dtype=torch.float64):
    torch.manual_seed(0)
    return make().to(dtype).eval()


def rows(*shape, seed=0):
    return torch.tensor(np.random.default_rng([seed, *shape]).standard_normal(shape))


def mlp(width=16, outputs=2):
    return nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Linear(width, outputs))


class Tokens(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.embed, self.middle = nn.Embedding(9, 4, sparse=True), middle
        self.head, self.unused = nn.Linear(4, 2), nn.Linear(2, 2)
        self.head.bias.requires_grad_(False)

    def forward(self, x):
        x = self.middle(self.embed(x))
        return self.head((x[0] if isinstance(x, tuple) else x).mean(1))


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        return 3 * ctx.saved_tensors[0] ** 2 * gradient.detach()


class NoSecondDerivative(nn.Module):
    def forward(self, x):
        return Cube.apply(x)


MIDDLES = {
    "lstm": lambda: nn.LSTM(4, 4, batch_first=True),
    "attention": lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
    "custom backward": NoSecondDerivative,
}
IDS = torch.tensor(np.random.default_rng(0).integers(9, size=(6, 3)))


def descend(module, X, y, rate, steps):
    module, losses = copy.deepcopy(module), []
    optimiser = torch.optim.SGD(module.parameters(), rate)
    for _ in range(steps):
        optimiser.zero_grad()
        squares = (module(X) - y) ** 2
        losses.append(squares.mean().item())
        (squares.sum() / 2).backward()
        optimiser.step()
    return losses, module


@pytest.mark.parametrize("name", MIDDLES)
def test_training_is_plain_gradient_descent_on_a_copy(name):
    module, y = seeded(lambda: Tokens(MIDDLES[name]())), rows(6, 2)
    network, before = wrap(module), module(IDS).detach()
    run = network.train(IDS, y, learning_rate=1e-3, steps=range(6))
    assert_allclose(run.mse, descend(module, IDS, y, 1e-3, 6)[0], rtol=1e-10)
    trained = descend(module, IDS, y, 1e-3, 5)[1]
    assert_allclose(run.network.predict(IDS), trained(IDS).detach(), rtol=1e-9)
    assert_allclose(network.predict(IDS), before, rtol=1e-12)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", MIDDLES)
@pytest.mark.parametrize("formed_rows", [0, 12])
def test_the_safe_rate_is_that_of_all_outputs(name, dtype, formed_rows, monkeypatch):
    monkeypatch.setattr(trainer, "_MAX_FORMED_ROWS", formed_rows)
    network = wrap(seeded(lambda: Tokens(MIDDLES[name]()), dtype))
    stacked = network.ntk_tensor(IDS).swapaxes(1, 2).reshape(12, 12)
    limit = 2 / np.linalg.eigvalsh(stacked)[-1]
    assert tk.analyze(network, IDS).max_learning_rate == pytest.approx(limit, rel=1e-5)


@pytest.mark.parametrize("name", ["checkpointed whole", "slope on some rows", "func.grad"])
def test_modules_that_use_autograd_themselves_train_and_have_a_safe_rate(name):
    module, X = case(name)
    tensor = by_backward_passes(module, X)
    y, size = rows(*tensor.shape[1:3]), len(X) * tensor.shape[2]
    limit = 2 / np.linalg.eigvalsh(tensor.swapaxes(1, 2).reshape(size, size))[-1]
    assert tk.analyze(wrap(module), X).max_learning_rate == pytest.approx(limit)
    run = wrap(module).train(X, y, learning_rate=limit / 4, steps=range(3))
    assert_allclose(run.mse, descend(module, X, y, limit / 4, 3)[0], rtol=1e-10)


def test_a_small_budget_trains_in_batches_to_the_same_result():
    module, X, y = seeded(lambda: mlp(64)), rows(50, 4), rows(50, 2)
    network = wrap(module, max_bytes=100_000)
    assert len(network._batches(X.numpy())) > 1
    run = network.train(X, y, learning_rate=1e-4, steps=range(4))
    assert_allclose(run.mse, descend(module, X, y, 1e-4, 4)[0], rtol=1e-10)


def test_single_precision_training_that_blows_up_is_stopped():
    network = wrap(seeded(mlp, torch.float32))
    with pytest.warns(tk.LearningRateWarning), pytest.warns(tk.DivergenceWarning):
        run = network.train(rows(9, 4), rows(9, 2), learning_rate=1e30, steps=range(9))
    assert run.diverged
    assert list(run.steps) == [0]


def coupled_linear():
    """Linear in what trains, so its forecast is exact, with outputs that pull on one another."""
    module = seeded(lambda: nn.Sequential(nn.Linear(12, 5), nn.Linear(5, 3)))
    module[1].requires_grad_(False).weight.copy_(torch.eye(3, 5) + 0.3)
    return module


def test_forecasts_for_coupled_outputs_match_real_training():
    module, X, y, X_test = coupled_linear(), rows(5, 12), rows(5, 3), rows(4, 12)
    a = tk.analyze(wrap(module), X)
    rate = a.max_learning_rate / 2
    curve = a.forecast(y, rate, range(20))
    assert not curve.approximate
    losses, trained = descend(module, X, y, rate, 20)
    assert_allclose(curve.mse, losses, rtol=1e-9)
    assert_allclose(a.predict(y, X_test, rate, 20).mean, trained(X_test).detach(), rtol=1e-8)
    end = wrap(module).train(X, y, learning_rate=rate, steps=[400])
    assert a.complexity(y).weight_movement == pytest.approx(end.weight_movement, rel=1e-4)
    assert_allclose(a.predict(y, X_test).mean, end.network.predict(X_test), atol=1e-4)


def test_training_warns_of_a_rate_that_only_the_mean_kernel_allows():
    network, X, y = wrap(coupled_linear()), rows(5, 12), rows(5, 3)
    a = tk.analyze(network, X)
    rate = 1.8 / a.lambda_max
    assert rate > a.max_learning_rate
    with pytest.warns(tk.LearningRateWarning):
        run = network.train(X, y, learning_rate=rate, steps=[0, 8])
    assert run.mse[1] > run.mse[0]


def test_a_full_kernel_that_does_not_fit_is_approximated_aloud():
    module, X, y = seeded(lambda: mlp(outputs=5)), rows(30, 4), rows(30, 5)
    a, exact = tk.analyze(wrap(module, max_bytes=500_000), X), tk.analyze(wrap(module), X)
    assert a.max_learning_rate == pytest.approx(exact.max_learning_rate)
    with pytest.warns(tk.ApproximationWarning, match="30 rows × 5 outputs"):
        curve = a.forecast(y, 1e-3, [7])
    left = np.linalg.matrix_power(np.eye(30) - 1e-3 * wrap(module).ntk()(X), 7)
    assert curve.mse[0] == pytest.approx(np.mean((left @ (y - module(X)).detach().numpy()) ** 2))
    with pytest.warns(tk.ApproximationWarning):
        assert all(r.approximate for r in (curve, a.complexity(y), a.predict(y, X)))


def test_the_small_steps_of_a_flow_survive_single_precision():
    X, y = rows(5, 12), rows(5, 3)
    network = wrap(coupled_linear().float())
    expected = tk.analyze(network, X).flow(y, [0.005, 0.02]).mse
    assert_allclose(network.flow(X, y, times=[0.005, 0.02]).mse, expected, rtol=2e-3)
    tiny = network.train(X, y, learning_rate=1e-10, steps=[200]).weight_movement
    assert tiny == pytest.approx(
        tk.analyze(network, X).forecast(y, 1e-10, [200]).weight_movement, rel=0.3
    )


def test_shuffling_loaders_and_tensors_with_a_graph_are_read():
    network, X, y = wrap(seeded(mlp)), rows(9, 4), rows(9, 2)
    loader = DataLoader(TensorDataset(X, y), 4, shuffle=True)
    assert_allclose(tk.analyze(network, loader).predict(loader, loader).mean, y, atol=1e-7)
    a = tk.analyze(network, X.clone().requires_grad_())
    given = a.complexity(y.clone().requires_grad_(), initial=seeded(mlp)(X))
    assert given.value == pytest.approx(a.complexity(y.numpy()).value)
    assert tk.analyze(network.ntk(), loader).lambda_max == pytest.approx(a.lambda_max)


def test_rounding_in_single_precision_is_not_taken_for_signal():
    X, X_test = rows(40, 4), rows(5, 4)
    a = tk.analyze(wrap(seeded(lambda: nn.Linear(4, 1), torch.float32)), X)
    assert a.lambda_min == 0
    assert np.count_nonzero(a.eigenvalues) == 5
    assert_allclose(a.predict(X[:, 0], X_test).mean, X_test[:, 0], atol=1e-4)
    assert np.isfinite(a.complexity(X[:, 0]).value)
    with pytest.warns(tk.LabelConflictWarning, match=r"double\(\)"):
        assert a.complexity(rows(40)).value == np.inf


def test_duplicates_in_single_precision_conflict_only_if_their_labels_do():
    X, y = rows(12, 4)[[*range(12), 3]], rows(12, 2)[[*range(12), 3]]
    single, double = (
        tk.analyze(wrap(seeded(lambda: mlp(64), dtype)), X)
        for dtype in (torch.float32, torch.float64)
    )
    assert single.complexity(y).value == pytest.approx(double.complexity(y).value, rel=1e-3)
    y[12] += 1
    with pytest.warns(tk.LabelConflictWarning):
        assert list(single.complexity(y).conflicting_rows) == [3, 12]


def test_regime_is_measured_by_training():
    X, y = rows(15, 12), rows(15, 3)
    lazy = tk.analyze(wrap(coupled_linear()), X).regime(y, steps=300)
    assert (lazy.verdict, lazy.recommended_width) == ("kernel", None)
    assert lazy.prediction_gap < 1e-8
    rich = tk.analyze(wrap(seeded(lambda: mlp(8))), X[:, :4]).regime(3 * y[:, :2], steps=300)
    assert rich.verdict == "feature-learning"


def test_compare_takes_modules_token_ids_and_loaders():
    X = rows(30, 4)
    y = X[:, 0] - X[:, 1]
    linear = wrap(seeded(lambda: nn.Linear(4, 1), torch.float32))
    loader = DataLoader(TensorDataset(X, y), 8, shuffle=True)
    best = tk.compare({"linear": linear, "wide": tk.MLP()}, loader, loader).ranking[0]
    assert (best.name, best.score) == ("linear", pytest.approx(1, abs=1e-4))
    tokens = wrap(seeded(lambda: Tokens(nn.Tanh())))
    step = tk.compare([tokens], IDS, rows(6)).ranking[0].learning_rate
    assert step == pytest.approx(1 / tk.analyze(tokens, IDS).lambda_max)


def test_a_bare_module_is_told_to_be_wrapped():
    with pytest.raises(TypeError, match=r"torch\.wrap"):
        tk.analyze(mlp(), rows(3, 4))


def test_a_float32_module_leaves_out_the_rows_of_a_shuffled_loader():
    X = rows(40, 4).float()
    y, network = (X[:, 0] > 0).long(), wrap(seeded(lambda: mlp(2), torch.float32))
    loader = DataLoader(TensorDataset(X, y), 16, shuffle=True)
    K, one_hot = network.ntk()(X) + 0.01 * np.eye(40), np.eye(2)[y.numpy()]
    others = enumerate(~np.eye(40, dtype=bool))
    refits = [K[i, kept] @ np.linalg.solve(K[kept][:, kept], one_hot[kept]) for i, kept in others]
    assert_allclose(
        tk.analyze(network, loader).leave_one_out(loader, 0.01).outputs, refits, 0, 1e-8
    )
