"""An architecture's kernel as a differentiable `torch.nn.Module`."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tangentkit._base.arrays import spans
from tangentkit._base.errors import InputError
from tangentkit._base.namespace import like
from tangentkit._base.pickling import Picklable
from tangentkit._base.samples import Samples, arrays_of, require_alike
from tangentkit._base.validation import as_choice, as_flag, as_samples, shown
from tangentkit._device.choice import device_of
from tangentkit._device.host import HOST
from tangentkit._kernels.analytic import entries_per_pair, output_state
from tangentkit._kernels.fused.choice import kernel_of
from tangentkit._kernels.fused.conv.gradient import is_reversible
from tangentkit._layers import stack
from tangentkit._layers.dropout import has_dropout
from tangentkit._layers.elementwise import Elementwise
from tangentkit._layers.inputs import read_inputs, sample_shape, shaped
from tangentkit._layers.layer import Layer
from tangentkit._layers.stack import Stack
from tangentkit._models.architecture import Architecture
from tangentkit.torch._fused_gradient import FusedKernel
from tangentkit.torch._tiled import Tile, TiledSum

_SCALES = ("weight_std", "bias_std")
# A tile's graph keeps about this many arrays for each unit of its layers' `_cost`.
_ARRAYS = 32
# The bytes of each of a tile's arrays, and of its whole graph. A CPU is fastest when the arrays
# stay in its cache, and a GPU when they are large enough to hide the time of a launch.
_CPU_BYTES, _GPU_BYTES = (2**19, 2**28), (2**25, 2**31)


class KernelModule(Picklable, nn.Module):
    """An architecture's kernel at infinite width, on tensors and with gradients.

    Parameters
    ----------
    model : Architecture
        Such as `MLP()` or a `Sequential`, with no `Elementwise` activation.
    kernel : "ntk" or "nngp"
    trainable : bool
        Make every layer's `weight_std` and `bias_std` a parameter.

    Attributes
    ----------
    weight_std, bias_std : float64 Parameter, only if `trainable`
        One entry for each layer with weights, in order. Only their squares matter.
    """

    weight_std: nn.Parameter
    bias_std: nn.Parameter

    def __init__(self, model: Architecture, kernel: str = "ntk", trainable: bool = False) -> None:
        super().__init__()
        if not isinstance(model, Architecture):
            raise TypeError(
                f"model must be an architecture, such as tk.MLP(), but is {shown(model)}."
            )
        self.model, self.kernel = model, as_choice(kernel, "kernel", ("ntk", "nngp"))
        self.trainable = as_flag(trainable, "trainable")
        layers = list(stack.walk(model._layers()))
        for layer in layers:
            if isinstance(layer, Elementwise):
                raise InputError(
                    f"{layer!r} is a NumPy function, which PyTorch cannot differentiate. Use an "
                    "activation of tangentkit.layers, or model.ntk() for values with no gradient."
                )
        for name in _SCALES if trainable else ():
            values = [getattr(layer, name) for layer in layers if _has_scales(layer)]
            setattr(self, name, nn.Parameter(torch.tensor(values, dtype=torch.float64)))

    def forward(self, X: Tensor | Samples, Z: Tensor | Samples | None = None) -> Tensor:
        """Return the kernel of every row of `X` with every row of `Z`.

        Parameters
        ----------
        X, Z : float32 or float64 tensor with one sample per row, or `Samples` of tensors
            Images have their channels last. `Z=None` means `X`, and gives an exactly symmetric
            result in about half the time.

        Returns
        -------
        Tensor of shape (len(X), len(Z)), on their device and in their dtype
        """
        layers = self.model._layers()
        symmetric = Z is None or (Z is X and not has_dropout(layers))
        left, right = _read(layers, X, X if Z is None else Z)
        sides = [left] if symmetric else [left, right]
        if left["X"].is_cpu and len(left) == 1 and not self.trainable:
            kernel = kernel_of(layers, self.kernel == "ntk", repr(self))
            if is_reversible(kernel):
                return FusedKernel.apply(kernel, self._of_images, *(side["X"] for side in sides))
        return self._general(*sides)

    def _of_images(self, *images: Tensor) -> Tensor:
        return self._general(*({"X": each} for each in images))

    def _general(self, *sides: dict[str, Tensor]) -> Tensor:
        layers, left, right, symmetric = self.model._layers(), sides[0], sides[-1], len(sides) == 1
        values, n, m = left["X"], len(left["X"]), len(right["X"])
        scales = [self._scale(name, values) for name in _SCALES if self.trainable]
        side = _tile_side(layers, tuple(values.shape[1:]), values)
        (K,) = TiledSum(
            partial(_block, layers, self.kernel == "ntk", list(left)),
            rows=spans(n, side),
            columns=None if symmetric else spans(m, side),
            inputs=["i"] * len(left) + ["j"] * len(right) + [""] * len(scales),
            outputs=[("ij", (n, m))],
        )(*left.values(), *right.values(), *scales)
        if not K.detach().isfinite().all():
            raise InputError(
                f"The kernel overflows {values.dtype}. Rescale the samples, or lower weight_std."
            )
        return K.triu() + K.triu(1).mT if symmetric else K

    def extra_repr(self) -> str:
        return f"{self.model!r}, kernel={self.kernel!r}, trainable={self.trainable}"

    def _scale(self, name: str, X: Tensor) -> Tensor:
        values: Tensor = getattr(self, name)
        if values.device != X.device:
            raise InputError(
                f"X is on {X.device}, but the kernel's {name} is on {values.device}. Move the "
                f'module with .to("{X.device}").'
            )
        if not values.isfinite().all():
            raise InputError(
                f"The kernel's {name} is not finite: {shown(values.tolist())}. If it was "
                "trained, start again with a lower learning rate."
            )
        return values.to(X.dtype)


def _has_scales(layer: Layer) -> bool:
    return all(hasattr(layer, name) for name in _SCALES)


def _block(
    layers: Stack, tangent: bool, names: list[str], tile: Tile, parts: Sequence[Tensor]
) -> list[Tensor]:
    tensors: Any = iter(parts)
    X, Z = (Samples._of(dict(zip(names, tensors, strict=False))) for _ in "XZ")
    if scales := list(tensors):
        fields = (dict(zip(_SCALES, each, strict=True)) for each in zip(*scales, strict=True))
        layers = stack.mapped(
            layers, lambda layer: layer._with(**next(fields)) if _has_scales(layer) else layer
        )
    state = output_state(layers, X, X if tile.on_diagonal else Z)
    return [state.ntk if tangent else state.nngp.cross]


def _tile_side(layers: Stack, shape: tuple[int, ...], X: Tensor) -> int:
    pair_bytes = entries_per_pair(layers, shape) * X.element_size()
    arrays = _ARRAYS * (1 + sum(layer._cost for layer in stack.walk(layers)))
    device, (array_bytes, graph_bytes) = HOST, _CPU_BYTES
    if not X.is_cpu:
        device, (array_bytes, graph_bytes) = device_of(X), _GPU_BYTES
        graph_bytes = min(graph_bytes, device.free_bytes() // 2)
    if torch.is_grad_enabled():
        advice = "Use smaller images, float32, or a stride in place of the first AvgPool."
        device.require_memory(
            arrays * pair_bytes, "The gradient of one entry of this kernel", advice
        )
    return max(math.isqrt(int(min(array_bytes, graph_bytes / arrays) // pair_bytes)), 1)


def _read(layers: Stack, X: Any, Z: Any) -> list[dict[str, Any]]:
    """Return each side's checked tensors, in one dtype and the shape that the stack reads."""
    values = [
        each._tensors.get("X", each.X) if isinstance(each, Samples) else each for each in (X, Z)
    ]
    _check_pair(*values)
    sides, checked = [], []
    for name, given, own in zip("XZ", (X, Z), values, strict=True):
        host = given if isinstance(given, Samples) else np.empty((0, *own.shape[1:]))
        checked.append(read_inputs(layers, host, name))
        others = arrays_of(host) | dict(getattr(given, "_tensors", {})) | {"X": own}
        tensors: Any = {
            key: like(each, own) if isinstance(each, np.ndarray) else each.to(own)
            for key, each in others.items()
        }
        shape = sample_shape(layers, tuple(own.shape[1:]), name)
        sides.append(arrays_of(shaped(Samples._of(tensors), shape)))
    require_alike(checked[1], "Z", checked[0], "X")
    return sides


def _check_pair(X: Tensor, Z: Tensor) -> None:
    for name, samples in (("X", X), ("Z", Z)):
        if not isinstance(samples, Tensor):
            raise TypeError(
                f"{name} must be a tensor, but is {shown(samples)}. Use torch.as_tensor({name}), "
                "or model.ntk() for NumPy arrays."
            )
        if samples.dtype not in (torch.float32, torch.float64):
            raise TypeError(
                f"{name} must be float32 or float64, but is {samples.dtype}. Use {name}.float() "
                f"or {name}.double()."
            )
        if samples.layout != torch.strided:
            raise TypeError(
                f"{name} must be dense, but is {samples.layout}. Use {name}.to_dense()."
            )
    if X.device != Z.device:
        raise InputError(f"X is on {X.device}, but Z is on {Z.device}. Use Z.to(X.device).")
    if X.dtype != Z.dtype:
        raise InputError(f"X is {X.dtype}, but Z is {Z.dtype}. Use Z.to(X.dtype).")
    for name, samples in (("X", X), ("Z", Z)):
        if samples.ndim < 2 or 0 in samples.shape[1:] or not samples.detach().isfinite().all():
            as_samples(samples, name)  # It words the error, from a copy on the host.
