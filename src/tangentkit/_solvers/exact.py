"""Solving by factorising the whole kernel matrix."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tangentkit._base.progress import task
from tangentkit._kernels.backend import Backend
from tangentkit._linalg.ridge import RidgeFit, RidgeSystem
from tangentkit._solvers.budget import max_square_side, require_matrix
from tangentkit._solvers.rows import Rows
from tangentkit._solvers.solver import (
    Options,
    Outcome,
    Regression,
    Solution,
    Solver,
    require_folder_name,
)

_FLOAT64 = np.dtype(np.float64)
# The matrix, its pivoted factor, and a basis of its range or null space with room to find it.
SINGULAR_ENTRY_BYTES = 32


@dataclass(frozen=True)
class Exact(Solver):
    """Factorise the whole kernel matrix, which also gives every row's leave-one-out prediction.

    Parameters
    ----------
    store : path or None
        A folder that keeps finished tiles of the kernel, so that an interrupted fit resumes.
    """

    store: str | os.PathLike[str] | None = None

    _method = "exact"

    def __post_init__(self) -> None:
        require_folder_name(self.store)

    def _prepare(self, regressions: list[Regression], rows: Rows, options: Options) -> Rows:
        require_matrix(len(rows), options.dtype.itemsize, options.max_bytes, options.device)
        return with_costly_matrix(regressions, rows, options)

    def _solve(self, regressions: list[Regression], rows: Rows, options: Options) -> Solution:
        fits = []
        with task("Fitting", len(regressions)) as advance:
            for regression in regressions:
                fits.append(solve_exactly(regression, rows, options, options.backend))
                advance(1)
        return Solution(Outcome("exact"), rows.X, fits, np.arange(len(rows)))


def solve_exactly(
    regression: Regression, rows: Rows, options: Options, backend: Backend
) -> RidgeFit:
    """Try Cholesky in the precision asked for, then in float64, then the pseudo-inverse."""
    assert regression.alpha is not None

    def system(dtype: np.dtype[Any], entry_bytes: int) -> RidgeSystem:
        require_matrix(len(rows), entry_bytes, options.max_bytes, options.device)
        matrix = regression.matrix(rows, backend, dtype)
        return RidgeSystem(matrix, rows.Y, rows.weights, options.centre, rows.groups)

    for dtype in dict.fromkeys((options.dtype, _FLOAT64)):
        if fit := system(dtype, dtype.itemsize).solve(regression.alpha):
            return fit
    return system(_FLOAT64, SINGULAR_ENTRY_BYTES).solve_singular(regression.alpha)


def with_costly_matrix(regressions: list[Regression], rows: Rows, options: Options) -> Rows:
    """Form a costly kernel once, if its matrix fits beside the largest solve."""
    most = max_square_side(8 + SINGULAR_ENTRY_BYTES, options.max_bytes, options.device)
    if not options.is_costly or len(rows) > most:
        return rows
    (regression,) = regressions
    return replace(rows, matrix=regression.matrix(rows, options.backend, _FLOAT64))
