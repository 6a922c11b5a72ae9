"""Letting `vmap` through an `if` on the data, such as a test of whether a row has any padding."""

from typing import Any

import torch
from torch import Tensor


class RowsDisagree(BaseException):  # The module's own `except Exception` must not catch it.
    """Only the rows that are `chosen` take a branch."""

    def __init__(self, chosen: Tensor) -> None:
        self.chosen = chosen


def agreed(condition: Tensor) -> Tensor:
    """Return a condition that Python can read, if every row that `vmap` holds has the same."""
    return _Agreed.apply(condition.detach().bool())


class _Agreed(torch.autograd.Function):
    @staticmethod
    def forward(condition: Tensor) -> Tensor:
        return condition.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.mark_non_differentiable(output)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int], condition: Tensor) -> tuple[Tensor, None]:
        by_row = condition.movedim(in_dims[0], 0)
        if by_row.any() and not by_row.all():
            raise RowsDisagree(by_row.reshape(info.batch_size))
        return by_row[0], None
