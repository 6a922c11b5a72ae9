"""A stack and an image shape, laid out as the arrays that the compiled loops read."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._kernels.fused.conv.operations import NONLINEAR, AxisStage, Kind, lower, trace_axis
from tangentkit._layers.activations import Activation
from tangentkit._layers.norm import LayerNorm
from tangentkit._layers.stack import Stack, walk

# `source` and `target` are cells of the state. `features` is where the operation's pixels start in
# an image's features, and `pitch` is the length of a row there or in a store. For a MIX or an
# ADD it instead names the instruction that wrote its source, whose width varies by plane.
_INSTRUCTION = np.dtype(
    [(name, np.int64) for name in ("kind", "source", "target", "taps", "features", "pitch")]
    + [(name, np.float64) for name in ("gain", "bias", "trainable")]
)
# Activations that are called from Python get wider planes, to spread the cost of the call.
_OFFSETS_PER_WIDE_PLANE = 16
# Compiled code cannot be interrupted, so it returns after about this many cells.
_CELLS_PER_CALL = 2**21


@dataclass(frozen=True)
class Call:
    """Rows of (row group, column group, first instruction, stop), for one compiled call.

    Any `activation` then applies to `cells` cells of the state from `plane` on.
    """

    schedule: Array
    activation: Activation | None = None
    plane: int = 0
    cells: int = 0


class Program:
    """All that depends only on the layers and the images' shape. Sizes are in cells.

    The state holds the stores, whose last cell is the result, then the planes and one row of
    scratch. An image's features are its pixels, then their variances at each nonlinear step.
    """

    def __init__(self, layers: Stack, shape: tuple[int, ...]) -> None:
        height, width, channels = shape
        self._operations = operations = lower(layers, (height, width), channels)
        stops = [i + 1 for i, operation in enumerate(operations) if operation.kind == Kind.REDUCE]
        self._spans = [range(*ends) for ends in zip([0, *stops], stops, strict=False)]
        stages = [operations[span.start : span.stop] for span in self._spans]
        wide = any(operation.kind == Kind.DUAL for operation in operations)
        rows = trace_axis(stages, 0, 1)
        columns = trace_axis(stages, 1, _OFFSETS_PER_WIDE_PLANE if wide else 1)
        self.rows, self.columns = self._stack(rows), self._stack(columns)
        self._lay_out(rows, columns, channels)

        planes = [
            (row, column, span.start, span.stop)
            for span, down, across in zip(self._spans, rows, columns, strict=True)
            for row, column in product(range(len(down.groups)), range(len(across.groups)))
        ]
        self.calls, self.work = self._calls(planes)

    def _stack(self, stages: list[AxisStage]) -> tuple[Array, Array]:
        """Return one axis's tables by (group, instruction), and the number of rows in each."""
        tables = {
            (group, instruction): table
            for span, stage in zip(self._spans, stages, strict=True)
            for group, tables in enumerate(stage.groups)
            for instruction, table in zip(span, tables, strict=True)
        }
        counts = np.zeros(np.max(list(tables), axis=0) + 1, np.int64)
        largest = np.max([table.shape for table in tables.values()], axis=0)
        stacked = np.zeros((*counts.shape, *largest), np.int32)
        for key, table in tables.items():
            counts[key] = len(table)
            stacked[key][: len(table), : table.shape[1]] = table
        return stacked, counts

    def _lay_out(self, rows: list[AxisStage], columns: list[AxisStage], channels: int) -> None:
        stores = np.cumsum([0] + [a.stored * b.stored for a, b in zip(rows, columns, strict=True)])
        self.stored = int(stores[-1])
        plane_size = int((self.rows[1].max(axis=0) * self.columns[1].max(axis=0)).max())
        plane_count = max(operation.target | 1 for operation in self._operations) + 1
        self.plane_size = plane_size
        self.scratch = self.stored + plane_count * plane_size
        self.state_size = self.scratch + int(self.columns[1].max())
        self.feature_count, stage = 0, 0
        instructions: list[tuple[float, ...]] = []
        last_writer: dict[int, int] = {}
        for operation in self._operations:
            kind, pitch, features = operation.kind, operation.shape[1], self.feature_count
            source, target = (self._plane(n) for n in (operation.source, operation.target))
            taps = channels if kind == Kind.PRODUCTS else operation.window.size
            if kind == Kind.PRODUCTS or kind in NONLINEAR:
                self.feature_count += operation.shape[0] * pitch * taps
            elif kind in (Kind.MIX, Kind.ADD):
                pitch = last_writer[operation.source]
            elif kind == Kind.FETCH:
                source, pitch = stores[stage - 1], columns[stage - 1].stored
            elif kind == Kind.REDUCE:
                target, pitch = stores[stage], columns[stage].stored
                stage += 1
            last_writer[operation.target] = len(instructions)
            weights = operation.gain, operation.bias, operation.trainable
            instructions.append((kind, source, target, taps, features, pitch, *weights))
        self.instructions = np.array(instructions, _INSTRUCTION).view(np.recarray)

    def _plane(self, number: int) -> int:
        return self.stored + number * self.plane_size

    def _calls(self, planes: list[tuple[int, int, int, int]]) -> tuple[list[Call], int]:
        """Return the calls that go through the planes, and how many cells they write."""
        calls, work, called = [], 0, 0
        pending: list[tuple[int, int, int, int]] = []
        duals = [i for i, operation in enumerate(self._operations) if operation.kind == Kind.DUAL]
        for row, column, start, stop in planes:
            cells = self.rows[1][row] * self.columns[1][column]
            work += int(cells[start:stop].sum())
            for i in [i for i in duals if start <= i < stop]:
                operation = self._operations[i]
                schedule = np.array([*pending, (row, column, start, i + 1)])
                plane = self._plane(operation.source)
                calls.append(Call(schedule, operation.activation, plane, int(cells[i])))
                pending, called, start = [], work, i + 1
            pending.append((row, column, start, stop))
            if work - called > _CELLS_PER_CALL:
                calls.append(Call(np.array(pending)))
                pending, called = [], work
        return [*calls, Call(np.array(pending))] if pending else calls, work


program_of = lru_cache(maxsize=16)(Program)


@lru_cache(maxsize=16)
def variance_program(layers: Stack, shape: tuple[int, ...]) -> Program:
    """It stops at the last nonlinear layer, and so forms only the few offsets that reach there."""
    nonlinear = [
        any(isinstance(each, Activation | LayerNorm) for each in walk((layer,))) for layer in layers
    ]
    return Program(layers[: max(np.flatnonzero(nonlinear), default=-1) + 1], shape)
