"""The kernels of any stack at infinite width: eq. 16, as a loop over the layers' own rules.

Start from the NNGP Σ = x·z / d and the NTK Ψ = 0. A dense layer sets Σ ← w²Σ + b², and then
Ψ ← w²Ψ + Σ. An activation sets Σ ← E[σ(u) σ(v)] and Ψ ← Ψ E[σ′(u) σ′(v)]. Each rule is its layer's
`_kernel`, and the loop is `stack.kernel`.

This is the general engine, for NumPy arrays and PyTorch tensors. `fused.choice` puts a compiled
subclass in its place for the stacks that one knows, and those are tested against it.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tangentkit._base.arrays import Array, spans
from tangentkit._base.blas import allowed_threads
from tangentkit._base.memory import require_memory
from tangentkit._base.namespace import AnyArray, detached, namespace, nonzero_or_one, safe_sqrt
from tangentkit._base.pickling import look_up, reduction
from tangentkit._base.samples import AnySamples, Samples, arrays_of, map_arrays
from tangentkit._device.host import Device
from tangentkit._kernels.blocks import TILE_SIZE, Prepared, Tiling
from tangentkit._kernels.kernel import Kernel
from tangentkit._layers import stack
from tangentkit._layers.dense import affine_layers
from tangentkit._layers.dropout import has_dropout
from tangentkit._layers.inputs import input_spec, is_spatial, read_inputs, sample_shape, shaped
from tangentkit._layers.layer import by
from tangentkit._layers.stack import Stack
from tangentkit._layers.state import Covariance, KernelState

# Below this, 1 − |cos θ| has lost two digits to cancellation and is recomputed from a difference.
_CLOSE = 1e-2
# A tile's arrays hold about this many entries each, and a layer's rule has this many at once.
_TILE_ENTRIES, _ARRAYS = 2**16, 32


def output_state(layers: Stack, X: AnySamples, Z: AnySamples | None) -> KernelState:
    """Return both kernels of each sample of `X` with each of `Z`, or with itself if that is None.

    The samples have shape (n, *positions, channels), and the kernels (n, m) or (n, 1). A sample
    meets itself, and not a copy, on the diagonal if `Z is X`.
    """
    ours, theirs = arrays_of(X), arrays_of(X if Z is None else Z)
    masks, adjacency = (
        (ours[name], theirs[name]) if name in ours else None for name in ("mask", "adjacency")
    )
    nngp = _input_covariance(layers, ours["X"], None if Z is None else theirs["X"])
    xp, same = namespace(cross := nngp.cross), None
    if Z is None:
        same = xp.ones((len(X), 1), dtype=cross.dtype, device=cross.device)
    elif Z is X:
        same = xp.eye(len(X), dtype=cross.dtype, device=cross.device)
    inputs = KernelState(nngp, xp.zeros_like(cross), X.shape[-1], masks, adjacency, same)
    return stack.kernel(layers, inputs)


def _input_covariance(layers: Stack, X: AnyArray, Z: AnyArray | None) -> Covariance:
    """Return Σ = x·z / channels."""
    xp, paired = namespace(X), _is_paired(layers)
    left = _products(X[:, None], X[:, None], paired)
    if Z is None:
        cross = right = left
    else:
        cross, right = _products(X[:, None], Z[None], paired), _products(Z[None], Z[None], paired)
    one_minus_cos = None
    if X.ndim == 2:
        one_minus_cos = xp.zeros_like(cross) if Z is None else _one_minus_cos(X, Z)
    fan_in = X.shape[-1] if affine_layers(layers)[0]._divided else 1
    return 1 / fan_in * Covariance(cross, left, right, paired, one_minus_cos)


def entries_per_pair(layers: Stack, shape: tuple[int, ...]) -> int:
    """Return how many entries a state's largest array has, for two samples of this shape."""
    found = stack.walk_specs(layers, stack.specs(layers, input_spec(layers, shape, width=1)))
    return max(math.prod(spec.positions) for _, spec in found) ** (1 + _is_paired(layers))


def _is_paired(layers: Stack) -> bool:
    return any(layer._mixes_positions for layer in stack.walk(layers))


