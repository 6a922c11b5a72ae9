"""A real network's tangent kernel (eq. 1)."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse.linalg import LinearOperator

from tangentkit._base.arrays import Array
from tangentkit._base.namespace import AnyArray, to_numpy
from tangentkit._base.validation import as_float_dtype, as_positive
from tangentkit._device.choice import device_of
from tangentkit._device.host import HOST, Device
from tangentkit._kernels.blocks import TILE_SIZE, Prepared, Tiling
from tangentkit._kernels.empirical.accumulate import Accumulator, diagonal, mirror
from tangentkit._kernels.empirical.adapters import Adapter, with_kernel_gradients
from tangentkit._kernels.empirical.budget import retried
from tangentkit._kernels.empirical.factors import Factors
from tangentkit._kernels.empirical.gradients import Differentiable, Gradients
from tangentkit._kernels.empirical.operator import GradientOperator
from tangentkit._kernels.kernel import Kernel
from tangentkit._kernels.store import Folder, TileStore
from tangentkit._kernels.tiles import overflow

# What the factors of one side of a tile may take to work out, and their products to hold.
_TILE_BYTES = 2**28


@dataclass(frozen=True)
class _Rows:
    factors: Factors
    n_outputs: int

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for each in self.factors.values() for part in each.parts().values())


@dataclass(frozen=True, repr=False)
class EmpiricalKernel(Kernel):
    """The mean over the outputs of J Jᵀ, in the network's own precision and within its budget.

    Gradients are far larger than their rows, so an `Accumulator` decides which to keep. Tiles
    serve only stores and small budgets.
    """

    network: Differentiable

    def __repr__(self) -> str:
        return f"{self.network!r}.ntk()"

    @property
    def _device(self) -> Device:
        return self.network._device

    def _on(self, device: Device) -> Kernel:
        return replace(self, network=self.network._on(device))

    def diag(self, X: Any) -> Array:
        return self._diag(self._samples(X, "X"), "X")

    def _diag(self, X: Array, name: str) -> Array:
        if len(X) == 0:
            return np.zeros(0)
        job = retried(lambda each, budget: diagonal(each, X, budget), self.network._budget())
        found = with_kernel_gradients(self.network, X, job)
        return self.network._require_finite(found, "kernel", name)

    def operator(
        self,
        X: Any,
        Z: Any = None,
        max_bytes: float | None = None,
        *,
        dtype: DTypeLike = "float64",
        store: Folder | None = None,
    ) -> LinearOperator:
        """Return a SciPy `LinearOperator`, which works on tiles only if it has to."""
        if store is None and as_float_dtype(dtype) == np.float64:
            with suppress(MemoryError):  # Tiles need no room for a copy of the parameters.
                return self._gradient_operator(X, Z, max_bytes)
        return super().operator(X, Z, max_bytes, dtype=dtype, store=store)

    def _gradient_operator(self, X: Any, Z: Any, max_bytes: float | None) -> GradientOperator:
        own = self.network._budget()
        budget = own if max_bytes is None else as_positive(max_bytes, "max_bytes")
        left, right = self._pair(X, Z)
        return GradientOperator(self.network, left, left if right is None else right, budget)

    def _samples(self, X: Any, name: str) -> Array:
        return self.network._samples(X, name, allow_empty=True)

    def _assemble(
        self,
        left: Array,
        right: Array | None,
        precision: np.dtype[Any],
        kept: TileStore | None,
        target: Device = HOST,
    ) -> AnyArray:
        if kept is not None:
            return super()._assemble(left, right, precision, kept, target)
        return target.put(_narrowed(self._full(left, right, 1)[:, 0, :, 0], precision))

    def _full(self, X: Array, Z: Array | None, k: int, adapt: Adapter | None = None) -> AnyArray:
        """Return the (n, k, m, k) kernel of all k outputs, or for 1 their mean, on the device."""
        return self._sums(X, Z, k, {}, adapt)[""]

    def _sums(
        self,
        X: Array,
        Z: Array | None,
        k: int,
        group_of: Mapping[str, str],
        adapt: Adapter | None = None,
    ) -> dict[str, AnyArray]:
        """Return the part of `_full` from each group of parameters. With none, all are in ""."""
        groups = dict.fromkeys(group_of.values() or [""])
        n, m = len(X), len(X if Z is None else Z)
        self._device.require_memory(
            8 * len(groups) * math.prod((n, k, m, k)),
            f"A kernel of {len(groups) * k * k:,} × {n:,} × {m:,} entries",
            "Use fewer rows, or ntk().operator(X, Z), which never holds it.",
        )
        sums = {group: self._device.zeros((n, k, m, k)) for group in groups}

        def accumulate(gradients: Gradients, budget: float) -> None:
            for part in sums.values():
                part[...] = 0
            accumulator = Accumulator(gradients, X, Z, budget, every_pair=k > 1)
            with np.errstate(invalid="ignore", over="ignore"):
                accumulator.add_to(lambda name: sums[group_of.get(name, "")])
            for part in sums.values():
                part /= gradients.n_outputs / k

        job = retried(accumulate, self.network._budget())
        if n and m and group_of:  # A sketch would mix the groups.
            self.network._with_gradients(X, job, every_pair=k > 1)
        elif n and m:
            with_kernel_gradients(self.network, X, job, k > 1, adapt)
        for part in sums.values():
            if Z is None:
                mirror(part.reshape(n * k, n * k))
            if n and m and not math.isfinite(_largest(part)):
                self._diag(X, "X")  # The diagonals say which row is at fault.
                self._diag(X if Z is None else Z, "Z")
                self.network._require_finite(to_numpy(part), "kernel")
        return sums

    def _tiling(self, X: Array) -> Tiling:
        def job(gradients: Gradients) -> Tiling:
            gradients.choose_factors(TILE_SIZE)
            by_factors = _TILE_BYTES // gradients.working_bytes(gradients.n_outputs)
            by_products = math.isqrt(_TILE_BYTES // 32) // gradients.max_positions()
            return Tiling(max(min(TILE_SIZE, by_factors, by_products), 1))

        return self.network._with_gradients(X, job)

    def _prepare(self, X: Array, dtype: np.dtype[Any]) -> Prepared:
        def job(gradients: Gradients) -> _Rows:
            gradients.choose_factors(TILE_SIZE)
            return _Rows(gradients(X, slice(0, gradients.n_outputs)), gradients.n_outputs)

        return (self.network._with_gradients(X, job),)

    def _block(self, left: Prepared, right: Prepared, dtype: np.dtype[Any]) -> AnyArray:
        (rows,), (columns,) = left, right
        parts = (each.products(columns.factors[name], False) for name, each in rows.factors.items())
        with self._device.explaining_memory():
            return _narrowed(self._device.put(sum(parts))[:, 0, :, 0] / rows.n_outputs, dtype)

    def _diagonal(self, prepared: Prepared) -> Array:
        (rows,) = prepared
        return to_numpy(sum(each.squares() for each in rows.factors.values())) / rows.n_outputs


def _narrowed(matrix: AnyArray, dtype: np.dtype[Any]) -> AnyArray:
    narrower = dtype.itemsize < matrix.itemsize and 0 not in matrix.shape
    if narrower and _largest(matrix) > float(np.finfo(dtype).max):
        raise overflow(dtype)
    return device_of(matrix).put(matrix, dtype)


def _largest(array: AnyArray) -> float:
    """Return the largest magnitude, or NaN, without a copy."""
    return max(float(array.max()), -float(array.min()))
