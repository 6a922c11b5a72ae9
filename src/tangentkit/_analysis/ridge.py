"""The ridge of a prediction: as given, or chosen by leave-one-out as the estimators choose it."""

import math
from typing import Literal

import numpy as np

from tangentkit._analysis.problem import Problem, Start, is_wrapped
from tangentkit._base.memory import require_memory
from tangentkit._base.progress import task
from tangentkit._base.samples import row_size, without_padding
from tangentkit._base.validation import as_alpha
from tangentkit._kernels.magnitudes import LARGEST, require_kernel_size
from tangentkit._linalg.factorisations import diagonal
from tangentkit._linalg.ridge import RidgeSystem
from tangentkit._solvers.ridges import RELATIVE_ALPHAS, least_error, ridges
from tangentkit._solvers.rows import drawn, merge_identical
from tangentkit._solvers.solver import Options

MAX_ROWS = 3000


def choose_ridge(
    problem: Problem,
    start: Start,
    alpha: float | str,
    kind: Literal["classification", "regression"] = "regression",
    max_rows: int = MAX_ROWS,
) -> float:
    """Return `alpha`, or for "auto" the ridge that best predicts the residual's left-out rows."""
    if not isinstance(alpha := as_alpha(alpha), str):
        if alpha > LARGEST:
            require_kernel_size(alpha)
        return alpha
    problem.require_answerable(start, power=1)
    sample = drawn(problem.n, min(max_rows, _affordable_rows(problem, k := start.n_outputs)))
    needed = 32 * len(sample) * len(RELATIVE_ALPHAS) * k
    require_memory(needed, f"Choosing the ridge for {k:,} outputs", "Give alpha as a number.")
    # Copies of a row are left out together, since each would predict the others.
    X = problem.X[sample] if is_wrapped(problem.network) else without_padding(problem.X[sample])
    rows, places = merge_identical(X, start.residual[sample], np.ones(len(sample)))
    with task("Choosing the ridge"):
        if problem.workspace:
            matrix = problem.workspace.kernel._matrix(rows.X)
        else:
            distinct = sample[np.unique(places, return_index=True)[1]]
            matrix = problem.gram.matrix[np.ix_(distinct, distinct)]
        alphas = ridges(rows.weights * diagonal(matrix))
        path = RidgeSystem(matrix, rows.Y, rows.weights, centre=False).loo_path(alphas)
    options = Options(task=kind, centre=False, dtype=np.dtype(float), max_bytes=None)
    return float(alphas[least_error(path, rows.Y, rows.weights, options)[0]])


def _affordable_rows(problem: Problem, n_outputs: int) -> int:
    """Without the matrix, the sample's eigenvectors and its rows share the room for vectors."""
    if not (space := problem.workspace):
        return MAX_ROWS
    half = space.n * space.vectors // 2
    each_row = 3 * (row_size(problem.X) + len(RELATIVE_ALPHAS) * n_outputs)
    return max(min(MAX_ROWS, math.isqrt(half // 3), half // each_row), 2)
