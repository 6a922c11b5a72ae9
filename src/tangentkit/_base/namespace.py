"""One source for NumPy arrays and PyTorch tensors, through the array API."""

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace

from tangentkit._base.arrays import Array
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
    return namespace(model).asarray(values, dtype=dtype or model.dtype, device=model.device)


def safe_sqrt(array: AnyArray) -> AnyArray:
    """Return the square root, with a gradient of 0 in place of infinity at 0."""
    xp = namespace(array)
    zero = array <= 0
    return xp.where(zero, 0.0, xp.sqrt(xp.where(zero, 1.0, array)))


def nonzero_or_one(array: AnyArray) -> AnyArray:
    """Return a divisor that turns 0 / 0 into 0."""
    return namespace(array).where(array == 0, 1.0, array)


def is_on_cpu(array: AnyArray) -> bool:
    return str(array.device) == "cpu"


def norm(arrays: Iterable[AnyArray]) -> float:
    """Return the Euclidean length of all the arrays' entries together, summed in float64."""
    return math.hypot(
        *(float(np.linalg.norm(to_numpy(a).astype(float, copy=False))) for a in arrays)
    )
