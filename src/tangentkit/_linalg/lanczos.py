"""The Lanczos process, run from several starting vectors at once.

Every large product goes through SciPy's BLAS. NumPy has its own, and when calls alternate between
the two, the idle threads of one spin against the busy threads of the other.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.linalg import eigh, eigh_tridiagonal
from scipy.linalg.blas import dgemm, dgemv, dsymv

from tangentkit._base.arrays import Array, column_norms
from tangentkit._linalg.rounding import DOUBLE

# Multiplies each row of a (k, n) array by a symmetric positive semi-definite matrix.
Multiply: TypeAlias = Callable[[Array], Array]

# An eigenvalue's error is about the square of this residual.
_EIGENVALUE_RESIDUAL = 1e-7
_SMALL, _LONG_RUN = 200, 50


def multiplier(matrix: Array) -> Multiply:
    """Multiply by a C-ordered symmetric matrix. One vector reads only one triangle."""

    def multiply(rows: Array) -> Array:
        if len(rows) == 1:
            return dsymv(1.0, matrix.T, rows[0])[None]
        return dgemm(1.0, matrix.T, rows.T).T

    return multiply


class Lanczos:
    """One Krylov basis for each row of `starts`.

    The processes are independent, but share each pass over the matrix. Each new vector is
    reorthogonalised against all the others, or only the first `kept`. Quadrature survives that
    (Greenbaum, 1989) and merely takes more steps. Products are wrong by `noise` times λ_max.
    """

    def __init__(
        self,
        multiply: Multiply,
        starts: Array,
        partners: Array | None = None,
        *,
        kept: int | None = None,
        noise: float = 0.0,
    ) -> None:
        self._multiply, self._partners, self._kept, self._noise = multiply, partners, kept, noise
        self.rows, self.n = starts.shape
        self._norms = column_norms(starts.T)
        self._next = starts / np.where(self._norms > 0, self._norms, 1)[:, None]
        self._previous = np.zeros(starts.shape)
        self._basis = np.empty((self.rows, kept or 32, self.n))
        self._overlaps: list[Array] = []
        self._diagonals: list[Array] = []
        self._couplings: list[Array] = []

    @property
    def size(self) -> int:
        return len(self._diagonals)

    @property
    def exhausted(self) -> bool:
        """Whether every basis spans an invariant subspace, which makes its results exact."""
        return not self._next.any()

    def weights(self, row: int, eigenvectors: Array) -> Array:
        """Return the start's part along each Ritz vector, times its partner's or its own."""
        coordinates = self._norms[row] * eigenvectors[0]
        if self._partners is None:
            return np.asarray(coordinates**2)
        return np.asarray(coordinates * (np.array([o[row] for o in self._overlaps]) @ eigenvectors))

    def extend(self, steps: int) -> None:
        for _ in range(steps):
            if self.size and self.exhausted:
                return
            self._step()

    def ritz(self, row: int) -> tuple[Array, Array]:
        """Return the ascending eigenvalues and the eigenvectors of the projected matrix."""
        diagonal, coupling = self._tridiagonal(row)
        return self._decompose(diagonal, coupling[:-1])

    def radau(self, row: int) -> tuple[Array, Array]:
        """Like `ritz`, with one more node fixed at zero: the most that could still hide there."""
        diagonal, coupling = self._tridiagonal(row)
        floor = DOUBLE * diagonal.max() or 1.0
        # Noise can put an eigenvalue just below zero, and the fixed node must lie below them all.
        shift, removed = self._noise * diagonal.max(), 0.0
        for entry, link in zip(diagonal + shift, coupling, strict=True):
            removed = link * (link / max(entry - removed, floor))
        values, vectors = self._decompose(np.append(diagonal, removed - shift), coupling)
        values[0] = 0.0
        return values, vectors[:-1]

    def residual(self, row: int, vector: Array) -> float:
        return float(abs(self._couplings[-1][row] * vector[-1]))

    def _tridiagonal(self, row: int) -> tuple[Array, Array]:
        return np.array(self._diagonals)[:, row], np.array(self._couplings)[:, row]

    def _decompose(self, diagonal: Array, coupling: Array) -> tuple[Array, Array]:
        if self._kept is not None and len(diagonal) > _LONG_RUN:  # Long runs need the speed.
            return eigh(np.diag(diagonal) + np.diag(coupling, -1), driver="evd")
        # QR keeps tiny eigenvector entries accurate, and never fails on close eigenvalues.
        return eigh_tridiagonal(diagonal, coupling, lapack_driver="stev")

    def _step(self) -> None:
        if self._kept is None and self.size == self._basis.shape[1]:
            self._basis = np.concatenate([self._basis, np.empty_like(self._basis)], axis=1)
        if complete := self.size < self._basis.shape[1]:
            self._basis[:, self.size] = self._next
        if self._partners is not None:
            self._overlaps.append(np.einsum("ij,ij->i", self._partners, self._next))
        product = self._multiply(self._next)
        if self.size:
            product -= self._couplings[-1][:, None] * self._previous
        self._diagonals.append(np.einsum("ij,ij->i", product, self._next))
        product -= self._diagonals[-1][:, None] * self._next
        basis = self._basis[:, : self.size]
        for vector, spanned in zip(product, basis, strict=True):
            for _ in range(2):  # The second pass removes what rounding left of the first.
                vector -= dgemv(1.0, spanned.T, dgemv(1.0, spanned.T, vector, trans=True))
        coupling = column_norms(product.T)
        alive = coupling > 16 * DOUBLE * np.max(self._diagonals, axis=0)
        alive &= self.size < self.n or not complete
        self._couplings.append(coupling * alive)
        self._previous = self._next
        self._next = product * (alive / np.where(alive, coupling, 1))[:, None]


def top_eigenvalue(multiply: Multiply, n: int) -> float:
    process = Lanczos(multiply, np.random.default_rng(0).standard_normal((1, n)))
    while True:
        process.extend(max(2, process.size // 16))
        values, vectors = process.ritz(0)
        if process.residual(0, vectors[:, -1]) <= _EIGENVALUE_RESIDUAL * abs(values[-1]):
            return max(float(values[-1]), 0.0)


def largest_eigenvalue(matrix: Array) -> float:
    if len(matrix) <= _SMALL:
        return max(float(np.linalg.eigvalsh(matrix)[-1]), 0.0)
    return top_eigenvalue(multiplier(matrix), len(matrix))