def _products(x: AnyArray, z: AnyArray, paired: bool) -> AnyArray:
    """Sum over the channels of arrays whose first two axes broadcast."""
    xp, positions = namespace(x), x.shape[2:-1]
    x, z = (xp.reshape(a, (*a.shape[:2], math.prod(positions), a.shape[-1])) for a in (x, z))
    if paired:
        products = x @ z.mT
    elif x.shape[1] == z.shape[0] == 1:  # One matrix product for each position.
        by_position = xp.moveaxis(x[:, 0], 0, 1) @ xp.moveaxis(z[0], 0, 2)
        products = xp.moveaxis(by_position, 0, 2)
    else:
        products = xp.sum(x * z, axis=-1)
    return xp.reshape(products, (*products.shape[:2], *positions * (1 + paired)))


def _one_minus_cos(X: AnyArray, Z: AnyArray) -> AnyArray:
    """Return 1 − |cos θ| between rows, to full precision even where they nearly coincide."""
    xp, u, v = namespace(X), _unit(detached(X)), _unit(detached(Z))
    cosines = u @ v.mT
    result = 1 - xp.abs(cosines)
    rows, columns = xp.nonzero(result < _CLOSE)
    for part in spans(len(rows), max(_TILE_ENTRIES // X.shape[1], 1)):
        i, j = rows[part], columns[part]
        result[i, j] = xp.sum((u[i] - xp.sign(cosines[i, j])[:, None] * v[j]) ** 2, axis=1) / 2
    return result


def _unit(X: AnyArray) -> AnyArray:
    xp = namespace(X)
    X = X / nonzero_or_one(xp.max(xp.abs(X), axis=1, keepdims=True))  # Now no square overflows.
    return X / nonzero_or_one(safe_sqrt(xp.sum(X * X, axis=1, keepdims=True)))


@dataclass(frozen=True, repr=False)
class AnalyticKernel(Kernel):
    """A stack's NTK if `tangent`, and otherwise its NNGP."""

    layers: Stack
    tangent: bool
    name: str = field(compare=False)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        """The release that loads it chooses the fast path."""
        return reduction("analytic-kernel", self.layers, self.tangent, self.name)

    def _on(self, device: Device) -> Kernel:
        # The choice is among subclasses of this one, so it is found by name.
        return look_up("analytic-kernel")(self.layers, self.tangent, self.name, device)

    @property
    def _is_noisy(self) -> bool:
        return has_dropout(self.layers)

    def _samples(self, X: ArrayLike, name: str) -> AnySamples:
        samples = read_inputs(self.layers, X, name)
        if not is_spatial(self.layers):
            return samples
        if not isinstance(samples, Samples):
            samples = self._shaped(samples)
        self._require_room(samples)
        return samples

    def _require_room(self, X: AnySamples) -> None:
        threads, positions = allowed_threads(), self._shaped(X[:0]).shape[1:-1]
        require_memory(
            threads * self._tiling(X).working_bytes,
            f"This kernel of {by(positions)} {'images' if positions[1:] else 'positions'} on "
            f"{threads} threads",
            "Use smaller images, fewer threads, or a stride in place of the first AvgPool.",
        )

    def _shaped(self, X: AnySamples) -> AnySamples:
        return shaped(X, sample_shape(self.layers, X.shape[1:], "X"))

    def _entry_bytes(self, X: AnyArray) -> int:
        """Return what the general engine holds for each entry, in float64."""
        return _ARRAYS * 8 * entries_per_pair(self.layers, X.shape[1:])

    def _tiling(self, X: Array) -> Tiling:
        each = self._entry_bytes(X)
        side = min(max(math.isqrt(_ARRAYS * 8 * _TILE_ENTRIES // each), 1), TILE_SIZE)
        return Tiling(side, working_bytes=each * side * side)

    def _prepare(self, X: Array, dtype: np.dtype[Any]) -> Prepared:
        return (map_arrays(lambda each: each.astype(np.float64, copy=False), self._shaped(X)),)

    def _block(self, left: Prepared, right: Prepared, dtype: np.dtype[Any]) -> Array:
        return self._entries(left[0], right[0]).astype(dtype, order="C", copy=False)

    def _diagonal(self, prepared: Prepared) -> Array:
        (X,) = prepared
        blocks = spans(len(X), self._tiling(X).max_rows ** 2)
        return np.concatenate(
            [np.zeros(0), *(self._entries(X[rows], None)[:, 0] for rows in blocks)]
        )

    def _entries(self, X: AnyArray, Z: AnyArray | None) -> AnyArray:
        with np.errstate(over="ignore", invalid="ignore"):  # The diagonal's check reports these.
            state = output_state(self.layers, X, Z)
        return state.ntk if self.tangent else state.nngp.cross
