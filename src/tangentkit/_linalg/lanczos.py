"""The Lanczos process, run from several starting vectors at once, and the top eigenvalues from it.

In `Lanczos`, every large product goes through SciPy's BLAS. NumPy has its own, and when calls
alternate between the two, the idle threads of one spin against the busy threads of the other.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.linalg import eigh, eigh_tridiagonal, qr
from scipy.linalg.blas import dgemm, dgemv, dsymv

from tangentkit._base.arrays import Array, column_norms
from tangentkit._base.errors import ConvergenceWarning, warn
from tangentkit._base.namespace import AnyArray, like, namespace, to_numpy
from tangentkit._linalg.rounding import DOUBLE

# Multiplies each row of a (k, n) array by a symmetric positive semi-definite matrix.
Multiply: TypeAlias = Callable[[Array], Array]

# An eigenvalue's error is about the square of this residual.
_EIGENVALUE_RESIDUAL = 1e-7
_SMALL, _LONG_RUN = 200, 50

# Blocks in the basis. Each needs its product and room for restarting, and a step needs some more.
MIN_BLOCKS, MAX_BLOCKS, _WORKING_BLOCKS = 3, 12, 8
_SPARE_ROWS = 4
_TOLERANCE = 1e-7
MAX_PRODUCTS = 500


def multiplier(matrix: AnyArray) -> Multiply:
    """Multiply by a C-ordered symmetric matrix. One vector reads only one triangle."""

    def multiply(rows: Array) -> Array:
        if namespace(matrix) is not np:
            return to_numpy(like(rows, matrix) @ matrix)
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


def largest_eigenvalue(matrix: AnyArray) -> float:
    if len(matrix) <= _SMALL:
        return max(float(namespace(matrix).linalg.eigvalsh(matrix)[-1]), 0.0)
    return top_eigenvalue(multiplier(matrix), len(matrix))


def vectors_needed(count: int) -> int:
    """Return how many vectors finding `count` eigenvalues holds at once, at the least."""
    return (2 * MIN_BLOCKS + _WORKING_BLOCKS) * count


def leading_eigenvalues(
    multiply: Multiply, n: int, count: int, noise: float, vectors: int
) -> tuple[Array, Array]:
    """Return `count` descending eigenvalues, and how far each may be from a true one.

    This is block Lanczos with thick restarts. A block finds repeated eigenvalues, which one vector
    cannot, and shares each pass over the matrix.
    Products are wrong by up to `noise` times λ_max. At most `vectors` vectors are held.
    """
    width = min(max(count + _SPARE_ROWS, count * 5 // 4), vectors // vectors_needed(1), n)
    blocks = min((vectors // width - _WORKING_BLOCKS) // 2, MAX_BLOCKS)
    basis, products = np.empty((2, min(blocks * width, n), n))
    fresh, size = np.random.default_rng(0).standard_normal((width, n)), 0
    for _ in range(MAX_PRODUCTS):
        fresh = _orthonormal(fresh[: len(basis) - size], basis[:size])
        new = slice(size, size := size + len(fresh))
        basis[new], products[new] = fresh, multiply(fresh)
        projected = basis[:size] @ products[:size].T
        values, ritz_vectors = eigh((projected + projected.T) / 2)
        values, ritz_vectors = values[::-1], ritz_vectors.T[::-1]
        fresh = ritz_vectors[:width] @ products[:size]
        fresh -= (values[:width, None] * ritz_vectors[:width]) @ basis[:size]
        unit = abs(values[0]) or 1.0
        fresh /= unit
        found, errors = np.maximum(values[:count], 0), unit * np.linalg.norm(fresh[:count], axis=1)
        if size == n or np.all(errors <= _TOLERANCE * found + noise * unit):
            break
        if size + width > len(basis) != n:
            best = ritz_vectors[: 2 * width]
            basis[: len(best)] = best @ basis[:size]
            products[: len(best)] = best @ products[:size]
            size = len(best)
    else:
        warn(
            f"The top eigenvalues did not settle in {MAX_PRODUCTS} products, and may be off by "
            f"{errors.max():.2g}. Raise max_bytes, or ask for fewer.",
            ConvergenceWarning,
        )
    return found, errors + noise * found[0]


def _orthonormal(rows: Array, basis: Array) -> Array:
    """Return orthonormal rows at right angles to `basis`, even if `rows` are zero or dependent."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    rows = rows / np.where(lengths > 0, lengths, 1)
    rows += 1e-12 * np.random.default_rng(len(basis)).standard_normal(rows.shape)
    for _ in range(2):  # The second pass removes what rounding left of the first.
        rows -= (rows @ basis.T) @ basis
        rows = qr(rows.T, mode="economic", overwrite_a=True, check_finite=False)[0].T
    return rows
