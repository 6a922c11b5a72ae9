"""A distillation step on 28 × 28 images: CPU time against jitted `jax.grad` of neural-tangents."""

import json
import multiprocessing
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from distillation import RIDGE, predict
from harness import Row, Skipped, seconds
from peer.step_timing import record

import tangentkit as tk
from tangentkit.torch import KernelModule

_DEPTH, _CLASSES, _MAX_REPEATS = 3, 10, 2
# The readout, its name in stax, how many learnt images, and how many in the batch. The peer's
# memory sets the sizes.
_CASES = [("flatten", "Flatten", 100, 200), ("average", "GlobalAvgPool", 2, 4)]


def measure(options):
    if not options.peer_python.exists():
        raise Skipped(f"{options.peer_python} is missing; run `make peer`")
    rng = np.random.default_rng(0)
    for readout, layer, n, batch in _CASES:
        shapes = (n, 28, 28, 1), (n, _CLASSES), (batch, 28, 28, 1), (batch, _CLASSES)
        inputs = [rng.standard_normal(shape) for shape in shapes]
        for dtype in ("float32", "float64"):
            ours, theirs = _race(options, readout, layer, [each.astype(dtype) for each in inputs])
            case, size = f"{layer}, {dtype}", f"{n} images, a batch of {batch}"
            detail = f"{size}; {seconds(ours['seconds'], theirs['seconds'])}"
            yield Row(
                f"Speed-up, {case}", theirs["seconds"] / ours["seconds"], "×", 1, None, detail
            )
            detail = f"{ours['bytes'] / 1e6:,.0f} MB against {theirs['bytes'] / 1e6:,.0f} MB"
            share = ours["bytes"] / theirs["bytes"]
            yield Row(f"Memory over the peer's, {case}", share, "×", at_most=1, detail=detail)
            gap = np.abs(ours["result"] - theirs["result"]).max() / np.abs(ours["result"]).max()
            yield Row(f"Largest gap between the gradients, relative, {case}", gap)


def _race(options, readout, layer, inputs):
    conv = {"out_chan": 1, "filter_shape": (3, 3), "padding": "SAME", "W_std": 2**0.5}
    layers = [("Conv", conv), ("Relu", {})] * _DEPTH
    layers += [(layer, {}), ("Dense", {"out_dim": 1, "W_std": 2**0.5})]
    repeats = min(options.repeats, _MAX_REPEATS)
    with tempfile.TemporaryDirectory() as folder:
        samples, ours, theirs = (Path(folder, f"{name}.npz") for name in ("in", "ours", "theirs"))
        np.savez(samples, *inputs)
        # A fresh process has no freed memory to reuse unseen.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(_run, readout, inputs, repeats, ours).result()
        script = Path(__file__).parent / "peer" / "distillation_step.py"
        arguments = script, samples, theirs, json.dumps(layers), RIDGE, repeats
        peer = subprocess.run([options.peer_python, *map(str, arguments)], capture_output=True)
        if peer.returncode:
            raise RuntimeError(f"neural-tangents failed:\n{peer.stderr.decode()}")
        return dict(np.load(ours)), dict(np.load(theirs))


def _run(readout, inputs, repeats, path):
    kernel = KernelModule(tk.ConvNet(conv_layers=_DEPTH, readout=readout))
    images, labels, X, y = map(torch.tensor, inputs)

    def step():
        learnt = images.requires_grad_(), labels.requires_grad_()
        return torch.autograd.grad((predict(kernel, *learnt, X) - y).square().mean(), learnt)[0]

    record(step, repeats, path)
