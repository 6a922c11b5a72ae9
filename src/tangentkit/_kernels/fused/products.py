"""A tile times a few vectors, from both sides. Vectors are rows, which is quickest.

The two inner loops are LLVM code. Each keeps two sums for each vector of a group in registers,
which the compiler's own vectoriser cannot manage. Rows of the tile are read in chunks of one
register, and the last chunks step back to end with the row. A group has shape (chunks, vectors,
lanes), and `members` is a tuple whose length gives the compiler the number of vectors. No index is
checked.
"""

import math
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, config, types
from numba.extending import intrinsic

from tangentkit._base.arrays import Array
from tangentkit._kernels.fused.jit import IS_COMPILING, compiled

# BLAS copies the tile for each side before it starts. That pays only for more vectors than this,
# and it has a loop of its own for one.
_MAX_FUSED = 25
# More would not fit in the sixteen registers of AVX2.
_MAX_GROUP = 5
# Rows that both sides use while they are in cache.
_STRIP = 8

# The features that numba compiles for, which also name the cached code.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32
_INT32 = ir.IntType(32)
_LOOSE = ["contract", "reassoc"]


def multiply_both_sides(tile: Array, left: Array, right: Array) -> tuple[Array, Array]:
    """Return `left @ tile` and `right @ tile.T`."""
    fills_registers = tile.flags.c_contiguous and tile[0].nbytes >= REGISTER_BYTES
    if IS_COMPILING and fills_registers and 1 < len(left) <= _MAX_FUSED:
        groups = math.ceil(len(left) / _MAX_GROUP)
        return _in_one_pass(tile, left.copy(), right.copy(), (0,) * math.ceil(len(left) / groups))
    return left @ tile, right @ tile.T


