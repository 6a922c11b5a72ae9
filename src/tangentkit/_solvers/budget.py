"""Keeping kernel matrices within `max_bytes`."""

import math

from tangentkit._base.errors import MaxBytesError, OverBudgetError
from tangentkit._base.memory import format_bytes
from tangentkit._device.host import HOST, Device


def budget_bytes(max_bytes: float | None, device: Device = HOST) -> float:
    return device.free_bytes() / 2 if max_bytes is None else max_bytes


def usable_bytes(max_bytes: float | None, device: Device) -> float:
    """Return the budget, or nearly all that is free if that is less."""
    return min(budget_bytes(max_bytes, device), 0.95 * device.free_bytes())


def max_square_side(entry_bytes: int, max_bytes: float | None, device: Device) -> int:
    """Return the side of the largest square matrix that fits."""
    return math.isqrt(int(usable_bytes(max_bytes, device)) // entry_bytes)


def require_matrix(n: int, entry_bytes: int, max_bytes: float | None, device: Device) -> None:
    what = f"An exact fit to {n:,} distinct rows"
    require_budget(entry_bytes * n * n, what, max_bytes, device, 'use solver="cg" or fewer rows')


def require_budget(
    needed: float, what: str, max_bytes: float | None, device: Device, instead: str
) -> None:
    error, where = OverBudgetError, "" if device.is_host else f" on device {device.name}"
    if not device.fits(needed):
        reason = f"only {format_bytes(device.free_bytes())} is free{where}. Free some memory"
    elif needed > (budget := budget_bytes(max_bytes, device)):
        limit = f"half of the free memory{where}" if max_bytes is None else "max_bytes"
        reason = f"{limit} is {format_bytes(budget)}. Raise max_bytes"
        error = OverBudgetError if max_bytes is None else MaxBytesError
    else:
        return
    raise error(f"{what} needs {format_bytes(needed)}, but {reason}, or {instead}.")
