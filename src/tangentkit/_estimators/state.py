"""Checks on the saved form of an estimator."""

from typing import Any, TypeAlias

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError

# Nested dicts and lists of JSON scalars, numeric arrays and architectures.
State: TypeAlias = dict[str, Any]


def require(condition: object, part: str) -> None:
    if not condition:
        raise InputError(
            f"The saved model is damaged, in its {part}. Restore the file, or fit the model again."
        )


def entry(state: Any, key: str, kind: Any) -> Any:
    require(isinstance(state, dict) and key in state and isinstance(state[key], kind), key)
    return state[key]


def array_entry(state: Any, key: str, shape: tuple[int, ...] | None = None) -> Array:
    array = entry(state, key, np.ndarray)
    require(array.dtype.kind in "biuf" and np.isfinite(array).all(), key)
    require(array.shape == shape if shape else array.ndim, key)
    return array


def shaped_entry(state: Any, key: str, *shape: int | None, at_least: float = -np.inf) -> Array:
    """Return an array of this shape, in which None stands for any positive length."""
    array = array_entry(state, key)
    require(array.ndim == len(shape) and array.size and array.min() >= at_least, key)
    require(all(size in (None, found) for size, found in zip(shape, array.shape, strict=True)), key)
    return array
