"""Turning a stack into operations on planes of pixel pairs.

Pooling and flattening cut a stack into stages. Within one, a pair of pixels only mixes with pairs
at the same offset, so each offset's plane goes through the whole stage alone, and is then added to
the stage's much smaller store.

Which pairs of pixels each operation needs is worked out backwards from the output. Windows are
square, so the answer is always (some pairs of rows) × (some pairs of columns), and each axis is
solved alone. A pair of positions (i, j) on an axis of length n is coded as i · n + j.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TypeAlias

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._layers.activations import Activation, Rectifier
from tangentkit._layers.combinators import Addition
from tangentkit._layers.conv import Conv
from tangentkit._layers.dense import Affine
from tangentkit._layers.inputs import SpatialAxes
from tangentkit._layers.norm import LayerNorm
from tangentkit._layers.pooling import AvgPool, Flatten, GlobalAvgPool
from tangentkit._layers.stack import Stack
from tangentkit._layers.windows import Window

Reduction: TypeAlias = AvgPool | GlobalAvgPool | Flatten
POINT = Window(1, 1, "valid")


class Kind(IntEnum):
    PRODUCTS = 0  # Start a stage from the two images.
    FETCH = 1  # Start it from the previous stage's store.
    MIX = 2  # Sum over a window, scale, and add a bias.
    ADD = 3  # Add another branch's plane.
    RELU = 4
    NORMALISE = 5
    DUAL = 6  # Lay out the variances for any other activation.
    REDUCE = 7  # Add the plane to the stage's store.


NONLINEAR = (Kind.RELU, Kind.NORMALISE, Kind.DUAL)


@dataclass(frozen=True)
class Operation:
    """Reads plane number `source`, of images of `shape`, and writes plane number `target`."""

    kind: Kind
    shape: tuple[int, int]
    source: int = 0
    target: int = 0
    window: Window = POINT
    gain: float = 1.0
    bias: float = 0.0
    trainable: bool = False
    activation: Activation | None = None
    reduction: Reduction | None = None


@dataclass
class _Lowering:
    shape: tuple[int, int]
    operations: list[Operation] = field(default_factory=list)

    def follow(self, layers: Stack, plane: int) -> int:
        """Add the layers' operations, using `plane` and its twin. Return the one written last."""
        for layer in layers:
            here = self.shape, plane, plane
            if isinstance(layer, Affine):
                plane = self._mix(layer, plane)
            elif isinstance(layer, Rectifier):
                self.operations.append(Operation(Kind.RELU, *here, gain=layer._slope))
            elif isinstance(layer, Activation):
                self.operations.append(Operation(Kind.DUAL, *here, activation=layer))
            elif isinstance(layer, LayerNorm):
                self.operations.append(Operation(Kind.NORMALISE, *here))
            elif isinstance(layer, Addition):
                self._add(layer._branches, plane)
            elif self.shape != (1, 1) and layer not in (AvgPool(1), SpatialAxes(2)):
                assert isinstance(layer, Reduction)
                self.reduce(layer, plane)
                self.operations.append(Operation(Kind.FETCH, self.shape, plane, plane))
        return plane

    def reduce(self, layer: Reduction, plane: int) -> None:
        height, width = self.shape
        rows, columns = block_shape(layer, self.shape)
        count = rows * columns if isinstance(layer, Flatten) else (rows * columns) ** 2
        self.operations.append(
            Operation(Kind.REDUCE, self.shape, plane, plane, gain=1 / count, reduction=layer)
        )
        self.shape = height // rows, width // columns

    def _add(self, branches: tuple[Stack, ...], plane: int) -> None:
        """Each branch works on a copy, in planes above those that must be kept."""
        shape, total, inner = self.shape, None if all(branches) else plane, plane
        for branch in filter(None, branches):
            self.shape, inner = shape, (inner | 1) + 1
            self.operations.append(Operation(Kind.MIX, shape, plane, inner))
            inner = self.follow(branch, inner)
            if total is not None:
                self.operations.append(Operation(Kind.ADD, self.shape, total, inner))
            total = inner
        self.operations.append(Operation(Kind.MIX, self.shape, inner, plane))

    def _mix(self, layer: Affine, plane: int) -> int:
        window = layer._windows(1)[0] if isinstance(layer, Conv) else POINT
        scale = layer.weight_std / window.size
        weights = scale * scale, layer.bias_std * layer.bias_std, layer._trainable
        self.operations.append(Operation(Kind.MIX, self.shape, plane, plane ^ 1, window, *weights))
        self.shape = window.output_length(self.shape[0]), window.output_length(self.shape[1])
        return plane ^ 1


