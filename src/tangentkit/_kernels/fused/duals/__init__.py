"""Each known activation's Gaussian expectations, compiled."""

from collections.abc import Callable
from typing import Any

from tangentkit._kernels.fused.duals.dual import Dual
from tangentkit._kernels.fused.duals.mixtures import ErfDual, MixtureDual
from tangentkit._kernels.fused.duals.rectifier import RectifierDual
from tangentkit._kernels.fused.duals.series import SeriesDual
from tangentkit._kernels.fused.duals.sine import SineDual
from tangentkit._layers import activations
from tangentkit._layers.elementwise import Elementwise

__all__ = ["DUALS", "Dual", "dual_of"]

DUALS: dict[type, Callable[[Any], Dual]] = {
    activations.Relu: RectifierDual,
    activations.LeakyRelu: RectifierDual,
    activations.Abs: RectifierDual,
    activations.Erf: ErfDual,
    activations.Gelu: MixtureDual,
    activations.Tanh: MixtureDual,
    activations.Silu: MixtureDual,
    activations.Sin: SineDual,
    Elementwise: SeriesDual,
}


def dual_of(activation: activations.Activation) -> Dual:
    return DUALS[type(activation)](activation)
