"""A stack's kernel on a PyTorch device: by the fused GPU loops, or else by the general engine."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from tangentkit._base.arrays import Array, spans
from tangentkit._base.errors import ShortOfMemoryError
from tangentkit._base.memory import format_bytes
from tangentkit._base.namespace import AnyArray, namespace, to_numpy
from tangentkit._base.pickling import reduction
from tangentkit._base.samples import Samples, map_arrays, values_of
from tangentkit._device.host import Device
from tangentkit._kernels.analytic import AnalyticKernel
from tangentkit._kernels.blocks import Prepared, Tiling
from tangentkit._kernels.fused.gpu.choice import fused_block, fused_entry_bytes
from tangentkit._kernels.tiles import overflow

# A GPU is kept busy only by large tiles. They take at most this much, and a part of what is free.
_TILE_BYTES, _TILE_FRACTION, _MAX_ROWS = 2**32, 1 / 8, 8192


@dataclass(frozen=True, repr=False)
class DeviceKernel(AnalyticKernel):
    """It works in the precision that is asked for."""

    device: Device = field(compare=False)

    @property
    def _device(self) -> Device:
        return self.device

    def __repr__(self) -> str:
        return f"{self.name.removesuffix(')')}device={self.device.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return reduction("analytic-kernel", self.layers, self.tangent, self.name, self.device.name)

    def _require_room(self, X: Array) -> None:
        """Tiles shrink until they fit."""

    def _tiling(self, X: Array) -> Tiling:
        sample, plain = self._prepare(X[:0], self.device.widest_dtype)[0], super()._tiling(X)
        each = None
        if not isinstance(sample, Samples):
            shape = tuple(sample.shape[1:])
            each = fused_entry_bytes(self.layers, shape, sample.dtype, sample.device)
        each = each or self._entry_bytes(X)
        room = min(_TILE_BYTES, int(_TILE_FRACTION * self.device.free_bytes()))
        side = min(math.isqrt(room // each), plain.max_rows if self.device.is_cpu else _MAX_ROWS)
        return Tiling(max(side, 1), entry_bytes=each)

    def _prepare(self, X: Array, dtype: np.dtype[Any]) -> Prepared:
        if dtype == np.float64:
            self.device.require_float64('give the kernel dtype="float32"')
        with np.errstate(over="ignore"):
            narrowed = map_arrays(lambda each: np.ascontiguousarray(each, dtype), self._shaped(X))
        return (map_arrays(self.device.put, narrowed),)

    def _may_fit(self, prepared: Prepared, dtype: np.dtype[Any]) -> Array:
        # An image's diagonal is as costly as other entries, so each tile is checked instead.
        if len(prepared[0].shape) > 2:
            return np.ones(len(prepared[0]), bool)
        return super()._may_fit(prepared, dtype)

    def _block(self, left: Prepared, right: Prepared, dtype: np.dtype[Any]) -> AnyArray:
        (X,), (Z,) = left, right

        def tile(side: int) -> AnyArray:
            entries = self.device.empty((len(X), len(Z)), dtype)
            for rows, columns in product(spans(len(X), side), spans(len(Z), side)):
                if left is not right or rows.start <= columns.start:
                    down = X[rows]
                    across = down if left is right and rows == columns else Z[columns]
                    entries[rows, columns] = self._part(down, across, dtype)
            return entries

        return self._retried(tile, max(len(X), len(Z)), X)

    def _diagonal(self, prepared: Prepared) -> Array:
        (X,) = prepared

        def diagonal(side: int) -> Array:
            parts = [to_numpy(self._entries(X[rows], None)) for rows in spans(len(X), side * side)]
            return np.concatenate([np.zeros((0, 1)), *parts])[:, 0]

        room = int(_TILE_FRACTION * self.device.free_bytes())
        return self._retried(diagonal, math.isqrt(min(room // self._entry_bytes(X), len(X))) + 1, X)

    def _part(self, X: AnyArray, Z: AnyArray, dtype: np.dtype[Any]) -> AnyArray:
        entries = None if isinstance(X, Samples) else fused_block(self.layers, self.tangent, X, Z)
        if entries is None:
            entries = self._entries(X, Z)
        if not namespace(entries).isfinite(entries).all():
            raise overflow(dtype)
        return entries

    def _retried(self, job: Callable[[int], AnyArray], side: int, X: AnyArray) -> AnyArray:
        """Run `job` on square parts of this side, halved for as long as memory runs out."""
        with self.device.running():
            for halvings in range(max(side, 1).bit_length()):
                with suppress(*self.device.memory_errors):
                    return job(max(side >> halvings, 1))
        needed, free = self._entry_bytes(X) * values_of(X).itemsize / 8, self.device.free_bytes()
        raise ShortOfMemoryError(
            f"Device {self.device.name} ran out of memory, even for one entry of the kernel at a "
            f"time. That needs about {format_bytes(needed)}, and {format_bytes(free)} is free.",
            'Free that much, or use smaller samples, dtype="float32" (half the size) or the CPU.',
        )
