"""The compiled loops, which carry one plane of pixel pairs at a time through a program.

`cov` and `tan` hold the covariance and the tangent kernel (None for an NNGP). `rows` and
`columns` are an instruction's index tables, and `images` the two images' features. The `stores`
of both kernels are long sums, and so are in float64 even where the rest is not.
"""

import math
from typing import Any

from tangentkit._base.arrays import Array
from tangentkit._kernels.fused.arccos import angle_over_sine
from tangentkit._kernels.fused.conv.lanes import LANES, load, store, where_above
from tangentkit._kernels.fused.conv.operations import Kind
from tangentkit._kernels.fused.jit import compiled, inlined, use_widest_vectors
from tangentkit._layers.norm import VARIANCE_FLOOR

# A smaller 1 − |cos θ| is rounding error, which the square root in θ would raise to 1e-8.
ROUNDING, _SINGLE_ROUNDING = 2.0**-48, 2.0**-21
_PACKED_AT_ONCE = 64
_PRODUCTS, _FETCH, _MIX, _ADD, _RELU, _NORMALISE, _DUAL, _REDUCE = map(int, Kind)


@compiled
def pack(features: Array, chosen: Array, cells: Array) -> None:
    """Give each lane the features of one chosen image."""
    count, is_one_image = features.shape[1], True
    for image in chosen:  # NumPy's reductions would take seconds to compile.
        is_one_image &= image == chosen[0]
    if is_one_image:
        for cell in range(count):
            store(cells, cell, features[chosen[0], cell])
        return
    for start in range(0, count, _PACKED_AT_ONCE):
        for lane in range(LANES):
            image = chosen[lane]
            for cell in range(start, min(start + _PACKED_AT_ONCE, count)):
                cells[cell, lane] = features[image, cell]


@inlined
def pixel(step: Any, rows: Array, columns: Array, r: int, c: int, side: int) -> Any:
    return rows[r, side] * step.pitch + columns[c, side]


@inlined
def _products(
    step: Any, rows: Array, columns: Array, left: Array, right: Array, out: Array
) -> None:
    cell, channels, gain = step.target, step.taps, step.gain
    for r in range(len(rows)):
        for c in range(len(columns)):
            i = pixel(step, rows, columns, r, c, 0) * channels
            j = pixel(step, rows, columns, r, c, 1) * channels
            total = load(left, i) * load(right, j)
            for channel in range(1, channels):
                total = total + load(left, i + channel) * load(right, j + channel)
            store(out, cell, gain * total)
            cell += 1


@inlined
def _gather(
    step: Any, rows: Array, columns: Array, pitch: int, source: Array, cells: Array
) -> None:
    cell = step.target
    for r in range(len(rows)):
        for c in range(len(columns)):
            value = load(source, step.source + rows[r, 0] * pitch + columns[c, 0])
            store(cells, cell, value + load(cells, cell) if step.kind == _ADD else value)
            cell += 1


@inlined
def _reduce(step: Any, rows: Array, columns: Array, cells: Array, stores: Array) -> None:
    cell, gain = step.source, step.gain
    for r in range(len(rows)):
        total: Any = 0.0
        for c in range(len(columns)):
            total = total + load(cells, cell)
            cell += 1
            if c + 1 == len(columns) or columns[c + 1, 0] != columns[c, 0]:
                place = step.target + rows[r, 0] * step.pitch + columns[c, 0]
                store(stores, place, load(stores, place) + gain * total)
                total = 0.0


@inlined
def _box(
    table: Array, entry: int, taps: int, start: int, pitch: int, cov: Array, tan: Array | None
) -> tuple[Any, Any]:
    covariance: Any = -0.0  # Adding to this is free, unlike adding to +0.
    tangent: Any = -0.0
    for tap in range(taps):
        place = table[entry, tap]
        if place >= 0:
            covariance = covariance + load(cov, start + place * pitch)
            if tan is not None:
                tangent = tangent + load(tan, start + place * pitch)
    return covariance, tangent


@inlined
def _mix(
    step: Any,
    rows: Array,
    columns: Array,
    pitch: int,
    scratch: int,
    cov: Array,
    tan: Array | None,
    taps: int,
) -> None:
    """A box sum, down and then across."""
    cell, source = step.target, step.source
    gain, bias, trainable = step.gain, step.bias, step.trainable
    for r in range(len(rows)):
        for c in range(pitch):
            covariance, tangent = _box(rows, r, taps, source + c, pitch, cov, tan)
            store(cov, scratch + c, covariance)
            if tan is not None:
                store(tan, scratch + c, tangent)
        for c in range(len(columns)):
            covariance, tangent = _box(columns, c, taps, scratch, 1, cov, tan)
            covariance = gain * covariance + bias
            store(cov, cell, covariance)
            if tan is not None:
                store(tan, cell, gain * tangent + trainable * covariance)
            cell += 1


