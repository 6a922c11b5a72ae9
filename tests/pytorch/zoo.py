"""Modules that a kernel could get wrong, and their kernel by one backward pass per output."""

import numpy as np
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional as F
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint


class Net(nn.Module):
    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.run(self, x)


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x.sin()) + F.linear(x, self.weight.tanh())


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        return 3 * gradient * ctx.saved_tensors[0] ** 2


def mlp(k=3):
    return nn.Sequential(
        nn.Linear(5, 16), nn.Tanh(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, k)
    )


def pair(run):
    return lambda: Net(run, a=nn.Linear(5, 5), b=nn.Linear(5, 2))


def changed(change):
    def build():
        module = mlp()
        change(module)
        return module

    return build


def convolution(layer):
    return lambda: Net(lambda m, x: m.c(x).tanh().flatten(1)[:, 1::7][:, :3], c=layer())


def block():
    def run(m, x):
        h = F.relu(m.norm(m.a(x)), inplace=True)
        h = m.b(h)
        h += x
        return m.head(h.relu_().mean((2, 3)))

    norm = nn.BatchNorm2d(24)
    norm(torch.randn(8, 24, 2, 2) + 1)
    a, b = nn.Conv2d(2, 24, 3, padding=1, bias=False), nn.Conv2d(24, 2, 3, padding=1)
    return Net(run, a=a, norm=norm, b=b, head=nn.Linear(2, 2))


def encoder(first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=first)
    if first:
        return Net(lambda m, x: m.head(m.layer(x).mean(1)), layer=layer, head=nn.Linear(8, 2))
    return Net(lambda m, x: m.layer(x.transpose(0, 1))[0, :, :2], layer=layer)


def recurrent(kind):
    return lambda: Net(
        lambda m, x: m.head(m.cell(m.table(x))[0][:, -1]),
        table=nn.Embedding(7, 4),
        cell=kind(4, 3, 2, batch_first=True, bidirectional=True),
        head=nn.Linear(6, 2),
    )


def tokens(size=7, **options):
    return lambda: Net(
        lambda m, x: m.head((m.table(x) + m.places(torch.arange(4))).tanh().sum(1)),
        table=nn.Embedding(size, 6, **options),
        places=nn.Embedding(4, 6),
        head=nn.Linear(6, 2),
    )


def tied_head():
    module = Net(
        lambda m, x: m.head(m.table(x).tanh().mean(1)),
        table=nn.Embedding(7, 4),
        head=nn.Linear(4, 7),
    )
    module.head.weight = module.table.weight
    return module


def tied_layers():
    module = nn.Sequential(nn.Linear(5, 5), nn.Tanh(), nn.Linear(5, 5))
    module[2].weight = module[0].weight
    return module


def listed():
    module = pair(lambda m, x: m.b(x @ m.again[0] * (x[:, :1] < 0)))()
    module.again = [module.a.weight]
    return module


def slope_in_x(m, x):
    x = x.requires_grad_()
    return torch.autograd.grad(m.b(m.a(x).tanh()).sum(), x, create_graph=True)[0]


def inside(residual):
    """A physics-informed network, whose rows with x₀ > 0 are on the boundary and need no slope."""

    def run(m, x):
        def u(x):
            return m.b(m.a(x).tanh())

        return torch.where(x[:, :1] > 0, u(x), residual(u, x))

    return pair(run)


def slope(u, x):
    x = x if x.requires_grad else x.detach().requires_grad_()
    return torch.autograd.grad(u(x).sum(), x, create_graph=True)[0][:, :2]


