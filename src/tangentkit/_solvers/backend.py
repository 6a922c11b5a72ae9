"""Where a solver's kernel matrix is worked out: here, in this process."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from tangentkit._base.arrays import Array
from tangentkit._kernels.fingerprint import fingerprint
from tangentkit._kernels.kernel import Kernel
from tangentkit._kernels.operator import KernelOperator
from tangentkit._kernels.store import Folder, TileStore, as_folder

# Saving waits this many times as long as the last save took, so it is a small share of the work.
_PATIENCE = 20


class Checkpoint:
    """A solver's state, under a fingerprint of its whole system. With no store it keeps nothing."""

    def __init__(self, store: TileStore | None, system: tuple[object, ...]) -> None:
        self._store = store
        self._name = "" if store is None else fingerprint(*system)
        self._due = 0.0

    def load(self) -> dict[str, Array]:
        return (self._store and self._store.load_state(self._name)) or {}

    def save(self, state: dict[str, Any], *, final: bool = False) -> None:
        start = monotonic()
        if self._store is not None and (final or start >= self._due):
            self._store.save_state(self._name, state)
            self._due = monotonic() + _PATIENCE * (monotonic() - start)


class Backend:
    """Computes on this machine's threads, and keeps finished work in the folder `store`."""

    def __init__(self, store: Folder | None = None) -> None:
        self.store: Path | None = None if store is None else as_folder(store)
        self._related: set[str] = set()

    def matrix(self, kernel: Kernel, X: Array, dtype: np.dtype[Any]) -> Array:
        if self.store is None:
            return kernel(X, dtype=dtype)
        dtype, X = np.dtype(dtype), kernel._samples(X, "X")
        return kernel._assemble(X, None, dtype, self.tile_store(kernel, X, None, dtype))

    def columns(
        self, kernel: Kernel, X: Array, chosen: Array, dtype: np.dtype[Any], max_bytes: float
    ) -> Array:
        """Return K(X, X[chosen]), using at most `max_bytes` besides."""
        if self.store is not None:
            # They vary with the budget, so they prove nothing about whose store this is.
            self._related.update(path.name for path in self.store.glob("*"))
        return self._block(kernel, X, X[chosen], dtype, max_bytes)

    def _block(
        self, kernel: Kernel, X: Array, Z: Array, dtype: np.dtype[Any], max_bytes: float
    ) -> Array:
        store = self.tile_store(kernel, X, Z, dtype)
        return KernelOperator(kernel, X, Z, max_bytes - Z.nbytes, dtype, store=store).toarray()

    @contextmanager
    def operator(
        self, kernel: Kernel, X: Array, dtype: np.dtype[Any], max_bytes: float, columns: int
    ) -> Iterator[LinearOperator]:
        """Yield K(X, X), for products with up to `columns` vectors at once."""
        store = self.tile_store(kernel, X, None, dtype)
        yield KernelOperator(kernel, X, None, max_bytes, dtype, columns=columns, store=store)

    def checkpoint(
        self, kernel: Kernel, X: Array, dtype: np.dtype[Any], *system: object
    ) -> Checkpoint:
        """`system` is all that the state depends on besides the kernel matrix."""
        return Checkpoint(self.tile_store(kernel, X, None, dtype), system)

    def tile_store(
        self, kernel: Kernel, X: Array, Z: Array | None, dtype: np.dtype[Any]
    ) -> TileStore | None:
        if self.store is None:
            return None
        return TileStore(self.store, kernel, X, Z, dtype, related=self._related)
