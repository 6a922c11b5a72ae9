"""An architecture of the user's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tangentkit._base.errors import InputError
from tangentkit._base.validation import as_count, as_flag
from tangentkit._layers import stack
from tangentkit._layers.conv import ConvLocal
from tangentkit._layers.dense import Affine
from tangentkit._layers.graph import Aggregate
from tangentkit._layers.inputs import SpatialAxes, any_specs, is_spatial
from tangentkit._layers.layer import Layer, Spec
from tangentkit._layers.pooling import Flatten, Pool
from tangentkit._layers.splicing import Block, Nested, as_layers
from tangentkit._layers.stack import Stack
from tangentkit._models.architecture import Architecture


class _Unstated(int):
    """A default that can be told from the same number, stated."""


_IMAGES = _Unstated(2)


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
    spatial_axes : 1, 2 or 3
        Samples have this many axes of positions, and then their channels. With 2, (n, a, b) is a
        set of grey images. Stating it also lets through images that look channels-first.
    """

    layers: tuple[Layer, ...]
    zero_output: bool = False
    spatial_axes: int = _IMAGES

    _saved_name = "sequential"

    def __init__(
        self,
        *layers: Nested,
        zero_output: bool = False,
        spatial_axes: int = _IMAGES,
        **replaced: Sequence[Nested],
    ) -> None:
        self._store(
            layers=as_layers("Sequential", layers, replaced),
            zero_output=as_flag(zero_output, "zero_output"),
        )
        if not isinstance(spatial_axes, _Unstated):
            self._store(spatial_axes=int(as_count(spatial_axes, "spatial_axes")))
            if self.spatial_axes > 3:
                raise InputError(f"spatial_axes must be 1, 2 or 3, but is {self.spatial_axes}.")
        _check(self.layers, self.spatial_axes if is_spatial(self.layers) else 0)

    def __repr__(self) -> str:
        options = [f"{k}={v}" for k, v in self._stated().items() if k != "layers" and v]
        return f"Sequential({', '.join([*map(repr, self.layers), *options])})"

    def _stated(self) -> dict[str, Any]:
        return {k: v for k, v in super()._stated().items() if not isinstance(v, _Unstated)}

    def _layers(self) -> Stack:
        if isinstance(self.spatial_axes, _Unstated) or not is_spatial(self.layers):
            return self.layers
        return *self.layers, SpatialAxes(self.spatial_axes)


def _check(layers: Stack, rank: int) -> None:
    """Refuse a stack with no infinite-width limit, or with no readout of one value per sample."""
    specs = any_specs(layers, rank)
    readout = _readout(layers, specs)
    if specs[-1].positions:
        raise InputError(
            f"The stack ends at {specs[-2].reader}, with an output for each pixel or position, but "
            "needs one for each sample. End it with Flatten(), Dense() or with GlobalAvgPool(), "
            "Dense()."
        )
    for layer, spec in stack.walk_specs(layers[:readout], specs):
        if isinstance(layer, Affine) and layer._is_standard and layer.width is None:
            raise InputError(
                f'{spec.reader}, is a hidden "standard" layer, so the kernel depends on its '
                "width. Give it width=."
            )


def _readout(layers: Stack, specs: list[Spec]) -> int:
    for index, layer in reversed(list(enumerate(layers))):
        if isinstance(layer, Affine) and not isinstance(layer, ConvLocal):
            return index
        flattens_nothing = isinstance(layer, Flatten) and specs[index].flattened_by
        if not (isinstance(layer, Pool | Aggregate) or flattens_nothing):
            raise InputError(
                f"{specs[index].place}, {layer!r}, has no readout after it. The last Dense() or "
                "Conv() gives the outputs, and only pooling may follow it. End the stack with "
                "Dense()."
            )
    raise InputError("The stack has no weights, and so no readout. End it with Dense().")
