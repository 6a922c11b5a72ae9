"""The pseudo-inverse of a Gram matrix by Cholesky, with no jitter."""

import numpy as np
from scipy.linalg import lapack, qr, solve_triangular
from scipy.linalg.blas import dtrsv

from tangentkit._base.arrays import Array, spans
from tangentkit._base.blas import safe_threads
from tangentkit._base.memory import require_memory
from tangentkit._linalg.rounding import DOUBLE, SINGLE, diagonal_scaling, rank_tolerance

# A factor whose inverse has a larger trace than this may rest on a pivot that is only rounding.
SUSPECT_TRACE = 1e11


class PseudoInverse:
    """H⁺, from the Cholesky factor of a largest set of rows that are independent in H.

    H is first scaled to a unit diagonal, so that a row is never dropped for being short.
    """

    def __init__(self, matrix: Array, epsilon: float = DOUBLE) -> None:
        n, self._epsilon = len(matrix), epsilon
        require_memory(8 * n * n, f"Factorising a {n:,} × {n:,} kernel matrix", "Use fewer rows.")
        lengths, scales = diagonal_scaling(matrix)
        self._largest_diagonal = float(lengths.max() ** 2)
        self._tolerance = rank_tolerance(n)
        work = _scaled(matrix, scales, np.empty_like(matrix))
        order, self.rank = np.arange(n), n
        with safe_threads(n):
            factor, failed = lapack.dpotrf(work.T, lower=True, clean=False, overwrite_a=True)
            if failed or _is_suspect(factor):
                factor, order, self.rank, _ = lapack.dpstrf(
                    _scaled(matrix, scales, work).T, self._tolerance, lower=True, overwrite_a=True
                )
                order = order - 1
        self.singular = self.rank < n
        self._kept, dropped = order[: self.rank], order[self.rank :]
        self._scales = scales[self._kept, None]
        self._factor = np.asfortranarray(factor[: self.rank, : self.rank])
        if self.singular:
            weights = self._triangular(factor[self.rank :, : self.rank].T, transposed=True)
            self._span_projection(weights * self._scales * lengths[dropped], dropped)

    def solve(self, vectors: Array) -> Array:
        """Return H⁺ `vectors`, the least-squares solution of least norm, for (n, k) columns."""
        solution = np.zeros(vectors.shape)
        solution[self._kept] = self._scales * self._triangular(
            self._whiten(vectors), transposed=True
        )
        return self.in_range(solution)

    def quadratic_form(self, vectors: Array) -> float:
        """Return the sum of vᵀ H⁺ v over the columns."""
        whitened = self._whiten(vectors)
        return float(np.einsum("ij,ij->", whitened, whitened))

    def trace_with(self, other: Array) -> float:
        """Return tr(H⁺ K) for a symmetric K whose range lies in that of H."""
        if self.rank == 0:
            return 0.0
        require_memory(8 * self.rank**2, "Inverting the kernel matrix", "Use fewer rows.")
        with safe_threads(self.rank):
            upper = lapack.dpotri(self._factor, lower=True)[0].T
        total = 0.0
        for rows in spans(self.rank, 256):
            block = other[self._kept[rows]][:, self._kept] * self._scales[rows] * self._scales.T
            terms = np.triu(upper[rows], rows.start) * block
            total += 2 * terms.sum() - np.trace(terms, rows.start)
        return float(total)

    def unreachable(self, vectors: Array) -> Array:
        """Return the part of each column that H cannot produce, with mere rounding set to zero."""
        if not self.singular:
            return np.zeros(vectors.shape)
        left_over = vectors - self.in_range(vectors)
        solution_size = np.linalg.norm(self._largest_diagonal * self.solve(vectors), axis=0)
        sizes = np.abs(vectors).max(axis=0)
        rounding = np.minimum(self._tolerance * solution_size, 1e-4 * sizes) + 1e-9 * sizes
        if self._epsilon > DOUBLE:  # Noise in the entries has turned the null space a little.
            rounding += np.minimum(4 * SINGLE * solution_size, 0.01 * sizes) + self._epsilon * sizes
        return np.where(np.abs(left_over) > rounding, left_over, 0.0)

    def _whiten(self, vectors: Array) -> Array:
        return self._triangular(self._scales * self.in_range(vectors)[self._kept])

    def _triangular(self, vectors: Array, transposed: bool = False) -> Array:
        if vectors.size == 0:
            return np.zeros(vectors.shape)
        if vectors.shape[1] == 1:
            return dtrsv(self._factor, vectors[:, 0], lower=True, trans=transposed)[:, None]
        return solve_triangular(
            self._factor, vectors, lower=True, trans=int(transposed), check_finite=False
        )

    def _span_projection(self, weights: Array, dropped: Array) -> None:
        """Keep the smaller of the range and the null space. H[:, dropped] = H[:, kept] weights."""
        self._spans_range = self.rank <= len(dropped)
        span = np.zeros((self.rank + len(dropped), min(self.rank, len(dropped))))
        if self._spans_range:
            span[self._kept], span[dropped] = np.eye(self.rank), weights.T
        else:
            span[self._kept], span[dropped] = -weights, np.eye(len(dropped))
        self._span = qr(span, mode="economic", check_finite=False)[0] if span.size else span

    def in_range(self, vectors: Array) -> Array:
        if not self.singular:
            return vectors
        projection = self._span @ (self._span.T @ vectors)
        return projection if self._spans_range else vectors - projection


def _scaled(matrix: Array, scales: Array, out: Array) -> Array:
    """Fill the upper triangle, which LAPACK reads as the lower one of the transpose."""
    for rows in spans(len(matrix), 32):
        block = out[rows, rows.start :]
        np.multiply(matrix[rows, rows.start :], scales[rows, None], out=block)
        block *= scales[rows.start :]
    return out


def _is_suspect(factor: Array) -> bool:
    if np.diagonal(factor).min() ** 2 < 1 / SUSPECT_TRACE:
        return True
    probes = np.random.default_rng(0).standard_normal((len(factor), 4))
    whitened = solve_triangular(factor, probes, lower=True, check_finite=False)
    return not np.mean(np.sum(whitened**2, axis=0)) < SUSPECT_TRACE
