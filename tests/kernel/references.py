"""The kernels straight from their formulas, one pair at a time, to 50 digits."""

import mpmath
import numpy as np

import tangentkit as tk

_mp = mpmath.mp.clone()
_mp.dps = 50

MODELS = [
    tk.TwoLayer(init_std=0.3),
    tk.MLP(hidden_layers=0, bias_std=0.5),
    tk.MLP(hidden_layers=3),
    tk.MLP(hidden_layers=3, bias_std=0.3, output_scale=2.5),
    tk.MLP(hidden_layers=4, frozen_layers=2, output_scale=0.1),
    tk.MLP(hidden_layers=2, bias_std=1.5, frozen_layers=1),
]
# One kernel for each way of filling a tile.
KERNELS = [tk.MLP(hidden_layers=3).ntk(), tk.MLP(hidden_layers=3, bias_std=0.3).ntk()]


def gaussian(n, d, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d))


def error(values, exact, left_diagonal, right_diagonal):
    """Return the largest error as a share of its pair's scale."""
    scale = np.outer(np.sqrt(left_diagonal), np.sqrt(right_diagonal))
    return np.max(np.abs(values - exact) / np.maximum(scale, np.finfo(float).tiny))


def exact_pair(model, x, z):
    """Return the NTK and the NNGP of two rows."""
    x, z = ([_mp.mpf(float(value)) for value in row] for row in (x, z))
    xx, zz, xz = _mp.fdot(x, x), _mp.fdot(z, z), _mp.fdot(x, z)
    if isinstance(model, tk.TwoLayer):
        covariance, gates = _relu_moments(xx, zz, xz)
        return float(xz * gates), float(covariance * model.init_std**2)
    bias = _mp.mpf(model.bias_std) ** 2
    xx, zz, xz = xx + bias, zz + bias, xz + bias
    ntk = 0 if model.frozen_layers else xz
    for layer in range(1, model.hidden_layers + 1):
        covariance, gates = _relu_moments(xx, zz, xz)
        xx, zz, xz = xx + bias, zz + bias, 2 * covariance + bias
        ntk = 2 * gates * ntk + (xz if layer >= model.frozen_layers else 0)
    return float(ntk * model.output_scale**2), float(xz * model.output_scale**2)


def _relu_moments(xx, zz, xz):
    scale = _mp.sqrt(xx * zz)
    cosine = max(min(xz / scale, 1), -1) if scale else 0
    rest = _mp.pi - _mp.acos(cosine)
    return scale * (_mp.sin(rest) + cosine * rest) / (2 * _mp.pi), rest / (2 * _mp.pi)


def naive_ntk(model, X, Z):
    """Return an MLP's NTK in plain NumPy, which is only accurate for rows far from parallel."""
    bias = model.bias_std**2
    ntk = covariance = X @ Z.T + bias
    left, right = np.sum(X**2, axis=1) + bias, np.sum(Z**2, axis=1) + bias
    for _ in range(model.hidden_layers):
        scale = np.sqrt(np.outer(left, right))
        rest = np.pi - np.arccos(covariance / scale)
        covariance = (scale * np.sin(rest) + covariance * rest) / np.pi + bias
        ntk = ntk * rest / np.pi + covariance
        left, right = left + bias, right + bias
    return ntk
