"""How hard the labels are for the kernel (Theorem 2.4, Corollary 2.2)."""

import math
from dataclasses import dataclass

from tangentkit._analysis.problem import Problem, Start
from tangentkit._base.arrays import Array
from tangentkit._base.results import Result
from tangentkit._linalg.quadrature import STANDARD_ERRORS


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Complexity(Result):
    """The complexity measure of the data.

    Attributes
    ----------
    value : float
        √(2 r₀ᵀ H⁻¹ r₀ / n) with r₀ = y − u(0), as a root mean square over the outputs and, for an
        architecture, over initialisations. It is infinite if labels conflict.
    error, standard_error : float
        As in `Forecast`, for `value`. Both are zero if the matrix was factorised. An infinite
        `error` says that the solver stopped short, and that the true value is `value` or more.
    weight_movement : float
        ‖θ − θ(0)‖ at the end of training (Lemma A.12), over all outputs. It stays finite.
    conflicting_rows : ndarray
        The rows that the kernel cannot fit, such as duplicates with different labels.
    mse_floor : float
        The training error that those rows leave.
    approximate : bool
        As in `Forecast`.
    """

    value: float
    error: float = 0.0
    standard_error: float = 0.0
    weight_movement: float
    conflicting_rows: Array
    mse_floor: float
    approximate: bool


def measure_complexity(problem: Problem, start: Start) -> Complexity:
    """Return √(2 B² / n), where B² is r₀ᵀH⁺r₀, or yᵀH⁺y + tr(H⁺K) if u(0) is random."""
    H, residual, approximate = problem.system(start, "the complexity")
    inverse = H.solver(start.n_outputs, with_trace=start.random)
    rows, floor, targets = H.conflicts(residual)
    movement = inverse.quadratic_form(targets)
    if start.random:
        movement = movement.plus(start.n_outputs, inverse.trace())
    inverse.warn_if_unconverged("the complexity is only a lower bound")

    def complexity(offset: float = 0.0) -> float:
        return math.sqrt(2 * max(movement.value + offset, 0) / residual.size)

    value, margin = complexity(), movement.error + STANDARD_ERRORS * movement.standard_error
    error = max(value - complexity(-margin), complexity(margin) - value) if margin else 0.0
    spread = complexity(movement.standard_error) - value if movement.standard_error else 0.0
    if len(rows):  # A conflict makes the value infinite for certain.
        value, error, spread = math.inf, 0.0, 0.0
    return Complexity(
        value=value,
        error=error,
        standard_error=spread,
        weight_movement=math.sqrt(movement.value),
        conflicting_rows=rows,
        mse_floor=floor,
        approximate=approximate,
    )
