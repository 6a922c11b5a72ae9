"""What every kernel offers, written once above the hooks of `BlockSource`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tangentkit._base.arrays import Array
from tangentkit._base.namespace import AnyArray
from tangentkit._base.pickling import Picklable
from tangentkit._base.samples import AnySamples, require_alike
from tangentkit._base.validation import (
    as_float_dtype,
    as_positive,
    column_names,
    require_column_order,
)
from tangentkit._device.host import HOST, Device
from tangentkit._kernels import blocks
from tangentkit._kernels.backend import Backend
from tangentkit._kernels.blocks import BlockSource
from tangentkit._kernels.store import Folder, TileStore
from tangentkit._kernels.tiles import RowBlocks, run_jobs

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator


class Kernel(Picklable, BlockSource):
    """A positive semi-definite kernel. Get one from `model.ntk()` or `model.nngp()`.

    Kernels hold no mutable state, so one may be called from several threads at once.
    """

    def __call__(
        self,
        X: ArrayLike,
        Z: ArrayLike | None = None,
        dtype: DTypeLike = "float64",
        *,
        store: Folder | None = None,
    ) -> Array:
        """Return the kernel of every row of `X` with every row of `Z`.

        Parameters
        ----------
        X, Z : array-like with one sample per row
            Used as they are, without rescaling. `Z=None` means `X`, and gives an exactly
            symmetric result.
        dtype : "float64" or "float32"
        store : path, optional
            A folder that keeps each finished tile, so that an interrupted call resumes.

        Returns
        -------
        ndarray of shape (len(X), len(Z))
        """
        precision = as_float_dtype(dtype)
        left, right = self._pair(X, Z)
        kept = None if store is None else TileStore(store, self, left, right, precision)
        return self._assemble(left, right, precision, kept)

    def _on(self, device: Device) -> Kernel:
        """Return the same kernel, with its work done on that device."""
        raise NotImplementedError

    def _matrix(self, X: Any, Z: Any = None, dtype: DTypeLike = "float64") -> AnyArray:
        """Return the same as a call, but on the kernel's device."""
        if self._device.is_host:
            return self(X, Z, dtype)
        return self._assemble(*self._pair(X, Z), np.dtype(dtype), None, self._device)

    def _assemble(
        self,
        left: AnySamples,
        right: AnySamples | None,
        precision: np.dtype[Any],
        kept: TileStore | None,
        target: Device = HOST,
    ) -> AnyArray:
        return Backend().assemble(self, left, right, precision, kept, target=target)

    def diag(self, X: ArrayLike) -> Array:
        """Return the kernel of each row with itself, without forming the matrix."""
        samples = self._samples(X, "X")
        # A block of the diagonal holds no more entries than a tile.
        size = min(self._tiling(samples).max_rows ** 2, blocks.TILE_SIZE)
        rows = RowBlocks(self, samples, "X", self._device.widest_dtype, size, keep=False)
        diagonal = np.empty(len(samples))

        def write(block: int) -> None:
            diagonal[rows.spans[block]] = self._diagonal(rows[block])

        run_jobs("Kernel diagonal", write, range(len(rows.spans)), len(rows.spans), self._device)
        return diagonal

    def operator(
        self,
        X: ArrayLike,
        Z: ArrayLike | None = None,
        max_bytes: float | None = None,
        *,
        dtype: DTypeLike = "float64",
        store: Folder | None = None,
    ) -> LinearOperator:
        """Return the kernel matrix as a SciPy `LinearOperator`.

        It keeps as many tiles as fit in `max_bytes` (by default half of the free memory), and
        recomputes the others in each product. It does not copy `X` or `Z`, so leave them unchanged
        while it is in use. With a `store` folder, it reads those others from disk instead.
        """
        from tangentkit._kernels.operator import KernelOperator

        if max_bytes is None:
            budget = self._device.free_bytes() / 2
        else:
            budget = as_positive(max_bytes, "max_bytes")
        return KernelOperator(self, *self._pair(X, Z), budget, as_float_dtype(dtype), store=store)

    def _pair(self, X: ArrayLike, Z: ArrayLike | None) -> tuple[AnySamples, AnySamples | None]:
        left = self._samples(X, "X")
        if Z is None or (Z is X and not self._is_noisy):
            return left, None
        right = self._samples(Z, "Z")
        require_alike(right, "Z", left, "X")
        require_column_order(Z, "Z", column_names(X))
        return left, right
