"""Refusing an analysis whose answer float64 would lose."""

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._base.samples import AnySamples, arrays_of
from tangentkit._kernels.magnitudes import SMALLEST, require_diagonal, require_kernel_size
from tangentkit._linalg.rounding import DOUBLE, SINGLE, is_graded
from tangentkit._models.network import Network

# Below this, the terms of a kernel in float32 are subnormal.
MIN_FLOAT32 = 1e-32
# How much of its residual a direction may lose or keep through a rounding of λ_max.
_NEGLIGIBLE = 1e-5


def require_kernel_range(diagonal: Array, X: AnySamples, network: Network | None) -> None:
    """Refuse a kernel that has lost its digits, or whose sums or inverse would overflow."""
    values, *_ = arrays_of(X).values()
    if network is None:
        require_diagonal(diagonal, values, each_row=True)
    # A real network's units may be dead or saturated, for some rows or for all.
    elif diagonal.any() or 0 < max(values.max(), -float(values.min())) < MIN_FLOAT32**0.5:
        require_kernel_size(diagonal.max(), SMALLEST if network._epsilon < SINGLE else MIN_FLOAT32)


def require_resolved(diagonal: Array, time: float) -> None:
    """Refuse training for so long that the usual eigensolvers' errors would show."""
    if is_graded(diagonal) and time > (latest := _NEGLIGIBLE / DOUBLE / diagonal.sum()):
        raise InputError(
            f"The rows differ too much in length: the kernel's diagonal runs from "
            f"{diagonal[diagonal > 0].min():.3g} to {diagonal.max():.3g}, so rounding hides what "
            f"happens after a time (learning rate × steps) of {latest:.3g}. Scale the rows alike, "
            "or analyse at most 1,000 of them with their whole matrix."
        )
