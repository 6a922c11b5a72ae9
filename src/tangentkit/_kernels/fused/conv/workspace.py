"""One thread's memory, and its way through strips of pairs of images."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tangentkit._base.arrays import Array
from tangentkit._base.threads import stop_if_abandoned
from tangentkit._kernels.fused.conv.lanes import LANES, empty_cells
from tangentkit._kernels.fused.conv.loops import pack, run
from tangentkit._kernels.fused.conv.program import Call, Program
from tangentkit._kernels.fused.duals import apply_dual


def workspace_bytes(program: Program, tangent: bool) -> int:
    cells = (1 + tangent) * program.state_size + 2 * (program.feature_count + program.plane_size)
    return cells * LANES * 8


class Workspace:
    def __init__(self, program: Program, tangent: bool, dtype: DTypeLike = np.float64) -> None:
        def both(count: int) -> tuple[Array, Array]:
            return empty_cells(count, dtype), empty_cells(count, dtype)

        self._program = program
        self._covariance = empty_cells(program.state_size, dtype)
        self._tangent = empty_cells(program.state_size, dtype) if tangent else None
        self._stores = (
            self._covariance,
            self._covariance if self._tangent is None else self._tangent,
        )
        if dtype != np.float64:
            first = empty_cells(program.stored)
            self._stores = first, empty_cells(program.stored) if tangent else first
        self._images, self._spread = both(program.feature_count), both(program.plane_size)

    def record_variances(self, features: Array) -> None:
        """Complete `features`, which holds only pixels so far. It needs `variance_program`."""
        cells = self._images[0]
        for strip in strips_of(np.arange(len(features))):
            pack(features, strip, cells)
            self._run(self._program.calls, (cells, cells), record=True)
            features[strip] = cells.T

    def entries(self, left: Array, right: Array, rows: Array, columns: Array) -> Array:
        """Return the kernel of each `left[rows[k]]` with `right[columns[k]]`."""
        strips = strips_of(rows), strips_of(columns)
        entries = np.empty(strips[0].shape)
        changed: Any = np.diff(strips[1], axis=0, prepend=-1).any(axis=1)
        for k, (i, j) in enumerate(zip(*strips, strict=True)):
            pack(left, i, self._images[0])
            if changed[k]:
                pack(right, j, self._images[1])
            self._run(self._program.calls, self._images, record=False)
            entries[k] = self._stores[1][self._program.stored - 1]
        return entries.ravel()[: len(rows)]

    def _run(self, calls: list[Call], images: tuple[Array, Array], record: bool) -> None:
        program, state = self._program, (self._covariance, self._tangent)
        self._stores[0][: program.stored] = self._stores[1][: program.stored] = 0
        tables = program.instructions, program.rows + program.columns
        for call in calls:
            stop_if_abandoned()
            run(
                call.schedule,
                *tables,
                images,
                self._spread,
                *state,
                self._stores,
                program.scratch,
                record,
            )
            if call.activation is not None:
                plane = slice(call.plane, call.plane + call.cells)
                left, right = (cells[: call.cells].ravel() for cells in self._spread)
                tangent = None if self._tangent is None else self._tangent[plane].ravel()
                covariance = self._covariance[plane].ravel()
                with np.errstate(over="ignore", invalid="ignore"):  # The kernel reports overflow.
                    apply_dual(call.activation, left, right, covariance, tangent)


def pairs_of(shape: tuple[int, ...], triangle: bool) -> tuple[Array, Array]:
    """Going down a band of columns, every strip has the same right images, already packed."""
    wanted = np.ones(shape, bool)
    rows, columns = np.nonzero(np.triu(wanted) if triangle else wanted)
    order = np.argsort(columns // LANES, kind="stable")
    return rows[order], columns[order]


def strips_of(indices: Array) -> Array:
    """Spare lanes repeat earlier pairs."""
    return np.resize(indices, (-(-len(indices) // LANES), LANES))
