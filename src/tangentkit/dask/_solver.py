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
from tangentkit._base.namespace import AnyArray
from tangentkit._base.samples import AnySamples
from tangentkit._base.validation import as_choice, as_count, as_float_dtype, as_positive, shown
from tangentkit._device.host import HOST, Device
from tangentkit._estimators.solvers import as_solver, reduce_optional
from tangentkit._kernels.backend import Backend
from tangentkit._kernels.kernel import Kernel
from tangentkit._kernels.store import Folder, TileStore, as_folder
from tangentkit._linalg.conjugate_gradients import MAX_ITERATIONS
from tangentkit._solvers.exact import Exact
from tangentkit._solvers.rows import Rows
from tangentkit._solvers.solver import Options, Regression, Solution, Solver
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
    device : str, optional
        Where each worker forms and keeps its tiles, such as "cuda", if this process lacks that
        device. By default it is the kernel's or the estimator's.
    """

    client: Client | str
    _: KW_ONLY
    method: Literal["cg", "exact", "auto"] = "cg"
    store: Folder | None = None
    max_iterations: int | None = None
    max_bytes: float | None = None
    patience: float = 15.0
    device: str | None = None

    def __post_init__(self) -> None:
        asynchronous = getattr(self.client, "_asynchronous", False)
        if asynchronous or not isinstance(self.client, Client | str):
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
        if not isinstance(self.device, str | None):
            raise TypeError(f'device must be a name such as "cuda", but is {shown(self.device)}.')
        # A closed client forgets its scheduler.
        scheduler = getattr(self.client, "scheduler", None)
        address = self.client if isinstance(self.client, str) else getattr(scheduler, "address", "")
        vars(self).update(_method=self.method, _address=address)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # scikit-learn's clone copies parameters, and a connection cannot be copied.

    def __reduce__(self) -> tuple[Any, ...]:
        state = {**vars(self), "client": vars(self)["_address"]}
        return reduce_optional(type(self).__module__, type(self).__name__, state)

    def gram(
        self, kernel: Kernel, X: ArrayLike, Z: ArrayLike | None = None, dtype: DTypeLike = "float64"
    ) -> Array:
        """Return `kernel(X, Z, dtype)`, worked out by the workers."""
        backend, read = self._backend(), _read(kernel, X, Z, dtype)
        return backend.assemble(kernel, *read, backend.tile_store(kernel, *read))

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
        read = _read(kernel, X, Z, dtype)
        backend = (self if max_bytes is None else replace(self, max_bytes=max_bytes))._backend()
        with ExitStack() as stack:
            matrix = backend.spread(stack, kernel, *read, backend.tile_store(kernel, *read))
            weakref.finalize(matrix, stack.pop_all().close)
        return matrix

    @contextmanager
    def _in_use(self) -> Iterator[Self]:
        """Connect now, and have the workers fill each kernel matrix of more than one tile."""
        with connected(self.client) as client:
            Cluster(client, self.patience).wait_for_workers()
            solver = replace(self, client=client)
            with solver._backend().as_default():
                yield solver

    def _backend(self) -> ClusterBackend:
        return ClusterBackend(self.client, self.patience, self.max_bytes, self.store, self.device)

    def _prepare(self, regressions: list[Regression], rows: Rows, options: Options) -> Rows:
        return self._local()._prepare(regressions, rows, options)

    def _solve(self, regressions: list[Regression], rows: Rows, options: Options) -> Solution:
        return self._local()._solve(regressions, rows, options)

    def _local(self) -> Solver:
        """Return the solver that runs in this process, on blocks that the workers form."""
        if self.method == "exact":
            return Exact()
        return as_solver(self.method, max_iterations=self.max_iterations or MAX_ITERATIONS)


class ClusterBackend(Backend):
    """Forms blocks on the workers. They have a budget of their own, and not this process's."""

    def __init__(
        self,
        client: Client | str,
        patience: float,
        worker_bytes: float | None,
        store: Folder | None,
        device: str | None,
    ) -> None:
        super().__init__(store)
        self._device = device
        self._client, self._patience, self._worker_bytes = client, patience, worker_bytes

    def assemble(
        self,
        kernel: Any,
        X: AnySamples,
        Z: AnySamples | None,
        dtype: np.dtype[Any],
        store: TileStore | None,
        max_bytes: float | None = None,
        target: Device = HOST,
    ) -> AnyArray:
        n, m = len(X), len(X if Z is None else Z)
        require_memory(
            n * m * dtype.itemsize,
            f"A {n:,} × {m:,} {dtype} kernel matrix",
            "Use Distributed.operator, which leaves it on the workers.",
        )
        with ExitStack() as stack, self.spread(stack, kernel, X, Z, dtype, store) as matrix:
            return target.put(matrix._assemble())

    @contextmanager
    def operator(
        self, kernel: Any, X: AnySamples, dtype: np.dtype[Any], max_bytes: float, columns: int
    ) -> Iterator[SpreadMatrix]:
        store = self.tile_store(kernel, X, None, dtype)
        with ExitStack() as stack, self.spread(stack, kernel, X, None, dtype, store) as matrix:
            yield matrix

    def spread(
        self,
        stack: ExitStack,
        kernel: Kernel,
        X: AnySamples,
        Z: AnySamples | None,
        dtype: np.dtype[Any],
        store: TileStore | None,
    ) -> SpreadMatrix:
        """The connection lasts as long as `stack`."""
        cluster = Cluster(stack.enter_context(connected(self._client)), self._patience)
        # A worker has its own numbering of its devices, so it gets only their kind.
        device = self._device or (kernel._device.name or "").partition(":")[0] or None
        plain = kernel if kernel._device.is_host else kernel._on(HOST)
        return SpreadMatrix(cluster, plain, X, Z, dtype, self._worker_bytes, store, device)


def _read(
    kernel: Kernel, X: ArrayLike, Z: ArrayLike | None, dtype: DTypeLike
) -> tuple[AnySamples, AnySamples | None, np.dtype[Any]]:
    if not isinstance(kernel, Kernel):
        raise TypeError(f"kernel must be a Kernel, such as model.ntk(), but is {shown(kernel)}.")
    return *kernel._pair(X, Z), as_float_dtype(dtype)
