"""What `learning_curve` expects from each eighth of the rows, against leave-one-out on all."""

import numpy as np
from harness import Row, Skipped, idx_training_set, unit_rows

import tangentkit as tk

# None of these had a part in choosing the method.
_TABLES = (
    "abalone",
    "bank",
    "molec-biol-splice",
    "spambase",
    "waveform",
    "waveform-noise",
    "wine-quality-white",
)
_MAX_ROWS = 4000


def measure(options):
    misses, held, widths, unchanged = [], [], [], []
    for name, X, y in _data_sets(options):
        rows = np.random.default_rng(0).permutation(len(y))[: min(len(y), _MAX_ROWS) // 8 * 8]
        X, y, n = unit_rows(X[rows].astype(float)), y[rows].astype(int), len(rows)
        truth = 100 * (1 - tk.analyze(tk.MLP(), X).leave_one_out(y).score)
        eighths = zip(np.split(X, 8), np.split(y, 8), strict=True)
        curves = [tk.analyze(tk.MLP(), Z).learning_curve(z, [n // 8, n]) for Z, z in eighths]
        now, later = 100 * np.transpose([curve.error for curve in curves])
        lower, upper = 100 * np.transpose([(curve.lower[1], curve.upper[1]) for curve in curves])
        misses.append(np.abs(later - truth))
        held.append((lower <= truth) & (truth <= upper))
        widths.append(upper - lower)
        unchanged.append(np.abs(now - truth))
        detail = (
            f"{now.mean():.1f}% falls to {truth:.1f}%, and {later.mean():.1f}% was expected; "
            f"the band held it {held[-1].sum()} times in 8"
        )
        what = f"Mean miss on {name}, {n // 8} to {n:,} rows"
        yield Row(what, misses[-1].mean(), " points", detail=detail, digits=2)
    detail = f"assuming no change misses by {np.mean(unchanged):.1f}"
    yield Row(f"Mean miss on {len(misses)} sets", np.mean(misses), " points", None, 2, detail)
    detail = f"{np.size(held)} bands, {np.mean(widths):.1f} points wide on average"
    yield Row("The band holds the error rate", 100 * np.mean(held), "%", 80, detail=detail)


def _data_sets(options):
    if not (options.uci and options.mnist and options.cifar10_sample):
        raise Skipped("give --uci, --mnist and --cifar10-sample; see --help")
    yield "Fashion-MNIST", *idx_training_set(options.fashion_mnist)
    with np.load(options.mnist) as data:
        yield "MNIST", data["X"].reshape(-1, 784), data["y"]
    with np.load(options.cifar10_sample) as data:
        X, y = (np.concatenate([data[key], data[f"{key}_test"]]) for key in "Xy")
        yield "CIFAR-10", X.reshape(len(X), -1), y
    for name in _TABLES:
        with np.load(options.uci / f"{name}.npz") as data:
            yield name, data["X"], data["y"]
