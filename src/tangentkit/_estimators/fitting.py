"""From rows and targets to a fitted blend: check, propose, choose, solve and blend."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from tangentkit._base.arrays import Array, column_norms
from tangentkit._base.errors import InputError, MaxBytesError
from tangentkit._base.memory import format_bytes
from tangentkit._base.samples import AnySamples, arrays_of, flat_rows
from tangentkit._estimators.blend import Blend, Candidate, Member
from tangentkit._estimators.duplicates import RowEffects
from tangentkit._estimators.selection import choose, propose, rows_for_proposing, stack
from tangentkit._estimators.settings import Request
from tangentkit._kernels.magnitudes import require_diagonal, require_kernel_size, require_label_size
from tangentkit._solvers.exact import Exact
from tangentkit._solvers.nystrom import Nystrom
from tangentkit._solvers.ridges import scaled_errors, target_units
from tangentkit._solvers.rows import Rows, Stream, StreamedRows, drawn, merge_identical
from tangentkit._solvers.solver import Outcome, Solution

_NEGLIGIBLE_BYTES = 2**20
# Products of two numbers within this many decades of 1 keep their digits in float32.
_FLOAT32_DECADES = 15
# A row this many times the usual length sets even the least of the ridges far above the others.
MAX_LENGTH_RATIO = 1e5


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


def fit_blend(
    stream: Stream, Y: Array, weights: Array, request: Request, groups: Array | None = None
) -> Fit:
    """Fit (n, k) targets with positive weights. `groups` numbers those left out together."""
    if len(stream.source) == 0:
        raise InputError("X has no rows to fit. Give at least one, with a positive weight.")
    solver = request.solver
    if request.model is None or request.alpha is None or isinstance(solver, Nystrom):
        _require_even_rows(stream, request)
    if isinstance(solver, Nystrom):
        streamed = StreamedRows.of(stream, Y, weights, request.max_bytes, groups)
        if len(streamed) > solver.centres:
            return _fit_on_centres(solver, streamed, request)
        # Every distinct row is a centre, so nothing is approximated.
        few = streamed.take(np.arange(len(streamed)))
        rows, places = merge_identical(few.X, few.Y, few.weights, few.groups)
        places, solver = places[streamed.places], Exact()
    else:
        rows, places = merge_identical(stream.whole(), Y, weights, groups)

    with _budget_beside(rows, _checked(rows, request)) as options:
        candidates = propose(rows, options)
        prepared = solver._prepare(
            [each.regression(None, request.device) for each in candidates], rows, options
        )
        chosen = choose(candidates, prepared, options)
        solution = solver._solve(
            [each.regression(alpha, request.device) for each, alpha in chosen], prepared, options
        )
    if solver is not request.solver:
        solution = replace(solution, outcome=Outcome(request.solver._method))
    blend, loo = _blend([each for each, _ in chosen], solution, rows, request)
    if request.alpha is None and request.columns is not None and groups is None:
        units = target_units(rows.Y, rows.weights, request)
        errors = np.square((loo - rows.Y[solution.scored]) / units).sum(axis=1)
        scatter = weights @ np.square((Y - rows.Y[places]) / units).sum(axis=1)
        blend = replace(
            blend, effects=RowEffects.fit(rows, solution.scored, errors, float(scatter))
        )
    return _for_given_rows(blend, loo, solution, places)


def _fit_on_centres(solver: Nystrom, rows: StreamedRows, request: Request) -> Fit:
    """The kernels are chosen on a sample. Their ridges are left to the solver."""
    solver._block_rows(rows, request)  # It refuses too small a budget before any work is done.
    _checked(solver._draw_centres(rows, request), request)
    if request.model is not None:
        candidates = [Candidate(request.model, request.kernel, None)]
    else:
        sample = rows.take(drawn(len(rows), rows_for_proposing(rows.stream.row_bytes, request)))
        candidates = [each for each, _ in choose(propose(sample, request), sample, request)]
        del sample
    solution = solver._solve(
        [each.regression(request.alpha, request.device) for each in candidates], rows, request
    )
    return _for_given_rows(*_blend(candidates, solution, rows, request), solution, rows.places)


@contextmanager
def _budget_beside(rows: Rows, request: Request) -> Iterator[Request]:
    """The model's own copy of the rows comes out of the budget, up to half of it."""
    if request.max_bytes is None or rows.X.nbytes < _NEGLIGIBLE_BYTES:
        yield request
        return
    held = min(rows.X.nbytes, request.max_bytes / 2)
    try:
        yield replace(request, max_bytes=request.max_bytes - held)
    except MaxBytesError as error:
        note = f"That is after setting aside {format_bytes(held)} for the model's copy of X."
        raise MaxBytesError(f"{error} {note}") from None


