"""A wrapped float32 module's kernel against vmap(jacrev) and a contraction."""

import warnings

import numpy as np
from harness import Row, Skipped, best_times, seconds


def measure(options):
    try:
        import torch
    except ModuleNotFoundError as error:
        raise Skipped('PyTorch is missing: pip install ".[torch]"') from error
    from torch import nn

    class Encoder(nn.Module):
        def __init__(self, n_outputs):
            super().__init__()
            self.layer = nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
            self.head = nn.Linear(64, n_outputs)

        def forward(self, x):
            return self.head(self.layer(x).mean(1))

    torch.manual_seed(0)
    mlp = nn.Sequential(
        nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 1)
    )
    cnn = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 10)),
    )
    images, sequences = torch.randn(128, 1, 28, 28), torch.randn(128, 16, 64)
    for what, module, X, every_pair, target in (
        ("784-512-512-1 MLP, 256 rows", mlp, torch.randn(256, 784), False, 50),
        ("CNN, 10 outputs, 128 images, ntk()", cnn, images, False, 1),
        ("CNN, 10 outputs, 128 images, ntk_tensor", cnn, images, True, 1),
        ("transformer layer, 1 output, 128 × 16 tokens", Encoder(1), sequences, False, 1),
        ("transformer layer, 10 outputs, ntk()", Encoder(10), sequences, False, 1),
        ("transformer layer, 10 outputs, ntk_tensor", Encoder(10), sequences, True, 1),
    ):
        yield from compare(what, module.eval(), X, every_pair, target, options.repeats)


def compare(what, module, X, every_pair, target, repeats):
    from tangentkit.torch import wrap

    results, wrapped = {}, wrap(module)

    def ours(rows=X, network=wrapped):
        results["ours"] = network.ntk_tensor(rows) if every_pair else network.ntk()(rows)

    def recipe(rows=X):
        results["recipe"] = _recipe(module, rows, every_pair)

    def first_call():
        ours(network=wrap(module))

    ours(X[:2])  # The first transform imports much of PyTorch.
    recipe(X[:2])
    fast, first, slow = best_times(ours, first_call, recipe, repeats=repeats)
    gap = np.abs(results["ours"] - results["recipe"]).max() / np.abs(results["recipe"]).max()
    detail = f"{seconds(fast, slow)}; relative gap {gap:.0e}"
    yield Row(f"Speed-up, {what}", slow / fast, "×", at_least=target, detail=detail)
    what = f"Speed-up with wrapping and the one-off checks, {what}"
    yield Row(what, slow / first, "×", at_least=target, detail=seconds(first, slow))


def _recipe(module, X, every_pair):
    """The Jacobians are formed once, and contracted only as far as the result needs."""
    import torch
    from torch.func import functional_call, jacrev, vmap

    def outputs(parameters, row):
        return functional_call(module, parameters, (row[None],))[0]

    parameters = {name: p.detach() for name, p in module.named_parameters()}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")
        jacobians = vmap(jacrev(outputs), (None, 0))(parameters, X)
    flat = [jacobian.flatten(2) for jacobian in jacobians.values()]
    if every_pair:
        return sum(torch.einsum("iap,jbp->ijab", j, j) for j in flat).cpu().numpy()
    return sum(torch.einsum("iap,jap->ij", j, j) for j in flat).cpu().numpy() / flat[0].shape[1]
