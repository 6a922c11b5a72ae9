"""Weighted ridge regression on the span of a few centres, from rows seen a block at a time.

With L Lᵀ the centres' kernel matrix, a row's features are L⁻¹ K(centres, x). One pass sums their
products. An eigendecomposition of that sum then gives the solution, and any row's exact
leave-one-out prediction, for every ridge.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas

from tangentkit._base.arrays import Array, spans
from tangentkit._base.blas import safe_threads
from tangentkit._base.namespace import AnyArray, like, namespace, times, to_numpy
from tangentkit._base.progress import estimated_task
from tangentkit._base.samples import AnySamples
from tangentkit._base.validation import as_count
from tangentkit._base.weights import weighted_mean
from tangentkit._kernels.kernel import Kernel
from tangentkit._linalg import factorisations
from tangentkit._linalg.ridge import RidgeFit
from tangentkit._linalg.rounding import DOUBLE, diagonal_scaling
from tangentkit._solvers.budget import require_budget, usable_bytes
from tangentkit._solvers.ridges import least_error, ridges
from tangentkit._solvers.rows import Rows, StreamedRows, drawn, drawn_groups
from tangentkit._solvers.solver import Options, Outcome, Regression, Solution, Solver

# For each pair of centres: L⁻¹, the sum of products, and LAPACK's workspace of twice that.
_ENTRY_BYTES = 32
# A centre that the others explain to within this fraction of its variance adds only rounding.
_REDUNDANT = 1e-11
# Applying L⁻¹ once to the sum, and not to every block, halves the work but squares the condition
# number. That is safe if every centre has this fraction of its variance to itself.
_WELL_APART = 1e-2
MAX_SCORED_ROWS = 5000
MIN_BLOCK_ROWS, MAX_BLOCK_ROWS = 64, 4096


@dataclass(frozen=True)
class Nystrom(Solver):
    """Approximate the kernel through some of the rows, in time linear in the number of rows.

    Parameters
    ----------
    centres : int
        How many distinct rows to draw. More are more accurate, and the time grows as their square.
    """

    centres: int = 2000

    _method = "nystrom"

    def __post_init__(self) -> None:
        as_count(self.centres, "centres")

    def _draw_centres(self, rows: StreamedRows, options: Options) -> Rows:
        """Draw without replacement, with chances in proportion to the weights."""
        waits = np.random.default_rng(options.seed).exponential(size=len(rows)) / rows.weights
        return rows.take(np.sort(np.argpartition(waits, self.centres)[: self.centres]))

    def _block_rows(self, rows: StreamedRows, options: Options) -> int:
        """Return how many rows to read at once, or refuse a budget that is too small."""
        m, row_bytes = self.centres, rows.stream.row_bytes
        # The centres as given, as features and prepared; and a block of the kernel with its scores.
        fixed_bytes = m * (_ENTRY_BYTES * m + 4 * row_bytes)
        block_row_bytes = 32 * m + 6 * row_bytes
        needed = fixed_bytes + MIN_BLOCK_ROWS * block_row_bytes
        fewer = "use fewer centres, as in tk.Nystrom(centres=500)"
        require_budget(needed, f"A fit on {m:,} centres", options.max_bytes, options.device, fewer)
        room = (usable_bytes(options.max_bytes, options.device) - fixed_bytes) // block_row_bytes
        return int(np.clip(room, MIN_BLOCK_ROWS, MAX_BLOCK_ROWS))

    def _solve(
        self, regressions: list[Regression], rows: StreamedRows, options: Options
    ) -> Solution:
        """Stream every row past the centres, and choose any missing ridge on a sample of them."""
        block_rows, centres = self._block_rows(rows, options), self._draw_centres(rows, options)
        Y, grouped = rows.given_Y, rows.groups is not None
        scored = drawn(len(rows), MAX_SCORED_ROWS, last=True)
        if rows.groups is not None:  # Whole groups are scored by a second fit, without them.
            scored = drawn_groups(rows.groups, min(len(rows) // 5, MAX_SCORED_ROWS))

        def solve(regression: Regression) -> RidgeFit:
            kernel, features = regression.kernel, regression.features
            known = features(centres.X)

            def fitted(weights: Array) -> tuple[NystromRidge, NystromPath]:
                mean = weighted_mean(Y, weights) if options.centre else None
                ridge = NystromRidge(kernel, known, Y.shape[1], mean)
                with estimated_task("Fitting on the centres", len(Y)) as advance:
                    for at, block in rows.stream.blocks(options.max_bytes, block_rows):
                        ridge.add(features(block), Y[at], weights[at])
                        advance(len(block))
                return ridge, ridge.path()

            weights = rows.given_weights
            ridge, path = fitted(weights * ~np.isin(rows.places, scored) if grouped else weights)
            alphas = np.array([regression.alpha])
            if regression.alpha is None:
                alphas = ridges(centres.weights * kernel.diag(known))
            parts = []
            for span in spans(len(scored), block_rows):
                some = rows.take(scored[span])
                block, used = ridge.block(features(some.X)), some.weights * (not grouped)
                parts.append(path.loo(block, some.Y, used, alphas))
            loo = np.concatenate(parts, axis=1)
            best = least_error(loo, rows.Y[scored], rows.weights[scored], options)[0]
            if grouped:
                del ridge, path
                ridge, path = fitted(weights)
            coefficients = np.zeros((self.centres, Y.shape[1]))
            coefficients[ridge.used], intercept = path.solve(alphas[best])
            return RidgeFit(float(alphas[best]), coefficients, intercept, loo[best].copy())

        return Solution(Outcome("nystrom"), centres.X, list(map(solve, regressions)), scored)


@dataclass(frozen=True)
class NystromPath:
    """The solutions for every ridge. `axes` maps K(x, centres) − `means` to uncorrelated scores."""

    axes: AnyArray
    means: Array
    variances: Array
    covariances: Array
    mean_target: Array
    intercept_leverage: float

    def solve(self, alpha: float) -> tuple[Array, Array]:
        """Return the coefficients of K(x, centres), and the intercept."""
        coefficients = times(self.axes, self.covariances / (self.variances + alpha)[:, None])
        return coefficients, self.mean_target - self.means @ coefficients

    def loo(self, block: AnyArray, Y: Array, weights: Array, alphas: Array) -> Array:
        """Return (alphas, n, k) predictions of training rows, each without its own weight."""
        scores = to_numpy((block - like(self.means, block)) @ self.axes)
        inverses = 1 / (self.variances[:, None] + alphas)
        fitted = np.stack([scores @ (each[:, None] * self.covariances) for each in inverses.T])
        leverages = weights * ((np.square(scores) @ inverses).T + self.intercept_leverage)
        # A row that alone decides its own fit leaves nothing to predict it from but the mean.
        informed = (leverages < 1 - 1e-9)[:, :, None]
        centred = np.broadcast_to(Y - self.mean_target, fitted.shape)
        return Y - np.divide(
            centred - fitted, 1 - leverages[:, :, None], out=centred.copy(), where=informed
        )


class NystromRidge:
    """Call `add` with every block of rows, then `path` once.

    `used` numbers the centres that are not redundant. `mean_target` is None for no intercept.
    """

    def __init__(
        self, kernel: Kernel, centres: AnySamples, k: int, mean_target: Array | None
    ) -> None:
        matrix, self._device = kernel._matrix(centres), kernel._device
        self._centre = mean_target is not None
        self._mean_target = np.zeros(k) if mean_target is None else mean_target
        # Nearly the columns' means, so that centring them later cancels few digits.
        shift = self._centre * matrix.mean(0)
        # Squares of the kernel's entries must stay in range too, until they are whitened.
        extreme = not 1e-50 < factorisations.diagonal(matrix).max() < 1e50
        self.used, self._whitener, least_pivot = _inverse_factor(matrix)
        self._whiten_blocks = extreme or least_pivot < _WELL_APART
        self._kernel, self._centres, self._shift = kernel, centres[self.used], shift[self.used]
        rank = len(self.used)
        zeros = self._device.zeros
        self._products, self._with_targets = zeros((rank, rank)).T, zeros((rank, k))
        self._sums, self._total = zeros((rank,)), 0.0

    def block(self, X: AnySamples) -> AnyArray:
        return self._kernel._matrix(X, self._centres)

    def add(self, X: AnySamples, Y: Array, weights: Array) -> None:
        block, roots, put = self.block(X), np.sqrt(weights)[:, None], self._device.put
        if self._centre:
            block -= self._shift
            self._sums += put(weights) @ block
        if (weights != 1).any():
            block *= put(roots)
        self._total += weights.sum()
        features = self._whitened(block.T) if self._whiten_blocks else block.T
        self._with_targets += features @ put(roots * (Y - self._mean_target))
        self._add_products(features)

    def path(self) -> NystromPath:
        with_targets, xp = self._with_targets, namespace(self._products)
        if not self._whiten_blocks:
            lower = xp.tril(self._products, k=-1)
            self._products -= xp.triu(self._products, k=1)
            self._products += lower.T
            del lower
            self._products = self._whitened(self._whitened(self._products).T)
            with_targets = self._whitener @ with_targets
        offsets = self._sums / self._total
        self._add_products((self._whitener @ offsets)[:, None], -float(self._total))
        variances, vectors = factorisations.eigen(self._products.T, overwrite_a=True, driver="evd")
        first = np.searchsorted(variances, 16 * DOUBLE * max(variances[-1], 0), side="right")
        vectors = vectors[:, first:]
        return NystromPath(
            self._whitener.T @ vectors,
            to_numpy(self._shift + offsets),
            variances[first:],
            to_numpy(vectors.T @ with_targets),
            self._mean_target,
            self._centre / self._total,
        )

    def _add_products(self, features: AnyArray, scale: float = 1.0) -> None:
        """Only the lower triangle of the sum counts."""
        if not self._device.is_host:
            self._products.addmm_(features, features.T, alpha=scale)
            return
        with safe_threads(len(features)):
            self._products = blas.dsyrk(
                scale, features, 1.0, self._products, lower=True, overwrite_c=True
            )

    def _whitened(self, columns: AnyArray) -> AnyArray:
        if not self._device.is_host:
            return self._whitener @ columns
        return blas.dtrmm(1.0, self._whitener, columns, lower=True, overwrite_b=True)


def _inverse_factor(matrix: AnyArray) -> tuple[Array, AnyArray, float]:
    """Return the centres that pivoted Cholesky keeps, L⁻¹ on them, and the least relative pivot."""
    scales = like(diagonal_scaling(matrix)[1], matrix)
    matrix *= scales
    matrix *= scales[:, None]
    factor, order = factorisations.pivoted_cholesky(matrix, _REDUNDANT)
    if (rank := factor.shape[1]) == 0:  # The kernel is zero at every centre, as is the one feature.
        return np.zeros(1, np.intp), like([[0.0]], matrix), 1.0
    used, least_pivot = order[:rank], float(factor[rank - 1, rank - 1]) ** 2
    inverse = factorisations.invert_triangular(namespace(matrix).triu(factor[:rank].T).T)
    inverse *= scales[used]
    return used, inverse, least_pivot
