"""The options of layers that the fused loops know, on a CPU and on a GPU alike."""

from tangentkit._layers import stack
from tangentkit._layers.attention import GlobalSelfAttention
from tangentkit._layers.combinators import Join
from tangentkit._layers.dense import Affine
from tangentkit._layers.inputs import any_specs, spatial_axes
from tangentkit._layers.layer import Layer
from tangentkit._layers.norm import LayerNorm
from tangentkit._layers.pooling import AvgPool, Flatten, Pool
from tangentkit._layers.sliding import Sliding
from tangentkit._layers.stack import Stack


def are_plain(layers: Stack) -> bool:
    """Whether every layer is the simplest of its kind."""
    rank, every = spatial_axes(layers), list(stack.walk(layers))
    if not all(map(_is_plain, every)):
        return False
    return not any(isinstance(layer, LayerNorm) for layer in every) or all(
        spec.mean == "zero"
        for layer, spec in stack.walk_specs(layers, any_specs(layers, rank))
        if isinstance(layer, LayerNorm)
    )


def _is_plain(layer: Layer) -> bool:
    if isinstance(layer, Join):
        inner = (each for branch in layer._branches for each in stack.walk(branch))
        return not any(isinstance(each, Pool | Flatten) and each != AvgPool(1) for each in inner)
    if isinstance(layer, Sliding) and tuple in (type(layer.size), type(layer.stride)):
        return False
    if isinstance(layer, GlobalSelfAttention):
        return layer.linear_scaling and not layer.position_values
    if isinstance(layer, AvgPool):
        return layer.padding == "valid" and layer.stride in (None, layer.size)
    return not (isinstance(layer, Affine) and layer._is_standard)
