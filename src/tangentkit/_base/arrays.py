"""Array aliases and slicing."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def spans(length: int, size: int) -> list[slice]:
    """Cut `range(length)` into near-equal slices of at most `size`."""
    count = -(-length // size)
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


def longest_span(length: int, size: int) -> int:
    """Return the length of the longest of `spans`, without listing them."""
    return -(-length // max(-(-length // size), 1))


def read_only(array: Array) -> Array:
    """Return a view that cannot be written to, so that a caller cannot corrupt a cache."""
    view = array.view()
    view.flags.writeable = False
    return view


def root_mean_square(array: Array) -> float:
    return float(np.sqrt(np.mean(np.square(array))))


def column_units(array: Array) -> Array:
    """Return a power of two near each column's largest entry. Dividing by it changes no digit."""
    largest = np.maximum(array.max(axis=0, initial=0), -array.min(axis=0, initial=0).astype(float))
    return np.asarray(np.ldexp(0.5, np.frexp(largest)[1]))


def column_norms(array: Array) -> Array:
    """Return each column's length, even where its square would overflow or underflow."""
    units = column_units(array)
    return np.asarray(units * np.linalg.norm(array / units, axis=0))


def directions(samples: Array) -> Array:
    """Scale each sample to unit length, without overflow. A sample of zeros stays as it is."""
    rows = samples.reshape(len(samples), -1).astype(np.float64)
    largest = np.abs(rows).max(axis=1, keepdims=True, initial=0)
    rows /= np.where(largest > 0, largest, 1)
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)
    return rows.reshape(samples.shape)


def all_finite(array: Array) -> bool:
    """Unlike `np.isfinite(array).all()`, this allocates nothing."""
    return bool(np.isfinite(array.min(initial=0)) and np.isfinite(array.max(initial=0)))
