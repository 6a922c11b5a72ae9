"""A name for data and kernels that changes whenever their contents do."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Iterator

import numpy as np

from tangentkit._base.arrays import Array, spans
from tangentkit._base.errors import InputError
from tangentkit._base.samples import Samples, arrays_of

_BLOCK_ENTRIES = 2**17
# The fields that hold a user's activation, in `Elementwise`.
_FUNCTIONS = ("function", "derivative")


def fingerprint(*parts: object) -> str:
    """Hash arrays, numbers, text, activations, and tuples and dataclasses of them."""
    digest = hashlib.sha256()
    for piece in _pieces(parts):
        digest.update(piece.encode() + b"\0" if isinstance(piece, str) else piece.data)
    return digest.hexdigest()[:32]


def _pieces(value: object) -> Iterator[str | Array]:
    if isinstance(value, np.ndarray) and value.dtype != object:
        yield f"array {value.dtype.str} {value.shape}"
        rows = np.atleast_1d(value)
        # In blocks, so that an array in another order, or on disk, is never copied whole.
        for block in spans(len(rows), max(_BLOCK_ENTRIES // max(math.prod(rows.shape[1:]), 1), 1)):
            yield np.ascontiguousarray(rows[block]).reshape(-1)
    elif isinstance(value, Samples):
        yield from _pieces(list(arrays_of(value).items()))
    elif isinstance(value, np.generic):
        yield repr(value.item())
    elif value is None or isinstance(value, str | int | float | np.dtype):
        yield repr(value)
    elif isinstance(value, tuple | list):
        yield f"sequence {len(value)}"
        for item in value:
            yield from _pieces(item)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield type(value).__qualname__
        for field in dataclasses.fields(value):
            if field.compare:
                item = getattr(value, field.name)
                is_function = field.name in _FUNCTIONS and item is not None
                yield from _pieces(_values_of(item) if is_function else item)
    else:
        raise InputError(
            f"A store cannot tell whether a {type(value).__name__} has changed between runs, so "
            "it cannot keep this kernel's tiles. Leave out store."
        )


def _values_of(function: Callable[[Array], Array]) -> Array:
    """An activation is known by its values, since its code may read globals or call anything."""
    far = np.geomspace(1e-12, 1e12, 4001)
    with np.errstate(all="ignore"):
        values = function(np.concatenate([-far, np.linspace(-16, 16, 32769), far]))
    return np.asarray(values, np.float64)
