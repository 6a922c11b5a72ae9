"""A convolutional kernel on the CPU, with its first derivatives, by the fused loops."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tangentkit._base.namespace import to_numpy
from tangentkit._kernels.fused.conv.gradient import image_gradients
from tangentkit._kernels.fused.conv.kernel import ConvKernel


class FusedKernel(torch.autograd.Function):
    """Takes X and Z, or X alone. The same kernel by the `general` engine gives higher orders."""

    @staticmethod
    def forward(kernel: ConvKernel, general: Callable[..., Tensor], *images: Tensor) -> Tensor:
        X, *others = map(to_numpy, images)
        return torch.from_numpy(kernel._assemble(X, next(iter(others), None), X.dtype, None))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.kernel, ctx.general, *images = inputs
        ctx.save_for_backward(*images)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        images = ctx.saved_tensors
        if torch.is_grad_enabled():  # These gradients will be differentiated in turn.
            return None, None, *torch.func.vjp(ctx.general, *images)[1](*cotangents)
        X, *others = map(to_numpy, images)
        weights = to_numpy(cotangents[0].double())
        found = image_gradients(ctx.kernel, X, next(iter(others), None), weights)
        return None, None, *(torch.from_numpy(each).to(images[0].dtype) for each in found)
