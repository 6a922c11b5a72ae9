"""A user's own function: `Elementwise._expectations`, with the series summed by compiled code."""

import numpy as np

from tangentkit._base.arrays import Array, spans
from tangentkit._kernels.fused.duals.dual import Dual
from tangentkit._kernels.fused.jit import compiled
from tangentkit._layers.hermite import Integrand, hermite_coefficients

_CHUNK = 4096


class SeriesDual(Dual):
    def transform(
        self, q_left: Array, q_right: Array, covariance: Array, tangent: Array | None
    ) -> None:
        value, slope = (Integrand(self.activation, slope) for slope in (False, True))
        for part in spans(len(covariance), _CHUNK):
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
