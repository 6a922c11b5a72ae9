"""ReLU, leaky ReLU and the absolute value."""

import math

from tangentkit._base.arrays import Array
from tangentkit._kernels.fused.arccos import angle_and_closing
from tangentkit._kernels.fused.duals.dual import ROUNDING, Dual
from tangentkit._kernels.fused.jit import compiled, use_widest_vectors


class RectifierDual(Dual):
    def transform(
        self, q_left: Array, q_right: Array, covariance: Array, tangent: Array | None
    ) -> None:
        layer = self.activation
        _rectify(layer._mean_square, layer._kink, q_left, q_right, covariance, tangent)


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
        angle, closing = angle_and_closing(one_minus_cos if one_minus_cos > ROUNDING else 0.0)
        # An obtuse angle mirrors the acute one.
        linear = mean_square if product >= 0 else mean_square - kink
        covariance[k] = linear * product + kink * closing * scale
        if tangent is not None:
            tangent[k] *= linear + (-kink if product >= 0 else kink) * angle
