"""Solving the members on every row: by factorising, by iterating, or by whichever suits."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from tangentkit._base.errors import ConvergenceWarning, OverBudgetError
from tangentkit._base.progress import task
from tangentkit._estimators.core.blend import Candidate
from tangentkit._estimators.core.budget import most_rows, require_matrix, usable_bytes
from tangentkit._estimators.core.candidates import propose
from tangentkit._estimators.core.choosing import choose, trial_former
from tangentkit._estimators.core.request import Request
from tangentkit._estimators.core.rows import Rows, drawn
from tangentkit._estimators.core.solving import (
    SINGULAR_ENTRY_BYTES,
    Outcome,
    Solved,
    solve_exactly,
)
from tangentkit._linalg.ridge_path import Solution
from tangentkit._solvers.iterative_ridge import solve_iteratively

Chosen = list[tuple[Candidate, float]]

# Past both of these, iterating is faster than factorising. The second is for each output.
_ROWS_TO_FACTORISE, _ROWS_PER_OUTPUT = 10_000, 400
# A factorisation costs about as much as one iteration for every so many rows.
_ROWS_PER_ITERATION = 75
# Up to this many rows, leaving out each one is cheap. A costly kernel is then formed twice.
_ROWS_TO_LEAVE_OUT, _COSTLY_ROWS_TO_LEAVE_OUT = 1000, 100
_MOST_HELD_OUT = 3000


def solve_members(rows: Rows, request: Request) -> Solved:
    """Choose the members, and solve them as `request.solver` says."""
    method = "auto" if request.solver is None else request.solver._method
    if method == "exact":
        require_matrix(len(rows), request.dtype.itemsize, request.max_bytes)
    candidates = propose(rows, request)
    # A costly kernel is formed once, if its matrix fits beside the largest solve.
    fits = len(rows) <= most_rows(8 + SINGULAR_ENTRY_BYTES, request.max_bytes)
    if method != "cg" and request.is_costly and fits:
        matrix = candidates[0].matrix(request.backend, rows.X, np.float64)
        rows = replace(rows, matrix=matrix)
    chosen = choose(candidates, rows, request)
    return {"auto": _either, "exact": _factorise, "cg": _iterate}[method](chosen, rows, request)


def _either(chosen: Chosen, rows: Rows, request: Request) -> Solved:
    """Take the faster way that fits, and the other if that one fails."""
    n, k = rows.Y.shape
    if n > most_rows(request.dtype.itemsize, request.max_bytes):
        return _iterate(chosen, rows, request)
    large = n > max(_ROWS_TO_FACTORISE, _ROWS_PER_OUTPUT * k)
    if large and request.alpha != 0 and not request.is_costly:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            solved = _iterate(chosen, rows, request, n // _ROWS_PER_ITERATION)
        if (solved.outcome.residual or 0) <= request.tolerance:
            return solved
    try:
        return _factorise(chosen, rows, request)
    except OverBudgetError:  # It needed more digits, or the matrix was singular.
        pass
    return _iterate(chosen, rows, request)


def _factorise(chosen: Chosen, rows: Rows, request: Request) -> Solved:
    solutions = []
    with task("Fitting", len(chosen)) as advance:
        for candidate, alpha in chosen:
            form = partial(candidate.matrix, request.backend)
            solutions.append(solve_exactly(form, alpha, rows, request))
            advance(1)
    return Solved(Outcome("exact"), rows.X, chosen, solutions, rows, np.arange(len(rows)))


def _iterate(
    chosen: Chosen, rows: Rows, request: Request, max_iterations: int | None = None
) -> Solved:
    n, solutions, residuals, iterations = len(rows), [], [], []
    few = _COSTLY_ROWS_TO_LEAVE_OUT if request.is_costly else _ROWS_TO_LEAVE_OUT
    leave_each_out = n <= min(few, max(most_rows(SINGULAR_ENTRY_BYTES, request.max_bytes), 1))
    held_out = (
        None if leave_each_out else drawn(n, min(max(n // 10, 2), n - 1, _MOST_HELD_OUT), last=True)
    )
    with task("Fitting", len(chosen)) as advance:
        for candidate, alpha in chosen:
            budget, features = usable_bytes(request.max_bytes), candidate.features(rows.X)
            found = solve_iteratively(
                request.backend,
                candidate.function,
                features,
                rows.Y,
                rows.weights,
                alpha,
                centre=request.centre,
                dtype=request.dtype,
                tol=request.tolerance,
                max_bytes=budget - min((features is not rows.X) * features.nbytes, budget / 2),
                max_iterations=getattr(request.solver, "max_iterations", max_iterations),
                held_out=held_out,
                seed=request.seed,
            )
            if (loo := found.held_out_predictions) is None:
                loo = solve_exactly(trial_former(candidate, request), alpha, rows, request).loo
            solutions.append(Solution(found.coefficients, found.intercept, loo))
            residuals.append(found.residual)
            iterations.append(found.iterations)
            advance(1)
    scored = np.arange(n) if held_out is None else held_out
    outcome = Outcome("cg", float(max(residuals)), int(max(iterations)))
    return Solved(outcome, rows.X, chosen, solutions, rows.take(scored), scored)
