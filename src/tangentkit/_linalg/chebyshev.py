"""A function of a matrix applied to vectors, as a polynomial, which needs no basis to be kept."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.fft import dct

from tangentkit._base.arrays import Array, column_units
from tangentkit._base.progress import estimated_task
from tangentkit._linalg.conjugate_gradients import Map

MAX_DEGREE = 8192
# Of the function's largest value. Much less is only the rounding of its samples.
_TOLERANCE = 1e-13


@dataclass(frozen=True)
class Series:
    """A Chebyshev series that is within `error` of a function on [0, `top`]."""

    coefficients: Array
    top: float
    error: float
    largest_value: float

    def apply(self, multiply: Map, vectors: Array) -> Array:
        """Return p(H) `vectors`, for (n, k) columns."""
        units = column_units(vectors)  # Their products with H must stay in range.
        previous, current = np.zeros(vectors.shape), vectors / units
        total = self.coefficients[0] * current
        with estimated_task("Training", len(self.coefficients) - 1) as advance:
            for order, coefficient in enumerate(self.coefficients[1:]):
                shifted = multiply(current) * (2 / self.top) - current
                previous, current = current, (2 if order else 1) * shifted - previous
                total += coefficient * current
                advance(1)
        return np.asarray(total * units)


def approximate(function: Callable[[Array], Array], top: float) -> Series | None:
    """Return None if the function is too sharp for a polynomial of `MAX_DEGREE`."""
    intervals = 2 * MAX_DEGREE
    # These points include both ends, so a spike at zero cannot be missed.
    samples = function(top * np.sin(np.linspace(np.pi / 2, 0, intervals + 1)) ** 2)
    coefficients = dct(samples, type=1) / intervals
    coefficients[0] /= 2
    largest = float(np.abs(samples).max())
    floor = _TOLERANCE * largest
    length = 1 + np.flatnonzero(np.abs(coefficients) > floor).max(initial=0)
    if length > MAX_DEGREE:
        return None
    error = np.abs(coefficients[length:]).sum() + floor
    return Series(coefficients[:length].copy(), top, float(error), largest)
