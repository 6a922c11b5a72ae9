"""The compiled loops of `loops.py` in reverse, for stacks whose activations are all rectifiers.

`state` holds the covariance and the tangent kernel, and `cotangents` those of each. Every
operation clears the cotangents of what it wrote, so that their plane can be used again.
"""

import math
from typing import Any

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._kernels.fused.arccos import angle_over_sine
from tangentkit._kernels.fused.conv.lanes import LANES, load, store, where_above
from tangentkit._kernels.fused.conv.loops import ROUNDING, pixel, run
from tangentkit._kernels.fused.conv.operations import Kind
from tangentkit._kernels.fused.jit import compiled, inlined, use_widest_vectors

_PRODUCTS, _FETCH, _MIX, _ADD, _RELU, _, _, _REDUCE = map(int, Kind)
# Patches this faint count as blank, since dividing by them would overflow.
_TINY = 1e-290


@compiled
def add_lanes(cells: Array, chosen: Array, features: Array) -> None:
    """Apply the transpose of `pack`, and clear the cells."""
    for start in range(0, len(cells), 64):
        for lane in range(LANES):
            for cell in range(start, min(start + 64, len(cells))):
                features[chosen[lane], cell] += cells[cell, lane]
                cells[cell, lane] = 0.0


@inlined
def _add(cells: Array, cell: int, value: Any) -> None:
    store(cells, cell, load(cells, cell) + value)


@inlined
def _take(cells: Array, cell: int) -> Any:
    value = load(cells, cell)
    store(cells, cell, 0.0)
    return value


@inlined
def _products(step: Any, rows: Array, columns: Array, images: Any, sums: Any, cov: Array) -> None:
    for r in range(len(rows)):
        for c in range(len(columns)):
            weight = step.gain * _take(cov, step.target + r * len(columns) + c)
            i = pixel(step, rows, columns, r, c, 0) * step.taps
            j = pixel(step, rows, columns, r, c, 1) * step.taps
            for k in range(step.taps):
                _add(sums[0], i + k, weight * load(images[1], j + k))
                _add(sums[1], j + k, weight * load(images[0], i + k))


@inlined
def _move(step: Any, rows: Array, columns: Array, pitch: int, cells: Array) -> None:
    """Undo a REDUCE, a FETCH or an ADD."""
    for r in range(len(rows)):
        for c in range(len(columns)):
            cell, place = r * len(columns) + c, rows[r, 0] * pitch + columns[c, 0]
            if step.kind == _REDUCE:
                _add(cells, step.source + cell, step.gain * load(cells, step.target + place))
            elif step.kind == _FETCH:
                _add(cells, step.source + place, _take(cells, step.target + cell))
            else:
                _add(cells, step.source + place, load(cells, step.target + cell))


@inlined
def _mix(
    step: Any, rows: Array, columns: Array, pitch: int, scratch: int, cov: Array, tan: Array
) -> None:
    for r in range(len(rows)):
        for c in range(len(columns)):
            cell = step.target + r * len(columns) + c
            tangent = step.gain * _take(tan, cell)
            covariance = step.gain * _take(cov, cell) + step.trainable * tangent
            for tap in range(step.taps):
                if columns[c, tap] >= 0:
                    _add(cov, scratch + columns[c, tap], covariance)
                    _add(tan, scratch + columns[c, tap], tangent)
        for c in range(pitch):
            covariance, tangent = _take(cov, scratch + c), _take(tan, scratch + c)
            for tap in range(step.taps):
                if rows[r, tap] >= 0:
                    _add(cov, step.source + rows[r, tap] * pitch + c, covariance)
                    _add(tan, step.source + rows[r, tap] * pitch + c, tangent)


