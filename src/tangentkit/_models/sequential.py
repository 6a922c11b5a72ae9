"""An architecture of the user's own."""

from collections.abc import Sequence
from dataclasses import dataclass

from tangentkit._base.validation import as_flag
from tangentkit._models.architecture import Architecture
from tangentkit._models.compiling import compile_layers
from tangentkit._models.layers import Block, Layer, Nested, as_layers
from tangentkit._plan.steps import Plan


@dataclass(frozen=True, init=False, repr=False)
class Sequential(Architecture, Block):
    """A stack of layers from `tangentkit.layers`, applied in order.

    The last `Dense` or `Conv` is the readout. A stack with no infinite-width limit is refused.
    So is one of over a million layers, or with branches nested more than 100 deep.

    Parameters
    ----------
    *layers
        Layers. Those in a list or in another `Sequential` are spliced in.
    zero_output : bool
        Use (f₁ − f₂) / √2, of two copies that start identical, so that the initial output is 0.
    """

    layers: tuple[Layer, ...]
    zero_output: bool = False

    def __init__(
        self, *layers: Nested, zero_output: bool = False, **replaced: Sequence[Nested]
    ) -> None:
        self._store(
            layers=as_layers("Sequential", layers, replaced),
            zero_output=as_flag(zero_output, "zero_output"),
        )
        self._plan()

    def __repr__(self) -> str:
        option = ", zero_output=True" if self.zero_output else ""
        return f"Sequential({', '.join(map(repr, self.layers))}{option})"

    def _plan(self) -> Plan:
        return compile_layers(self.layers)
