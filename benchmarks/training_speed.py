"""Two-layer training (n = 100, d = 784, width 16,384) against NumPy steps on the weights."""

import numpy as np
from harness import Row, best_times, gaussian_rows, seconds

import tangentkit as tk

_ROWS, _FEATURES, _WIDTH = 100, 784, 16_384
_LEARNING_RATE = 0.1


def measure(options):
    X = gaussian_rows(_ROWS, _FEATURES)
    y = np.random.default_rng(1).choice([-1.0, 1.0], _ROWS)
    network = tk.TwoLayer().build(X.shape[1:], _WIDTH, random_state=0)
    network.train(X, y, learning_rate=_LEARNING_RATE, steps=[1])  # Compile first.
    for steps in (100, 500):
        yield from _compare(network, X, y, steps, min(options.repeats, 3 if steps == 100 else 1))


def _compare(network, X, y, steps, repeats):
    results = {}

    def ours():
        run = network.train(X, y, learning_rate=_LEARNING_RATE, steps=range(steps + 1))
        results["ours"] = run.mse, _weights(run.network)[0]

    def plain():
        results["plain"] = _plain_descent(*_weights(network), X, y, steps)

    fast, slow = best_times(ours, plain, repeats=repeats)
    what = f"Speed-up of two-layer training, {steps} steps"
    yield Row(what, slow / fast, "×", at_least=8, detail=seconds(fast, slow))
    gap = max(np.abs(a - b).max() for a, b in zip(results["ours"], results["plain"], strict=True))
    yield Row(f"Largest gap in the losses and weights, {steps} steps", gap, at_most=1e-10)


def _weights(network):
    hidden, top = network._copies[0]
    return hidden.matrix, top.weight_scale * top.matrix[0]


def _plain_descent(weights, readout, X, y, steps):
    weights, losses = weights.copy(), []
    for step in range(steps + 1):
        signals = weights @ X.T
        residual = y - readout @ np.maximum(signals, 0)
        losses.append(np.mean(residual**2))
        if step < steps:
            weights += ((signals >= 0) * np.outer(readout, _LEARNING_RATE * residual)) @ X
    return np.array(losses), weights
