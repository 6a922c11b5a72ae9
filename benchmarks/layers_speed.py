"""K(X, Z) of four networks; best wall time in turns with jitted float64 neural-tangents."""

import numpy as np
from harness import Row, seconds
from kernel_peer import myrtle, race

import tangentkit as tk
from tangentkit import layers as L

# Each layer here is a pair: ours, and its name and arguments in stax.
RELU, GELU = (L.Relu(), ("Relu", {})), (L.Gelu(), ("Gelu", {}))
NORM, MEAN = (L.LayerNorm(), ("LayerNorm", {})), (L.GlobalAvgPool(), ("GlobalAvgPool", {}))
DENSE = L.Dense(1.4, 0.1), ("Dense", {"out_dim": 1, "W_std": 1.4, "b_std": 0.1})
SPREAD = L.Aggregate(), ("Aggregate", {"aggregate_axis": 1, "channel_axis": 2})
_HEAD = {"n_chan_out": 1, "n_chan_key": 1, "n_chan_val": 1, "n_heads": 1, "linear_scaling": True}
ATTENTION = L.GlobalSelfAttention(), ("GlobalSelfAttention", _HEAD)
_MAX_REPEATS = 3


def conv(stride=1):
    given = {"filter_shape": (3, 3), "strides": (stride, stride), "padding": "SAME", "W_std": 1.4}
    return L.Conv(3, stride, weight_std=1.4), ("Conv", {"out_chan": 1, **given})


def add(*branches):
    ours, theirs = ([[layer[k] for layer in branch] for branch in branches] for k in (0, 1))
    return L.Sum(*ours), ("Sum", theirs)


def both(layers, **options):
    ours, theirs = zip(*layers, strict=True)
    return tk.Sequential(ours, **options), theirs


def wide_resnet(blocks=2):
    layers = [conv()]
    for stride in (1, 2, 2):
        layers.append(add([RELU, conv(stride), RELU, conv()], [conv(stride)]))
        layers += [add([RELU, conv(), RELU, conv()], [])] * (blocks - 1)
    return both([*layers, MEAN, DENSE])


def cases():
    """Yield each one's name, both models, its target, its goal, and samples for both sides."""
    rng = np.random.default_rng(0)
    images = rng.standard_normal((8, 32, 32, 3))
    yield "WideResNet-16, 32 × 32 images", *wide_resnet(), 20, None, images
    yield "Myrtle-10, 32 × 32 images", *myrtle(3, 3, 3), 20, 30, images
    block = add([], [NORM, ATTENTION]), add([], [NORM, DENSE, GELU, DENSE])
    mask = np.arange(64) < rng.integers(16, 65, (96, 1))
    texts = tk.Samples(rng.standard_normal((96, 64, 32)), mask)
    transformer = both([DENSE, *block, MEAN, DENSE], spatial_axes=1)
    yield "a transformer block, 16 to 64 tokens", *transformer, 1, 3, texts
    graphs = tk.Samples(
        rng.standard_normal((200, 30, 8)), None, 0.3 * (rng.random((200, 30, 30)) < 0.1)
    )
    network = both([*[SPREAD, DENSE, RELU] * 3, MEAN, DENSE], spatial_axes=1)
    yield "three graph convolutions, 30 nodes", *network, 1, 3, graphs


def measure(options):
    options = type(options)(**vars(options) | {"repeats": min(options.repeats, _MAX_REPEATS)})
    for name, model, layers, target, goal, samples in cases():
        n = len(samples) // 2
        ours, theirs, gap = race(options, model.ntk(), layers, samples[:n], samples[n:])
        detail = f"{n} × {n} entries; {seconds(ours, theirs)}; relative gap {gap:.0e}"
        yield Row(f"Speed-up, {name}", theirs / ours, "×", target, detail=detail, goal=goal)
