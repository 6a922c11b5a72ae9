"""Elementary functions as polynomials, which vectorise where calls to the C library do not."""

import math

import numpy as np

from tangentkit._kernels.fused.jit import inlined

_TAN_PI_8 = math.tan(math.pi / 8)
# The Chebyshev interpolant of (arctan(t) / t − 1) / t² in t² up to tan(π/8), highest power first.
_ARCTAN = (
    -0.01917688711906226,
    0.03923165829558719,
    -0.0508544973794026,
    0.0585814891280221,
    -0.06664511447381948,
    0.07692183190826087,
    -0.09090904578123903,
    0.11111111015256361,
    -0.14285714284666542,
    0.1999999999999552,
    -0.3333333333333333,
)
_EXPM1 = tuple(1 / math.factorial(k) for k in range(13, 0, -1))
_LOG_2 = math.log(2)
_LOWEST_EXPONENT = -708.0


@inlined
def arctan_of_ratio(y: float, x: float) -> float:
    """Return arctan(y / x) for a positive x."""
    small, large = min(abs(y), x), max(abs(y), x)
    turned = small > _TAN_PI_8 * large
    t = (small - large if turned else small) / (small + large if turned else large)
    square = t * t
    fourth = square * square
    # Two interleaved Horner chains halve the latency.
    even, odd = _ARCTAN[0], 0.0
    for k in range(1, len(_ARCTAN), 2):
        odd = odd * fourth + _ARCTAN[k]
        even = even * fourth + _ARCTAN[k + 1]
    angle = t + t * square * (odd * square + even) + (math.pi / 4 if turned else 0.0)
    return math.copysign(math.pi / 2 - angle if abs(y) > x else angle, y)


@inlined
def decay(x: float) -> tuple[float, float]:
    """Return exp(−x) and 1 − exp(−x) for x ≥ 0."""
    exponent = max(-x, _LOWEST_EXPONENT)
    doublings = np.floor(exponent * (1 / _LOG_2) + 0.5)
    rest = exponent - doublings * _LOG_2
    series = 0.0
    for k in range(len(_EXPM1)):
        series = (series + _EXPM1[k]) * rest
    # Adding 2⁵² leaves an integer in a float's lowest bits, from where it moves to the exponent.
    power = np.int64(np.float64(doublings + (2.0**52 + 1023)).view(np.int64) << 52).view(np.float64)
    scale = float(power) if -x > _LOWEST_EXPONENT else 0.0
    return scale + scale * series, (1.0 - scale) - scale * series
