"""From rows and targets to a fitted blend: propose, choose, solve, and share."""

from dataclasses import dataclass, replace

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, MaxBytesError
from tangentkit._base.memory import format_bytes
from tangentkit._estimators.core.blend import Blend, Member
from tangentkit._estimators.core.magnitudes import checked, require_even_rows
from tangentkit._estimators.core.methods import solve_members
from tangentkit._estimators.core.nystrom import Survey, solve_on_centres
from tangentkit._estimators.core.recall import Recall
from tangentkit._estimators.core.request import Columns, Request
from tangentkit._estimators.core.rows import Rows, merge_identical
from tangentkit._estimators.core.shares import scaled_errors, stack, target_units
from tangentkit._estimators.core.solving import Outcome, Solved
from tangentkit._estimators.core.stream import Stream
from tangentkit._estimators.solvers import Exact, Nystrom

__all__ = ["Columns", "Fit", "Request", "fit_blend"]

_NEGLIGIBLE_BYTES = 2**20


@dataclass(frozen=True)
class Fit:
    """`loo` predicts the given rows numbered `scored`, each without the rows identical to it.

    `places` gives every given row's place among the distinct ones.
    """

    blend: Blend
    loo: Array
    scored: Array
    places: Array
    outcome: Outcome


def fit_blend(X: Array | Stream, Y: Array, weights: Array, request: Request) -> Fit:
    """Fit (n, k) targets with positive weights."""
    stream = X if isinstance(X, Stream) else Stream(X)
    if len(stream.source) == 0:
        raise InputError("X has no rows to fit. Give at least one, with a positive weight.")
    if request.model is None or request.alpha is None or isinstance(request.solver, Nystrom):
        require_even_rows((block for _, block in stream.blocks(request.max_bytes)), request)
    if not isinstance(request.solver, Nystrom):
        return _fit_rows(*merge_identical(stream.whole(), Y, weights), Y, weights, request)
    survey = Survey.of(stream, Y, weights, request.max_bytes)
    if len(survey) > request.solver.centres:
        solved = solve_on_centres(survey, Y, weights, request.solver.centres, request)
        return _blended(solved, survey.places, len(survey), request)[0]
    # Every distinct row is a centre, so nothing is approximated.
    few = survey.load(np.arange(len(survey)))
    rows, places = merge_identical(few.X, few.Y, few.weights)
    fit = _fit_rows(rows, places[survey.places], Y, weights, replace(request, solver=Exact()))
    return replace(fit, outcome=Outcome("nystrom"))


def _fit_rows(rows: Rows, places: Array, Y: Array, weights: Array, request: Request) -> Fit:
    solved = _solve_beside_rows(rows, checked(rows, request))
    fit, blended = _blended(solved, places, len(rows), request)
    if request.alpha is not None or request.columns is None:
        return fit
    units = target_units(rows, request)
    misses = np.square((blended - solved.targets.Y) / units).sum(axis=1)
    scatter = weights @ np.square((Y - rows.Y[places]) / units).sum(axis=1)
    recall = Recall.fit(rows, solved.scored, misses, float(scatter))
    return replace(fit, blend=replace(fit.blend, recall=recall))


def _solve_beside_rows(rows: Rows, request: Request) -> Solved:
    """The model's own copy of the rows comes out of the budget, up to half of it."""
    if request.max_bytes is None or rows.X.nbytes < _NEGLIGIBLE_BYTES:
        return solve_members(rows, request)
    held = min(rows.X.nbytes, request.max_bytes / 2)
    try:
        return solve_members(rows, replace(request, max_bytes=request.max_bytes - held))
    except MaxBytesError as error:
        note = f"That is after setting aside {format_bytes(held)} for the model's copy of X."
        raise MaxBytesError(f"{error} {note}") from None


def _blended(solved: Solved, places: Array, n_distinct: int, request: Request) -> tuple[Fit, Array]:
    """Also return the blend's held-out predictions of the distinct rows that were scored."""
    loo = np.stack([solution.loo for solution in solved.solutions])
    shares = stack(scaled_errors(loo, solved.targets, request), len(solved.scored))
    parts = zip(solved.chosen, shares.tolist(), solved.solutions, strict=True)
    members = [
        Member(c.model, c.kernel, c.view, alpha, share, solution.coefficients, solution.intercept)
        for (c, alpha), share, solution in parts
        if share > 0
    ]
    members.sort(key=lambda member: -round(member.share, 6))
    blended = np.tensordot(shares, loo, 1)
    among_scored = np.full(n_distinct, -1)
    among_scored[solved.scored] = np.arange(len(solved.scored))
    scored = np.flatnonzero(among_scored[places] >= 0)
    blend = Blend(solved.X, tuple(members))
    return Fit(
        blend, blended[among_scored[places[scored]]], scored, places, solved.outcome
    ), blended
