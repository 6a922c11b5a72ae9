"""The pseudo-inverse of a Gram matrix by Cholesky, with no jitter."""

import numpy as np

from tangentkit._base.arrays import Array, spans
from tangentkit._base.namespace import AnyArray, like, namespace, times, to_numpy
from tangentkit._device.choice import device_of
from tangentkit._linalg.factorisations import (
    cholesky,
    column_major,
    diagonal,
    inverse_of_product,
    pivoted_cholesky,
    solve_triangular,
)
from tangentkit._linalg.rounding import DOUBLE, SINGLE, diagonal_scaling, rank_tolerance

# A factor whose inverse has a larger trace than this may rest on a pivot that is only rounding.
SUSPECT_TRACE = 1e11


class PseudoInverse:
    """H⁺, from the Cholesky factor of a largest set of rows that are independent in H.

    H is first scaled to a unit diagonal, so that a row is never dropped for being short.
    """

    def __init__(self, matrix: AnyArray, epsilon: float = DOUBLE) -> None:
        n, self._epsilon, self._device = len(matrix), epsilon, device_of(matrix)
        what = f"Factorising a {n:,} × {n:,} kernel matrix"
        self._device.require_memory(8 * n * n, what, "Use fewer rows.")
        lengths, scales = diagonal_scaling(matrix)
        self._largest_diagonal = float(lengths.max() ** 2)
        self._tolerance = rank_tolerance(n)
        work = _scaled(matrix, scales, self._device.empty((n, n)))
        factor, order = cholesky(work, clean=False), np.arange(n)
        if factor is None or _is_suspect(factor):
            if not self._device.is_host:
                self._device.require_memory(16 * n * n, what, "Use fewer rows.")
            factor, order = pivoted_cholesky(_scaled(matrix, scales, work), self._tolerance)
        self.rank = factor.shape[1]
        self.singular = self.rank < n
        self._kept, dropped = order[: self.rank], order[self.rank :]
        self._scales = scales[self._kept, None]
        self._factor = column_major(factor[: self.rank])
        if self.singular:
            weights = to_numpy(solve_triangular(self._factor, factor[self.rank :].T, True))
            self._span_projection(weights * self._scales * lengths[dropped], dropped)

    def solve(self, vectors: Array) -> Array:
        """Return H⁺ `vectors`, the least-squares solution of least norm, for (n, k) columns."""
        solution = np.zeros(vectors.shape)
        solution[self._kept] = self._scales * solve_triangular(
            self._factor, self._whiten(vectors), transposed=True
        )
        return self.in_range(solution)

    def quadratic_form(self, vectors: Array) -> float:
        """Return the sum of vᵀ H⁺ v over the columns."""
        whitened = self._whiten(vectors)
        return float(np.einsum("ij,ij->", whitened, whitened))

    def trace_with(self, other: AnyArray) -> float:
        """Return tr(H⁺ K) for a symmetric K whose range lies in that of H."""
        if self.rank == 0:
            return 0.0
        what = "Inverting the kernel matrix"
        self._device.require_memory(8 * self.rank**2, what, "Use fewer rows.")
        upper, total = inverse_of_product(self._factor), 0.0
        xp, scales = namespace(upper), like(self._scales, upper)
        for rows in spans(self.rank, 256):
            block = like(other[self._kept[rows]][:, self._kept], upper) * scales[rows] * scales.T
            terms = xp.triu(upper[rows], k=rows.start) * block
            total += 2 * terms.sum() - terms.diagonal(rows.start).sum()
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
        return solve_triangular(self._factor, self._scales * self.in_range(vectors)[self._kept])

    def _span_projection(self, weights: Array, dropped: Array) -> None:
        """Keep the smaller of the range and the null space. H[:, dropped] = H[:, kept] weights."""
        self._spans_range = self.rank <= len(dropped)
        span = np.zeros((self.rank + len(dropped), min(self.rank, len(dropped))))
        if self._spans_range:
            span[self._kept], span[dropped] = np.eye(self.rank), weights.T
        else:
            span[self._kept], span[dropped] = -weights, np.eye(len(dropped))
        self._span = self._device.put(span)
        if span.size:
            self._span = namespace(self._span).linalg.qr(self._span)[0]

    def in_range(self, vectors: Array) -> Array:
        if not self.singular:
            return vectors
        projection = times(self._span, times(self._span.T, vectors))
        return projection if self._spans_range else vectors - projection


def _scaled(matrix: AnyArray, scales: Array, out: AnyArray) -> AnyArray:
    xp, factors = namespace(matrix), like(scales, matrix)
    for rows in spans(len(matrix), 32 if xp is np else len(matrix)):  # LAPACK reads one triangle.
        block = out[rows, rows.start :]
        xp.multiply(matrix[rows, rows.start :], factors[rows, None], out=block)
        block *= factors[rows.start :]
    return out


def _is_suspect(factor: AnyArray) -> bool:
    if diagonal(factor).min() ** 2 < 1 / SUSPECT_TRACE:
        return True
    whitened = solve_triangular(factor, np.random.default_rng(0).standard_normal((len(factor), 4)))
    return not np.mean(np.sum(whitened**2, axis=0)) < SUSPECT_TRACE
