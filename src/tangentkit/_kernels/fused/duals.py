"""Each known activation's expectations over a centred Gaussian pair (u, v), compiled.

Elementary functions are polynomials here, which vectorise where calls to the C library do not.
"""

import math

import numpy as np

from tangentkit._base.arrays import Array, spans
from tangentkit._kernels.fused.arccos import angle_and_closing
from tangentkit._kernels.fused.jit import compiled, inlined, use_widest_vectors
from tangentkit._layers.activations import (
    Abs,
    Activation,
    Erf,
    Gelu,
    LeakyRelu,
    Rectifier,
    Relu,
    Silu,
    Sin,
    SmoothStep,
    Tanh,
)
from tangentkit._layers.elementwise import Elementwise
from tangentkit._layers.hermite import Integrand, hermite_coefficients

ACTIVATIONS = {Relu, LeakyRelu, Abs, Erf, Gelu, Tanh, Silu, Sin, Elementwise}
# A correlation this close to ±1 is ±1 but for rounding, which a square root would magnify.
_ROUNDING = 2e-15

_MIXTURE_CHUNK = 256
# Beyond this a product of two variances overflows.
_MAX_VARIANCE = 1e150

_SERIES_CHUNK = 4096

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


def apply_dual(
    layer: Activation, q_left: Array, q_right: Array, covariance: Array, tangent: Array | None
) -> None:
    """Set `covariance` to E[σ(u) σ(v)] and multiply `tangent` by E[σ′(u) σ′(v)], in place.

    All are contiguous float64 vectors of one length. The first two are the variances.
    """
    if isinstance(layer, Rectifier):
        _rectify(layer._mean_square, layer._kink, q_left, q_right, covariance, tangent)
    elif isinstance(layer, Erf):
        _erf(q_left, q_right, covariance, tangent)
    elif isinstance(layer, SmoothStep):
        slopes = np.empty(0) if tangent is None else tangent
        noises, weights = map(np.array, zip(*layer._mixture, strict=True))
        _mix(noises, weights, layer._gated, q_left, q_right, covariance, slopes)
    elif isinstance(layer, Sin):
        _sine(q_left, q_right, covariance, tangent)
    else:
        assert isinstance(layer, Elementwise)
        _series(layer, q_left, q_right, covariance, tangent)


@compiled
def _rectify(
    mean_square: float,
    kink: float,
    q_left: Array,
    q_right: Array,
    covariance: Array,
    tangent: Array | None,
) -> None:
    use_widest_vectors()
    for k in range(len(covariance)):
        product, scale = covariance[k], math.sqrt(q_left[k]) * math.sqrt(q_right[k])
        one_minus_cos = 1.0 - abs(product) / scale if scale > 0 else 0.0
        angle, closing = angle_and_closing(one_minus_cos if one_minus_cos > _ROUNDING else 0.0)
        # An obtuse angle mirrors the acute one.
        linear = mean_square if product >= 0 else mean_square - kink
        covariance[k] = linear * product + kink * closing * scale
        if tangent is not None:
            tangent[k] *= linear + (-kink if product >= 0 else kink) * angle


@inlined
def _noisy_root(a: float, b: float, q: float, r: float, c: float) -> float:
    """Return the root of the pair's determinant once `a` and `b` are added to its variances."""
    product = q * r
    determinant = product - c * c
    determinant = determinant if determinant > 2 * _ROUNDING * product else 0.0
    return math.sqrt(determinant + (a * r + b * q + a * b))


@compiled
def _erf(q: Array, r: Array, c: Array, tangent: Array | None) -> None:
    """A mixture of one step, which needs no sums and so takes a single pass."""
    use_widest_vectors()
    for k in range(len(c)):
        root = _noisy_root(0.5, 0.5, q[k], r[k], c[k])
        value = 2 / math.pi * arctan_of_ratio(c[k], root)
        c[k] = value if q[k] + r[k] < _MAX_VARIANCE else math.inf
        if tangent is not None:
            tangent[k] *= 2 / math.pi / root


