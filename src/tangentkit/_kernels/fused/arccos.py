"""What a ReLU does to the angle θ between two inputs, through a polynomial that vectorises.

All is a function of t = 1 − cos θ on [0, 1], which keeps its digits where cos θ has lost them.
"""

import math

from tangentkit._kernels.fused.jit import inlined

# The Chebyshev interpolant of (θ / sin θ − 1) / (π t) in t − ½, highest power first.
_EXCESS = (
    2.829662939738705e-05,
    4.3470642538795555e-05,
    3.14914693270895e-05,
    4.863998288593866e-05,
    9.405133721474351e-05,
    0.00014555212491032911,
    0.00022019711373174648,
    0.00034239959575572146,
    0.0005348873302233934,
    0.000836739269075125,
    0.001313860810983477,
    0.002072748706536326,
    0.003288457266947627,
    0.005254079481930814,
    0.00847100491945197,
    0.013823398548415014,
    0.02294133195366834,
    0.03904421385604954,
    0.0692649507732684,
    0.13318058655191964,
)
# The same to 3e-12, for convolutions, which need it for every pair of pixels.
_SHORT_EXCESS = (
    0.000322643515050444,
    0.0005008368308315506,
    0.0004971111059528521,
    0.0007783296351537525,
    0.0013205228289108102,
    0.0020830484178215227,
    0.003287863154930854,
    0.005253161019848231,
    0.008471029944659609,
    0.013823437234557368,
    0.0229413315605068,
    0.0390442132482769,
    0.06926495077427242,
    0.1331805865534717,
)
_SHORT_SERIES = tuple(math.pi * coefficient for coefficient in _SHORT_EXCESS)


@inlined
def _excess(t: float, series: tuple[float, ...]) -> float:
    # Two interleaved Horner chains halve the latency.
    x = t - 0.5
    square = x * x
    odd, even = series[0], series[1]
    for k in range(2, len(series), 2):
        odd = odd * square + series[k]
        even = even * square + series[k + 1]
    return odd * x + even


@inlined
def angle_over_sine(t: float) -> float:
    """Return θ / sin θ, by the short polynomial."""
    return 1.0 + t * _excess(t, _SHORT_SERIES)


@inlined
def angle_and_closing(t: float) -> tuple[float, float]:
    """Return θ / π, and (sin θ − θ cos θ) / π, by which a ReLU layer lowers 1 − cos θ."""
    sine, excess = math.sqrt(t * (2.0 - t)), _excess(t, _EXCESS)
    ratio = 1 / math.pi + t * excess
    return sine * ratio, sine * t * (ratio - excess)
