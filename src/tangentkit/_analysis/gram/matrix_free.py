"""H known only by its products, so that every answer comes with a bound on its error."""

from collections.abc import Callable
from dataclasses import replace
from hashlib import blake2b

import numpy as np
from scipy.sparse.linalg import LinearOperator

from tangentkit._analysis.gram.interface import Conflicts, Gram, MatrixFunction, Solver
from tangentkit._analysis.gram.iterative import ConjugateGradients, Polynomial
from tangentkit._analysis.gram.workspace import Workspace
from tangentkit._base.arrays import Array, spans
from tangentkit._base.progress import task
from tangentkit._base.samples import AnySamples, arrays_of
from tangentkit._kernels.kernel import Kernel
from tangentkit._linalg import chebyshev, trace
from tangentkit._linalg.lanczos import Lanczos
from tangentkit._linalg.quadrature import Bracket, Functions, Measure, bracket, combined
from tangentkit._linalg.trace import Estimate, SpectralSum

_TOLERANCE = 1e-6
MAX_PRODUCTS = 2000
# Vectors that each Lanczos process needs beside its basis, and the least basis worth having.
_WORKING_VECTORS, MIN_BASIS = 9, 3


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
        deflated = min(trace.DEFLATED, self._room // 8, self._space.n)
        room, brackets = self._room - deflated, []
        with task("Expected initial output"):
            K = self._space.covariance()
            for probes in trace.probes(K, deflated, room // (_WORKING_VECTORS + MIN_BASIS)):
                partners = (K @ probes.T).T
                brackets.append(self._bracket(probes, partners, functions, trace.TOLERANCE, room))
        total = SpectralSum.from_probes([rule for each in brackets for rule in each.gauss])
        gaps = [gap for each in brackets for gap in each.gaps()]
        gaps[deflated:] = [gap.scaled(1 / trace.PROBES) for gap in gaps[deflated:]]
        return self._with_errors(total, brackets, gaps)

    def conflicts(self, residual: Array) -> Conflicts:
        """Identical rows can only reach their mean, and a row whose kernel is zero never moves."""
        keys, arrays = np.empty(self._space.n, "S16"), arrays_of(self._space.X).values()
        for index, parts in enumerate(zip(*arrays, strict=True)):
            row = b"".join((part + 0).tobytes() for part in parts)  # Adding zero turns -0.0 to 0.0.
            keys[index] = blake2b(row, digest_size=16).digest()
        _, first, places, counts = np.unique(keys, True, True, True)
        # Averaging differences keeps the target of agreeing copies exact.
        means = residual[first]
        np.add.at(means, places, (residual - means[places]) / counts[places, None])
        reachable = means[places] * (self.diagonal > 0)[:, None]
        left_over = residual - reachable
        rounding = max(1e-9, 8 * self._space.epsilon) * np.abs(residual).max(axis=0)
        return Conflicts.of(left_over * (np.abs(left_over) > rounding), reachable)

    def solver(self, n_columns: int, with_trace: bool = False) -> Solver:
        return ConjugateGradients(self._space, self._room, n_columns, with_trace)

    def function(self, f: Callable[[Array], Array]) -> MatrixFunction | None:
        # A matrix of zeros still needs an interval, on which f is as good as constant.
        series = chebyshev.approximate(f, self._space.lambda_max.upper or 1e-150)
        return None if series is None else Polynomial(self._space, self._room, series)

    def covariance_times(self, columns: Array) -> Array:
        return np.asarray(self._space.covariance() @ columns)

    def cross(self, kernel: Kernel, X_test: AnySamples) -> Array:
        return self._space.columns(kernel, X_test).T

    def cross_operator(self, X_test: AnySamples) -> LinearOperator:
        return self._space.side_operator(self.kernel, X_test)

    def test_diagonal(self, kernel: Kernel, X_test: AnySamples) -> Array:
        return self._space.diagonal_of(kernel, X_test)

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
