"""Choosing which candidates to solve, and the ridge of each, by leave-one-out."""

from dataclasses import replace
from functools import partial

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.progress import task
from tangentkit._estimators.core.blend import Candidate
from tangentkit._estimators.core.budget import most_rows, usable_bytes
from tangentkit._estimators.core.request import Request
from tangentkit._estimators.core.rows import Former, Rows
from tangentkit._estimators.core.shares import scaled_errors, stack
from tangentkit._estimators.core.solving import solve_exactly
from tangentkit._linalg.ridge_path import RidgeSystem
from tangentkit._solvers.backend import Backend

# Ridges over the kernel's mean diagonal. The largest comes first, and so wins a tie.
_RELATIVE_ALPHAS = np.logspace(2, -7, 19)
# An eigendecomposition costs as much as ten solves, so past these sizes it is of a sample.
_ROWS_FOR_ONE, _ROWS_FOR_MANY = 3000, 800
# The matrix, and LAPACK's workspace of twice its size.
_EIGEN_ENTRY_BYTES = 24
# Past this many rows only the best few candidates are solved.
_LARGE_ROWS, _MOST_LARGE_MEMBERS = 2000, 4


def choose(
    candidates: list[Candidate], rows: Rows, request: Request
) -> list[tuple[Candidate, float]]:
    """Return the candidates that are worth solving on every row, each with its ridge."""
    if len(candidates) == 1 and request.alpha is not None:
        return [(candidates[0], request.alpha)]
    sample = trial_rows(rows, len(candidates), request)
    trials = []
    with task("Choosing kernels", len(candidates)) as advance:
        for candidate in candidates:
            trials.append(best_ridge(trial_former(candidate, request), sample, request))
            advance(1)
    errors = np.stack([errors for _, errors in trials])
    most = _MOST_LARGE_MEMBERS if len(rows) > _LARGE_ROWS else len(candidates)
    return [(candidates[i], trials[i][0]) for i in _shortlist(errors, len(sample), most)]


def trial_former(candidate: Candidate, request: Request) -> Former:
    """Only a costly kernel is worth a cluster or a store, for a sample of the rows."""
    return partial(candidate.matrix, request.backend if request.is_costly else Backend())


def trial_rows(rows: Rows, n_candidates: int, request: Request) -> Rows:
    size = _ROWS_FOR_ONE
    if n_candidates > 1:
        size = min(size, max(_ROWS_FOR_MANY, len(rows) // 5))
    budget = usable_bytes(request.max_bytes)
    size = min(size, most_rows(_EIGEN_ENTRY_BYTES, budget))
    # Beside the matrix, each row has copies of itself and a prediction for every ridge.
    beside = 24 * size * (rows.X[0].size + len(_RELATIVE_ALPHAS) * rows.Y.shape[1])
    return rows.sample(
        max(min(size, most_rows(_EIGEN_ENTRY_BYTES, budget - min(beside, budget / 3))), 1)
    )


def best_ridge(form: Former, rows: Rows, request: Request) -> tuple[float, Array]:
    """Return the ridge, and the scaled leave-one-out errors that it gives."""
    if request.alpha is not None:
        precise = replace(request, dtype=np.dtype(np.float64))
        loo = solve_exactly(form, request.alpha, rows, precise).loo
        return request.alpha, scaled_errors(loo[None], rows, request)[0]
    matrix = rows.new_matrix(form, np.float64)
    alphas = ridges(rows.weights * np.diagonal(matrix))
    path = RidgeSystem(matrix, rows.Y, rows.weights, request.centre).loo_path(alphas)
    best, errors = least_error(path, rows, request)
    return float(alphas[best]), errors


def ridges(weighted_diagonal: Array) -> Array:
    """Return the ridges to try."""
    return np.asarray(_RELATIVE_ALPHAS * (np.mean(weighted_diagonal) or 1.0))


def least_error(path: Array, rows: Rows, request: Request) -> tuple[int, Array]:
    """Return the place of the best of (ridges, n, k) predictions, and its scaled errors."""
    errors = scaled_errors(path, rows, request)
    losses = np.square(errors).sum(axis=1)
    # Rounding must not settle a tie, or the order of the rows could.
    best = np.argmax(losses <= losses.min() * (1 + 1e-6) + 1e-24)
    return int(best), errors[best].copy()


def _shortlist(errors: Array, n_rows: int, most: int) -> list[int]:
    """Drop the candidate with the least share, and share again, until few enough are left."""
    kept = list(range(len(errors)))
    while True:
        shares = stack(errors[kept], n_rows).round(6)
        if len(kept) <= most and shares.all():
            return kept
        del kept[len(kept) - 1 - np.argmin(shares[::-1])]
