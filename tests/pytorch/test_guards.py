import copy
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from pytorch.zoo import Net, assert_close, by_backward_passes, by_row, case, mean_block, mlp, pair
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from tangentkit.torch import wrap

X = torch.randn(6, 5, generator=torch.Generator().manual_seed(0))


def around(layer):
    return nn.Sequential(nn.Linear(5, 4), layer, nn.Linear(4, 1))


def counting(m, x):
    m.calls += 1
    return x * m.calls


def closure():
    module = around(nn.Identity())
    module[1] = Net(lambda m, x: x @ module[0].weight[:, :4])
    return module


def state_of(module):
    hooks = [
        {name: len(table) for name, table in vars(layer).items() if isinstance(table, dict)}
        for layer in module.modules()
    ]
    return (
        {name: tensor.tolist() for name, tensor in module.state_dict().items()},
        [(p.requires_grad, p.grad is None or p.grad.tolist()) for p in module.parameters()],
        [layer.training for layer in module.modules()],
        hooks,
        (torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[2]),  # noqa: NPY002
    )


REFUSED = [
    (lambda: around(nn.Dropout(1e-9)), r"'1' \(Dropout\).*module\.eval\(\)"),
    (lambda: around(nn.RReLU()), r"'1' \(RReLU\).*module\.eval\(\)"),
    (lambda: around(nn.BatchNorm1d(4)), r"'1' \(BatchNorm1d\).*module\.eval\(\)"),
    (lambda: around(nn.BatchNorm1d(4, track_running_stats=False)).eval(), "'1'.*LayerNorm"),
    (lambda: around(Net(lambda m, x: F.dropout(x))).eval(), "'1'.*is random"),
    (lambda: around(Net(lambda m, x: x * random.random())).eval(), "'1'.*is random"),
    (lambda: around(Net(lambda m, x: x * np.random.rand())).eval(), "'1'.*is random"),  # noqa: NPY002
    (lambda: around(Net(counting, calls=0)).eval(), "'1'.*keeps state"),
    (lambda: around(nn.Softmax(0)), r"'1' \(Softmax\).*other rows"),
    (lambda: around(Net(lambda m, x: x - 1e-3 * x.mean(0))), "'1'.*other rows"),
    (lambda: around(Net(lambda m, x: x.cumsum(0))), "other rows"),
    (lambda: around(Net(lambda m, x: x / len(x))), "other rows"),
    (lambda: around(nn.TransformerEncoderLayer(4, 2, 4)).eval(), "'1.self_attn'.*batch_first"),
    (lambda: mlp().requires_grad_(False), "no trainable parameters"),
    (nn.ReLU, "no trainable parameters"),
    (pair(lambda m, x: m.b(x).detach()), "no trainable parameters"),
    (lambda: nn.GRU(5, 2), "must be a tensor, but is a tuple"),
    (pair(lambda m, x: {"scores": m.b(x)}), r"is a dict.*\['scores'\]"),
    (pair(lambda m, x: m.b(x).argmax(1)), "dtype torch.int64"),
    (pair(lambda m, x: m.b(x).sum()), "first axis must be the rows"),
    (pair(lambda m, x: m.b(x) / 0), "output is NaN or infinite at row 0"),
    (pair(lambda m, x: (0 * m.b(x)).sqrt()), "kernel is NaN or infinite"),
    (lambda: nn.Linear(4, 1), r"samples of X, which have shape \(5,\)"),
    (lambda: nn.Embedding(4, 1), "ids must be integers"),
    (closure, "lambda"),
    (pair(lambda m, x: m.b(checkpoint(m.a, x.requires_grad_(), use_reentrant=True))), "reentrant"),
    (pair(lambda m, x: torch.vmap(m.b)(x) * random.random()), "is random"),
    (pair(lambda m, x: torch.vmap(m.b)(x).cumsum(0)), "other rows"),
]


@pytest.mark.parametrize(("build", "message"), REFUSED)
def test_a_module_with_no_kernel_is_refused_and_left_alone(build, message):
    torch.manual_seed(0)
    module = build()
    before = state_of(module)
    with pytest.raises((ValueError, TypeError), match=message):
        wrap(module).ntk()(X)
    assert state_of(module) == before


