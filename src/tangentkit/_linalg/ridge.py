"""Weighted kernel ridge regression, with each row's exact leave-one-out prediction.

With S = diag(√weights) and P = (S K S + αI)⁻¹, the coefficients are S P S y, and leaving row i out
gives the residual (P S y)ᵢ / (Sᵢ Pᵢᵢ). An unpenalised intercept confines P to the vectors that are
orthogonal to √weights, so the intercept too is refitted without the row. Leaving out a group G
gives (P_GG)⁻¹ (P S y)_G / S_G.
"""

from dataclasses import dataclass

import numpy as np

from tangentkit._base.arrays import Array, column_units, spans
from tangentkit._base.namespace import AnyArray, in_float64, like, times, to_numpy
from tangentkit._base.weights import weighted_mean
from tangentkit._device.choice import device_of
from tangentkit._linalg import factorisations
from tangentkit._linalg.inverse import SUSPECT_TRACE, PseudoInverse

_BLOCK = 256
# In float32, a row that the others explain to better than this leaves too few digits.
_SUSPECT_FLOAT32_PIVOT = 1e4
# A row with a smaller fraction of the null space than this has only rounding there.
MIN_NULL_FRACTION = 1e-12
_LEAST_RIDGE = 1e-10


@dataclass(frozen=True)
class RidgeFit:
    """The predictor K(x, X) @ coefficients + intercept, and its leave-one-out predictions."""

    alpha: float
    coefficients: Array
    intercept: Array
    loo: Array


