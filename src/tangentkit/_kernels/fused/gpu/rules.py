"""The layers' rules for a Gaussian pair, which both loops share.

A pair has the covariance c, the deviations a and b, and t = 1 − |cos θ|. A Python float keeps all
its digits only as an operand of a tensor: Triton rounds one that is assigned to float32.
"""

import math

import numpy as np
import triton
import triton.language as tl
from numpy.polynomial import Chebyshev, Polynomial
from triton.language import constexpr, tensor

from tangentkit._layers.norm import VARIANCE_FLOOR


def _series(degree: int) -> constexpr:
    """Interpolate θ / sin θ in t − ½, lowest power first. The interpreter has no arcsine."""
    domain = -0.5, 0.5
    fit = Chebyshev.interpolate(lambda x: 1 / np.sinc(np.arccos(0.5 - x) / np.pi), degree, domain)
    return constexpr(tuple(fit.convert(kind=Polynomial).coef.tolist()))


_DEGREES = constexpr((8, 19))
_SINGLE, _DOUBLE = map(_series, _DEGREES.value)
_PI, _FLOOR = constexpr(math.pi), constexpr(VARIANCE_FLOOR)


@triton.jit
def _angle_over_sine(t: tensor) -> tensor:
    SERIES: constexpr = _DOUBLE if t.dtype == tl.float64 else _SINGLE
    DEGREE: constexpr = _DEGREES[1] if t.dtype == tl.float64 else _DEGREES[0]
    x = t - 0.5
    total = x * SERIES[DEGREE] + SERIES[DEGREE - 1]
    for k in tl.static_range(2, DEGREE + 1):
        total = total * x + SERIES[DEGREE - k]
    return total


@triton.jit
def one_minus_cos(c: tensor, a: tensor, b: tensor) -> tensor:
    """Within 16 roundings of 0 it is 0, as a square root would magnify the error."""
    # A division takes three times the instructions.
    tiny = tl.full((), 2.0**-1022 if c.dtype == tl.float64 else 2.0**-126, c.dtype)
    inverse_root = tl.rsqrt(tl.maximum(a * b, tiny))
    t = (a * b - tl.abs(c)) * inverse_root * inverse_root
    return tl.where(t < (2.0**-48 if t.dtype == tl.float64 else 2.0**-19), 0.0, t)


@triton.jit
def expectations(
    c: tensor, t: tensor, a: tensor, b: tensor, numbers: tl.tuple, NAME: constexpr
) -> tl.tuple:
    """Return the new covariance, the factor on the NTK, and the new t if it has an exact form."""
    if NAME == "rectify":
        mean_square, slope, kink = numbers[0], numbers[1], numbers[2]
        sine = tl.sqrt(t * (2 - t)) * (kink * (1 / _PI))
        angle = sine * _angle_over_sine(t)
        bend = sine - angle * (1 - t)
        values = tl.where(c < 0, slope, mean_square) * c + bend * (a * b)
        slopes = tl.where(c < 0, slope + angle, mean_square - angle)
        parallel = tl.where(c < 0, -slope, mean_square)
        change = parallel * t - bend
        t = tl.minimum((mean_square - parallel) + change, (mean_square + parallel) - change)
        t = tl.maximum(t, tl.zeros_like(t)) * (1 / mean_square)
    elif NAME == "normalise":
        # An infinite variance must give NaN, and not zeros that hide it.
        slopes = (1 / tl.sqrt(a * a + _FLOOR) + 0 * a) * (1 / tl.sqrt(b * b + _FLOOR) + 0 * b)
        values = c * slopes
    else:
        NOISE: constexpr = 0.5 if NAME == "erf" else 1.0
        q, r = a * a, b * b
        root = tl.sqrt(q * r * (t * (2 - t)) + NOISE * (q + r + NOISE))
        inverse = 1 / tl.sqrt(q + NOISE) * (1 / tl.sqrt(r + NOISE))
        angle = c * inverse * _angle_over_sine(1 - root * inverse)
        if NAME == "erf":
            values, slopes = angle * (2 / _PI), (2 / _PI) / root
        else:
            angle, tangent, noise = angle + _PI / 2, c / root, inverse * inverse
            values = (c * (angle + noise * tangent) + q * r * noise * root) * (0.5 / _PI)
            slopes = (angle + tangent * noise * (q + r + 3 + tangent * tangent)) * (0.5 / _PI)
    return values, slopes, t