def dual_slope(u, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(u(forward_ad.make_dual(x, torch.ones_like(x)))).tangent


def adapted(m, x):
    """One step of gradient descent inside forward, as in meta-learning."""
    (step,) = torch.autograd.grad(m.b(m.a(x)).square().sum(), m.a.weight, create_graph=True)
    return m.b(F.linear(x, m.a.weight - 0.1 * step))


def shared_layer():
    layer = nn.Linear(5, 5)
    return nn.Sequential(layer, nn.Tanh(), layer)


def remembering(m, x):
    m.last = m.a(x)
    return m.b(m.last)


def by_row(run):
    return pair(lambda m, x: torch.stack([run(m, row) for row in x]))


ROWS, IMAGES, STEPS, IDS = (5,), (2, 4, 4), (3, 8), "ids"
ZOO = {
    "mlp": (mlp, ROWS),
    "one output": (lambda: nn.Sequential(mlp(1), nn.Flatten(0)), ROWS),
    "cnn": (
        lambda: nn.Sequential(
            *(nn.Conv2d(2, 16, 3, padding=1), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
            *(nn.Conv2d(16, 16, 2, padding=1, stride=2), nn.Flatten(), nn.Linear(64, 3)),
        ),
        IMAGES,
    ),
    "same": (convolution(lambda: nn.Conv2d(2, 3, (2, 3), padding="same", dilation=(3, 2))), IMAGES),
    "circular": (convolution(lambda: nn.Conv2d(2, 3, 3, 1, 1, padding_mode="circular")), IMAGES),
    "grouped": (convolution(lambda: nn.Conv2d(2, 4, 3, groups=2)), IMAGES),
    "transposed": (convolution(lambda: nn.ConvTranspose2d(2, 3, 2)), IMAGES),
    "conv1d": (convolution(lambda: nn.Conv1d(3, 4, 3, padding="valid")), STEPS),
    "conv3d": (convolution(lambda: nn.Conv3d(2, 3, 2, (1, 2, 1), (0, 1, 1))), (2, 3, 3, 3)),
    "resnet block": (block, IMAGES),
    "transformer": (lambda: encoder(True), STEPS),
    "batch second": (lambda: encoder(False), STEPS),
    "folded batch": (
        lambda: Net(lambda m, x: m.a(x.flatten(0, 1)).view(len(x), 3, 2), a=nn.Linear(8, 2)),
        STEPS,
    ),
    "gru": (recurrent(nn.GRU), IDS),
    "lstm": (recurrent(nn.LSTM), IDS),
    "embedding": (tokens(), IDS),
    "large vocabulary": (tokens(500, padding_idx=2), IDS),
    "sparse embedding": (tokens(sparse=True), IDS),
    "tied head": (tied_head, IDS),
    "tied layers": (tied_layers, ROWS),
    "called twice": (pair(lambda m, x: m.b(m.a(m.a(x).tanh()))), ROWS),
    "used outside": (pair(lambda m, x: m.b(m.a(x).tanh() @ m.a.weight)), ROWS),
    "unused": (pair(lambda m, x: m.b(x)), ROWS),
    "discarded": (pair(lambda m, x: (m.a(x), m.b(x))[1]), ROWS),
    "partly detached": (pair(lambda m, x: m.b(m.a(x) * torch.no_grad()(m.a)(x))), ROWS),
    "input overwritten": (pair(lambda m, x: m.b(m.a(x.mul_(2)).relu_())), ROWS),
    "frozen": (
        changed(lambda m: (m[0].requires_grad_(False), m[2].weight.requires_grad_(False))),
        ROWS,
    ),
    "subclass": (lambda: Doubled(5, 2), ROWS),
    "parametrised": (changed(lambda m: nn.utils.parametrizations.weight_norm(m[2])), ROWS),
    "pruned": (changed(lambda m: prune.l1_unstructured(m[2], "weight", 0.5)), ROWS),
    "hooked": (changed(lambda m: m[0].register_forward_hook(lambda _, x, y: y * y)), ROWS),
    "listed": (listed, ROWS),
    "remembering": (pair(remembering), ROWS),
    "custom function": (pair(lambda m, x: m.b(Cube.apply(m.a(x)))), ROWS),
    "checkpointed": (pair(lambda m, x: m.b(checkpoint(m.a, x, use_reentrant=False).sin())), ROWS),
    "slope in x": (pair(slope_in_x), ROWS),
    "slope on some rows": (inside(slope), ROWS),
    "curvature": (inside(lambda u, x: slope(lambda z: slope(u, z), x)), ROWS),
    "forward mode": (inside(dual_slope), ROWS),
    "func.grad": (inside(lambda u, x: torch.func.grad(lambda z: u(z).sum())(x)[:, :2]), ROWS),
    "func.jvp": (inside(lambda u, x: torch.func.jvp(u, (x,), (x.cos(),))[1]), ROWS),
    "func.jacrev": (inside(lambda u, x: torch.vmap(torch.func.jacrev(u))(x)[:, :, 0]), ROWS),
    "func.hessian": (inside(lambda u, x: torch.vmap(torch.func.hessian(u))(x)[..., 0, 1]), ROWS),
    "func.vmap": (inside(lambda u, x: torch.vmap(u)(2 * x)), ROWS),
    "slope in a hidden layer": (
        pair(lambda m, x: (x[:, :1] < 0) * slope(lambda h: m.b(h).tanh(), m.a(x)) + m.b(x)),
        ROWS,
    ),
    "slope on a branch": (
        by_row(lambda m, x: m.b(x) if x[0] > 0 else slope(lambda z: m.b(z).sin(), x[None])[0]),
        ROWS,
    ),
    "slope in a weight": (by_row(adapted), ROWS),
    "weight as input": (pair(lambda m, x: m.b(x @ m.a(m.a.weight))), ROWS),
    "weight's data": (pair(lambda m, x: m.b(m.a(x) @ m.a.weight.data)), ROWS),
    "shared layer": (shared_layer, ROWS),
    "checkpointed whole": (
        lambda: Net(lambda m, x: checkpoint(m.net, x, use_reentrant=False), net=mlp()),
        ROWS,
    ),
    "checkpointed on a branch": (
        by_row(
            lambda m, x: m.b(m.a(x) if x[0] > 0 else checkpoint(m.a, x.sin(), use_reentrant=False))
        ),
        ROWS,
    ),
    "squeezed": (pair(lambda m, x: m.b(m.a(x).squeeze()).log_softmax(1)), ROWS),
    "branching": (by_row(lambda m, x: m.b(m.a(x) if x[0] > 0 else x)), ROWS),
    "branching twice": (
        by_row(
            lambda m, x: m.b((m.a(x).sin() if x[0] > 0 else m.a(x)) * (2 if m.a(x)[1] > 0 else 1))
        ),
        ROWS,
    ),
    "addmm": (pair(lambda m, x: torch.addmm(m.a.bias, m.b(x).tanh(), m.b.weight)), ROWS),
    "addmm alone": (pair(lambda m, x: torch.addmm(m.a.bias, x[:, :2], m.b.weight).sin()), ROWS),
    "addmm scaled": (pair(lambda m, x: m.b(torch.addmm(x, x, m.a.weight, alpha=2).sin())), ROWS),
    "addmm of a weight": (
        pair(lambda m, x: x @ torch.addmm(m.a.weight, m.a.weight, m.a.weight)),
        ROWS,
    ),
    "outside on a branch": (
        by_row(lambda m, x: m.b(m.a(x) @ m.a.weight if x[0] < 0 else m.a(x))),
        ROWS,
    ),
}


def case(name, n=6):
    torch.manual_seed(0)
    build, shape = ZOO[name]
    module = build().double().eval()
    if shape == IDS:
        return module, torch.randint(7, (n, 4))
    X = torch.randn(n, *shape, dtype=torch.float64)
    X.view(n, -1)[:2, 0] = torch.tensor([1.0, -1.0])  # One row for each branch.
    X.view(n, -1)[-1, 0] = 1.0  # Neither the first row nor the last shows the other branch.
    return module, X


def by_backward_passes(module, X):
    """Return the (n, n, k, k) kernel."""
    parameters = [p for p in module.parameters() if p.requires_grad]
    rows = []
    for output in module(X.clone()).flatten():
        parts = torch.autograd.grad(output, parameters, retain_graph=True, materialize_grads=True)
        rows.append(torch.cat([part.to_dense().flatten() for part in parts]).detach())
    jacobian = torch.stack(rows).reshape(len(X), -1, len(rows[0])).numpy()
    return np.einsum("iap,jbp->ijab", jacobian, jacobian)


def mean_block(tensor):
    return np.einsum("ijaa->ij", tensor) / tensor.shape[2]


def assert_close(found, expected, tolerance=1e-10):
    assert found.shape == expected.shape
    assert np.abs(found - expected).max() <= tolerance * np.abs(expected).max()
