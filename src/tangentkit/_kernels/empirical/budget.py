"""Sharing a memory budget between passes, kept gradients and products."""

from bisect import bisect_left
from dataclasses import dataclass

from tangentkit._base.arrays import spans
from tangentkit._base.memory import format_bytes
from tangentkit._base.namespace import is_on_cpu
from tangentkit._kernels.empirical.gradients import Gradients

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


def allot(gradients: Gradients, budget: float, kept_rows: int, kept_tangents: int = 0) -> Allotment:
    """Take as many outputs at once as leave room to keep the rows and parameter-sized tangents."""
    fixed = gradients.fixed_bytes()
    pair = 3 * gradients.prototype.itemsize * gradients.max_positions() ** 2
    room = _USABLE_FRACTION * budget - fixed

    def passing(k: int) -> int:
        return gradients.working_bytes(k) + pair * k * k

    def keeping(k: int, rows: int) -> int:
        return rows * gradients.kept_bytes(k) + kept_tangents * k * gradients.parameter_bytes()

    if (least := passing(1) + keeping(1, 1)) > room:
        raise MemoryError(
            f"The budget is {format_bytes(budget)}, but the gradients of one row need "
            f"{format_bytes(1.01 * (least + fixed) / _USABLE_FRACTION)}. Raise max_bytes, or "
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
