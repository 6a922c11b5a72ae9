"""The weights of one affine map, and how they are drawn."""

from dataclasses import dataclass

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.namespace import AnyArray, namespace


@dataclass(frozen=True, eq=False)
class Weights:
    """x ↦ weight_scale · matrix x + bias_scale · bias.

    A convolution's matrix reshapes to (channels out, *window, channels in).
    """

    matrix: Array
    bias: Array
    weight_scale: float
    bias_scale: float
    trainable: bool

    def __call__(self, inputs: AnyArray) -> AnyArray:
        outputs = inputs @ self.matrix.T
        outputs *= self.weight_scale
        if self.bias_scale:
            outputs += self.bias_scale * self.bias
        return outputs

    def features(self, inputs: AnyArray) -> AnyArray:
        """Return what the matrix is multiplied by, with the bias's scale as one more input."""
        features = self.weight_scale * inputs
        if not self.bias_scale:
            return features
        xp = namespace(inputs)
        return xp.concat([features, xp.full_like(features[..., :1], self.bias_scale)], axis=-1)


@dataclass(frozen=True, kw_only=True)
class WeightSpec:
    fan_in: int
    fan_out: int
    positions: int  # How many places in one sample share the weights.
    weight_scale: float
    bias_scale: float
    trainable: bool = True
    # The matrix starts as ±1 if `signs`, and otherwise as N(0, init_std²).
    signs: bool = False
    init_std: float = 1.0
    bias_init_std: float = 1.0

    def draw(self, rng: np.random.Generator) -> Weights:
        shape = self.fan_out, self.fan_in
        matrix = rng.choice([-1.0, 1.0], shape) if self.signs else rng.standard_normal(shape)
        matrix *= self.init_std
        bias = rng.standard_normal(self.fan_out) if self.bias_scale else np.zeros(self.fan_out)
        return Weights(
            matrix, self.bias_init_std * bias, self.weight_scale, self.bias_scale, self.trainable
        )
