"""What the formulas may ask of H: quadratic forms, traces, solves and functions of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse.linalg import LinearOperator

from tangentkit._base.arrays import Array
from tangentkit._base.samples import AnySamples
from tangentkit._kernels.kernel import Kernel
from tangentkit._linalg.quadrature import Estimate, Functions, SpectralSum


class Conflicts(NamedTuple):
    """The rows that training cannot fit, the mse that they leave, and what to solve for."""

    rows: Array
    mse_floor: float
    targets: Array

    @classmethod
    def of(cls, left_over: Array, targets: Array) -> Self:
        return cls(np.flatnonzero(left_over.any(axis=1)), float(np.mean(left_over**2)), targets)


class MatrixFunction(ABC):
    """T = f(H). It has room for `batch` columns at a time."""

    batch: int

    @abstractmethod
    def __call__(self, columns: Array) -> Array:
        """Return T times the (n, k) columns."""

    def with_error(self, columns: Array, X_test: AnySamples) -> tuple[Array, Array | float]:
        """Also return a bound on the error of H(X_test, X) times them."""
        return self(columns), 0.0

    def warn_if_unconverged(self, consequence: str) -> None:
        """Only an iterative solver can stop short."""
        return


class Inverse(MatrixFunction):
    """T = (H + αI)⁺. Below, H includes that ridge."""

    @abstractmethod
    def quadratic_form(self, columns: Array) -> Estimate:
        """Return Σ vᵀ H⁺ v over the columns."""

    @abstractmethod
    def trace(self) -> Estimate:
        """Return tr(H⁺ K)."""


class Gram(ABC):
    """H, the tangent kernel of the training rows, with K, the covariance of a random u(0)."""

    kernel: Kernel
    nngp: Kernel | None
    # The most test rows to give `cross_operator`, and the most entries for a temporary array.
    test_batch: int
    block_entries: int

    @property
    @abstractmethod
    def diagonal(self) -> Array: ...

    @property
    def resolves_short_rows(self) -> bool:
        """Whether rows far shorter than the others keep their digits in a function of H."""
        return False

    @abstractmethod
    def largest_eigenvalue(self) -> Estimate: ...

    @abstractmethod
    def top_eigenvalues(self, count: int) -> tuple[Array, Array]:
        """Return the largest eigenvalues, and a bound on the error of each."""

    @abstractmethod
    def quadratic_form(self, columns: Array, functions: Functions) -> SpectralSum:
        """Return Σ vᵀ f(H) v over the columns, accurate for any f like `functions`."""

    @abstractmethod
    def trace(self, functions: Functions, exact: bool) -> SpectralSum:
        """Return tr(f(H) K) in the same way. Unless `exact`, it may come from random probes."""

    @abstractmethod
    def conflicts(self, residual: Array) -> Conflicts: ...

    @abstractmethod
    def solver(self, n_columns: int, with_trace: bool = False, alpha: float = 0.0) -> Inverse:
        """Return (H + αI)⁺, with room for about this many columns, and for its `trace` if asked."""

    @abstractmethod
    def function(self, f: Callable[[Array], Array], alpha: float) -> MatrixFunction | None:
        """Return f(H + αI) on its range, or None if f is too sharp to reach by products."""

    @abstractmethod
    def covariance_times(self, columns: Array) -> Array:
        """Return K times the (n, k) columns."""

    @abstractmethod
    def cross(self, kernel: Kernel, X_test: AnySamples) -> Array:
        """Return kernel(X_test, X), for one `MatrixFunction.batch` of rows."""

    def cross_operator(self, X_test: AnySamples) -> Array | LinearOperator:
        """Return H(X_test, X), only to multiply by."""
        return self.cross(self.kernel, X_test)

    def test_diagonal(self, kernel: Kernel, X_test: AnySamples) -> Array:
        return kernel.diag(X_test)
