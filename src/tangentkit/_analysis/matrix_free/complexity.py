"""The complexity measure by conjugate gradients, with tr(H⁺K) from random probes."""

import math

import numpy as np

from tangentkit._analysis.complexity import Complexity
from tangentkit._analysis.matrix_free.inverse import IterativeInverse, split_reachable
from tangentkit._analysis.matrix_free.workspace import Workspace
from tangentkit._analysis.problem import Start
from tangentkit._base.arrays import column_norms
from tangentkit._base.progress import task
from tangentkit._linalg import trace


def measure_complexity(space: Workspace, start: Start) -> Complexity:
    space.require_same_rows()
    room, approximate = space.free_vectors(start, "the complexity"), space.is_approximate(start)
    deflated = min(trace.DEFLATED, room // 16, space.n) * start.random
    columns = max(start.n_outputs, (deflated + trace.PROBES) * start.random)
    inverse = IterativeInverse(space, room - deflated, columns)
    targets, rows, floor = split_reachable(space, start.residual)
    with task("Complexity"):
        found = inverse.solve(targets)
    # This falls short of bᵀH⁺b by rᵀH⁺r, which is below ‖r‖ ‖x‖ once ‖r‖ < λ_min ‖x‖.
    cost = max(float(np.vdot(found.coefficients, targets + found.residual)), 0.0)
    sizes = column_norms(found.coefficients)
    doubt = float(inverse.misfit(found) @ sizes)
    trusted, spread = found.trusted.all(), 0.0
    del found, targets
    if start.random:
        with task("Expected initial output"):
            initial, spread = _initial_cost(space, inverse, deflated)
        trusted &= math.isfinite(spread)
        cost += start.n_outputs * initial
        spread = start.n_outputs * spread if math.isfinite(spread) else 0.0
    inverse.warn_if_short("the complexity is only a lower bound")

    def value(cost: float) -> float:
        return math.sqrt(2 * max(cost, 0) / start.residual.size)

    error = value(cost) - value(cost - doubt - trace.STANDARD_ERRORS * spread)
    error = max(error, value(cost + doubt + trace.STANDARD_ERRORS * spread) - value(cost))
    # A conflict makes the value infinite for certain.
    return Complexity(
        value=math.inf if len(rows) else value(cost),
        error=0.0 if len(rows) else error if trusted else math.inf,
        standard_error=0.0 if len(rows) else value(cost + spread) - value(cost),
        weight_movement=math.sqrt(cost),
        conflicting_rows=rows,
        mse_floor=floor,
        approximate=approximate,
    )


def _initial_cost(
    space: Workspace, inverse: IterativeInverse, deflated: int
) -> tuple[float, float]:
    """Return tr(H⁺K) and its standard error, or else its lower bound of 0, and infinity."""
    covariance, terms = space.side_operator(space.problem.nngp, space.problem.X), []
    for vectors in trace.probes(covariance, deflated, inverse.batch):
        found = inverse.solve(covariance @ vectors.T)
        if not found.trusted.all():
            return 0.0, math.inf
        terms.extend(np.einsum("ij,ji->i", vectors, found.coefficients))
        del found
    known, draws = np.split(np.array(terms), [deflated])
    return max(known.sum() + draws.mean(), 0.0), draws.std(ddof=1) / math.sqrt(len(draws))
