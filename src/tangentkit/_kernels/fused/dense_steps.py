"""What each dense step does to the covariances and tangent kernels of some pairs of rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._kernels.fused.duals import Dual, dual_of
from tangentkit._kernels.fused.jit import compiled
from tangentkit._layers.activations import Activation
from tangentkit._layers.combinators import Residual
from tangentkit._layers.dense import Affine
from tangentkit._layers.norm import VARIANCE_FLOOR, LayerNorm
from tangentkit._layers.pooling import Flatten
from tangentkit._layers.stack import Stack

# A stack with each activation replaced by its dual, and each Residual by its branch.
Program: TypeAlias = tuple["Affine | LayerNorm | Dual | Program", ...]
# Given the pairs' covariances, returns the variances of their left and right rows.
Variances: TypeAlias = Callable[[Array], tuple[Array, Array]]


@dataclass
class Strip:
    covariance: Array
    tangent: Array | None

    @staticmethod
    def start(products: Array, tangent: bool) -> Strip:
        return Strip(products, np.zeros(len(products)) if tangent else None)


def compile_steps(layers: Stack) -> Program:
    program: list[Affine | LayerNorm | Dual | Program] = []
    for layer in layers:
        if isinstance(layer, Activation):
            program.append(dual_of(layer))
        elif isinstance(layer, Residual):
            program.append(compile_steps(layer.layers))
        elif not isinstance(layer, Flatten):  # The rows are flat already.
            assert isinstance(layer, Affine | LayerNorm)
            program.append(layer)
    return tuple(program)


def run(program: Program, strip: Strip, variances: Variances) -> Array:
    """Take the strip through the program in place, and return its kernel."""
    covariance, tangent = strip.covariance, strip.tangent
    for step in program:
        if isinstance(step, Affine):
            scales = step.weight_std, step._init_std, step.bias_std, step._trainable
            weight, init_std, bias, trainable = map(float, scales)
            _affine(weight, init_std, bias, trainable, covariance, tangent)
        elif isinstance(step, Dual):
            step.transform(*variances(covariance), covariance, tangent)
        elif isinstance(step, LayerNorm):
            left, right = variances(covariance)
            scale = np.sqrt(left + VARIANCE_FLOOR) * np.sqrt(right + VARIANCE_FLOOR)
            covariance /= scale
            if tangent is not None:
                tangent /= scale
        else:
            branch = Strip(covariance.copy(), None if tangent is None else tangent.copy())
            kernel = run(step, branch, variances)
            covariance += branch.covariance
            if tangent is not None:
                tangent += kernel
    return covariance if tangent is None else tangent


@compiled
def _affine(
    weight: float,
    init_std: float,
    bias: float,
    trainable: float,
    covariance: Array,
    tangent: Array | None,
) -> None:
    gain, carried, offset = weight * weight, (weight * init_std) ** 2, bias * bias
    for k in range(len(covariance)):
        if tangent is not None:
            tangent[k] = carried * tangent[k] + trainable * (gain * covariance[k] + offset)
        covariance[k] = carried * covariance[k] + offset
