"""The kernels of infinitely wide dense ReLU networks."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._kernels import blocks
from tangentkit._kernels.analytic import AnalyticKernel
from tangentkit._kernels.blocks import Prepared
from tangentkit._kernels.fused.angles import signed_one_minus_cos, split_rows
from tangentkit._kernels.fused.relu_recursion import build_table, carry_norms, look_up, recurse
from tangentkit._layers.activations import Relu
from tangentkit._layers.dense import Affine, affine_layers
from tangentkit._layers.pooling import Flatten

# Rows that were scaled to one length still differ by up to this many units of rounding.
_ROUNDINGS = 8
# A smaller tile is quicker to work out than a table.
_MIN_TABULATED = 2**15


class ReluKernel(AnalyticKernel):
    """Dense layers with a ReLU between each two.

    Layer l maps a row's norm a to hypot(gains[l] · a, biases[l]), and contributes its covariance to
    the kernel if `trainable[l]`. Prepared rows hold their directions (two arrays), their norms at
    the output and, with later biases, their mix and their norms after the first layer.
    """

    @property
    def _applies(self) -> bool:
        dense = self._dense
        chain = [each for layer in dense for each in (layer, Relu())][:-1]
        if len(dense) < 2 or chain != [each for each in self.layers if each != Flatten()]:
            return False
        rescaled = any(layer._trainable and layer._init_std != 1 for layer in dense)
        if self.tangent and rescaled and not self._first_layer_only:
            return False
        # The first bias is divided by the first gain.
        return all(self._gains) and math.isfinite(self._biases[0] / self._gains[0] * 1e10)

    @cached_property
    def _dense(self) -> list[Affine]:
        return affine_layers(self.layers)

    @cached_property
    def _biases(self) -> tuple[float, ...]:
        return tuple(layer.bias_std for layer in self._dense)

    @cached_property
    def _trainable(self) -> tuple[float, ...]:
        """1 or 0 for each layer. The NNGP is the NTK of a network that trains only its readout."""
        if self.tangent:
            return tuple(float(layer._trainable) for layer in self._dense)
        return (0.0,) * (len(self._dense) - 1) + (1.0,)

    @cached_property
    def _gains(self) -> tuple[float, ...]:
        first, *later = self._dense
        # A ReLU keeps half of its input's mean square.
        return (
            first.weight_std * (1.0 if self._first_layer_only else first._init_std),
            *(layer.weight_std * layer._init_std / math.sqrt(2) for layer in later),
        )

    @property
    def _first_layer_only(self) -> bool:
        """Whether it is the first layer's NTK alone, which ignores the size of its weights."""
        return not any(self._trainable[1:]) and not any(self._biases)

    def _prepare(self, X: Array, dtype: np.dtype[Any]) -> Prepared:
        rows = X.reshape(len(X), math.prod(X.shape[1:]))
        gains = np.array(self._gains)
        if self._dense[0]._divided:
            gains[0] /= math.sqrt(rows.shape[1])
        if self._biases[0]:  # The first bias acts as one more feature.
            rows = np.hstack([rows, np.full((len(X), 1), self._biases[0] / gains[0])])
        directions, norms = split_rows(rows, dtype)
        if self._only_scales:
            with np.errstate(over="ignore", invalid="ignore"):  # The diagonal's check reports it.
                return *directions, norms * math.prod(gains)
        with np.errstate(over="ignore"):
            norms = gains[0] * norms
        return *directions, *self._carry(norms), norms

    def _carry(self, first_norms: Array) -> tuple[Array, Array]:
        return carry_norms(first_norms, np.array(self._gains), np.array(self._biases))

    def _block(self, left: Prepared, right: Prepared, dtype: np.dtype[Any]) -> Array:
        tile = signed_one_minus_cos(left[:2], right[:2])
        if self._only_scales:
            look_up(tile, build_table(self._trainable), left[2], right[2])
        elif tile.size >= _MIN_TABULATED and (norm := _common_norm(left[4], right[4], tile.dtype)):
            mix = tuple(self._carry(np.array([norm]))[1].ravel().tolist())
            look_up(tile, build_table(self._trainable, mix), left[2], right[2])
        else:
            right_mix = np.ascontiguousarray(right[3].transpose(1, 2, 0))
            recurse(tile, np.array(self._trainable), left[3], right_mix, left[2], right[2])
        return tile

    def _diagonal(self, prepared: Prepared) -> Array:
        if self._only_scales:
            return sum(self._trainable) * prepared[2] ** 2
        # How much of each layer's variance reaches the output, from the top down.
        reach = np.cumprod(prepared[3][:, ::-1, 0] ** 2, axis=1)
        return (self._trainable[-1] + reach @ self._trainable[-2::-1]) * prepared[2] ** 2

    def _tiling(self, X: Array) -> blocks.Tiling:
        # With long rows the matrix product is most of the work, and runs faster on larger tiles.
        return blocks.Tiling(blocks.TILE_SIZE * (2 if math.prod(X.shape[1:]) >= 256 else 1))

    @property
    def _only_scales(self) -> bool:
        """Whether a row's norm only scales the kernel, which is then a function of the angle."""
        return not any(self._biases[1:])


def _common_norm(left: Array, right: Array, dtype: np.dtype[Any]) -> float | None:
    """Return the norm of all the rows, if they have the same one but for rounding."""
    norms, unit = np.concatenate([left, right]), float(np.finfo(dtype).eps)
    if not float(norms.max()) < float(norms.min()) * (1 + _ROUNDINGS * unit):
        return None
    # The median is nearly always the same in every tile, so they share one table.
    fraction, exponent = math.frexp(np.sort(norms)[len(norms) // 2])
    return math.ldexp(fraction - fraction % unit, exponent)
