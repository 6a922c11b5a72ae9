"""Kernel ridge regression on some of the rows, with no intercept and no merging of copies."""

from functools import cached_property

import numpy as np

from tangentkit._analysis.problem import Problem, Start
from tangentkit._analysis.questions.targets import Targets
from tangentkit._analysis.ridge import MAX_ROWS, choose_ridge
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._base.namespace import times
from tangentkit._base.progress import task
from tangentkit._linalg.factorisations import diagonal, set_diagonal
from tangentkit._linalg.ridge import RidgeSystem
from tangentkit._linalg.rounding import without_noise


class Refits:
    """All fits have one ridge, which "auto" chooses on at most `ridge_rows` rows."""

    def __init__(
        self, problem: Problem, targets: Targets, alpha: float | str, ridge_rows: int = MAX_ROWS
    ) -> None:
        if problem.n < 2:
            raise InputError("X has only one row. Leaving one out needs at least two.")
        self.problem, self.targets = problem, targets
        # As in a posterior, a network's outputs are fitted apart, each with their mean kernel.
        start = Start(targets.Y, targets.Y, targets.flat, posterior=True)
        self.alpha = choose_ridge(problem, start, alpha, targets.task, ridge_rows)
        problem.require_answerable(start, power=1)

    @cached_property
    def left_out(self) -> Array:
        """The (n, k) outputs for each row of the fit to all the others."""
        with task("Leaving rows out"):
            return self.outputs(np.arange(self.problem.n))

    def outputs(self, rows: Array) -> Array:
        """Fit to `rows` and predict all n. Each of `rows` is left out of its own prediction."""
        fit = self._system(rows).solve(0.0) or self._system(rows).solve_singular(0.0)
        coefficients = np.zeros(self.targets.Y.shape)
        coefficients[rows] = fit.coefficients
        outputs = times(self.problem.gram.matrix, coefficients)
        outputs[rows] = fit.loo
        return outputs

    def _system(self, rows: Array) -> RidgeSystem:
        """The ridge goes in first, so that only what it leaves of the rounding is cleaned away."""
        gram, m = self.problem.gram, len(rows)
        gram.device.require_memory(8 * m * m, f"Leaving out each of {m:,} rows", "Use fewer rows.")
        matrix = gram.matrix[np.ix_(rows, rows)]
        set_diagonal(matrix, diagonal(matrix) + self.alpha)
        matrix = without_noise(matrix, gram.epsilon)
        return RidgeSystem(matrix, self.targets.Y[rows], np.ones(m), centre=False)
