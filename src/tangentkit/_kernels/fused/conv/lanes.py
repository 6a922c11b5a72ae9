"""A SIMD value for compiled code, with one lane for each of several pairs of images.

Loops written with it run at full width whatever their length or their pattern of indices, which
the compiler's own vectoriser cannot manage. Floats mix with it freely. With numba switched off it
is a single float.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typeconv import Conversion
from numba.extending import intrinsic, lower_cast, models, register_model
from numpy.typing import DTypeLike

from tangentkit._base.arrays import Array
from tangentkit._kernels.fused.jit import IS_COMPILING

LANES = 16 if IS_COMPILING else 1


class _Lanes(types.Type):
    def __init__(self, bits: int) -> None:
        super().__init__(f"Lanes{bits}")
        self.bits = bits

    @property
    def vector(self) -> Any:
        return ir.VectorType(ir.DoubleType() if self.bits == 64 else ir.FloatType(), LANES)

    def unify(self, context: Any, other: Any) -> Any:
        return self if isinstance(other, types.Float) else None

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Float | _Lanes) else None


register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def _widest(*operands: Any) -> _Lanes | None:
    """Floats take the precision of the lanes that they meet."""
    lanes = (each for each in operands if isinstance(each, _Lanes))
    return max(lanes, key=lambda each: each.bits, default=None)


def _broadcast(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    value = context.cast(builder, value, source, getattr(types, f"float{target.bits}"))
    first = builder.insert_element(target.vector(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _convert(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return (builder.fpext if target.bits == 64 else builder.fptrunc)(value, target.vector)


lower_cast(types.Float, _Lanes)(_broadcast)
lower_cast(_Lanes, _Lanes)(_convert)


def _define(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    """Let compiled code call `function` on lanes. `emit` takes a builder and the operands."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return emit(builder, *operands)

    def choose(context: Any) -> Any:
        def signature(x: Any, y: Any = None) -> Any:
            kind = _widest(x, y)
            return None if kind is None else kind(*[kind] * (1 if y is None else 2))

        return signature

    numba.extending.type_callable(function)(choose)
    for count in (1, 2):
        numba.extending.lower_builtin(function, *[_Lanes] * count)(generate)


def _llvm_function(name: str) -> Callable[..., Any]:
    def emit(builder: Any, x: Any) -> Any:
        kind = ir.FunctionType(x.type, [x.type])
        full_name = f"llvm.{name}.v{LANES}{x.type.element.intrinsic_name}"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, full_name), [x])

    return emit


_define(operator.add, lambda builder, x, y: builder.fadd(x, y, flags=["contract"]))
_define(operator.sub, lambda builder, x, y: builder.fsub(x, y, flags=["contract"]))
_define(operator.mul, lambda builder, x, y: builder.fmul(x, y, flags=["contract"]))
_define(operator.truediv, lambda builder, x, y: builder.fdiv(x, y))
_define(abs, _llvm_function("fabs"))
_define(math.sqrt, _llvm_function("sqrt"))


def _address(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
    cells = signature.args[0]
    data = context.make_array(cells)(context, builder, operands[0]).data
    pointer = _Lanes(cells.dtype.bitwidth).vector.as_pointer()
    return builder.gep(builder.bitcast(data, pointer), [operands[1]])


def _load(typing_context: Any, cells: Any, cell: Any) -> Any:
    kind = _Lanes(cells.dtype.bitwidth)
    return kind(cells, types.intp), lambda *call: call[1].load(_address(*call), align=4)


def _store(typing_context: Any, cells: Any, cell: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        builder.store(operands[2], _address(context, builder, signature, operands), align=4)
        return context.get_dummy_value()

    return types.void(cells, types.intp, _Lanes(cells.dtype.bitwidth)), generate


def _where_above(typing_context: Any, x: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *operands[:2]), *operands[2:])

    return x(x, x, x, x), generate


# `cells` is a contiguous array of shape (n, LANES). Indices are not checked.
load: Callable[[Array, int], Any] = lambda cells, cell: cells[cell, 0]  # noqa: E731
store: Callable[..., None] = operator.setitem
where_above: Callable[..., Any] = lambda x, limit, *choices: np.where(x > limit, *choices)[()]  # noqa: E731
if IS_COMPILING:
    load, store, where_above = intrinsic(_load), intrinsic(_store), intrinsic(_where_above)


def empty_cells(count: int, dtype: DTypeLike = np.float64) -> Array:
    """Return `count` cells that each start a cache line."""
    raw = np.empty(count * LANES + 16, dtype)
    skip = -raw.ctypes.data % 64 // raw.itemsize
    return raw[skip : skip + count * LANES].reshape(count, LANES)
