"""The gradient factors of weights that have a row for each input, not for each output."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from tangentkit._kernels.empirical.factors import Outer


@dataclass(frozen=True)
class Transposed(Outer):
    """Those of W in x @ W."""

    def whole(self) -> Tensor:
        return (self.inputs.mT[:, None] @ self.gradients).flatten(2)

    def vjp(self, vector: Tensor) -> Tensor:
        return super().vjp(vector).unflatten(1, (-1, self.inputs.shape[2])).mT.flatten(1)

    def jvp(self, tangents: Tensor) -> Tensor:
        k, width = self.gradients.shape[1], self.inputs.shape[2]
        return super().jvp(tangents.reshape(k, width, -1).mT)


@dataclass(frozen=True)
class Lookup(Outer):
    """The (n, t) `inputs` are ids that stand for one-hot rows."""

    vocabulary: int

    def whole(self) -> Tensor:
        n, k, _, width = self.gradients.shape
        table = self.gradients.new_zeros(n, k, self.vocabulary, width)
        places = self.inputs[:, None, :, None].expand_as(self.gradients)
        return table.scatter_add_(2, places, self.gradients).flatten(2)

    def vjp(self, vector: Tensor) -> Tensor:
        _, k, _, width = self.gradients.shape
        weighted = (self.gradients * vector[:, None, None, None]).transpose(0, 1).flatten(1, 2)
        table = weighted.new_zeros(k, self.vocabulary, width)
        return table.index_add_(1, self.inputs.flatten(), weighted).flatten(1)

    def jvp(self, tangents: Tensor) -> Tensor:
        moved = tangents.reshape(len(tangents), self.vocabulary, -1)[:, self.inputs]
        return (moved.transpose(0, 1) * self.gradients).sum((1, 2, 3))

    def _overlaps(self, other: Self) -> Tensor:
        return self.inputs[:, :, None, None] == other.inputs

    def _own_overlaps(self) -> Tensor:
        return self.inputs[:, :, None] == self.inputs[:, None]
