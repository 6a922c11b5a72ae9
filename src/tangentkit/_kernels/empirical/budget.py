"""Sharing a memory budget between passes, kept gradients and products."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from tangentkit._base.arrays import spans
from tangentkit._base.errors import ShortOfMemoryError
from tangentkit._base.memory import format_bytes
from tangentkit._base.namespace import is_on_cpu
from tangentkit._device.choice import device_of
from tangentkit._kernels.empirical.gradients import Gradients, Result

# Larger passes and tiles are no faster on a CPU: they only fall out of its cache.
_CPU_PASS_BYTES, _CPU_TILE_BYTES = 2**27, 2**25
# But a large model reads all its weights in each pass, which a few rows do not repay.
_CPU_PASS_ROWS, _MAX_CPU_PASS_BYTES = 32, 2**29
# The allocator holds on to some of what has been freed.
_USABLE_FRACTION = 0.85


@dataclass(frozen=True)
class Allotment:
    output_groups: list[slice]
    pass_rows: int
    tile_bytes: int
    # What is left for keeping, and what one row's gradients take of it.
    spare_bytes: int
    row_bytes: int


def retried(
    work: Callable[[Gradients, float], Result], budget: float, kept_tangents: int = 0
) -> Callable[[Gradients], Result]:
    """Return a job that does `work`, halving its budget while the device runs out of memory."""

    def job(gradients: Gradients) -> Result:
        device, allowed = device_of(gradients.prototype), budget
        while True:
            with suppress(*device.memory_errors):
                return work(gradients, allowed)
            if allowed <= (least := _least_budget(gradients, kept_tangents)):
                break
            allowed = max(allowed / 2, least)
        raise ShortOfMemoryError(
            f"Device {device.name} ran out of memory, even for the gradients of one row at a "
            f"time. They need about {format_bytes(least)}, and "
            f"{format_bytes(device.free_bytes())} is free.",
            "Free some memory, or use smaller samples, fewer trainable parameters or the CPU.",
        )

    return job


def allot(gradients: Gradients, budget: float, kept_rows: int, kept_tangents: int = 0) -> Allotment:
    """Take as many outputs at once as leave room to keep the rows and parameter-sized tangents."""
    room = _USABLE_FRACTION * budget - gradients.fixed_bytes()
    passing, keeping = partial(_passing, gradients), partial(_keeping, gradients, kept_tangents)
    if passing(1) + keeping(1, 1) > room:
        raise MemoryError(
            f"The budget is {format_bytes(budget)}, but the gradients of one row need "
            f"{format_bytes(_least_budget(gradients, kept_tangents))}. Raise max_bytes, or "
            "freeze some parameters."
        )

    def too_many(k: int) -> bool:
        return passing(k) > room / 4 or keeping(k, max(kept_rows, 1)) > room * 5 / 8

    k = max(bisect_left(range(1, gradients.n_outputs + 1), True, key=too_many), 1)
    groups = spans(gradients.n_outputs, k)
    k = max(group.stop - group.start for group in groups)
    extra = room - passing(k) - keeping(k, 1)
    for_passes, for_tiles = extra / 4, extra / 16
    if is_on_cpu(gradients.prototype):
        wanted = max(_CPU_PASS_BYTES, _CPU_PASS_ROWS * gradients.working_bytes(k))
        for_passes = min(for_passes, wanted, _MAX_CPU_PASS_BYTES)
        for_tiles = min(for_tiles, _CPU_TILE_BYTES)
    rows = 1 + int(for_passes // gradients.working_bytes(k))
    spare = extra - for_passes - for_tiles + keeping(k, 1)
    return Allotment(groups, rows, int(for_tiles), int(spare), gradients.kept_bytes(k))


def _passing(gradients: Gradients, k: int) -> int:
    pair = 3 * gradients.prototype.itemsize * gradients.max_positions() ** 2
    return gradients.working_bytes(k) + pair * k * k


def _keeping(gradients: Gradients, tangents: int, k: int, rows: int) -> int:
    return rows * gradients.kept_bytes(k) + tangents * k * gradients.parameter_bytes()


def _least_budget(gradients: Gradients, tangents: int) -> float:
    """Return what one output of one row takes, and a little for the rounding in a message."""
    least = gradients.fixed_bytes() + _passing(gradients, 1) + _keeping(gradients, tangents, 1, 1)
    return 1.01 * least / _USABLE_FRACTION