@compiled
def _in_one_pass(
    tile: Array, left: Array, right: Array, members: tuple[int, ...]
) -> tuple[Array, Array]:
    group = len(members)
    (height, width), count, lanes = tile.shape, len(left), REGISTER_BYTES // tile.itemsize
    groups, chunks, whole = -(-count // group), -(-width // (2 * lanes)) * 2, width // lanes
    # A chunk that steps back has its own columns in its last lanes, and zeros before them.
    back = lanes - width % lanes
    scales = np.zeros((groups, height, group), tile.dtype)
    sums = np.empty_like(scales)
    size = groups * chunks * group * lanes
    raw = np.zeros(2 * size + lanes, tile.dtype)
    skip = -np.intp(raw.ctypes.data) % REGISTER_BYTES // tile.itemsize
    aligned = raw[skip : skip + 2 * size].reshape(2, groups, chunks, group, lanes)
    vectors, added = aligned[0], aligned[1]
    for k in range(count):
        g, member = divmod(k, group)
        for i in range(height):
            scales[g, i, member] = left[k, i]
        for chunk in range(whole + (back < lanes)):
            shift = back * (chunk == whole)
            for lane in range(shift, lanes):
                vectors[g, chunk, member, lane] = right[k, chunk * lanes + lane - shift]

    pace = -(-2 * lanes // groups)
    for start in range(0, height, _STRIP):
        stop, ahead = min(start + _STRIP, height), (start + _STRIP) * width
        for g in range(groups):
            own_scales, own_sums, own_vectors, own_added = scales[g], sums[g], vectors[g], added[g]
            for i in range(start, stop, 2):
                rows = i, min(i + 1, stop - 1)
                dot_rows(tile, own_vectors, own_sums, members, rows, (ahead, pace))
                ahead += 2 * width // groups
            for chunk in range(0, chunks, 2):
                add_rows(tile, own_scales, own_added, members, chunk, start, stop)

    down, across = np.empty_like(right), np.empty_like(left)
    for k in range(count):
        g, member = divmod(k, group)
        for i in range(height):
            across[k, i] = sums[g, i, member]
        for chunk in range(whole + (back < lanes)):
            shift = back * (chunk == whole)
            for lane in range(shift, lanes):
                down[k, chunk * lanes + lane - shift] = added[g, chunk, member, lane]
    return down, across


class _Writer:
    """Writes code that works on the elements of a tile, and of arrays of its dtype."""

    def __init__(self, context: Any, builder: Any, signature: Any, operands: Any) -> None:
        self.builder, self.whole = builder, context.get_value_type(types.intp)
        kind = signature.args[0].dtype
        self._align, self.lanes = kind.bitwidth // 8, 8 * REGISTER_BYTES // kind.bitwidth
        self._register = ir.VectorType(context.get_value_type(kind), self.lanes)
        arrays = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:3], operands, strict=False)
        ]
        self.pointers = [array.data for array in arrays]
        self.shapes = [cgutils.unpack_tuple(builder, array.shape) for array in arrays]
        self.width = self.shapes[0][1]
        self.group = len(signature.args[3])
        pairs = product(range(2), range(self.group))
        self.sums = {pair: cgutils.alloca_once(builder, self._register) for pair in pairs}

    def at(self, pointer: Any, *terms: tuple[Any, Any]) -> Any:
        """Move a pointer on by a sum of products."""
        for term in terms:
            a, b = (self.whole(x) if isinstance(x, int) else x for x in term)
            pointer = self.builder.gep(pointer, [self.builder.mul(a, b)])
        return pointer

    def column(self, chunk: Any) -> Any:
        start = self.builder.mul(chunk, self.whole(self.lanes))
        last = self.builder.sub(self.width, self.whole(self.lanes))
        return self.builder.select(self.builder.icmp_signed("<", start, last), start, last)

    def load(self, pointer: Any) -> Any:
        return self.builder.load(self._wide(pointer), align=self._align)

    def store(self, pointer: Any, value: Any) -> None:
        self.builder.store(value, self._wide(pointer), align=self._align)

    def broadcast(self, pointer: Any) -> Any:
        value = self.builder.load(pointer)
        first = self.builder.insert_element(self._register(ir.Undefined), value, _INT32(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(_INT32, self.lanes)(None))

    def clear(self) -> None:
        for cell in self.sums.values():
            self.builder.store(self._register(None), cell)

    def accumulate(self, two: list[Any], group: list[Any]) -> None:
        for (a, k), cell in self.sums.items():
            term = self.builder.fmul(two[a], group[k], flags=_LOOSE)
            self.builder.store(self.builder.fadd(self.builder.load(cell), term, flags=_LOOSE), cell)

    def total(self, value: Any) -> Any:
        total, *others = (self.builder.extract_element(value, _INT32(i)) for i in range(self.lanes))
        for other in others:
            total = self.builder.fadd(total, other, flags=_LOOSE)
        return total

    def prefetch(self, pointer: Any) -> None:
        """Start to bring an address into the second-level cache. Any address is harmless."""
        address = self.builder.bitcast(pointer, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(self.builder.module, kind, "llvm.prefetch.p0")
        self.builder.call(function, [address, _INT32(0), _INT32(2), _INT32(1)])

    def _wide(self, pointer: Any) -> Any:
        return self.builder.bitcast(pointer, self._register.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def dot_rows(
    typing: Any, tile: Any, vectors: Any, out: Any, members: Any, rows: Any, fetching: Any
) -> Any:
    """Set `out[row]` to the dot products of each of two `rows` with one group of vectors.

    Meanwhile, fetch the tile from element `fetching[0]` on, by `fetching[1]` for each chunk.
    """

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        w = _Writer(context, builder, signature, operands)
        tile, vectors, out = w.pointers
        rows, (ahead, pace) = (cgutils.unpack_tuple(builder, pair) for pair in operands[4:])
        w.clear()
        with cgutils.for_range(builder, w.shapes[1][0]) as loop:
            w.prefetch(w.at(tile, (ahead, 1), (loop.index, pace)))
            column, group = w.column(loop.index), w.at(vectors, (loop.index, w.group * w.lanes))
            w.accumulate(
                [w.load(w.at(tile, (row, w.width), (column, 1))) for row in rows],
                [w.load(w.at(group, (k, w.lanes))) for k in range(w.group)],
            )
        for (a, k), cell in w.sums.items():
            builder.store(w.total(builder.load(cell)), w.at(out, (rows[a], w.group), (k, 1)))
        return context.get_dummy_value()

    return types.void(tile, vectors, out, members, rows, fetching), generate


@intrinsic  # type: ignore[untyped-decorator]
def add_rows(
    typing: Any, tile: Any, scales: Any, out: Any, members: Any, chunk: Any, start: Any, stop: Any
) -> Any:
    """Add the rows from `start` to `stop`, times `scales[row]`, to two chunks of a group."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        w = _Writer(context, builder, signature, operands)
        (tile, scales, out), (chunk, start, stop) = w.pointers, operands[4:]
        columns = [w.column(builder.add(chunk, w.whole(a))) for a in range(2)]
        places = {
            (a, k): w.at(out, (chunk, w.group * w.lanes), (a * w.group + k, w.lanes))
            for a, k in w.sums
        }
        for pair, cell in w.sums.items():
            builder.store(w.load(places[pair]), cell)
        with cgutils.for_range(builder, stop, start) as loop:
            w.accumulate(
                [w.load(w.at(tile, (loop.index, w.width), (column, 1))) for column in columns],
                [w.broadcast(w.at(scales, (loop.index, w.group), (k, 1))) for k in range(w.group)],
            )
        for pair, cell in w.sums.items():
            w.store(places[pair], builder.load(cell))
        return context.get_dummy_value()

    return types.void(tile, scales, out, members, *[types.intp] * 3), generate
