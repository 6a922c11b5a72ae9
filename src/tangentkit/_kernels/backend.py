"""Where a kernel's blocks are formed, and where finished ones are kept.

`Backend` forms them on this machine's threads. Another place, such as a cluster, overrides
`assemble` and `operator`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from tangentkit._base.arrays import Array
from tangentkit._base.namespace import AnyArray
from tangentkit._base.samples import AnySamples
from tangentkit._device.host import HOST, Device
from tangentkit._kernels import blocks
from tangentkit._kernels.blocks import BlockSource
from tangentkit._kernels.store import Folder, TileStore, as_folder
from tangentkit._kernels.tiles import Tiles, balanced_tile_size, prepared_row_bytes

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

    from tangentkit._kernels.operator import KernelOperator

_default: ContextVar[Backend | None] = ContextVar("backend", default=None)


class Backend:
    """Forms kernel matrices and operators, and keeps finished tiles in the folder `store`."""

    def __init__(self, store: Folder | None = None) -> None:
        self.store = None if store is None else as_folder(store)
        self._related: set[str] = set()

    @contextmanager
    def as_default(self) -> Iterator[None]:
        """Take over the matrices of more than one tile that this thread would assemble itself."""
        token = _default.set(self)
        try:
            yield
        finally:
            _default.reset(token)

    def matrix(self, kernel: BlockSource, X: AnySamples, dtype: DTypeLike) -> AnyArray:
        """Return K(X, X), on the kernel's device."""
        dtype, X = np.dtype(dtype), kernel._samples(X, "X")
        store = self.tile_store(kernel, X, None, dtype)
        return self.assemble(kernel, X, None, dtype, store, target=kernel._device)

    def columns(
        self, kernel: Any, X: AnySamples, chosen: Array, dtype: np.dtype[Any], max_bytes: float
    ) -> AnyArray:
        """Return K(X, X[chosen]) on the kernel's device, using at most `max_bytes` besides."""
        if self.store is not None:
            # They vary with the budget, so they prove nothing about whose store this is.
            self._related.update(path.name for path in self.store.glob("*"))
        Z = X[chosen]
        store = self.tile_store(kernel, X, Z, dtype)
        return self.assemble(kernel, X, Z, dtype, store, max_bytes - Z.nbytes, kernel._device)

    def assemble(
        self,
        kernel: BlockSource,
        X: AnySamples,
        Z: AnySamples | None,
        dtype: np.dtype[Any],
        store: TileStore | None,
        max_bytes: float | None = None,
        target: Device = HOST,
    ) -> AnyArray:
        """Return K(X, Z) on `target` for checked samples, using at most any `max_bytes` besides."""
        if max_bytes is not None:
            return _operator(kernel, X, Z, max_bytes, dtype, store=store).toarray(target)
        n, m, tiling = len(X), len(X if Z is None else Z), kernel._tiling(X)
        if max(n, m) <= min(blocks.TILE_SIZE, tiling.max_rows):
            return Tiles(kernel, X, Z, dtype, blocks.TILE_SIZE, True, store).assemble(target)
        result_bytes = n * m * dtype.itemsize
        smaller = ', dtype="float32" (half the size)' if dtype == np.float64 else ""
        target.require_memory(
            result_bytes,
            f"A {n:,} × {m:,} {dtype} kernel matrix",
            f"Use kernel.operator(X, Z, max_bytes=...), which never holds it all{smaller} "
            "or fewer rows.",
        )
        if (default := _default.get()) and default is not self:
            return default.assemble(kernel, X, Z, dtype, store, target=target)
        prepared_bytes = (n if Z is None else n + m) * prepared_row_bytes(kernel, X, dtype)
        keep = tiling.keep_rows and kernel._device.fits(result_bytes + 2 * prepared_bytes)
        size = balanced_tile_size(n, m, tiling.max_rows)
        return Tiles(kernel, X, Z, dtype, size, keep, store).assemble(target)

    @contextmanager
    def operator(
        self,
        kernel: BlockSource,
        X: AnySamples,
        dtype: np.dtype[Any],
        max_bytes: float,
        columns: int,
    ) -> Iterator[LinearOperator]:
        """Yield K(X, X), for products with up to `columns` vectors at once."""
        store = self.tile_store(kernel, X, None, dtype)
        yield _operator(kernel, X, None, max_bytes, dtype, columns=columns, store=store)

    def tile_store(
        self, kernel: BlockSource, X: AnySamples, Z: AnySamples | None, dtype: np.dtype[Any]
    ) -> TileStore | None:
        if self.store is None:
            return None
        return TileStore(self.store, kernel, X, Z, dtype, related=self._related)


def _operator(*arguments: Any, **options: Any) -> KernelOperator:
    # SciPy's sparse package is slow to import, and a plain matrix does not need it.
    from tangentkit._kernels.operator import KernelOperator

    return KernelOperator(*arguments, **options)
