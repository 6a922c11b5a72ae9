"""One parameter's Jacobian for n rows and k outputs, whole or in factors.

A linear layer with inputs A and output gradients G adds (A Aᵀ) ∘ (G Gᵀ) to the kernel, with no
Jacobian formed. Weights that several positions share sum that over every pair of positions.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from tangentkit._base.arrays import spans
from tangentkit._base.namespace import AnyArray, is_on_cpu, like, namespace, to_numpy

# The multiply-adds that make NumPy worth calling: far more if its threads must vie with PyTorch's.
_SERIAL_WORK, _THREADED_WORK = 2**24, 2**33
_STRIP_ROWS = 64


@dataclass(frozen=True)
class Whole:
    """Gradients of shape (n, k, size)."""

    gradients: AnyArray

    @property
    def positions(self) -> int:
        return 1

    def rows(self, rows: slice) -> Self:
        return replace(self, **{name: part[rows] for name, part in self.parts().items()})

    def parts(self) -> dict[str, AnyArray]:
        return {name: part for name, part in vars(self).items() if hasattr(part, "shape")}

    def whole(self) -> AnyArray:
        return self.gradients

    def products(self, other: Self, every_pair: bool) -> AnyArray:
        """Return shape (n, k, m, k) for every pair of outputs, or their trace as (n, 1, m, 1)."""
        a = _by_output(self.gradients, every_pair)
        return dots(a, a if other is self else _by_output(other.gradients, every_pair))

    def squares(self) -> AnyArray:
        """Return each row's squared norm, summed over the outputs."""
        return (self.gradients**2).sum((1, 2))

    def vjp(self, vector: AnyArray) -> AnyArray:
        """Return each output's Jᵀ `vector`, with shape (k, size)."""
        return (vector @ _flat(self.gradients)).reshape(self.gradients.shape[1:])

    def jvp(self, tangents: AnyArray) -> AnyArray:
        """Return the sum over the outputs of J times its own tangent, with shape (n,)."""
        return _flat(self.gradients) @ tangents.reshape(-1)


@dataclass(frozen=True)
class Outer(Whole):
    """A sum over positions of `gradients` (n, k, t, out) ⊗ `inputs` (n, t, in)."""

    inputs: AnyArray

    @property
    def positions(self) -> int:
        return self.inputs.shape[1]

    def whole(self) -> AnyArray:
        n, k, t, _ = self.gradients.shape
        stacked = self.gradients.mT.reshape(n, -1, t)
        if t == 1:  # Quicker than a matrix product with nothing to sum.
            return (stacked * self.inputs).reshape(n, k, -1)
        whole = empty((*stacked.shape[:2], self.inputs.shape[2]), stacked)
        return namespace(stacked).matmul(stacked, self.inputs, out=whole).reshape(n, k, -1)

    def products(self, other: Self, every_pair: bool) -> AnyArray:
        a = _by_position(self.gradients, every_pair)
        products = dots(a, a if other is self else _by_position(other.gradients, every_pair))
        products *= self._overlaps(other)[:, None, :, :, None, :]
        return products.sum(5).sum(2) if self.positions > 1 else products[:, :, 0, :, :, 0]

    def squares(self) -> AnyArray:
        gradients = _by_position(self.gradients, False)[:, 0]
        return (gradients @ gradients.mT * self._own_overlaps()).sum((1, 2))

    def vjp(self, vector: AnyArray) -> AnyArray:
        weighted = _stacked(self.inputs * vector[:, None, None])
        gradients = _stacked(_by_position(self.gradients, False))
        return (gradients.T @ weighted).reshape(self.gradients.shape[1], -1)

    def jvp(self, tangents: AnyArray) -> AnyArray:
        gradients = _stacked(_by_position(self.gradients, False))
        moved = gradients @ tangents.reshape(-1, self.inputs.shape[2])
        return (moved.reshape(self.inputs.shape) * self.inputs).sum((1, 2))

    def scaled(self, by_row: AnyArray, by_column: AnyArray) -> Self:
        """Multiply the rows and the columns of the weight's gradient."""
        return replace(self, gradients=self.gradients * by_row, inputs=self.inputs * by_column)

    def _overlaps(self, other: Self) -> AnyArray:
        return dots(self.inputs, other.inputs)

    def _own_overlaps(self) -> AnyArray:
        return self.inputs @ self.inputs.mT


# By the name of the parameter.
Factors: TypeAlias = dict[str, Whole]


def joined(uses: list[Outer]) -> Outer:
    """A weight that is used several times is one that is used at more positions."""
    if len(uses) == 1:
        return uses[0]
    xp = namespace(uses[0].gradients)
    return replace(
        uses[0],
        gradients=xp.concat([use.gradients for use in uses], axis=2),
        inputs=xp.concat([use.inputs for use in uses], axis=1),
    )


def empty(shape: tuple[int, ...], model: AnyArray) -> AnyArray:
    if is_on_cpu(model):  # NumPy asks for huge pages, which are several times quicker to fill.
        return like(np.empty(shape, to_numpy(model).dtype), model)
    return namespace(model).empty(shape, dtype=model.dtype, device=model.device)


def dots(a: AnyArray, b: AnyArray) -> AnyArray:
    """Return the dot product of every vector along the last axis of `a` with every one of `b`."""
    left, shape = _stacked(a), (*a.shape[:-1], *b.shape[:-1])
    return (_symmetric_dots(left) if a is b else left @ _stacked(b).T).reshape(shape)


def _symmetric_dots(rows: AnyArray) -> AnyArray:
    """NumPy's symmetric product does half the work. PyTorch has none, so it takes strips."""
    xp, n, work = namespace(rows), len(rows), len(rows) * math.prod(rows.shape)
    if xp is np or work < _SERIAL_WORK:
        return rows @ rows.T
    if is_on_cpu(rows) and (xp.get_num_threads() == 1 or work >= _THREADED_WORK):
        return like(_symmetric_dots(to_numpy(rows)), rows)
    products = xp.empty((n, n), dtype=rows.dtype, device=rows.device)
    for strip in spans(n, n if n < 2 * _STRIP_ROWS else max(_STRIP_ROWS, -(-n // 4))):
        part = rows[strip] @ rows[strip.start :].T
        products[strip.start :, strip], products[strip, strip.start :] = part.T, part
    return products


def _flat(array: AnyArray) -> AnyArray:
    return array.reshape(len(array), -1)


def _stacked(array: AnyArray) -> AnyArray:
    return array.reshape(-1, array.shape[-1])


def _by_output(gradients: AnyArray, every_pair: bool) -> AnyArray:
    return gradients if every_pair else _flat(gradients)[:, None]


def _by_position(gradients: AnyArray, every_pair: bool) -> AnyArray:
    if every_pair:
        return gradients
    n, _, positions, _ = gradients.shape
    return gradients.swapaxes(1, 2).reshape(n, 1, positions, -1)
