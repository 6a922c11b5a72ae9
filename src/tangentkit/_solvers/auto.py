"""Solving by whichever of factorising and iterating suits."""

import warnings
from contextlib import suppress
from dataclasses import dataclass

from tangentkit._base.errors import ConvergenceWarning, OverBudgetError
from tangentkit._kernels.store import Folder
from tangentkit._solvers.budget import max_square_side
from tangentkit._solvers.cg import ConjugateGradients
from tangentkit._solvers.exact import Exact, with_costly_matrix
from tangentkit._solvers.rows import Rows
from tangentkit._solvers.solver import Options, Regression, Solution, Solver

# Past both of these, iterating is faster than factorising. The second is for each output.
_ROWS_TO_FACTORISE, _ROWS_PER_OUTPUT = 10_000, 400
# A factorisation costs about as much as one iteration for every so many rows.
_ROWS_PER_ITERATION = 75


@dataclass(frozen=True)
class Auto(Solver):
    """Takes the faster way that fits in memory, and the other if that one fails."""

    max_iterations: int | None = None
    store: Folder | None = None

    _method = "auto"

    def _prepare(self, regressions: list[Regression], rows: Rows, options: Options) -> Rows:
        return with_costly_matrix(regressions, rows, options)

    def _solve(self, regressions: list[Regression], rows: Rows, options: Options) -> Solution:
        n, k = rows.Y.shape
        if n <= max_square_side(options.dtype.itemsize, options.max_bytes, options.device):
            large = n > max(_ROWS_TO_FACTORISE, _ROWS_PER_OUTPUT * k)
            if large and not options.is_costly and all(each.alpha for each in regressions):
                brief = ConjugateGradients(self.max_iterations or n // _ROWS_PER_ITERATION)
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", ConvergenceWarning)
                    solution = brief._solve(regressions, rows, options)
                if (solution.outcome.residual or 0) <= options.tolerance:
                    return solution
            with suppress(OverBudgetError):  # It needed more digits, or the matrix was singular.
                return Exact()._solve(regressions, rows, options)
        return ConjugateGradients(self.max_iterations)._solve(regressions, rows, options)
