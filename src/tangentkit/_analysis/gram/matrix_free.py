"""H known only by its products, so that every answer comes with a bound on its error.

H⁺ is applied by conjugate gradients, and other functions of H as polynomials.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.sparse.linalg import LinearOperator

from tangentkit._analysis.gram.interface import Conflicts, Gram, Inverse, MatrixFunction
from tangentkit._analysis.gram.workspace import Workspace
from tangentkit._base.arrays import Array, column_norms, column_units, spans
from tangentkit._base.duplicates import average_copies, row_hashes
from tangentkit._base.errors import ConvergenceWarning, warn
from tangentkit._base.namespace import to_numpy
from tangentkit._base.progress import task
from tangentkit._base.samples import AnySamples, row_size
from tangentkit._kernels.kernel import Kernel
from tangentkit._linalg import chebyshev
from tangentkit._linalg.conjugate_gradients import VECTORS, conjugate_gradients
from tangentkit._linalg.lanczos import Lanczos
from tangentkit._linalg.quadrature import (
    DEFLATED,
    PROBES,
    TRACE_TOLERANCE,
    Bracket,
    Estimate,
    Functions,
    Measure,
    SpectralSum,
    bracket,
    combined,
    probes,
)
from tangentkit._linalg.rounding import SINGLE
from tangentkit._solvers import preconditioner

_TOLERANCE = 1e-6
MAX_PRODUCTS = 2000
# Vectors that each Lanczos process needs beside its basis, and the least basis worth having.
_WORKING_VECTORS, MIN_BASIS = 9, 3

# Relative residuals in double and in single precision: the aim, and the most that is trusted.
_DOUBLE_RESIDUALS, _SINGLE_RESIDUALS = (1e-8, 1e-6), (1e-5, 1e-3)
MAX_ITERATIONS = 5000
# For each column. Beside the solver's own: b, x, and what a product makes of them.
_SOLVER_VECTORS, _POLYNOMIAL_VECTORS = VECTORS + 4, 10


class MatrixFreeGram(Gram):
    """It holds at most `room` vectors of length n at once."""

    def __init__(self, space: Workspace, room: int) -> None:
        self._space, self._room = space, room
        self.kernel, self.nngp = space.kernel, space.nngp
        self.test_batch, self.block_entries = space.n, space.n * room // 16

    @property
    def diagonal(self) -> Array:
        return self._space.diagonal

    def largest_eigenvalue(self) -> Estimate:
        return self._space.lambda_max

    def top_eigenvalues(self, count: int) -> tuple[Array, Array]:
        return self._space.top_eigenvalues(count)

    def quadratic_form(self, columns: Array, functions: Functions) -> SpectralSum:
        with task("Forecast"):
            brackets = [
                self._bracket(columns[:, part].T, None, functions, _TOLERANCE, self._room)
                for part in spans(columns.shape[1], self._room // (_WORKING_VECTORS + MIN_BASIS))
            ]
        total = SpectralSum(combined([rule for each in brackets for rule in each.gauss]))
        return self._with_errors(total, brackets, [combined(each.gaps()) for each in brackets])

    def trace(self, functions: Functions, exact: bool) -> SpectralSum:
        assert not exact
        deflated = min(DEFLATED, self._room // 8, self._space.n)
        room, brackets = self._room - deflated, []
        with task("Expected initial output"):
            K = self._space.covariance()
            for rows in probes(K, deflated, room // (_WORKING_VECTORS + MIN_BASIS)):
                partners = (K @ rows.T).T
                brackets.append(self._bracket(rows, partners, functions, TRACE_TOLERANCE, room))
        total = SpectralSum.from_probes([rule for each in brackets for rule in each.gauss])
        gaps = [gap for each in brackets for gap in each.gaps()]
        gaps[deflated:] = [gap.scaled(1 / PROBES) for gap in gaps[deflated:]]
        return self._with_errors(total, brackets, gaps)

    def conflicts(self, residual: Array) -> Conflicts:
        """Identical rows can only reach their mean, and a row whose kernel is zero never moves."""
        X, n = self._space.X, self._space.n
        blocks = spans(n, max(self.block_entries // row_size(X), 1))
        hashes = np.concatenate([row_hashes(X[rows]) for rows in blocks])
        _, first, places = np.unique(hashes, return_index=True, return_inverse=True)
        reachable = residual
        if not self._tells_apart(np.flatnonzero(first[places] != np.arange(n))):
            reachable = average_copies(residual, np.ones(n), first, places)[0][places]
        reachable = reachable * (self.diagonal > 0)[:, None]
        left_over = residual - reachable
        rounding = max(1e-9, 8 * self._space.epsilon) * np.abs(residual).max(axis=0)
        return Conflicts.of(left_over * (np.abs(left_over) > rounding), reachable)

    def solver(self, n_columns: int, with_trace: bool = False, alpha: float = 0.0) -> Inverse:
        return IterativeInverse(self._space, self._room, n_columns, with_trace, alpha)

    def function(self, f: Callable[[Array], Array], alpha: float) -> MatrixFunction | None:
        # A matrix of zeros still needs an interval, on which f is as good as constant.
        top = self._space.lambda_max.upper or 1e-150
        series = chebyshev.approximate(lambda values: f(values + alpha), top)
        return None if series is None else Polynomial(self._space, self._room, series)

    def covariance_times(self, columns: Array) -> Array:
        return np.asarray(self._space.covariance() @ columns)

    def cross(self, kernel: Kernel, X_test: AnySamples) -> Array:
        return to_numpy(self._space.columns(kernel, X_test)).T

    def cross_operator(self, X_test: AnySamples) -> LinearOperator:
        return self._space.side_operator(self.kernel, X_test)

    def test_diagonal(self, kernel: Kernel, X_test: AnySamples) -> Array:
        return self._space.diagonal_of(kernel, X_test)

    def _tells_apart(self, copies: Array) -> bool:
        """Whether these repeated rows can take labels of their own, as they can under dropout."""
        if not len(copies):
            return False
        longest = copies[np.argmax(self.diagonal[copies])]
        alike = self.kernel(self._space.X[[longest]], self._space.X[[longest]])[0, 0]
        return bool(alike < (1 - math.sqrt(self._space.epsilon)) * self.diagonal[longest])

    def _bracket(
        self, rows: Array, partners: Array | None, functions: Functions, tolerance: float, room: int
    ) -> Bracket:
        space = self._space
        kept = min(room // len(rows) - _WORKING_VECTORS, space.n, MAX_PRODUCTS)
        process = Lanczos(space.multiply_rows, rows, partners, kept=kept, noise=space.noise)
        return bracket(process, functions, tolerance, MAX_PRODUCTS)

    def _with_errors(
        self, total: SpectralSum, brackets: list[Bracket], gaps: list[Measure]
    ) -> SpectralSum:
        """Allow for the gaps between the Gauss and Gauss–Radau rules, and for rounding."""
        mean, noise = total.mean, self._space.noise
        # Rounding in the products may move each eigenvalue, and each weight, a little.
        moved = Measure(mean.nodes + noise * self._space.lambda_max.value, -mean.weights)
        return replace(
            total,
            error_terms=(*gaps, combined([mean, moved]), mean.scaled(noise)),
            stopped_after=0 if all(each.settled for each in brackets) else MAX_PRODUCTS,
        )


class IterativeInverse(Inverse):
    """Its `room` of vectors goes to a batch of columns, and the rest to a preconditioner."""

    def __init__(
        self, space: Workspace, room: int, n_columns: int, with_trace: bool, alpha: float
    ) -> None:
        self._space, self._alpha, self._worst, self._deflated = space, alpha, 0.0, 0
        self._double, self._unit = space.epsilon < SINGLE, (space.lambda_max.value + alpha) or 1.0
        self._aim, self._trusted = _DOUBLE_RESIDUALS if self._double else _SINGLE_RESIDUALS
        if with_trace:
            self._deflated = min(DEFLATED, room // 16, space.n)
            room, n_columns = room - self._deflated, max(n_columns, self._deflated + PROBES)
        self.batch = max(min(room // 2 // _SOLVER_VECTORS, n_columns, space.n), 1)
        max_bytes = 8 * space.n * (room - self.batch * _SOLVER_VECTORS)
        dtype = np.dtype(np.float64 if self._double else np.float32)
        with space.kernel._device.running():
            self._precondition = preconditioner.nystrom(
                lambda chosen, dtype, _: space.columns(space.kernel, space.X[chosen], dtype),
                space.kernel,
                space.X,
                weights=np.full(space.n, 1 / self._unit),
                alpha=alpha / self._unit,
                rank=preconditioner.affordable_rank(space.X, dtype, max_bytes),
                centre=False,
                dtype=dtype,
                max_bytes=max_bytes,
            )

    def __call__(self, columns: Array) -> Array:
        return self._solve(columns)[0]

    def with_error(self, columns: Array, X_test: AnySamples) -> tuple[Array, Array]:
        with task("Training"):
            solution, residual, trusted = self._solve(columns)
        # The error is aᵀr, for the row's weights a = H⁺k, and ‖a‖² ≤ H(x, x) / λ_min. The
        # solution's Rayleigh quotient stands in for λ_min.
        units = column_units(columns)
        scaled = solution / units
        forms = np.abs(np.einsum("ij,ij->j", scaled, columns / units))
        inverse_quotient = (column_norms(scaled) / np.sqrt(forms + (forms == 0))) ** 2
        diagonal = self._space.diagonal_of(self._space.kernel, X_test)[:, None]
        weight_norms = np.sqrt(np.maximum(diagonal * inverse_quotient, 1))
        error = self._residual_norms(solution, residual) * weight_norms
        return solution, np.where(trusted, error, np.inf)

    def quadratic_form(self, columns: Array) -> Estimate:
        with task("Complexity"):
            solution, residual, trusted = self._solve(columns)
        # This falls short of bᵀH⁺b by rᵀH⁺r, which is below ‖r‖ ‖x‖ once ‖r‖ < λ_min ‖x‖.
        value = max(float(np.vdot(solution, columns + residual)), 0.0)
        error = float(self._residual_norms(solution, residual) @ column_norms(solution))
        return Estimate(value, error if trusted.all() else math.inf)

    def trace(self) -> Estimate:
        terms: list[float] = []
        with task("Expected initial output"):
            K = self._space.covariance()
            for rows in probes(K, self._deflated, self.batch):
                solution, residual, trusted = self._solve(K @ rows.T)
                if not trusted.all():
                    return Estimate(0.0, math.inf)
                terms.extend(np.einsum("ij,ji->i", rows, solution))
                del solution, residual
        known, draws = np.split(np.array(terms), [self._deflated])
        standard_error = draws.std(ddof=1) / math.sqrt(len(draws))
        return Estimate(max(known.sum() + draws.mean(), 0.0), standard_error=standard_error)

    def warn_if_unconverged(self, consequence: str) -> None:
        if self._worst > self._trusted:
            hint = " Or try module.double()." if self._space.network and not self._double else ""
            warn(
                f"Conjugate gradients stopped at a relative residual of {self._worst:.2g}, so "
                f"{consequence}. The kernel matrix is singular or nearly so, and may be unable to "
                f"fit the labels. Raise max_bytes, or analyse a sample of the rows.{hint}",
                ConvergenceWarning,
            )

    def _solve(self, targets: Array) -> tuple[Array, Array, Array]:
        """Return x, the true b − H x, and for each column whether that is small."""
        solution, residual = np.empty((2, *targets.shape))
        reached = np.empty(targets.shape[1])
        for part in spans(targets.shape[1], self.batch):
            # The solver squares its numbers, so they are brought near 1.
            units = np.abs(targets[:, part]).max(axis=0)
            units[units == 0] = 1
            with (device := self._precondition.device).running():
                solve = conjugate_gradients(
                    lambda v: (self._space.multiply(v) + self._alpha * v) / self._unit,
                    device.put(targets[:, part] / units),
                    self._aim,
                    self._precondition,
                    MAX_ITERATIONS,
                )
            solution[:, part] = to_numpy(solve.solution) * (units / self._unit)
            residual[:, part] = to_numpy(solve.residual) * units
            reached[part] = solve.relative_residuals
        self._worst = max(self._worst, reached.max())
        return solution, residual, reached <= self._trusted

    def _residual_norms(self, solution: Array, residual: Array) -> Array:
        """Return the length of each residual, with what rounding in the products may hide."""
        hidden = 2 * self._space.epsilon * (self._space.lambda_max.value + self._alpha) * solution
        return np.asarray(column_norms(residual) + column_norms(hidden))


class Polynomial(MatrixFunction):
    def __init__(self, space: Workspace, room: int, series: chebyshev.Series) -> None:
        self._space, self._series = space, series
        self.batch = min(room // _POLYNOMIAL_VECTORS, space.n)

    def __call__(self, columns: Array) -> Array:
        parts = spans(columns.shape[1], self.batch)
        return np.hstack([self._series.apply(self._space.multiply, columns[:, p]) for p in parts])

    def with_error(self, columns: Array, X_test: AnySamples) -> tuple[Array, Array]:
        space, series = self._space, self._series
        error = (series.error + space.noise * series.largest_value) * column_norms(columns)
        # A test row's kernel with the training rows has a length of at most √(H(x, x) λ_max).
        lengths = np.sqrt(space.diagonal_of(space.kernel, X_test)) * np.sqrt(series.top)
        with task("Training"):
            return self(columns), lengths[:, None] * error