def _blend(
    candidates: list[Candidate], solution: Solution, rows: Rows | StreamedRows, request: Request
) -> tuple[Blend, Array]:
    """Return the blend, and its held-out predictions of the distinct rows that were scored."""
    loo, scored = np.stack([fit.loo for fit in solution.fits]), solution.scored
    shares = stack(scaled_errors(loo, rows.Y[scored], rows.weights[scored], request), len(scored))
    members = [
        Member(c.model, c.kernel, c.view, fit.alpha, share, fit.coefficients, fit.intercept)
        for c, share, fit in zip(candidates, shares.tolist(), solution.fits, strict=True)
        if share > 0
    ]
    members.sort(key=lambda member: -round(member.share, 6))
    return Blend(solution.X, tuple(members)), np.tensordot(shares, loo, 1)


def _for_given_rows(blend: Blend, loo: Array, solution: Solution, places: Array) -> Fit:
    """Give every copy of a scored row its held-out prediction."""
    scored = np.flatnonzero(np.isin(places, solution.scored))
    loo = loo[np.searchsorted(solution.scored, places[scored])]
    return Fit(blend, loo, scored, places, solution.outcome)


def _checked(rows: Rows, request: Request) -> Request:
    """Refuse what float64 cannot solve, and return a request for it where float32 cannot."""
    # The default's own networks are scaled to the rows.
    diagonal = np.ones(len(rows))
    if request.model is not None:
        diagonal = _diagonal(rows.X, request)
        if not request.alpha:
            require_diagonal(diagonal, arrays_of(rows.X)["X"], each_row=request.alpha == 0)
    with np.errstate(over="ignore"):
        sizes = rows.weights * diagonal + (request.alpha or 0)
    if not sizes.any():
        return request
    require_kernel_size(sizes.max())
    sizes = sizes[sizes > 0] if request.alpha is not None else sizes.max(keepdims=True)
    require_label_size(rows.Y, sizes / rows.weights.max())
    decades = np.abs(np.log10([sizes.min(), sizes.max(), diagonal.max() or 1.0]))
    if decades.max() < _FLOAT32_DECADES:
        return request
    return replace(request, dtype=np.dtype(np.float64), tol=request.tolerance)


def _require_even_rows(stream: Stream, request: Request) -> None:
    """Refuse rows, used as given, of which a few would drown the rest.

    The default's networks, the ridges that are tried and Nyström's rounding all follow the longest.
    """
    if request.centre:  # The rows were standardised.
        return
    lengths = np.concatenate(
        [_lengths(block, request) for _, block in stream.blocks(request.max_bytes)]
    )
    usual = np.median(lengths[lengths > 0]) if lengths.any() else 0.0
    if lengths.max() / MAX_LENGTH_RATIO > usual:
        raise InputError(
            f"The longest row of X is over {MAX_LENGTH_RATIO:,.0f} times the usual length, so "
            "that the others would count for nothing. Replace any fill values, use "
            'preprocess="auto", or give a model and an alpha with solver="exact".'
        )


def _lengths(X: AnySamples, request: Request) -> Array:
    if request.model is None:
        return column_norms(flat_rows(X).T)
    return np.sqrt(_diagonal(X, request))


def _diagonal(X: AnySamples, request: Request) -> Array:
    assert request.model is not None
    candidate = Candidate(request.model, request.kernel, None)
    return candidate.function(request.device).diag(candidate.features(X))
