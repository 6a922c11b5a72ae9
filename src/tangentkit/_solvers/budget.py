"""Keeping kernel matrices within `max_bytes`."""

import math

from tangentkit._base.errors import MaxBytesError, OverBudgetError
from tangentkit._base.memory import fits_in_memory, format_bytes, free_bytes


def budget_bytes(max_bytes: float | None) -> float:
    return free_bytes() / 2 if max_bytes is None else max_bytes


def usable_bytes(max_bytes: float | None) -> float:
    """Return the budget, or nearly all that is free if that is less."""
    return min(budget_bytes(max_bytes), 0.95 * free_bytes())


def max_square_side(entry_bytes: int, max_bytes: float | None) -> int:
    """Return the side of the largest square matrix that fits."""
    return math.isqrt(int(usable_bytes(max_bytes)) // entry_bytes)


def require_matrix(n: int, entry_bytes: int, max_bytes: float | None) -> None:
    what = f"An exact fit to {n:,} distinct rows"
    require_budget(entry_bytes * n * n, what, max_bytes, 'use solver="cg" or fewer rows')


def require_budget(needed: float, what: str, max_bytes: float | None, instead: str) -> None:
    error = OverBudgetError
    if not fits_in_memory(needed):
        reason = f"only {format_bytes(free_bytes())} is free. Free some memory"
    elif needed > (budget := budget_bytes(max_bytes)):
        limit = "half of the free memory" if max_bytes is None else "max_bytes"
        reason = f"{limit} is {format_bytes(budget)}. Raise max_bytes"
        error = OverBudgetError if max_bytes is None else MaxBytesError
    else:
        return
    raise error(f"{what} needs {format_bytes(needed)}, but {reason}, or {instead}.")