def test_a_module_and_its_input_are_left_alone():
    module, rows = case("input overwritten")
    module.train()(rows.clone()).sum().backward()
    module.a.register_forward_hook(lambda *_: None)
    before, rows_before = state_of(module), rows.clone()
    network = wrap(module)
    network.ntk()(rows)
    network.predict(rows)
    assert state_of(module) == before
    assert torch.equal(rows, rows_before)


def test_a_foreign_parameter_is_found_on_any_row():
    foreign = nn.Parameter(torch.ones(2))
    module = by_row(lambda m, x: m.b(x) * (foreign if x[0] == X[4, 0] else 1))()
    with pytest.raises(ValueError, match="does not own"):
        wrap(module).ntk()(X)


def test_rows_are_compared_strictly_even_if_the_module_refuses_made_up_ones():
    def run(m, x):
        assert torch.isin(x, X).all()
        return m.b(x - 1e-3 * x.mean(0))

    with pytest.raises(ValueError, match="other rows"):
        wrap(pair(run)()).ntk()(X)


def test_rows_are_compared_even_if_there_is_one():
    with pytest.raises(ValueError, match="other rows"):
        wrap(around(Net(lambda m, x: x - x.mean(0)))).ntk()(X[:1])


@pytest.mark.parametrize("ids", [[1, 2, 1, 3, 1], [2]])
def test_dependence_is_found_among_rows_of_ids(ids):
    module = nn.Sequential(nn.Embedding(5, 3), Net(lambda m, x: x - x.mean(0)))
    with pytest.raises(ValueError, match="other rows"):
        wrap(module).ntk()(torch.tensor(ids))


@pytest.mark.parametrize(
    "layer", [nn.Dropout(0), nn.GroupNorm(2, 4), Net(lambda m, x: x + 0 * torch.rand(())).eval()]
)
def test_harmless_layers_pass(layer):
    module = around(copy.deepcopy(layer)).double()
    assert_close(wrap(module).ntk()(X), mean_block(by_backward_passes(module, X.double())))


def test_an_id_beyond_the_vocabulary_in_any_row():
    network = wrap(nn.Embedding(5, 1))
    for use in (network.ntk(), network.predict):
        with pytest.raises(ValueError, match="vocabulary"):
            use(torch.tensor([0, 9, 1, 2, 3]))


def test_what_cannot_be_wrapped():
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module"):
        wrap(torch.sin)
    with pytest.raises(ValueError, match="lazy module"):
        wrap(nn.LazyLinear(1))
    with pytest.raises(ValueError, match="max_bytes"):
        wrap(mlp(), max_bytes=0)


def test_without_torch_the_import_says_what_to_install():
    code = "import sys; sys.modules['torch'] = None; import tangentkit.torch"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install" in result.stderr


def with_zero_head(layer):
    module = around(layer).eval()
    nn.init.zeros_(module[2].weight)
    return module


@pytest.mark.parametrize(
    ("forward", "message"),
    [(lambda m, x: F.dropout(x), "is random"), (lambda m, x: x - x.mean(0), "other rows")],
)
def test_a_zero_last_layer_hides_nothing(forward, message):
    with pytest.raises(ValueError, match=f"Layer '1'.*{message}"):
        wrap(with_zero_head(Net(forward))).ntk()(X)


def test_a_zero_last_layer_stays_zero():
    module = with_zero_head(nn.Tanh()).double()
    hidden = module[:2](X.double()).detach()
    assert_close(wrap(module).ntk()(X), (hidden @ hidden.T + 1).numpy())


def test_gradients_scaled_by_the_batchs_counts_are_refused():
    module = nn.Sequential(nn.Embedding(4, 2, scale_grad_by_freq=True))
    with pytest.raises(ValueError, match=r"Layer '0'.*scale_grad_by_freq"):
        wrap(module).ntk()(torch.tensor([0, 1, 1]))
