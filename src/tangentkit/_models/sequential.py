"""An architecture of the user's own."""

from collections.abc import Sequence
from dataclasses import dataclass

from tangentkit._base.errors import InputError
from tangentkit._base.validation import as_flag
from tangentkit._layers import stack
from tangentkit._layers.dense import Affine
from tangentkit._layers.inputs import is_spatial
from tangentkit._layers.layer import Layer, Spec
from tangentkit._layers.pooling import Flatten
from tangentkit._layers.splicing import Block, Nested, as_layers
from tangentkit._layers.stack import Stack
from tangentkit._models.architecture import Architecture

# A stack is checked before it sees any data, on an image that no window is too large for.
_ANY_IMAGE = (2**1024, 2**1024)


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

    _saved_name = "sequential"

    def __init__(
        self, *layers: Nested, zero_output: bool = False, **replaced: Sequence[Nested]
    ) -> None:
        self._store(
            layers=as_layers("Sequential", layers, replaced),
            zero_output=as_flag(zero_output, "zero_output"),
        )
        _check(self.layers)

    def __repr__(self) -> str:
        option = ", zero_output=True" if self.zero_output else ""
        return f"Sequential({', '.join(map(repr, self.layers))}{option})"

    def _layers(self) -> Stack:
        return self.layers


def _check(layers: Stack) -> None:
    """Refuse a stack with no infinite-width limit, or with no readout of one value per sample."""
    specs = stack.specs(layers, Spec(_ANY_IMAGE if is_spatial(layers) else (), channels=1, width=1))
    for layer, spec in reversed(list(zip(layers, specs, strict=False))):
        if isinstance(layer, Affine):
            break
        if not (layer._mixes_positions or (isinstance(layer, Flatten) and spec.flattened_by)):
            raise InputError(
                f"{spec.reader.partition(',')[0]}, {layer!r}, has no readout after it. The last "
                "Dense() or Conv() gives the outputs, and only pooling may follow it. End the "
                "stack with Dense()."
            )
    else:
        raise InputError("The stack has no weights, and so no readout. End it with Dense().")
    if specs[-1].positions:
        raise InputError(
            f"The stack ends at {specs[-2].reader}, with an output for each pixel, but needs one "
            "for each image. End it with Flatten(), Dense() or with GlobalAvgPool(), Dense()."
        )