class RidgeSystem:
    """One kernel matrix with (n, k) targets. It overwrites the matrix, and is good for one call.

    Rows with the same number in `groups` are left out together.
    """

    def __init__(
        self, matrix: AnyArray, Y: Array, weights: Array, centre: bool, groups: Array | None = None
    ) -> None:
        self._groups = groups
        self._matrix, self._Y, self._centre = matrix, Y, centre
        self._roots = np.sqrt(weights)
        proportions = weights / weights.sum()
        self._proportions = proportions if centre else np.zeros(len(Y))
        self._mean = weighted_mean(Y, weights) if centre else np.zeros(Y.shape[1])
        self._targets = self._roots[:, None] * (Y - self._mean)
        self._row_means = np.zeros(len(Y))
        # Centring makes √weights a null vector. Lifting its eigenvalue keeps the matrix definite.
        lift = float(proportions @ factorisations.diagonal(matrix)) or 1.0
        self._lifted_eigenvalue = lift * weights.sum()
        if centre:
            for rows in spans(len(Y), _BLOCK):
                self._row_means[rows] = times(in_float64(matrix[rows]), proportions)
        offsets = self._row_means - centre * (proportions @ self._row_means + lift) / 2
        offsets, roots = map(device_of(matrix).put, (offsets, self._roots))
        for rows in spans(len(Y), _BLOCK // 8):
            block = matrix[rows] - offsets[rows, None] - offsets
            matrix[rows] = block * (roots[rows, None] * roots)

    def loo_path(self, alphas: Array) -> Array:
        """Return (alphas, n, k) leave-one-out predictions, from one eigendecomposition."""
        values, vectors = factorisations.eigen(self._matrix, overwrite_a=True, driver="evd")
        inverses = 1 / (np.maximum(values, 0)[:, None] + alphas)
        spread = inverses[:, :, None] * times(vectors.T, self._targets)[:, None]
        solved = times(vectors, spread.reshape(len(values), -1)).reshape(spread.shape)
        if self._groups is not None:
            return np.stack(
                [
                    self._group_loo(solved[:, i], vectors, inverses[:, i], alpha)
                    for i, alpha in enumerate(alphas)
                ]
            )
        vectors *= vectors
        diagonals = times(vectors, inverses)
        return np.stack(
            [
                self._loo(solved[:, i], self._confined(diagonals[:, i], alpha))
                for i, alpha in enumerate(alphas)
            ]
        )

    def solve(self, alpha: float) -> RidgeFit | None:
        """Solve by Cholesky, in place. Return None if rounding makes the matrix singular."""
        diagonal = self._add_ridge(alpha)
        if (factor := factorisations.cholesky(self._matrix)) is None:
            return None
        unit = column_units(self._targets)  # Targets of any size must survive float32.
        whitened = factorisations.solve_triangular(factor, self._targets / unit)
        solved = unit * factorisations.solve_triangular(factor, whitened, transposed=True)
        with np.errstate(over="ignore"):
            root = factorisations.invert_triangular(factor).T
            inverse_diagonal = factorisations.squared_norms(root)
        pivots = inverse_diagonal * diagonal
        if not pivots.sum() < SUSPECT_TRACE:
            return None
        if factor.itemsize == 4 and pivots.max() > _SUSPECT_FLOAT32_PIVOT:
            return None
        if self._groups is not None:
            loo = self._group_loo(solved, root, np.ones(len(root)), alpha)
            return self._fit(alpha, solved, loo)
        return self._fit(alpha, solved, self._loo(solved, self._confined(inverse_diagonal, alpha)))

    def solve_singular(self, alpha: float) -> RidgeFit:
        """Return the solution of least norm, which is the limit as the ridge shrinks to zero."""
        matrix, loo = self._matrix, None
        if self._groups is not None:  # A ridge just above rounding stands for the limit.
            self._matrix = 1 * matrix
            loo = self.loo_path(np.array([max(alpha, _LEAST_RIDGE * self._lifted_eigenvalue)]))[0]
            self._matrix = matrix
        n = len(self._add_ridge(alpha))
        inverse = PseudoInverse(self._matrix)
        solved = inverse.solve(self._targets)
        if loo is not None:
            return self._fit(alpha, solved, loo)
        inverse_diagonal, null_fractions = np.empty((2, n))
        for rows in spans(n, _BLOCK):
            axes = np.eye(n, rows.stop - rows.start, -rows.start)
            inverse_diagonal[rows] = np.diagonal(inverse.solve(axes)[rows])
            null_fractions[rows] = np.square(axes - inverse.in_range(axes)).sum(axis=0)
        # P tends to (projection on the null space) / α + H⁺: the first term wins where it is there.
        dependent = null_fractions > MIN_NULL_FRACTION
        unreachable = self._targets - inverse.in_range(self._targets)
        loo = self._loo(
            np.where(dependent[:, None], unreachable, solved),
            np.where(dependent, null_fractions, self._confined(inverse_diagonal, alpha)),
        )
        return self._fit(alpha, solved, loo)

    def _add_ridge(self, alpha: float) -> Array:
        diagonal = factorisations.diagonal(self._matrix).astype(np.float64) + alpha
        factorisations.set_diagonal(self._matrix, diagonal)
        return diagonal

    def _confined(self, inverse_diagonal: Array, alpha: float) -> Array:
        return inverse_diagonal - self._proportions / (self._lifted_eigenvalue + alpha)

    def _loo(self, solved: Array, diagonal: Array) -> Array:
        # Where the other rows weigh nothing there is nothing to predict from, and so zero.
        informed = ((diagonal > 0) & (self._proportions < 1))[:, None]
        scales = (self._roots * diagonal)[:, None]
        return self._Y - np.divide(solved, scales, out=self._Y.copy(), where=informed)

    def _group_loo(self, solved: Array, root: AnyArray, scales: Array, alpha: float) -> Array:
        """P is `root` diag(`scales`) `root`ᵀ, before it is confined."""
        assert self._groups is not None
        order, loo = np.argsort(self._groups, kind="stable"), np.zeros(self._Y.shape)
        _, starts, sizes = np.unique(self._groups[order], return_index=True, return_counts=True)
        # Groups of one size go together. If there is only one, nothing predicts it.
        for size in np.unique(sizes[sizes < len(order)]):
            alike = order[starts[sizes == size, None] + np.arange(size)]
            for rows in (alike[some] for some in spans(len(alike), max(_BLOCK // size, 1))):
                part, mean = in_float64(root[rows]), np.sqrt(self._proportions[rows])[..., None]
                blocks = to_numpy(part * like(scales, part) @ part.mT)
                blocks -= mean * mean.mT / (self._lifted_eigenvalue + alpha)
                residuals = np.linalg.solve(blocks, solved[rows]) / self._roots[rows][..., None]
                loo[rows] = self._Y[rows] - residuals
        return loo

    def _fit(self, alpha: float, solved: Array, loo: Array) -> RidgeFit:
        coefficients = self._roots[:, None] * solved
        # They sum to zero with an intercept, and rounding there would meet the kernel's mean.
        coefficients -= self._proportions[:, None] * coefficients.sum(axis=0)
        return RidgeFit(alpha, coefficients, self._mean - self._row_means @ coefficients, loo)
