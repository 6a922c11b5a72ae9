"""Refusing kernels and labels whose solution float64 cannot hold."""

import math

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError

# These leave room for sums over the rows, and for the inverse of an ill-conditioned matrix.
SMALLEST, LARGEST = 1e-285, 1e295
# The square of a shorter row may be lost altogether.
_SHORT_ROW = 1e-100


def require_kernel_size(size: float, smallest: float = SMALLEST) -> None:
    """`size` is an entry of the diagonal that should not be zero."""
    if size < smallest:
        raise InputError(
            f"The kernel underflows: its diagonal falls to {size:.3g}, so its inverse overflows. "
            "Scale up X, any sample_weight, or the network: its weight_std or output_scale "
            "(--kappa in the commands). A deep ReLU stack keeps its scale with weight_std=2**0.5."
        )
    if size > LARGEST:
        raise InputError(
            f"The kernel overflows: its diagonal, with any alpha, reaches {size:.3g}, which is too "
            "large to sum. Scale the data or the network down."
        )


def require_diagonal(diagonal: Array, X: Array, *, each_row: bool) -> None:
    """Check an architecture's kernel as a whole or, if no ridge will cover them, its short rows."""
    zero = np.flatnonzero(diagonal == 0)
    lengths = np.array([np.abs(X[row], dtype=float).max(initial=0) for row in zero])
    if diagonal.any() or lengths.any():
        require_kernel_size(diagonal.max())
    if each_row:
        lost = ((lengths > 0) & (lengths < _SHORT_ROW)).any()
        require_kernel_size(0.0 if lost else diagonal.min(where=diagonal > 0, initial=1))


def require_label_size(labels: Array, sizes: Array, power: int = 1) -> None:
    """Check labels to this `power`, over each of the kernel's `sizes` that is not zero."""
    largest, sizes = float(np.abs(labels).max(initial=0)), sizes[sizes > 0]
    if not (largest and len(sizes)):
        return
    if power == 2 and largest < 1e-150:
        raise InputError(f"y reaches only {largest:.3g}, too small to square. Rescale it.")
    for size in (sizes.min(), sizes.max()):
        exponent = power * math.log10(largest) - math.log10(size)
        if not -300 <= exponent <= 300:
            raise InputError(
                f"y reaches {largest:.3g} and the kernel's diagonal {size:.3g}, so the solution "
                f"{'overflows' if exponent > 0 else 'underflows'}. Bring the scales of y, X and "
                "the network nearer to 1."
            )
