"""Five convolutions, 28 × 28, in float64; best wall time in turns with jitted neural-tangents."""

from functools import partial

import numpy as np
from harness import Row, peak_bytes, seconds
from kernel_peer import myrtle, race

import tangentkit as tk

_DEPTH = 5
# The readout, its name in stax, how many images on each side, the target and the goal.
_CASES = [("average", "GlobalAvgPool", 8, 30, 100), ("flatten", "Flatten", 128, 3, None)]


def measure(options):
    conv = {"out_chan": 1, "filter_shape": (3, 3), "padding": "SAME", "W_std": 2**0.5}
    for readout, layer, n, target, goal in _CASES:
        kernel = tk.ConvNet(conv_layers=_DEPTH, readout=readout).ntk()
        layers = [("Conv", conv), ("Relu", {})] * _DEPTH
        layers += [(layer, {}), ("Dense", {"out_dim": 1, "W_std": 2**0.5})]
        # Two sets of images, so that both libraries compute every entry.
        X, Z = np.random.default_rng(0).standard_normal((2, n, 28, 28, 1))
        ours, theirs, gap = race(options, kernel, layers, X, Z)
        detail = f"{n} × {n} entries; {seconds(ours, theirs)}"
        yield Row(f"Speed-up with {layer}", theirs / ours, "×", target, detail=detail, goal=goal)
        yield Row(f"Largest gap between the kernels with {layer}, relative", gap, at_most=1e-9)
        images = np.concatenate([X, Z])
        extra = peak_bytes(lambda: kernel(images)) - 8 * len(images) ** 2  # noqa: B023
        what = f"Memory beyond the data and result with {layer}"
        yield Row(what, extra / 1e6, " MB", at_most=200, detail=f"{len(images)} images")
    X, Z = np.random.default_rng(0).standard_normal((2, 4, 32, 32, 3), np.float32)
    model, layers = myrtle(3, 3, 3)
    ours, theirs, gap = race(options, partial(model.ntk(), dtype="float32"), layers, X, Z)
    detail = f"4 × 4 entries of 32 × 32; {seconds(ours, theirs)}; relative gap {gap:.0e}"
    yield Row("Speed-up on Myrtle-10, with both in float32", theirs / ours, "×", 20, detail=detail)
