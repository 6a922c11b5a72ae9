"""On a GPU: best wall time in turns with jitted neural-tangents, or vmap(jacrev), on that card."""

from functools import partial

import numpy as np
import torch
from harness import Row, Skipped, best_times, gaussian_rows
from kernel_peer import myrtle, race
from torch_speed import compare

import tangentkit as tk


def add_arguments(parser):
    parser.add_argument("--device", default="cuda", help="for gpu_speed; cpu tries it in miniature")


def measure(options):
    from recipe_tasks import resnet18

    device = options.device
    if device != "cpu" and not torch.cuda.is_available():
        raise Skipped("there is no CUDA device")
    pairs, side, rows, images = (1, 8, 600, 2) if device == "cpu" else (16, 32, 60_000, 64)
    conv = {"out_chan": 1, "filter_shape": (3, 3), "padding": "SAME", "W_std": 2**0.5}
    plain = [("Conv", conv), ("Relu", {})] * 5
    plain += [("GlobalAvgPool", {}), ("Dense", {"out_dim": 1, "W_std": 2**0.5})]
    for what, (model, layers) in {
        "five pooled convolutions": (tk.ConvNet(conv_layers=5, readout="average"), plain),
        "Myrtle-5": myrtle(2, 1, 1),
    }.items():
        kernel = partial(model.ntk(device=device), dtype="float32")
        X, Z = np.random.default_rng(0).standard_normal((2, 4 * pairs, side, side, 3), np.float32)
        ours, theirs, gap = race(options, kernel, layers, X[:pairs], Z[:pairs], device=device)
        detail = f"{pairs} × {pairs} entries in float32; relative gap {gap:.0e}"
        yield Row(f"Speed-up, {what}", theirs / ours, "×", at_least=5, goal=20, detail=detail)
        (time,) = best_times(partial(kernel, X, Z), repeats=options.repeats)
        yield Row(f"Time for an entry, {what}", 1e6 * time / len(X) ** 2, " µs", at_most=20)

    X = gaussian_rows(rows, 784)
    exact = tk.NTKRegressor(tk.MLP(), alpha=1e-2, solver="exact", preprocess=None, device=device)
    (time,) = best_times(partial(exact.fit, X, X[:, :10]), repeats=2)
    name = torch.cuda.get_device_name(device) if device != "cpu" else device
    yield Row(f"An exact float64 fit to {rows:,} rows", time, " s", at_most=10, detail=name)

    module, X = resnet18(outputs=1).to(device), torch.randn(images, 3, side, side).to(device)
    module(X)  # Batch normalisation needs some running statistics.
    yield from compare(f"ResNet-18, {images} images", module.eval(), X, False, 2, 2)
