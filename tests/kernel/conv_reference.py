"""A convolutional kernel from the covariance of every pixel with every other, in long doubles."""

import numpy as np

from tangentkit import layers as L

_PI = np.arccos(np.longdouble(-1))


def naive_kernels(layers, X):
    """Return the NNGP and NTK of X with itself. Tensors are indexed (image, y, x, image, y, x)."""
    X = np.asarray(X, np.longdouble)
    covariance = np.einsum("aijc,bklc->aijbkl", X, X) / X.shape[-1]
    return [k[:, 0, 0, :, 0, 0].astype(float) for k in _follow(layers, covariance, 0 * covariance)]


def _follow(layers, covariance, tangent):
    for layer in layers:
        variance = np.einsum("aijaij->aij", covariance)
        left, right = variance[..., None, None, None], variance
        if isinstance(layer, L.Dense | L.Conv):
            covariance, tangent = (_convolve(k, layer) for k in (covariance, tangent))
            covariance = layer.weight_std**2 * covariance + layer.bias_std**2
            tangent = layer.weight_std**2 * tangent + covariance
        elif isinstance(layer, L.Erf | L.Relu | L.LeakyRelu | L.Abs):
            covariance, gate = _activate(layer, covariance, left, right)
            tangent = tangent * gate
        elif isinstance(layer, L.LayerNorm):
            scale = np.sqrt((left + 1e-12) * (right + 1e-12))
            covariance, tangent = covariance / scale, tangent / scale
        elif isinstance(layer, L.Residual):
            branch = _follow(layer.layers, covariance, tangent)
            covariance, tangent = covariance + branch[0], tangent + branch[1]
        else:
            covariance, tangent = (_reduce(k, layer) for k in (covariance, tangent))
    return covariance, tangent


def _activate(layer, covariance, left, right):
    if layer == L.Erf():
        product = (1 + 2 * left) * (1 + 2 * right)
        gate = 4 / _PI / np.sqrt(product - 4 * covariance**2)
        return 2 / _PI * np.arcsin(2 * covariance / np.sqrt(product)), gate
    norms = np.sqrt(left * right)
    angle = np.arccos(np.clip(covariance / np.where(norms > 0, norms, 1), -1, 1))
    slope = -1 if layer == L.Abs() else getattr(layer, "slope", 0)
    same, opposite = 1 + slope**2, 2 * slope
    arc = [np.sin(a) + (_PI - a) * np.cos(a) for a in (angle, _PI - angle)]
    gate = (same * (_PI - angle) + opposite * angle) / (2 * _PI)
    return norms * (same * arc[0] - opposite * arc[1]) / (2 * _PI), gate


def _convolve(kernel, window):
    if isinstance(window, L.Dense):
        return kernel
    size, stride = window.size, window.stride
    for axis in (1, 2):
        length = kernel.shape[axis]
        if window.padding != "valid":
            extra = max((-(-length // stride) - 1) * stride + size - length, 0)
            widths = [(0, 0)] * 6
            widths[axis] = widths[axis + 3] = extra // 2, extra - extra // 2
            kernel = np.pad(kernel, widths, "wrap" if window.padding == "circular" else "constant")
        starts = np.arange(0, kernel.shape[axis] - size + 1, stride)
        taps = [kernel.take(starts + k, axis).take(starts + k, axis + 3) for k in range(size)]
        kernel = sum(taps) / size
    return kernel


def _reduce(kernel, layer):
    n, height, width = kernel.shape[:3]
    if isinstance(layer, L.Flatten):
        return np.einsum("aijbij->ab", kernel).reshape(n, 1, 1, n, 1, 1) / (height * width)
    if layer == L.GlobalAvgPool():
        return kernel.mean(axis=(1, 2, 4, 5), keepdims=True)
    size = layer.size
    down, across = height // size * size, width // size * size
    blocks = kernel[:, :down, :across, :, :down, :across]
    return blocks.reshape((n, down // size, size, across // size, size) * 2).mean(axis=(2, 4, 7, 9))
