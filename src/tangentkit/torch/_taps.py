"""Listening to the linear maps, convolutions and look-ups that a module makes.

Listening to functions rather than to layers is what makes subclasses, hooks, tied weights and
repeated calls harmless: each use of a weight is seen as it really happens.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node, disable_saved_tensors_hooks, get_gradient_edge
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from tangentkit._kernels.empirical.factors import Outer
from tangentkit._kernels.empirical.gradients import LinearUse
from tangentkit.torch._branches import agreed
from tangentkit.torch._factors import Lookup, Transposed
from tangentkit.torch._graph import nodes_of

_OPERANDS = ("input", "weight", "bias")
_CONVOLUTION = (*_OPERANDS, "stride", "padding", "dilation", "groups")
_ARGUMENTS: dict[Any, tuple[str, ...]] = {
    functional.linear: _OPERANDS,
    torch.addmm: ("bias", "input", "weight"),
    functional.conv1d: _CONVOLUTION,
    functional.conv2d: _CONVOLUTION,
    functional.conv3d: _CONVOLUTION,
    functional.embedding: (
        *("input", "weight", "padding_idx", "max_norm"),
        *("norm_type", "scale_grad_by_freq", "sparse"),
    ),
}
# Older versions of PyTorch cannot look inside attention, whose weights then go whole.
_redispatch = getattr(torch.overrides, "redispatch_function", None)


@dataclass(frozen=True)
class Tap:
    """One use of a weight, on one row."""

    name: str
    function: Any
    weight_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    dtype: torch.dtype
    settings: dict[str, Any]

    @property
    def looks_up(self) -> bool:
        return self.function is functional.embedding

    @property
    def transposed(self) -> bool:
        return self.function is torch.addmm

    @property
    def fan_in(self) -> int:
        return 1 if self.looks_up else math.prod(self.weight_shape) // self.fan_out

    @property
    def fan_out(self) -> int:
        return self.weight_shape[self.looks_up or self.transposed]

    @property
    def use(self) -> LinearUse:
        positions = math.prod(self.output_shape) // self.fan_out
        return LinearUse(positions, self.fan_in, self.fan_out, self.looks_up)

    def factors(self, inputs: Tensor, gradients: Tensor) -> Outer:
        """Lay out n rows' inputs, and the gradients of their k outputs, by position."""
        n, k = gradients.shape[:2]
        if axes := len(self.weight_shape) - 2:
            inputs, gradients = self._patches(inputs), gradients.movedim(-axes - 1, -1)
        gradients = gradients.reshape(n, k, -1, self.fan_out)
        if not self.looks_up:
            kind = Transposed if self.transposed else Outer
            return kind(gradients, inputs.reshape(n, -1, self.fan_in).to(gradients.dtype))
        ids, vocabulary = inputs.reshape(n, -1).long(), self.weight_shape[0]
        if (padding := self.settings.get("padding_idx")) is not None:
            gradients = gradients * (ids != padding % vocabulary)[:, None, :, None]
        return Lookup(gradients, ids, vocabulary)

    def _patches(self, images: Tensor) -> Tensor:
        """Return shape (images, positions, fan-in), with the positions adjacent in memory."""
        sizes = self.weight_shape[2:]
        axes = len(sizes)
        strides = _each(self.settings.get("stride", 1), axes)
        dilations = _each(self.settings.get("dilation", 1), axes)
        reaches = [dilation * (size - 1) for size, dilation in zip(sizes, dilations, strict=True)]
        padding = self.settings.get("padding", 0)
        if padding == "same":
            margins = [(reach // 2, reach - reach // 2) for reach in reaches]
        else:
            margins = [(side, side) for side in _each(0 if padding == "valid" else padding, axes)]
        images = images.reshape(-1, *images.shape[-axes - 1 :])
        images = functional.pad(images, [side for pair in reversed(margins) for side in pair])
        for axis, reach in enumerate(reaches):
            images = images.unfold(2 + axis, reach + 1, strides[axis])[..., :: dilations[axis]]
        order = (0, 1, *range(2 + axes, 2 + 2 * axes), *range(2, 2 + axes))
        return images.permute(order).reshape(len(images), self.fan_in, -1).mT


def _each(value: Any, axes: int) -> tuple[int, ...]:
    values = tuple(value) if isinstance(value, list | tuple) else (value,)
    return values * (axes // len(values))


class Listener(TorchFunctionMode):
    """Adds a zero probe to the output of each use of `weights`, to catch the gradient there.

    The weights stay in the autograd graph, which therefore shows every use of them, heard or not.
    """

    def __init__(self, weights: dict[str, Tensor], probes: list[Tensor] | None = None) -> None:
        super().__init__()
        self._weights = weights
        self._names = {id(weight): name for name, weight in weights.items()}
        # From each tap's result straight to its operands other than the weight.
        self._shortcuts: dict[Node, list[Node]] = {}
        self._makes_probes = probes is None
        self.probes = [] if probes is None else probes
        self.taps: list[Tap] = []
        self.inputs: list[Tensor] = []

    def run(self, forward: Callable[[], Tensor]) -> tuple[Tensor, set[str]]:
        """Return the output, and the names of the weights that the taps do not account for.

        A gradient is a sum over the paths from the output to the weight. The taps give those that
        go from a tap's result directly to its weight. Any other path is found here, such as that
        of a derivative taken in `forward`, which multiplies by the weight again.
        """
        # Checkpointing would repeat the pass later without the probes, so it is made to raise.
        with disable_saved_tensors_hooks("A pass with taps cannot be checkpointed."), self:
            output = forward()
        reached = nodes_of(output, self._shortcuts)
        return output, {name for name, w in self._weights.items() if _node(w) in reached}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.multi_head_attention_forward and _redispatch:
            with self:
                return _redispatch(func, types, args, kwargs)
        if func is Tensor.__bool__ and not self._makes_probes:
            return func(agreed(*args))
        if func not in _ARGUMENTS:
            return func(*args, **kwargs)
        given = dict(zip(_ARGUMENTS[func], args, strict=False)) | kwargs
        name = self._names.get(id(given.get("weight")))
        if name is None or not _is_plain(given):
            return func(*args, **kwargs)
        weight, output = given["weight"], func(*args, **kwargs)
        if output.dtype != weight.dtype:  # Autocast has rounded the operands.
            return output
        if self._makes_probes:
            self.probes.append(torch.zeros_like(output, requires_grad=True))
        settings = {key: value for key, value in given.items() if not isinstance(value, Tensor)}
        self.taps.append(
            Tap(name, func, tuple(weight.shape), tuple(output.shape), output.dtype, settings)
        )
        self.inputs.append(given["input"].detach().clone())  # It may be overwritten later.
        result = output + self.probes[len(self.taps) - 1]
        if result.grad_fn is not None:
            others = given["input"], given.get("bias")
            tracked = [tensor for tensor in others if tensor is not None and tensor.requires_grad]
            self._shortcuts[result.grad_fn] = list(map(_node, tracked))
        return result


def _node(tensor: Tensor) -> Node:
    return tensor.grad_fn or get_gradient_edge(tensor).node


def _is_plain(given: dict[str, Any]) -> bool:
    """Whether the weight's gradient is just a sum of outer products."""
    tensors = {key: value for key, value in given.items() if isinstance(value, Tensor)}
    return (
        all(
            key in _OPERANDS and type(t) in (Tensor, nn.Parameter) and t.layout == torch.strided
            for key, t in tensors.items()
        )
        and given["weight"].ndim >= 2
        and given["input"].numel() > 0
        and given.get("groups", 1) == 1
        and given.get("alpha", 1) == 1
        and given.get("max_norm") is None
        and not given.get("scale_grad_by_freq")
    )