@inlined
def _rectify(
    step: Any, rows: Array, columns: Array, images: Any, sums: Any, inputs: Array, cotangents: Any
) -> None:
    """`inputs` has the covariance and the tangent kernel of each pair in turn."""
    cov, tan = cotangents
    slope, kink = step.gain, (1.0 - step.gain) ** 2 / 2
    for r in range(len(rows)):
        for c in range(len(columns)):
            k = r * len(columns) + c
            i = step.features + pixel(step, rows, columns, r, c, 0)
            j = step.features + pixel(step, rows, columns, r, c, 1)
            a, b, covariance = load(images[0], i), load(images[1], j), load(inputs, 2 * k)
            inverse = where_above(a * b, _TINY, 1.0 / (a * b), 0.0)
            t = 1.0 - abs(covariance) * inverse
            t = where_above(t, ROUNDING, t, 0.0)
            sine = math.sqrt(t * (2.0 - t))
            angle = kink / math.pi * sine * angle_over_sine(t)
            gate = where_above(covariance, 0.0, (slope + kink) - angle, slope + angle)
            by_value, by_tangent = load(cov, step.source + k), load(tan, step.source + k)
            # At the cusp the angle is held constant.
            turn = where_above(t, 0.0, kink / math.pi * inverse / sine, 0.0)
            turn = turn * by_tangent * load(inputs, 2 * k + 1)
            store(cov, step.source + k, by_value * gate + turn)
            store(tan, step.source + k, by_tangent * gate)
            by_norms = by_value * (kink / math.pi * sine) - turn * covariance * inverse
            _add(sums[0], i, by_norms * b)
            _add(sums[1], j, by_norms * a)


@inlined
def _record(step: Any, rows: Array, columns: Array, images: Array, sums: Array, cov: Array) -> None:
    for r in range(len(rows)):
        for c in range(len(columns)):
            i = step.features + pixel(step, rows, columns, r, c, 0)
            root = load(images, i)
            change = where_above(root, 0.0, 0.5 * load(sums, i) / root, 0.0)
            _add(cov, step.source + r * len(columns) + c, change)


@compiled
def run_backwards(
    schedule: Array,
    instructions: Array,
    axes: Any,
    images: Any,
    spread: Any,
    state: Any,
    scratch: int,
    record: bool,
    cotangents: Any,
    tape: Array,
    sums: Any,
) -> None:
    """Add the images' gradients to `sums`, once `run` has filled the stores.

    Each plane goes forwards again, leaving its rectifiers' inputs on the `tape`.
    """
    use_widest_vectors()
    row_tables, row_counts, column_tables, column_counts = axes
    part, (cov, tan) = np.empty((1, 4), np.int64), cotangents
    for entry in range(len(schedule) - 1, -1, -1):
        down, across, start, stop = schedule[entry]
        part[0, 0], part[0, 1], part[0, 3], top = down, across, start, 0
        for i in range(start, stop):
            if instructions[i].kind == _RELU:
                part[0, 2], part[0, 3] = part[0, 3], i
                run(
                    part,
                    instructions,
                    axes,
                    images,
                    spread,
                    state[0],
                    state[1],
                    state,
                    scratch,
                    False,
                )
                for cell in range(row_counts[down, i] * column_counts[across, i]):
                    store(tape, top, load(state[0], instructions[i].source + cell))
                    store(tape, top + 1, load(state[1], instructions[i].source + cell))
                    top += 2
        for i in range(stop - 1, start - 1, -1):
            step = instructions[i]
            rows = row_tables[down, i, : row_counts[down, i]]
            columns = column_tables[across, i, : column_counts[across, i]]
            if step.kind == _PRODUCTS:
                _products(step, rows, columns, images, sums, cov)
                for cell in range(len(rows) * len(columns)):
                    store(tan, step.target + cell, 0.0)
            elif step.kind == _MIX:
                _mix(step, rows, columns, column_counts[across, step.pitch], scratch, cov, tan)
            elif step.kind == _RELU:
                top -= 2 * len(rows) * len(columns)
                _rectify(step, rows, columns, images, sums, tape[top:], cotangents)
                if record and down == 0 and across == 0:
                    _record(step, rows, columns, images[0], sums[0], cov)
            else:
                pitch = column_counts[across, step.pitch] if step.kind == _ADD else step.pitch
                _move(step, rows, columns, pitch, cov)
                _move(step, rows, columns, pitch, tan)
