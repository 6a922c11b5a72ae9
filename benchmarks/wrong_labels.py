"""The share of `leave_one_out`'s first 100 suspects that are among 100 wrong labels in 2,000."""

import numpy as np
from harness import Row, Skipped, idx_training_set, unit_rows

import tangentkit as tk

_ROWS, _WRONG, _DRAWS = 2000, 100, 3


def measure(options):
    if not options.mnist:
        raise Skipped("give --mnist; see --help")
    with np.load(options.mnist) as data:
        sets = {"MNIST": (data["X"].reshape(-1, 784), data["y"])}
    sets["Fashion-MNIST"] = idx_training_set(options.fashion_mnist)
    for name, (X, y) in sets.items():
        found = [_found(X, y, np.random.default_rng(seed)) for seed in range(_DRAWS)]
        detail = f"{_DRAWS} draws of rows and labels, from {min(found)}% to {max(found)}%"
        yield Row(name, np.mean(found), "%", at_least=70, detail=detail)


def _found(X, y, rng):
    rows, wrong = rng.permutation(len(y))[:_ROWS], rng.permutation(_ROWS)[:_WRONG]
    labels = y[rows].astype(int)
    labels[wrong] = (labels[wrong] + rng.integers(1, 10, _WRONG)) % 10
    suspects = tk.analyze(tk.MLP(), unit_rows(X[rows].astype(float))).leave_one_out(labels).suspects
    return np.isin(suspects[:_WRONG], wrong).sum()