@compiled
def _mix(
    noises: Array,
    weights: Array,
    gated: bool,
    q_left: Array,
    q_right: Array,
    covariance: Array,
    tangent: Array,
) -> None:
    """GELU, tanh and SiLU: `SmoothStep._expectations`, compiled."""
    use_widest_vectors()
    values, slopes = np.zeros(_MIXTURE_CHUNK), np.zeros(_MIXTURE_CHUNK)
    for start in range(0, len(covariance), _MIXTURE_CHUNK):
        stop = start + _MIXTURE_CHUNK
        q, r, c = q_left[start:stop], q_right[start:stop], covariance[start:stop]
        for pair in range(len(noises) ** 2):
            i, j = divmod(pair, len(noises))
            a, b, weight = noises[i], noises[j], weights[i] * weights[j] / (2 * math.pi)
            if gated:
                for k in range(len(c)):
                    root = _noisy_root(a, b, q[k], r[k], c[k])
                    both_positive = math.pi / 2 + arctan_of_ratio(c[k], root)
                    ratio, inverse = c[k] / root, 1 / ((a + q[k]) * (b + r[k]))
                    signal, noise = q[k] * r[k] * inverse, a * b * inverse
                    values[k] += weight * (c[k] * (both_positive + noise * ratio) + signal * root)
                    excess = (a * r[k] + b * q[k]) * inverse + noise * (3 + ratio * ratio)
                    slopes[k] += weight * (both_positive + ratio * excess)
            else:
                for k in range(len(c)):
                    root = _noisy_root(a, b, q[k], r[k], c[k])
                    values[k] += 4 * weight * arctan_of_ratio(c[k], root)
                    slopes[k] += 4 * weight / root
        scaled = tangent[start:stop]
        for k in range(len(scaled)):
            scaled[k] *= slopes[k]
        for k in range(len(c)):
            c[k] = values[k] if q[k] + r[k] < _MAX_VARIANCE else math.inf
            values[k] = slopes[k] = 0.0


@compiled
def _sine(q_left: Array, q_right: Array, covariance: Array, tangent: Array | None) -> None:
    """exp(−(q + q′) / 2) times sinh c, or cosh c for the slopes, arranged not to overflow."""
    use_widest_vectors()
    for k in range(len(covariance)):
        mean, size = q_left[k] / 2 + q_right[k] / 2, abs(covariance[k])
        envelope = decay(mean - size if mean - size > _ROUNDING * mean else 0.0)[0] / 2
        remaining, lost = decay(2 * size)
        covariance[k] = math.copysign(envelope * lost, covariance[k])
        if tangent is not None:
            tangent[k] *= envelope * (1.0 + remaining)


def _series(
    layer: Elementwise, q_left: Array, q_right: Array, covariance: Array, tangent: Array | None
) -> None:
    """A user's own function: `Elementwise._expectations`, with the series summed compiled."""
    value, slope = (Integrand(layer, slope) for slope in (False, True))
    for part in spans(len(covariance), _SERIES_CHUNK):
        q = np.stack([q_left[part], q_right[part]])
        scale = np.sqrt(q).prod(axis=0)
        rho = np.divide(covariance[part], scale, out=np.ones_like(scale), where=scale > 0)
        variances, places = np.unique(q.ravel(), return_inverse=True)
        pairs = *places.reshape(2, -1), rho.clip(-1, 1)
        covariance[part] = _sum_series(hermite_coefficients(value, variances), *pairs)
        if tangent is not None:
            tangent[part] *= _sum_series(hermite_coefficients(slope, variances), *pairs)


@compiled
def _sum_series(coefficients: Array, left: Array, right: Array, rho: Array) -> Array:
    sums = np.empty(len(rho))
    for k in range(len(rho)):
        a, b, square = coefficients[left[k]], coefficients[right[k]], rho[k] * rho[k]
        even = odd = 0.0
        for term in range(len(a) - 2, -1, -2):
            even = even * square + a[term] * b[term]
            odd = odd * square + a[term + 1] * b[term + 1]
        sums[k] = even + rho[k] * odd
    return sums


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
