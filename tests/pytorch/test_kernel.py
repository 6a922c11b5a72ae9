import pickle

import numpy as np
import pytest
import torch
from pytorch.zoo import ZOO, Net, assert_close, by_backward_passes, by_row, case, mean_block
from torch import nn

from tangentkit._kernels.empirical.factors import Outer
from tangentkit.torch import wrap
from tangentkit.torch._gradients import ModuleGradients


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", ZOO)
def test_every_form_matches_one_backward_pass_per_output(name):
    module, X = case(name)
    network, tensor = wrap(module), by_backward_passes(module, X)
    kernel, expected = network.ntk(), mean_block(tensor)
    assert_close(kernel(X), expected)
    assert_close(network.ntk_tensor(X[:2], X), tensor[:2])
    assert_close(kernel.diag(X), np.diagonal(expected))
    vectors = np.random.default_rng(0).standard_normal((len(X), 2))
    assert_close(kernel.operator(X[:4], X) @ vectors, expected[:4] @ vectors)
    assert isinstance(network.to_module(), type(module))


@pytest.mark.parametrize(
    "name",
    [
        "mlp",
        "cnn",
        "resnet block",
        "transformer",
        "large vocabulary",
        "tied head",
        "branching twice",
        "addmm alone",
    ],
)
def test_common_modules_need_no_fallback(name, monkeypatch):
    monkeypatch.delattr(ModuleGradients, "_looped")
    module, X = case(name)
    network = wrap(module)
    assert_close(network.ntk_tensor(X), by_backward_passes(module, X))
    assert network._with_gradients(X.numpy(), lambda gradients: gradients.uses)


def test_every_batch_is_checked_for_other_uses_of_a_weight():
    module, X = case("slope on a branch")
    network = wrap(module)
    network.ntk()(X[:1])
    assert_close(network.ntk_tensor(X), by_backward_passes(module, X))


def by_cond(m, x):
    return torch.cond(torch.tensor(True), lambda x: m.b(x), lambda x: -m.b(x), (x,))


def test_the_weights_inside_torch_cond_count():
    module, X = case("unused", 2)
    expected = by_backward_passes(module, X)
    module.run = by_cond
    assert_close(wrap(module).ntk_tensor(X), expected)


def test_torch_cond_on_a_later_row_alone_is_refused():
    module, X = case("unused")
    module.run = by_row(lambda m, x: by_cond(m, x) if x[0] == X[4, 0] else m.b(x))().run
    with pytest.raises(ValueError, match="cond operator on some rows"):
        wrap(module).ntk()(X)


@pytest.mark.parametrize("name", ["mlp", "cnn", "gru"])
@pytest.mark.parametrize("slack", [1, 3])
def test_the_smallest_budgets_give_the_same_answers(name, slack):
    module, X = case(name, 7)
    tensor, budget = by_backward_passes(module, X), 1000
    with pytest.raises(MemoryError, match="Raise max_bytes"):
        wrap(module, max_bytes=budget).ntk()(X)
    while True:
        try:
            wrap(module, max_bytes=budget).ntk().operator(X)
            break
        except MemoryError:
            budget *= 1.5
    network, expected = wrap(module, max_bytes=slack * budget), mean_block(tensor)
    assert_close(network.ntk_tensor(X), tensor)
    assert_close(network.ntk()(X), expected)
    assert_close(network.ntk()(X, X[:2]), expected[:, :2])
    assert_close(network.ntk().operator(X[:2], X).T @ np.eye(2), expected[:, :2])


def test_many_rows_are_exactly_symmetric():
    module, X = case("mlp", 300)
    network = wrap(module)
    matrix, tensor = network.ntk()(X), network.ntk_tensor(X)
    assert np.array_equal(matrix, matrix.T)
    assert np.array_equal(tensor, tensor.transpose(1, 0, 3, 2))
    assert_close(matrix, mean_block(tensor))
    assert_close(tensor[::50, ::50], by_backward_passes(module, X[::50]))


