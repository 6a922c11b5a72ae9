"""One step of gradient descent on a block of ReLU neurons and the readout above them.

The neurons are taken a few at a time, so that each is read from memory once per step. A gate is
open at zero, as in the paper.
"""

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._kernels.fused.jit import compiled

_CACHED_ENTRIES = 16_384
# Up to this many multiplications OpenBLAS works in place. Past it, it first copies both matrices,
# which only pays over many neurons.
_SMALL_PRODUCT = 1_000_000
_MIN_NEURONS, _MANY_NEURONS = 8, 192


@compiled
def _gate(preactivations: Array, gradient: Array) -> None:
    flat_preactivations, flat = preactivations.reshape(-1), gradient.reshape(-1)
    for k in range(len(flat)):
        flat[k] = flat[k] if flat_preactivations[k] >= 0 else 0.0


@compiled
def _relu(preactivations: Array, activations: Array) -> None:
    flat_preactivations, flat = preactivations.reshape(-1), activations.reshape(-1)
    for k in range(len(flat)):
        flat[k] = 0.0 if flat_preactivations[k] < 0 else flat_preactivations[k]


@compiled
def _add(target: Array, change: Array) -> None:
    flat, flat_change = target.reshape(-1), change.reshape(-1)
    for k in range(len(flat)):
        flat[k] += flat_change[k]


@compiled
def _chunk_size(rows: Array) -> int:
    small = _SMALL_PRODUCT // rows.size
    if small < 2 * _MIN_NEURONS:
        return _MANY_NEURONS
    return max(min(small, _CACHED_ENTRIES // len(rows)) // _MIN_NEURONS, 1) * _MIN_NEURONS


@compiled
def descend(
    preactivations: Array,
    state: Array,
    readout: Array,
    cotangent: Array,
    rows: Array,
    columns: Array,
    dual: bool,
    readout_rate: float,
) -> Array:
    """Take a step in place, and return the block's new part of the outputs, as (k, n).

    `preactivations` are (m, n), and `cotangent` (k, n) is the learning rate times the
    residual. If `dual`, `rows` is X Xᵀ and the weights have moved by `state` @ X. Otherwise `rows`
    is X and `state` is the weights. `columns` is the transpose of `rows`. The (m, k) `readout`
    moves by `readout_rate` times its gradient.
    """
    chunk = min(_chunk_size(rows), len(preactivations))
    outputs, part = np.zeros_like(cotangent), np.empty_like(cotangent)
    gradients, products = np.empty((chunk, len(rows))), np.empty((chunk, len(columns)))
    activations, readout_cotangent = np.empty_like(gradients), readout_rate * cotangent
    for start in range(0, len(preactivations), chunk):
        neurons, size = slice(start, start + chunk), min(chunk, len(preactivations) - start)
        signal, top = preactivations[neurons], readout[neurons]
        gradient, product, active = gradients[:size], products[:size], activations[:size]
        np.dot(top, cotangent, gradient)
        _gate(signal, gradient)
        if readout_rate:
            _relu(signal, active)
            _add(top, np.dot(active, readout_cotangent.T))
        np.dot(gradient, rows, product)
        if dual:
            _add(state[neurons], gradient)
            _add(signal, product)
        else:
            _add(state[neurons], product)
            np.dot(state[neurons], columns, signal)
        _relu(signal, active)
        _add(outputs, np.dot(top.T, active, part))
    return outputs
