"""Which pairs of pixels each operation needs, worked out backwards from the output.

Windows are square, so the answer is always (some pairs of rows) × (some pairs of columns), and each
axis is solved alone. A pair of positions (i, j) on an axis of length n is coded as i · n + j.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._kernels.fused.conv.operations import Kind, Operation, block_shape
from tangentkit._layers.pooling import Flatten
from tangentkit._layers.windows import Window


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
    tables = [places[:, None]]
    # For each residual block under way, by its input plane: where its ADD is, and what that adds.
    skipped: dict[int, tuple[int, Array]] = {}
    for operation in reversed(stage[:-1]):
        length = operation.shape[axis]
        if operation.kind == Kind.ADD:
            skipped[operation.source] = len(tables), pairs
        if operation.kind != Kind.MIX:
            tables.append(np.stack(np.divmod(pairs, length), axis=1))
            continue
        taps = _taps(pairs, length, operation.window)
        pairs = np.unique(taps[taps >= 0])
        if operation.source in skipped:
            position, added = skipped.pop(operation.source)
            pairs = np.union1d(pairs, added)
            tables[position] = np.searchsorted(pairs, added)[:, None]
        tables.append(np.where(taps >= 0, np.searchsorted(pairs, taps), -1))
    return pairs, tables[::-1]


def _taps(pairs: Array, length: int, window: Window) -> Array:
    """Return the input pairs under each output pair's window, with −1 for zero padding."""
    shifts = np.arange(window.size) - window.margins(length)[0]
    ends = np.stack(np.divmod(pairs, window.output_length(length)))
    ends = ends[..., None] * window.stride + shifts
    if window.padding == "circular":
        ends %= length
    inside = ((ends >= 0) & (ends < length)).all(axis=0)
    return np.where(inside, ends[0] * length + ends[1], -1)
