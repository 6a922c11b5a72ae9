"""Calling a module on rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tangentkit._base.arrays import Array, all_finite
from tangentkit._base.errors import InputError
from tangentkit.torch._samples import as_tensor


@dataclass(frozen=True)
class Calling:
    """How a module takes samples of one shape and kind."""

    device: torch.device
    dtype: torch.dtype
    n_outputs: int = 0
    output_shape: tuple[int, ...] = ()
    # A bare squeeze() can make a module fail on a batch of one.
    needs_pairs: bool = False
    # What a forward pass keeps for its backward pass.
    row_bytes: int = 0

    def tensor(self, samples: Array) -> Tensor:
        return as_tensor(samples, self.device, self.dtype)

    def outputs(self, module: Callable[[Tensor], Any], x: Tensor) -> Tensor:
        """Return shape (n, k). The module gets a copy of `x`, which it may change."""
        batch = torch.cat([x, x]) if self.needs_pairs and len(x) == 1 else x.clone()
        return as_rows(module(batch), len(batch))[: len(x)]

    def forward(self, module: Callable[[Tensor], Any], x: Tensor) -> Tensor:
        """The same for the user's own rows, naming ids that are out of range."""
        try:
            return self.outputs(module, x)
        except IndexError as error:
            raise InputError(
                f"The module fails on samples from {x.min().item():g} to {x.max().item():g} "
                f"({error}). Token ids must be within the vocabulary."
            ) from error


class OutputTypeError(TypeError):
    """The module returned something other than a tensor of real numbers."""


def as_rows(output: Any, n_rows: int) -> Tensor:
    if not isinstance(output, Tensor):
        pick = f"[{next(iter(output), 'logits')!r}]" if isinstance(output, Mapping) else "[0]"
        raise OutputTypeError(
            f"The module's output must be a tensor, but is a {type(output).__name__}. Put it "
            f"inside a module whose forward returns the tensor to train, such as model(x){pick}."
        )
    if not output.is_floating_point():
        raise OutputTypeError(
            f"The module's output must be a real, differentiable tensor, but has dtype "
            f"{output.dtype}. Return scores, not labels."
        )
    if output.numel() == 0 or (n_rows > 1 and output.shape[:1] != (n_rows,)):
        raise InputError(
            f"The module's output has shape {tuple(output.shape)} for {n_rows} rows. Its first "
            "axis must be the rows: reduce nothing over the batch, and use batch_first=True."
        )
    return output.reshape(n_rows, -1)


class NotFiniteError(InputError):
    """The module's output or kernel is NaN or infinite."""


def require_finite(values: Array, what: str, name: str = "X", rows: Array | None = None) -> Array:
    """Return `values`, whose first axis stands for `rows` of the samples, or for all of them."""
    if all_finite(values):
        return values
    # One bad row spoils an entry of every other, so blame the row that is spoilt most.
    worst = int(np.argmin([np.isfinite(row).sum() for row in values]))
    raise NotFiniteError(
        f"The module's {what} is NaN or infinite at row {worst if rows is None else rows[worst]} "
        f"of {name}. Check its weights, and look for a root, logarithm or division at zero. If "
        "it overflows, scale the data down or use module.double()."
    )
