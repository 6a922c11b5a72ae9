"""Message passing on graphs."""

from dataclasses import dataclass

from tangentkit._base.errors import InputError
from tangentkit._base.namespace import AnyArray
from tangentkit._layers.layer import Layer, Spec
from tangentkit._layers.state import KernelState
from tangentkit._layers.tape import Linearized, Tape


@dataclass(frozen=True)
class Aggregate(Layer):
    """A @ x, where A is the sample's `adjacency`. It adds no self-loops and does not normalise.

    The stack needs `spatial_axes=1`, and its samples are `Samples(X, adjacency=A)`.
    """

    _saved_name = "aggregate"
    _reads_positions = _mixes_positions = True

    def _output_spec(self, spec: Spec) -> Spec:
        spec.require_positions()
        if len(spec.positions) != 1:
            raise InputError(
                f"{spec.reader}, takes samples of shape (nodes, channels). Give Sequential "
                "spatial_axes=1."
            )
        if spec.resized_by:
            raise InputError(
                f"{spec.reader}, needs the graph's own nodes, but {spec.resized_by}, has changed "
                "their number. Move it before that layer."
            )
        return spec

    def _kernel(self, state: KernelState) -> KernelState:
        assert state.adjacency
        return state.mixed(state.adjacency)

    def _apply(self, x: AnyArray, tape: Tape) -> Linearized:
        A: AnyArray = tape.adjacency
        if A is None:
            raise InputError("Aggregate needs each sample's graph. Give adjacency=.")
        return Linearized(A @ x, lambda cotangent: A.mT @ cotangent, lambda tangent: A @ tangent)
