"""Normalisation."""

import operator
from dataclasses import dataclass, replace

from tangentkit._base.namespace import AnyArray, namespace
from tangentkit._layers.layer import Layer, Spec
from tangentkit._layers.state import KernelState
from tangentkit._layers.tape import Linearized, Tape

# What is added to a variance before dividing by its root.
VARIANCE_FLOOR = 1e-12


@dataclass(frozen=True)
class LayerNorm(Layer):
    """Mean 0 and variance 1 over the neurons, or over each position's channels, with no weights."""

    _saved_name = "layer-norm"

    def _output_spec(self, spec: Spec) -> Spec:
        if spec.mean == "unknown":
            spec.require_gaussian()
        return replace(spec, mean="zero")

    def _kernel(self, state: KernelState) -> KernelState:
        nngp = state.nngp.map(operator.sub, state.means()) if state.means else state.nngp
        # Scaling changes no angle.
        cross, left, right = (_std(pair.var_u) * _std(pair.var_v) for pair in nngp.pairs())
        nngp = replace(
            nngp, cross=nngp.cross / cross, left=nngp.left / left, right=nngp.right / right
        )
        return replace(state, nngp=nngp, ntk=state.ntk / cross, means=None)

    def _apply(self, x: AnyArray, tape: Tape) -> Linearized:
        xp, centred = namespace(x), _centred(x)
        std = _std(xp.mean(centred**2, axis=-1, keepdims=True))
        outputs = centred / std

        def product(vector: AnyArray) -> AnyArray:  # The Jacobian is symmetric.
            along = xp.mean(vector * outputs, axis=-1, keepdims=True)
            return (_centred(vector) - along * outputs) / std

        return Linearized(outputs, product, product)


def _std(variance: AnyArray) -> AnyArray:
    # Dividing by infinity would give zeros and hide an overflow, so it turns into NaN.
    return namespace(variance).sqrt(variance + VARIANCE_FLOOR) + 0 * variance


def _centred(x: AnyArray) -> AnyArray:
    return x - namespace(x).mean(x, axis=-1, keepdims=True)
