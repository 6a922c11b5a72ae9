"""Choosing the cheapest way to compute a stack's kernel."""

from tangentkit._device.choice import restored
from tangentkit._device.host import HOST, Device
from tangentkit._kernels.analytic import AnalyticKernel
from tangentkit._kernels.fused.dense import DenseKernel
from tangentkit._kernels.fused.duals import ACTIVATIONS
from tangentkit._kernels.fused.options import are_plain
from tangentkit._kernels.fused.rectified import RectifiedKernel
from tangentkit._kernels.fused.relu import ReluKernel
from tangentkit._kernels.fused.sequences import SequenceKernel
from tangentkit._layers.attention import GlobalSelfAttention
from tangentkit._layers.combinators import Residual, Sum
from tangentkit._layers.conv import Conv
from tangentkit._layers.dense import Dense, PaperDense
from tangentkit._layers.graph import Aggregate
from tangentkit._layers.inputs import SpatialAxes, spatial_axes
from tangentkit._layers.norm import LayerNorm
from tangentkit._layers.pooling import AvgPool, Flatten, GlobalAvgPool, GlobalSumPool
from tangentkit._layers.stack import Stack, walk

# These exact classes: a subclass may have another rule. Any other layer takes the general engine.
_ANYWHERE = {Dense, LayerNorm, Residual, *ACTIVATIONS}
_POSITIONS = {*_ANYWHERE, Sum, GlobalAvgPool, SpatialAxes}
_KNOWN_BY_AXES: dict[int, set[type]] = {
    0: {*_ANYWHERE, Flatten, PaperDense},
    1: {*_POSITIONS, GlobalSumPool, Aggregate, GlobalSelfAttention},
    2: {*_POSITIONS, Flatten, Conv, AvgPool},
    3: set(),
}


def kernel_of(
    layers: Stack, tangent: bool, name: str, device: Device | str = HOST
) -> AnalyticKernel:
    """Return the stack's NTK if `tangent`, and otherwise its NNGP. Pickles give a device's name."""
    if not (device := restored(device) if isinstance(device, str) else device).is_host:
        from tangentkit._kernels.on_device import DeviceKernel

        return DeviceKernel(layers, tangent, name, device)
    axes = spatial_axes(layers)
    if not (set(map(type, walk(layers))) <= _KNOWN_BY_AXES[axes] and are_plain(layers)):
        return AnalyticKernel(layers, tangent, name)
    if axes == 1:
        return SequenceKernel(layers, tangent, name)
    if axes == 2:
        # Importing it takes a while, since it defines a numba type.
        from tangentkit._kernels.fused.conv.kernel import ConvKernel

        return ConvKernel(layers, tangent, name)
    for kind in (ReluKernel, RectifiedKernel):
        if (kernel := kind(layers, tangent, name))._applies:
            return kernel
    return DenseKernel(layers, tangent, name)
