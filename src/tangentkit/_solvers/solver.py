"""What a solver is given, and what it returns.

A solver fits one or more kernel ridge regressions, (K + α diag(1 / weights)) c = y, to the same
rows. It scores them all on the same held-out rows, so that they can be blended.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tangentkit._base.arrays import Array
from tangentkit._base.namespace import AnyArray
from tangentkit._base.pickling import Picklable
from tangentkit._base.samples import AnySamples
from tangentkit._base.validation import shown
from tangentkit._device.host import HOST, Device
from tangentkit._kernels.backend import Backend
from tangentkit._kernels.kernel import Kernel
from tangentkit._linalg.ridge import RidgeFit
from tangentkit._solvers.rows import Rows


@dataclass(frozen=True, kw_only=True)
class Options:
    """`centre` fits an intercept. Targets are one-hot for classification.

    A kernel `is_costly` if forming its matrix can take longer than solving with it.
    """

    task: Literal["classification", "regression"]
    centre: bool
    dtype: np.dtype[Any]
    max_bytes: float | None
    tol: float | None = None
    seed: int = 0
    is_costly: bool = False
    device: Device = HOST  # That of the kernels.
    backend: Backend = field(default_factory=Backend)

    @property
    def tolerance(self) -> float:
        return self.tol or (1e-6 if self.dtype == np.float64 else 1e-3)

    @property
    def trial_backend(self) -> Backend:
        """Only a costly kernel is worth a cluster or a store, for a sample of the rows."""
        return self.backend if self.is_costly else Backend()


@dataclass(frozen=True)
class Regression:
    """A kernel on `features` of the rows, and its ridge. None has the ridge chosen."""

    kernel: Kernel
    alpha: float | None
    features: Callable[[AnySamples], AnySamples] = lambda X: X

    def matrix(self, rows: Rows, backend: Backend, dtype: DTypeLike) -> AnyArray:
        """Return a kernel matrix that may be overwritten, on the kernel's device."""
        if rows.matrix is not None:
            return self.kernel._device.put(rows.matrix, dtype, copy=True)
        return backend.matrix(self.kernel, self.features(rows.X), dtype)


class Outcome(NamedTuple):
    """Which solver ran. If it iterated, the largest residual and the most iterations."""

    solver: str
    residual: float | None = None
    iterations: int | None = None


@dataclass(frozen=True)
class Solution:
    """A fit for each regression, with coefficients on the rows `X`.

    Each fit's `loo` predicts the distinct rows numbered `scored`, without having seen them.
    """

    outcome: Outcome
    X: AnySamples
    fits: list[RidgeFit]
    scored: Array


class Solver(Picklable):
    """A way to solve. `_method` is its name in `solver=` and in saved models."""

    _method: ClassVar[str]

    def _backend(self) -> Backend:
        """Return where the kernel is formed and kept."""
        return Backend(getattr(self, "store", None))

    def _prepare(self, regressions: list[Regression], rows: Rows, options: Options) -> Rows:
        """Before the ridges are chosen, refuse what cannot fit, and do the work they can share."""
        return rows

    def _solve(self, regressions: list[Regression], rows: Any, options: Options) -> Solution:
        """`rows` are `Rows` and the ridges are chosen, except as `Nystrom` says."""
        raise NotImplementedError


def require_folder_name(store: Any) -> None:
    if not (store is None or isinstance(store, str | os.PathLike)):
        raise TypeError(f"store must be the path of a folder or None, but is {shown(store)}.")