def test_each_layer_is_the_kernel_with_the_others_frozen():
    module, X = case("mlp")
    parts = wrap(module).ntk_by_layer(X)
    assert list(parts) == ["0", "2", "4"]
    assert_close(sum(parts.values()), wrap(module).ntk()(X))
    for name, part in parts.items():
        module.requires_grad_(False).get_submodule(name).requires_grad_()
        assert_close(part, mean_block(by_backward_passes(module, X)))


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
@pytest.mark.parametrize("name", ["transformer", "gru"])
def test_the_callers_mode_makes_no_difference(mode, name):
    module, X = case(name)
    expected = mean_block(by_backward_passes(module, X))
    with mode():
        found = wrap(module.float()).ntk()(X)
    assert_close(found, expected, 1e-5)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_module():
    module, X = case("frozen")
    assert_close(wrap(torch.jit.script(module)).ntk_tensor(X), by_backward_passes(module, X))


def test_wide_gradients_take_the_symmetric_product(monkeypatch):
    monkeypatch.setattr("tangentkit._kernels.empirical.factors._SERIAL_WORK", 0)
    monkeypatch.setattr("tangentkit._kernels.empirical.factors._THREADED_WORK", 0)
    module, X = case("cnn")
    assert_close(wrap(module).ntk_tensor(X), by_backward_passes(module, X))


def test_jacobians_that_are_multiplied_out_late(monkeypatch):
    monkeypatch.setattr("tangentkit._kernels.empirical.accumulate._MIN_DEFERRED_BYTES", 0)
    monkeypatch.setattr("tangentkit._kernels.empirical.budget._CPU_TILE_BYTES", 2**21)
    monkeypatch.setattr("tangentkit._kernels.empirical.gradients._JACOBIAN_ENTRY_COST", 0)
    widths, whole = [], Outer.whole
    monkeypatch.setattr(Outer, "whole", lambda f: widths.append(f.gradients.shape[3]) or whole(f))

    def run(m, x):
        hidden = m.a(x).tanh().flatten(0, 1)
        return torch.addmm(m.b.bias, hidden, m.b.weight).view(x.shape).sin().mean(1)[:, :2]

    torch.manual_seed(0)
    module = Net(run, a=nn.Linear(96, 96), b=nn.Linear(96, 96)).double()
    X = torch.randn(16, 24, 96).double()
    tensor = by_backward_passes(module, X)
    assert_close(wrap(module).ntk_tensor(X), tensor)
    assert_close(sum(wrap(module).ntk_by_layer(X).values()), mean_block(tensor))
    assert max(widths) < 96


def test_half_precision_and_an_output_dtype():
    module, X = case("one output")
    expected = mean_block(by_backward_passes(module, X))
    found = wrap(module.bfloat16()).ntk()(X.bfloat16(), dtype="float32")
    assert found.dtype == np.float32
    assert_close(found, expected, 0.05)


def test_no_rows_and_one_row():
    module, X = case("mlp")
    network = wrap(module)
    assert network.ntk()(X[:0], X).shape == (0, 6)
    assert network.ntk_tensor(X[:0]).shape == (0, 0, 3, 3)
    assert network.predict(X[:0]).shape == (0, 3)
    assert_close(network.ntk_tensor(X[:1]), by_backward_passes(module, X[:1]))


def test_a_network_is_a_snapshot_that_can_be_pickled():
    module, X = case("mlp")
    network, outputs = wrap(module), module(X).detach().numpy()
    before = network.ntk()(X)
    nn.init.zeros_(module[4].weight)
    assert_close(network.predict(X), outputs)
    assert_close(pickle.loads(pickle.dumps(network.ntk()))(X), before)


def test_a_store_is_refused_because_code_has_no_fingerprint(tmp_path):
    kernel = wrap(torch.nn.Linear(2, 1)).ntk()
    for use in (kernel, kernel.operator):
        with pytest.raises(ValueError, match="Leave out store"):
            use(np.ones((3, 2)), store=tmp_path)
