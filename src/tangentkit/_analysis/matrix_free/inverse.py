"""H⁺ applied by conjugate gradients, with the rows that H cannot tell apart set aside first."""

from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np

from tangentkit._analysis.matrix_free.workspace import Workspace
from tangentkit._base.arrays import Array, column_norms, spans
from tangentkit._base.errors import ConvergenceWarning, warn
from tangentkit._kernels.kernel import Kernel
from tangentkit._linalg.conjugate_gradients import VECTORS, conjugate_gradients
from tangentkit._solvers import preconditioner
from tangentkit._solvers.backend import Backend

# Relative residuals in double and in single precision: the aim, and the most that is trusted.
_DOUBLE_RESIDUALS, _SINGLE_RESIDUALS = (1e-8, 1e-6), (1e-5, 1e-3)
_MOST_ITERATIONS = 5000
# Beside the solver's own: the right-hand side, the answer, and what a product makes of them.
_VECTORS_PER_COLUMN = VECTORS + 4


@dataclass(frozen=True)
class Solution:
    """x, with the true b − H x and whether that is small, for each column."""

    coefficients: Array
    residual: Array
    trusted: Array


class _Columns(Backend):
    """Gives the preconditioner its columns out of the workspace's own share of the budget."""

    def __init__(self, space: Workspace) -> None:
        super().__init__()
        self._space = space

    def columns(
        self, kernel: Kernel, X: Array, chosen: Array, dtype: np.dtype[Any], max_bytes: float
    ) -> Array:
        return self._space.columns(kernel, X[chosen], dtype)


class IterativeInverse:
    """Serves one question of about `columns` right-hand sides, within `room` vectors."""

    def __init__(self, space: Workspace, room: int, columns: int) -> None:
        self._space = space
        self._aim, self._trusted = _DOUBLE_RESIDUALS if space.is_double else _SINGLE_RESIDUALS
        self.batch = max(min(room // 2 // _VECTORS_PER_COLUMN, columns), 1)
        max_bytes = 8 * space.n * (room - self.batch * _VECTORS_PER_COLUMN)
        X, dtype = space.problem.X, np.dtype(np.float64 if space.is_double else np.float32)
        self._precondition = preconditioner.nystrom(
            _Columns(space),
            space.kernel,
            X,
            weights=np.full(space.n, 1 / (space.lambda_max[0] or 1.0)),
            alpha=0.0,
            rank=preconditioner.affordable_rank(X, dtype, max_bytes),
            centre=False,
            dtype=dtype,
            max_bytes=max_bytes,
        )
        self._worst = 0.0

    def solve(self, targets: Array) -> Solution:
        coefficients, residual = np.empty((2, *targets.shape))
        reached, largest = np.empty(targets.shape[1]), self._space.lambda_max[0] or 1.0
        for part in spans(targets.shape[1], self.batch):
            # The solver squares its numbers, so they are brought near 1.
            units = np.abs(targets[:, part]).max(axis=0)
            units[units == 0] = 1
            solve = conjugate_gradients(
                lambda columns: self._space.multiply(columns) / largest,
                targets[:, part] / units,
                self._aim,
                self._precondition,
                _MOST_ITERATIONS,
            )
            coefficients[:, part] = solve.solution * (units / largest)
            residual[:, part], reached[part] = solve.residual * units, solve.relative_residuals
        self._worst = max(self._worst, reached.max())
        return Solution(coefficients, residual, reached <= self._trusted)

    def misfit(self, found: Solution) -> Array:
        """Return the length of each residual, with what rounding in the products may hide."""
        hidden = 2 * self._space.problem.epsilon * self._space.lambda_max[0] * found.coefficients
        return np.asarray(column_norms(found.residual) + column_norms(hidden))

    def warn_if_short(self, consequence: str) -> None:
        if self._worst > self._trusted:
            hint = "" if self._space.is_double else " Or try module.double()."
            warn(
                f"Conjugate gradients stopped at a relative residual of {self._worst:.2g}, so "
                f"{consequence}. The kernel matrix is singular or nearly so, and may be unable to "
                f"fit the labels. Raise max_bytes, or analyse a sample of the rows.{hint}",
                ConvergenceWarning,
            )


def split_reachable(space: Workspace, residual: Array) -> tuple[Array, Array, float]:
    """Return what training can fit, the rows where that is not all, and the mse that they leave.

    Identical rows can only reach their mean, and a row whose kernel is zero never moves.
    """
    X = space.problem.X
    keys = np.empty(len(X), "S16")
    for index, row in enumerate(X):  # Adding zero makes -0.0 the same as 0.0.
        keys[index] = blake2b((row + 0).tobytes(), digest_size=16).digest()
    _, first, places, counts = np.unique(keys, True, True, True)
    # Averaging differences keeps the target of agreeing copies exact.
    means = residual[first]
    np.add.at(means, places, (residual - means[places]) / counts[places, None])
    reachable = means[places] * (space.main_diagonal > 0)[:, None]
    left_over = residual - reachable
    rounding = max(1e-9, 8 * space.problem.epsilon) * np.abs(residual).max(axis=0)
    left_over *= np.abs(left_over) > rounding
    return reachable, np.flatnonzero(left_over.any(axis=1)), float(np.mean(left_over**2))