def block_shape(layer: Reduction, shape: tuple[int, int]) -> tuple[int, int]:
    return (layer._windows(1)[0].size,) * 2 if isinstance(layer, AvgPool) else shape


def lower(layers: Stack, shape: tuple[int, int], channels: int) -> list[Operation]:
    lowering = _Lowering(shape, [Operation(Kind.PRODUCTS, shape, gain=1 / channels)])
    lowering.reduce(Flatten(), lowering.follow(layers, 0))
    return lowering.operations


@dataclass(frozen=True)
class AxisStage:
    """`groups[g][k]` has a row of indices for each pair that operation k writes in group g.

    Group 0 pairs each position with itself. `stored` is how many pairs the stage's store holds.
    """

    groups: list[list[Array]]
    stored: int


def trace_axis(stages: list[list[Operation]], axis: int, offsets_per_group: int) -> list[AxisStage]:
    traced, wanted = [], np.zeros(1, np.int64)
    for stage in reversed(stages):
        length = stage[-1].shape[axis]
        pairs, places = _pooled_from(wanted, stage[-1], axis)
        offsets = pairs % length - pairs // length
        if any(operation.window.padding == "circular" for operation in stage):
            offsets %= length
        ranks = np.unique(np.abs(2 * offsets) + (offsets > 0), return_inverse=True)[1]
        labels = -(-ranks // offsets_per_group)
        members = [labels == label for label in range(labels.max() + 1)]
        walks = [_walk_back(stage, axis, pairs[member], places[member]) for member in members]
        stored, wanted = len(wanted), np.unique(np.concatenate([first for first, _ in walks]))
        if stage[0].kind == Kind.FETCH:
            for first, tables in walks:
                tables[0] = np.searchsorted(wanted, first)[:, None]
        traced.append(AxisStage([tables for _, tables in walks], stored))
    return traced[::-1]


def _pooled_from(wanted: Array, operation: Operation, axis: int) -> tuple[Array, Array]:
    """Return the sorted pairs that a reduction reads, and the place in `wanted` of each."""
    assert operation.reduction is not None
    length, size = operation.shape[axis], block_shape(operation.reduction, operation.shape)[axis]
    if isinstance(operation.reduction, Flatten):
        return np.arange(length) * (length + 1), np.zeros(length, np.int64)
    left, right = np.divmod(wanted, length // size)
    within = np.add.outer(np.arange(size) * length, np.arange(size)).ravel()
    pairs = np.add.outer((left * length + right) * size, within).ravel()
    order = np.argsort(pairs)
    return pairs[order], order // len(within)


def _walk_back(
    stage: list[Operation], axis: int, pairs: Array, places: Array
) -> tuple[Array, list[Array]]:
    """Return the pairs that the stage must start from, and each operation's table."""
    tables = [places[:, None]] * len(stage)
    # For each plane: the pairs that later operations need of it, and the tables that point there.
    needed: dict[int, list[Array]] = {stage[-1].source: [pairs]}
    readers: dict[int, list[int]] = defaultdict(list)
    for k, operation in reversed(list(enumerate(stage[:-1]))):
        wanted, length = np.concatenate(needed.pop(operation.target)), operation.shape[axis]
        pairs = np.unique(wanted[wanted >= 0])
        for reader in readers.pop(operation.target, ()):
            taps = tables[reader]
            tables[reader] = np.where(taps >= 0, np.searchsorted(pairs, taps), -1)
        if operation.kind != Kind.MIX:  # It works in place.
            needed[operation.target] = [pairs]
            tables[k] = np.stack(np.divmod(pairs, length), axis=1)
        if operation.kind in (Kind.MIX, Kind.ADD):
            tables[k] = _taps(pairs, length, operation.window)
            needed.setdefault(operation.source, []).append(tables[k].ravel())
            readers[operation.source].append(k)
    return pairs, tables


def _taps(pairs: Array, length: int, window: Window) -> Array:
    """Return the input pairs under each output pair's window, with −1 for zero padding."""
    shifts = np.arange(window.size) - window.margins(length)[0]
    ends = np.stack(np.divmod(pairs, window.output_length(length)))
    ends = ends[..., None] * window.stride + shifts
    if window.padding == "circular":
        ends %= length
    inside = ((ends >= 0) & (ends < length)).all(axis=0)
    return np.where(inside, ends[0] * length + ends[1], -1)
