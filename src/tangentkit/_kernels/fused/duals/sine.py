"""The sine."""

import math

from tangentkit._base.arrays import Array
from tangentkit._kernels.fused.duals.dual import ROUNDING, Dual
from tangentkit._kernels.fused.duals.elementary import decay
from tangentkit._kernels.fused.jit import compiled, use_widest_vectors


class SineDual(Dual):
    """exp(−(q + q′) / 2) times sinh c, or cosh c for the slopes, arranged not to overflow."""

    def transform(
        self, q_left: Array, q_right: Array, covariance: Array, tangent: Array | None
    ) -> None:
        _sine(q_left, q_right, covariance, tangent)


@compiled
def _sine(q_left: Array, q_right: Array, covariance: Array, tangent: Array | None) -> None:
    use_widest_vectors()
    for k in range(len(covariance)):
        mean, size = q_left[k] / 2 + q_right[k] / 2, abs(covariance[k])
        envelope = decay(mean - size if mean - size > ROUNDING * mean else 0.0)[0] / 2
        remaining, lost = decay(2 * size)
        covariance[k] = math.copysign(envelope * lost, covariance[k])
        if tangent is not None:
            tangent[k] *= envelope * (1.0 + remaining)
