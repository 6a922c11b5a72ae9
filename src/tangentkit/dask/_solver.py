"""`Distributed`: the way in to a cluster."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from distributed import Client
from numpy.typing import ArrayLike, DTypeLike

from tangentkit._base.arrays import Array
from tangentkit._base.memory import require_memory
from tangentkit._base.validation import as_choice, as_count, as_float_dtype, as_positive, shown
from tangentkit._estimators.solvers import Solver, unpickle_solver
from tangentkit._kernels.kernel import Kernel, filled_by
from tangentkit._kernels.store import Folder, TileStore, as_folder
from tangentkit._solvers.backend import Backend
from tangentkit.dask._cluster import Cluster, connected
from tangentkit.dask._matrix import SpreadMatrix


@dataclass(frozen=True)
class Distributed(Solver):
    """A solver whose rows and tiles stay on a Dask cluster's workers, so that only vectors move.

    Parameters
    ----------
    client : distributed.Client, or a scheduler's address
        An address is connected to for each piece of work.
    method : "cg", "exact" or "auto"
        With "exact" the workers fill the matrix, and this process factorises it. That suits a
        costly kernel on few rows. "auto" chooses as the estimators do.
    store : path, optional
        A folder that keeps finished tiles and the solver's state. Every worker should see it at
        the same path.
    max_iterations : int, optional
        Conjugate gradients stop there, with a warning if `tol` was not reached.
    max_bytes : float, optional
        Each worker's budget. By default, half of what is free within its memory limit.
    patience : float
        How many seconds to wait whenever the cluster has no worker.
    """

    client: Client | str
    _: KW_ONLY
    method: Literal["cg", "exact", "auto"] = "cg"
    store: Folder | None = None
    max_iterations: int | None = None
    max_bytes: float | None = None
    patience: float = 15.0

    def __post_init__(self) -> None:
        if not isinstance(self.client, Client | str) or getattr(
            self.client, "_asynchronous", False
        ):
            raise TypeError(
                "client must be a blocking distributed.Client or a scheduler's address, but is "
                f"{shown(self.client)}. For a cluster object, pass cluster.get_client()."
            )
        as_choice(self.method, "method", ("cg", "exact", "auto"))
        as_positive(self.patience, "patience")
        if self.store is not None:
            as_folder(self.store)
        if self.max_iterations is not None:
            as_count(self.max_iterations, "max_iterations")
        if self.max_bytes is not None:
            as_positive(self.max_bytes, "max_bytes")
        # A closed client forgets its scheduler.
        scheduler = getattr(self.client, "scheduler", None)
        address = self.client if isinstance(self.client, str) else getattr(scheduler, "address", "")
        vars(self).update(_method=self.method, _address=address)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # scikit-learn's clone copies parameters, and a connection cannot be copied.

    def __reduce__(self) -> tuple[Any, ...]:
        state = {**vars(self), "client": vars(self)["_address"]}
        return unpickle_solver, (type(self).__module__, type(self).__name__, state)

    def gram(
        self, kernel: Kernel, X: ArrayLike, Z: ArrayLike | None = None, dtype: DTypeLike = "float64"
    ) -> Array:
        """Return `kernel(X, Z, dtype)`, worked out by the workers."""
        left, right, precision = _read(kernel, X, Z, dtype)
        return self._gram(
            kernel, left, right, precision, self._tiles(kernel, left, right, precision)
        )

    def operator(
        self,
        kernel: Kernel,
        X: ArrayLike,
        Z: ArrayLike | None = None,
        max_bytes: float | None = None,
        *,
        dtype: DTypeLike = "float64",
    ) -> SpreadMatrix:
        """Return the kernel matrix as a SciPy `LinearOperator` whose tiles stay on the workers.

        `max_bytes` is each worker's budget. Their memory is freed by `close()`, by leaving a `with`
        block, or when the operator is dropped. Leave `X` and `Z` unchanged until then.
        """
        left, right, precision = _read(kernel, X, Z, dtype)
        solver = self if max_bytes is None else replace(self, max_bytes=max_bytes)
        store = self._tiles(kernel, left, right, precision)
        with ExitStack() as stack:
            matrix = solver._spread(stack, kernel, left, right, precision, store)
            weakref.finalize(matrix, stack.pop_all().close)
        return matrix

    def _tiles(
        self, kernel: Kernel, X: Array, Z: Array | None, dtype: np.dtype[Any]
    ) -> TileStore | None:
        return None if self.store is None else TileStore(self.store, kernel, X, Z, dtype)

    def _spread(
        self,
        stack: ExitStack,
        kernel: Kernel,
        X: Array,
        Z: Array | None,
        dtype: np.dtype[Any],
        store: TileStore | None,
    ) -> SpreadMatrix:
        """The connection lasts as long as `stack`."""
        cluster = Cluster(stack.enter_context(connected(self.client)), self.patience)
        return SpreadMatrix(cluster, kernel, X, Z, dtype, self.max_bytes, store)

    def _gram(
        self,
        kernel: Kernel,
        X: Array,
        Z: Array | None,
        dtype: np.dtype[Any],
        store: TileStore | None,
    ) -> Array:
        n, m = len(X), len(X if Z is None else Z)
        require_memory(
            n * m * dtype.itemsize,
            f"A {n:,} × {m:,} {dtype} kernel matrix",
            "Use Distributed.operator, which leaves it on the workers.",
        )
        with ExitStack() as stack, self._spread(stack, kernel, X, Z, dtype, store) as matrix:
            return matrix._assemble()

    @contextmanager
    def _in_use(self) -> Iterator[Self]:
        """Connect now, and have the workers fill each kernel matrix of more than one tile."""
        with connected(self.client) as client:
            Cluster(client, self.patience).wait_for_workers()
            solver = replace(self, client=client)
            with filled_by(solver._gram):
                yield solver

    def _backend(self) -> Backend:
        return _ClusterBackend(self)


class _ClusterBackend(Backend):
    def __init__(self, solver: Distributed) -> None:
        super().__init__(solver.store)
        self._solver = solver

    def matrix(self, kernel: Kernel, X: Array, dtype: np.dtype[Any]) -> Array:
        rows, _, dtype = _read(kernel, X, None, dtype)
        return self._solver._gram(
            kernel, rows, None, dtype, self.tile_store(kernel, X, None, dtype)
        )

    def _block(
        self, kernel: Kernel, X: Array, Z: Array, dtype: np.dtype[Any], max_bytes: float
    ) -> Array:
        return self._solver._gram(kernel, X, Z, dtype, self.tile_store(kernel, X, Z, dtype))

    @contextmanager
    def operator(
        self, kernel: Kernel, X: Array, dtype: np.dtype[Any], max_bytes: float, columns: int
    ) -> Iterator[SpreadMatrix]:
        # `max_bytes` is this process's budget, and the workers have their own.
        rows, _, dtype = _read(kernel, X, None, dtype)
        store = self.tile_store(kernel, X, None, dtype)
        with ExitStack() as stack:
            yield stack.enter_context(self._solver._spread(stack, kernel, rows, None, dtype, store))


def _read(
    kernel: Kernel, X: ArrayLike, Z: ArrayLike | None, dtype: DTypeLike
) -> tuple[Array, Array | None, np.dtype[Any]]:
    if not isinstance(kernel, Kernel):
        raise TypeError(f"kernel must be a Kernel, such as model.ntk(), but is {shown(kernel)}.")
    return *kernel._pair(X, Z), as_float_dtype(dtype)