@inlined
def _record(step: Any, rows: Array, columns: Array, cov: Array, features: Array) -> None:
    """Keep each pixel's variance, from images paired with themselves, in the form `step` needs."""
    for r in range(len(rows)):
        for c in range(len(columns)):
            value = abs(load(cov, step.source + r * len(columns) + c))
            if step.kind == _RELU:
                value = math.sqrt(value)
            elif step.kind == _NORMALISE:
                value = 1.0 / math.sqrt(value + VARIANCE_FLOOR) + 0.0 * value  # NaN on overflow.
            store(features, step.features + pixel(step, rows, columns, r, c, 0), value)


@inlined
def _rectify(
    step: Any, rows: Array, columns: Array, images: Any, spread: Any, cov: Array, tan: Array | None
) -> None:
    (left, right), (one_minus_cos, sizes) = images, spread
    slope, kink = step.gain, (1.0 - step.gain) ** 2 / 2
    squared = (kink / math.pi) ** 2
    rounding = ROUNDING if cov.itemsize == 8 else _SINGLE_ROUNDING
    for r in range(len(rows)):
        i, j = step.features + rows[r, 0] * step.pitch, step.features + rows[r, 1] * step.pitch
        start = step.source + r * len(columns)
        # As one loop, the chain from division to root is too long for cells to overlap.
        for c in range(len(columns)):
            norms = load(left, i + columns[c, 0]) * load(right, j + columns[c, 1])
            t = 1.0 - abs(load(cov, start + c)) / norms
            # A blank patch's 0 / 0 fails the comparison too.
            store(one_minus_cos, c, where_above(t, rounding, t, 0.0))
            store(sizes, c, norms)
        for c in range(len(columns)):
            t = load(one_minus_cos, c)
            # The sine and the angle both come out times kink / π.
            sine = math.sqrt(t * (2 * squared - squared * t))
            angle = sine * angle_over_sine(t)
            covariance = load(cov, start + c)
            gate = where_above(covariance, 0.0, (slope + kink) - angle, slope + angle)
            store(cov, start + c, covariance * gate + load(sizes, c) * sine)
            if tan is not None:
                store(tan, start + c, load(tan, start + c) * gate)


@inlined
def _use_variances(
    step: Any, rows: Array, columns: Array, images: Any, spread: Any, cov: Array, tan: Array | None
) -> None:
    """Normalise the plane, or lay its pairs' variances out in `spread` for an activation."""
    for r in range(len(rows)):
        for c in range(len(columns)):
            left = load(images[0], step.features + pixel(step, rows, columns, r, c, 0))
            right = load(images[1], step.features + pixel(step, rows, columns, r, c, 1))
            cell = r * len(columns) + c
            if step.kind == _DUAL:
                store(spread[0], cell, left)
                store(spread[1], cell, right)
                continue
            cell += step.source
            store(cov, cell, load(cov, cell) * (left * right))
            if tan is not None:
                store(tan, cell, load(tan, cell) * (left * right))


@compiled
def run(
    schedule: Array,
    instructions: Array,
    axes: Any,
    images: Any,
    spread: Any,
    cov: Array,
    tan: Array | None,
    stores: Any,
    scratch: int,
    record: bool,
) -> None:
    """Follow a schedule. To `record` the variances, both `images` must be the same array."""
    use_widest_vectors()
    row_tables, row_counts, column_tables, column_counts = axes
    for entry in range(len(schedule)):
        down, across = schedule[entry, 0], schedule[entry, 1]
        for i in range(schedule[entry, 2], schedule[entry, 3]):
            step = instructions[i]
            rows = row_tables[down, i, : row_counts[down, i]]
            columns = column_tables[across, i, : column_counts[across, i]]
            if step.kind == _PRODUCTS:
                _products(step, rows, columns, images[0], images[1], cov)
                if tan is not None:
                    for cell in range(len(rows) * len(columns)):
                        store(tan, step.target + cell, 0.0)
            elif step.kind == _MIX:
                pitch = column_counts[across, step.pitch]
                if step.taps == 3:  # The usual window gets its own unrolled copy.
                    _mix(step, rows, columns, pitch, scratch, cov, tan, 3)
                else:
                    _mix(step, rows, columns, pitch, scratch, cov, tan, step.taps)
            elif step.kind == _REDUCE:
                _reduce(step, rows, columns, cov, stores[0])
                if tan is not None:
                    _reduce(step, rows, columns, tan, stores[1])
            elif step.kind == _FETCH:
                _gather(step, rows, columns, step.pitch, stores[0], cov)
                if tan is not None:
                    _gather(step, rows, columns, step.pitch, stores[1], tan)
            elif step.kind == _ADD:
                _gather(step, rows, columns, column_counts[across, step.pitch], cov, cov)
                if tan is not None:
                    _gather(step, rows, columns, column_counts[across, step.pitch], tan, tan)
            else:
                if record and down == 0 and across == 0:
                    _record(step, rows, columns, cov, images[0])
                if step.kind == _RELU:
                    _rectify(step, rows, columns, images, spread, cov, tan)
                else:
                    _use_variances(step, rows, columns, images, spread, cov, tan)
