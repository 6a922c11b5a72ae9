"""erf, GELU, tanh and SiLU: `SmoothStep._expectations`, compiled."""

import math

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._kernels.fused.duals.dual import ROUNDING, Dual
from tangentkit._kernels.fused.duals.elementary import arctan_of_ratio
from tangentkit._kernels.fused.jit import compiled, inlined, use_widest_vectors

_CHUNK = 256
# Beyond this a product of two variances overflows.
_MAX_VARIANCE = 1e150


class MixtureDual(Dual):
    def transform(
        self, q_left: Array, q_right: Array, covariance: Array, tangent: Array | None
    ) -> None:
        slopes = np.empty(0) if tangent is None else tangent
        noises, weights = map(np.array, zip(*self.activation._mixture, strict=True))
        _mix(noises, weights, self.activation._gated, q_left, q_right, covariance, slopes)


class ErfDual(Dual):
    """A mixture of one step, which needs no sums and so takes a single pass."""

    def transform(
        self, q_left: Array, q_right: Array, covariance: Array, tangent: Array | None
    ) -> None:
        _erf(q_left, q_right, covariance, tangent)


@inlined
def _noisy_root(a: float, b: float, q: float, r: float, c: float) -> float:
    """Return the root of the pair's determinant once `a` and `b` are added to its variances."""
    product = q * r
    determinant = product - c * c
    determinant = determinant if determinant > 2 * ROUNDING * product else 0.0
    return math.sqrt(determinant + (a * r + b * q + a * b))


@compiled
def _erf(q: Array, r: Array, c: Array, tangent: Array | None) -> None:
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
    use_widest_vectors()
    values, slopes = np.zeros(_CHUNK), np.zeros(_CHUNK)
    for start in range(0, len(covariance), _CHUNK):
        stop = start + _CHUNK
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
