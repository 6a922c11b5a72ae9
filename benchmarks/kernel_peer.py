"""K(X, X) on 4,000 × 784 rows; best wall time in turns with jitted float64 neural-tangents."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from harness import Row, Skipped, best_times, gaussian_rows, seconds

import tangentkit as tk
from tangentkit import layers as L
from tangentkit._base.samples import arrays_of

_HERE = Path(__file__).parent
_MODEL = tk.MLP(hidden_layers=10, bias_std=0.3)


def add_arguments(parser):
    parser.add_argument(
        "--peer-python",
        type=Path,
        default=_HERE.parent / ".peer" / "bin" / "python",
        metavar="FILE",
        help="a Python with neural-tangents (default: the one from `make peer`)",
    )


def myrtle(*convolutions):
    """Return a Myrtle network with so many convolutions before each pooling, ours and in stax."""
    ours, theirs = [], []
    conv = {"out_chan": 1, "filter_shape": (3, 3), "padding": "SAME", "W_std": 2**0.5}
    for count in convolutions:
        ours += [L.Conv(weight_std=2**0.5), L.Relu()] * count + [L.AvgPool(2)]
        theirs += [("Conv", conv), ("Relu", {})] * count
        theirs += [("AvgPool", {"window_shape": (2, 2), "strides": (2, 2)})]
    theirs[-1:] = [("GlobalAvgPool", {}), ("Dense", {"out_dim": 1, "W_std": 2**0.5})]
    return tk.Sequential(ours[:-1], L.GlobalAvgPool(), L.Dense(2**0.5)), theirs


def race(options, kernel, layers, *inputs, device="cpu"):
    """Return our best time and the peer's on the same inputs, and the kernels' relative gap."""
    if not options.peer_python.exists():
        raise Skipped(f"{options.peer_python} is missing; run `make peer`")
    with tempfile.TemporaryDirectory() as folder:
        samples, result, log = (Path(folder, name) for name in ("inputs.npz", "K.npy", "log"))
        sides = zip("XZ", map(arrays_of, inputs), strict=False)
        np.savez(samples, **{f"{x}_{key}": arrays[key] for x, arrays in sides for key in arrays})
        script = _HERE / "peer" / "serve_kernel.py"
        command = [options.peer_python, script, samples, result, json.dumps(layers)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        # JAX fails if it lacks this device, and otherwise shares its memory with ours.
        jax = {"JAX_PLATFORMS": device.partition(":")[0], "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        pipes["env"] = os.environ | jax
        with log.open("w") as errors, subprocess.Popen(command, stderr=errors, **pipes) as peer:

            def wait():
                if not peer.stdout.readline():
                    raise RuntimeError(f"neural-tangents failed:\n{log.read_text()}")

            def compute_there():
                peer.stdin.write(b"\n")
                peer.stdin.flush()
                wait()

            found = kernel(*inputs)  # Both sides compile before they are timed.
            wait()
            times = best_times(lambda: kernel(*inputs), compute_there, repeats=options.repeats)
        expected = np.load(result)
    return *times, np.abs(found - expected).max() / expected.max()


def measure(options):
    X = gaussian_rows(4000, 784)

    def dense(weight_std):
        return "Dense", {"out_dim": 1, "W_std": weight_std, "b_std": _MODEL.bias_std}

    # The first layer of `MLP` is not divided by the square root of the number of features.
    layers = [dense(X.shape[1] ** 0.5), *[("Relu", {}), dense(2**0.5)] * _MODEL.hidden_layers]
    # Rows of one length are read from a table, and others go through every layer.
    lengths = np.random.default_rng(1).uniform(0.5, 2, (len(X), 1))
    for case, rows in (("unit rows", X), ("rows of many lengths", lengths * X)):
        ours, theirs, gap = race(options, _MODEL.ntk(), layers, rows)
        what = f"Speed-up over neural-tangents, with a bias, depth 10, {case}"
        yield Row(what, theirs / ours, "×", at_least=10, detail=seconds(ours, theirs), goal=20)
        # Its arccos keeps half the digits on the diagonal.
        yield Row(f"Largest gap between the two kernels, relative, {case}", gap, at_most=1e-6)
