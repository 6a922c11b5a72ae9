"""Dropout."""

from dataclasses import dataclass, replace

from tangentkit._base.errors import InputError
from tangentkit._base.namespace import AnyArray, namespace
from tangentkit._base.validation import as_positive
from tangentkit._layers import stack
from tangentkit._layers.layer import Layer, Spec
from tangentkit._layers.stack import Stack
from tangentkit._layers.state import Covariance, KernelState
from tangentkit._layers.tape import Linearized, Tape, scaled


@dataclass(frozen=True)
class Dropout(Layer):
    """Zeroes a share `rate` of the entries, and divides the others by 1 − `rate`.

    It raises the kernel only between a sample and itself: in `kernel(X)` and `kernel.diag(X)`, and
    never in `kernel(X, Z)`. A built network gives each distinct sample one fixed pattern.
    """

    rate: float

    _saved_name = "dropout"

    def __post_init__(self) -> None:
        self._store(rate=as_positive(self.rate, "Dropout's rate", or_zero=True))
        if self.rate >= 1:
            raise InputError(
                f"Dropout's rate is the share dropped, so must be below 1, but is {self.rate}."
            )

    def _output_spec(self, spec: Spec) -> Spec:
        if spec.raw:
            raise InputError(
                f"{spec.reader}, gets the raw input, whose size does not grow with the width, so "
                "the kernel would stay random. Put a Dense() or Conv() before it."
            )
        return replace(spec, not_gaussian=spec.output)

    def _kernel(self, state: KernelState) -> KernelState:
        nngp, xp = state.nngp, namespace(state.ntk)
        rise, factor = self.rate / (1 - self.rate) * nngp.identity(), 1.0
        if (same := state.same) is not None:
            factor = 1 + rise * xp.reshape(same, (*same.shape, *(1,) * (state.ntk.ndim - 2)))
        left, right = nngp.left * (1 + rise), nngp.right * (1 + rise)
        nngp = Covariance(nngp.cross * factor, left, right, nngp.paired)
        return replace(state, nngp=nngp, ntk=state.ntk * factor)

    def _apply(self, x: AnyArray, tape: Tape) -> Linearized:
        return scaled(x, tape.dropout(x, self.rate))


def has_dropout(layers: Stack) -> bool:
    return any(isinstance(layer, Dropout) for layer in stack.walk(layers))
