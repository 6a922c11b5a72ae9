"""A sum over tiles whose derivatives, of every order, hold only one tile's graph at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement, compress, product
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from tangentkit._device.settings import full_precision

# What a tensor's leading axes run over: "i" for a matrix's rows, and "j" for its columns.
Axes: TypeAlias = str


class Tile(NamedTuple):
    i: slice
    j: slice
    on_diagonal: bool  # Whether its rows and columns are the same samples.

    def of(self, tensor: Tensor, axes: Axes) -> Tensor:
        return tensor[tuple(getattr(self, axis) for axis in axes)]


TileFunction: TypeAlias = Callable[[Tile, Sequence[Tensor]], Sequence[Tensor]]


@dataclass(frozen=True)
class TiledSum:
    """Gives `function` each tile's part of the inputs, and adds its results to the outputs'."""

    function: TileFunction
    rows: list[slice]
    columns: list[slice] | None  # None: the same as the rows, and only the upper tiles are wanted.
    inputs: list[Axes]
    outputs: list[tuple[Axes, tuple[int, ...]]]  # With their shapes.

    def __call__(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return _Recomputed.apply(self, *tensors)

    def tiles(self) -> Iterator[Tile]:
        if self.columns is None:
            return (Tile(i, j, i == j) for i, j in combinations_with_replacement(self.rows, 2))
        return (Tile(i, j, False) for i, j in product(self.rows, self.columns))

    def transposed(self, tensors: Sequence[Tensor], wanted: Sequence[bool]) -> "TiledSum":
        """Return the sum that takes the inputs and cotangents, and gives the `wanted` gradients."""
        shapes = (tuple(tensor.shape) for tensor in tensors)
        return TiledSum(
            partial(_gradients, self.function, wanted),
            self.rows,
            self.columns,
            [*self.inputs, *(axes for axes, _ in self.outputs)],
            list(compress(zip(self.inputs, shapes, strict=True), wanted)),
        )


def _gradients(
    function: TileFunction, wanted: Sequence[bool], tile: Tile, parts: Sequence[Tensor]
) -> Sequence[Tensor]:
    inputs, cotangents = parts[: len(wanted)], parts[len(wanted) :]
    variables = [part.requires_grad_() for part in compress(inputs, wanted)]
    nested = torch.is_grad_enabled()  # Whether these gradients are being differentiated in turn.
    with torch.enable_grad():
        outputs = function(tile, inputs)
        total: Any = sum((a * b).sum() for a, b in zip(outputs, cotangents, strict=True))
    if not total.requires_grad:
        return [torch.zeros_like(variable) for variable in variables]
    return torch.autograd.grad(total, variables, create_graph=nested, materialize_grads=True)


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(job: TiledSum, *tensors: Tensor) -> tuple[Tensor, ...]:
        first = tensors[0]
        totals = tuple(first.new_zeros(shape) for _, shape in job.outputs)
        exact = full_precision(first.device) if first.dtype == torch.float32 else nullcontext()
        with exact, torch.autocast(first.device.type, enabled=False):
            for tile in job.tiles():
                parts = [part.detach() for part in map(tile.of, tensors, job.inputs)]
                results = job.function(tile, parts)
                for total, (axes, _), result in zip(totals, job.outputs, results, strict=True):
                    tile.of(total, axes).add_(result)
        return totals

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.job, *tensors = inputs
        ctx.save_for_backward(*tensors)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        tensors, wanted = ctx.saved_tensors, ctx.needs_input_grad[1:]
        gradients = iter(ctx.job.transposed(tensors, wanted)(*tensors, *cotangents))
        return None, *(next(gradients) if each else None for each in wanted)
