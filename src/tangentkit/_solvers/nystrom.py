"""Weighted ridge regression on the span of a few centres, from rows seen a block at a time.

With L Lᵀ the centres' kernel matrix, a row's features are L⁻¹ K(centres, x). One pass sums their
products. An eigendecomposition of that sum then gives the solution, and any row's exact
leave-one-out prediction, for every ridge.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, eigh, lapack

from tangentkit._base.arrays import Array, spans
from tangentkit._base.blas import safe_threads
from tangentkit._base.progress import estimated_task
from tangentkit._base.samples import AnySamples
from tangentkit._base.validation import as_count
from tangentkit._base.weights import weighted_mean
from tangentkit._kernels.kernel import Kernel
from tangentkit._linalg.ridge import RidgeFit
from tangentkit._linalg.rounding import DOUBLE, diagonal_scaling
from tangentkit._solvers.budget import require_budget, usable_bytes
from tangentkit._solvers.ridges import least_error, ridges
from tangentkit._solvers.rows import Rows, StreamedRows, drawn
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
        require_budget(needed, f"A fit on {m:,} centres", options.max_bytes, fewer)
        room = (usable_bytes(options.max_bytes) - fixed_bytes) // block_row_bytes
        return int(np.clip(room, MIN_BLOCK_ROWS, MAX_BLOCK_ROWS))

    def _solve(
        self, regressions: list[Regression], rows: StreamedRows, options: Options
    ) -> Solution:
        """Stream every row past the centres, and choose any missing ridge on a sample of them."""
        block_rows, centres = self._block_rows(rows, options), self._draw_centres(rows, options)
        Y, weights = rows.given_Y, rows.given_weights
        scored = drawn(len(rows), MAX_SCORED_ROWS, last=True)
        mean = weighted_mean(Y, weights) if options.centre else None

        def solve(regression: Regression) -> RidgeFit:
            kernel, features = regression.kernel, regression.features
            known = features(centres.X)
            ridge = NystromRidge(kernel, known, Y.shape[1], mean)
            with estimated_task("Fitting on the centres", len(Y)) as advance:
                for at, block in rows.stream.blocks(options.max_bytes, block_rows):
                    ridge.add(features(block), Y[at], weights[at])
                    advance(len(block))
            path, alphas = ridge.path(), np.array([regression.alpha])
            if regression.alpha is None:
                alphas = ridges(centres.weights * kernel.diag(known))
            parts = []
            for span in spans(len(scored), block_rows):
                some = rows.take(scored[span])
                parts.append(path.loo(ridge.block(features(some.X)), some.Y, some.weights, alphas))
            loo = np.concatenate(parts, axis=1)
            best = least_error(loo, rows.Y[scored], rows.weights[scored], options)[0]
            coefficients = np.zeros((self.centres, Y.shape[1]))
            coefficients[ridge.used], intercept = path.solve(alphas[best])
            return RidgeFit(float(alphas[best]), coefficients, intercept, loo[best].copy())

        return Solution(Outcome("nystrom"), centres.X, list(map(solve, regressions)), scored)


@dataclass(frozen=True)
class NystromPath:
    """The solutions for every ridge. `axes` maps K(x, centres) − `means` to uncorrelated scores."""

    axes: Array
    means: Array
    variances: Array
    covariances: Array
    mean_target: Array
    intercept_leverage: float

    def solve(self, alpha: float) -> tuple[Array, Array]:
        """Return the coefficients of K(x, centres), and the intercept."""
        coefficients = self.axes @ (self.covariances / (self.variances + alpha)[:, None])
        return coefficients, self.mean_target - self.means @ coefficients

    def loo(self, block: Array, Y: Array, weights: Array, alphas: Array) -> Array:
        """Return (alphas, n, k) predictions of training rows, each without its own weight."""
        scores = (block - self.means) @ self.axes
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
        matrix = kernel(centres)
        self._centre = mean_target is not None
        self._mean_target = np.zeros(k) if mean_target is None else mean_target
        # Nearly the columns' means, so that centring them later cancels few digits.
        shift = self._centre * matrix.mean(axis=0)
        # Squares of the kernel's entries must stay in range too, until they are whitened.
        extreme = not 1e-50 < np.diagonal(matrix).max() < 1e50
        self.used, self._whitener, least_pivot = _inverse_factor(matrix)
        self._whiten_blocks = extreme or least_pivot < _WELL_APART
        self._kernel, self._centres, self._shift = kernel, centres[self.used], shift[self.used]
        rank = len(self.used)
        self._products = np.zeros((rank, rank), order="F")
        self._with_targets, self._sums, self._total = np.zeros((rank, k)), np.zeros(rank), 0.0

    def block(self, X: AnySamples) -> Array:
        return self._kernel(X, self._centres)

    def add(self, X: AnySamples, Y: Array, weights: Array) -> None:
        block, roots = self.block(X), np.sqrt(weights)
        if self._centre:
            block -= self._shift
            self._sums += weights @ block
        if (weights != 1).any():
            block *= roots[:, None]
        self._total += weights.sum()
        features = self._whitened(block.T) if self._whiten_blocks else block.T
        self._with_targets += features @ (roots[:, None] * (Y - self._mean_target))
        with safe_threads(len(features)):
            self._products = blas.dsyrk(
                1.0, features, 1.0, self._products, lower=True, overwrite_c=True
            )

    def path(self) -> NystromPath:
        products, with_targets = self._products, self._with_targets
        if not self._whiten_blocks:
            products += np.tril(products, -1).T
            products = self._whitened(products)
            products = blas.dtrmm(
                1.0, self._whitener, products, side=1, lower=True, trans_a=True, overwrite_b=True
            )
            with_targets = self._whitener @ with_targets
        offsets = self._sums / self._total
        products = blas.dsyr(
            -self._total, self._whitener @ offsets, lower=True, a=products, overwrite_a=True
        )
        variances, vectors = eigh(products, overwrite_a=True, driver="evd")
        first = np.searchsorted(variances, 16 * DOUBLE * max(variances[-1], 0), side="right")
        vectors = vectors[:, first:]
        return NystromPath(
            self._whitener.T @ vectors,
            self._shift + offsets,
            variances[first:],
            vectors.T @ with_targets,
            self._mean_target,
            self._centre / self._total,
        )

    def _whitened(self, columns: Array) -> Array:
        return np.asarray(blas.dtrmm(1.0, self._whitener, columns, lower=True, overwrite_b=True))


def _inverse_factor(matrix: Array) -> tuple[Array, Array, float]:
    """Return the centres that pivoted Cholesky keeps, L⁻¹ on them, and the least relative pivot."""
    scales = diagonal_scaling(matrix)[1]
    matrix *= scales
    matrix *= scales[:, None]
    with safe_threads(len(matrix)):
        factor, order, rank, _ = lapack.dpstrf(matrix.T, _REDUNDANT, lower=True, overwrite_a=True)
    if rank == 0:  # The kernel is zero at every centre, and so is the one feature.
        return np.zeros(1, np.intp), np.zeros((1, 1)), 1.0
    used, least_pivot = order[:rank] - 1, float(factor[rank - 1, rank - 1]) ** 2
    inverse = lapack.dtrtri(np.triu(factor[:rank, :rank].T).T, lower=True, overwrite_c=True)[0]
    inverse *= scales[used]
    return used, inverse, least_pivot
