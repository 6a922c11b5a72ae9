"""One source for NumPy arrays and PyTorch tensors, through the array API."""

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace

from tangentkit._base.arrays import Array, column_units
from tangentkit._base.validation import without_tensor

# An array of either library. Code that takes one works on it through `namespace(array)`.
AnyArray: TypeAlias = Any


def namespace(array: AnyArray) -> Any:
    return np if isinstance(array, np.ndarray | np.generic) else array_namespace(array)


def special(array: AnyArray) -> Any:
    """Return the special functions, such as erf, which the array API leaves out."""
    import scipy.special

    return getattr(namespace(array), "special", scipy.special)


def to_numpy(array: AnyArray) -> Array:
    return without_tensor(array)


def like(values: Any, model: AnyArray, dtype: Any = None) -> AnyArray:
    """Return `values` in the library and on the device of `model`, and by default in its dtype."""
    xp = namespace(model)
    if xp is np:
        values = to_numpy(values)
    elif isinstance(values, np.ndarray):
        values = shareable(values)
    return xp.asarray(values, dtype=dtype or model.dtype, device=model.device)


def shareable(array: Array) -> Array:
    """Copy an array that is read-only or runs backwards, since PyTorch takes neither."""
    return array if array.flags.writeable and min(array.strides, default=0) >= 0 else array.copy()


def times(matrix: AnyArray, vectors: AnyArray) -> AnyArray:
    """Multiply where `matrix` is, and return the product to where `vectors` are."""
    return like(matrix @ like(vectors, matrix), vectors)


def in_float64(array: AnyArray) -> AnyArray:
    return like(array, array, namespace(array).float64)


def units_of(columns: AnyArray) -> AnyArray:
    """Return `column_units`, beside the columns."""
    if (xp := namespace(columns)) is np:
        return column_units(columns)
    return like(column_units(to_numpy(xp.max(xp.abs(columns), axis=0, keepdims=True))), columns)


def safe_sqrt(array: AnyArray) -> AnyArray:
    """Return the square root, with a gradient of 0 in place of infinity at 0."""
    xp = namespace(array)
    # In a tensor a subnormal number counts as 0, since gradients divide by it and would overflow.
    zero = array <= (0 if xp is np else xp.finfo(array.dtype).smallest_normal)
    return xp.where(zero, 0.0, xp.sqrt(xp.where(zero, 1.0, array)))


def has_gradient(value: object) -> bool:
    return getattr(value, "requires_grad", False)


def detached(array: AnyArray) -> AnyArray:
    return array.detach() if has_gradient(array) else array


def nonzero_or_one(array: AnyArray) -> AnyArray:
    """Return a divisor that turns 0 / 0 into 0."""
    return namespace(array).where(array == 0, 1.0, array)


def is_on_cpu(array: AnyArray) -> bool:
    return str(array.device) == "cpu"


def norm(arrays: Iterable[AnyArray]) -> float:
    """Return the Euclidean length of all the arrays' entries together, summed in float64."""
    # Some devices have no float64, so a narrower array is summed on the host.
    wide = (a if a.itemsize == 8 else to_numpy(a).astype(float) for a in arrays)
    return math.hypot(*(float(namespace(a).linalg.norm(a)) for a in wide))
