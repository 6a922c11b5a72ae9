"""Samples that are made of several arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, listing
from tangentkit._base.pickling import Picklable
from tangentkit._base.validation import (
    as_real_array,
    as_samples,
    require_sample_shape,
    without_tensor,
)


class Samples(Picklable):
    """Samples made of several arrays that share their first axis. It goes wherever X does.

    Indexing it takes the same rows of each array. A model that has no use for one of the arrays
    refuses it.

    Parameters
    ----------
    X : array-like with one sample per row
    mask : array-like of shape (n, *positions), optional
        True where a position is real, and False where it is padding.
    adjacency : array-like of shape (n, nodes, nodes), optional
        Each sample's graph.
    """

    # Any tensors that it was given, with their gradients, for `KernelModule`.
    _tensors: Mapping[str, Any] = MappingProxyType({})

    def __init__(
        self, X: ArrayLike, mask: ArrayLike | None = None, adjacency: ArrayLike | None = None
    ) -> None:
        arrays = {"X": as_samples(X, "X", allow_empty=True)}
        if mask is not None:
            arrays["mask"] = _as_mask(mask, arrays["X"].shape)
        if adjacency is not None:
            arrays["adjacency"] = _as_adjacency(adjacency, arrays["X"].shape)
        self._arrays = arrays
        given = {"X": X, "mask": mask, "adjacency": adjacency}
        if tensors := {name: each for name, each in given.items() if hasattr(each, "grad_fn")}:
            self._tensors = tensors

    @classmethod
    def _of(cls, arrays: Mapping[str, Array]) -> Self:
        """Hold checked arrays under any names. The first stands for them in `shape`."""
        samples = cls.__new__(cls)
        samples._arrays = dict(arrays)
        return samples

    @property
    def X(self) -> Array:
        return next(iter(self._arrays.values()))

    @property
    def mask(self) -> Array | None:
        return self._arrays.get("mask")

    @property
    def adjacency(self) -> Array | None:
        return self._arrays.get("adjacency")

    @property
    def shape(self) -> tuple[int, ...]:
        """That of `X`."""
        return self.X.shape

    @property
    def nbytes(self) -> int:
        """That of all the arrays together."""
        return sum(array.nbytes for array in self._arrays.values())

    def copy(self) -> Samples:
        return map_arrays(np.copy, self)

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, rows: Any) -> Samples:
        if isinstance(rows, tuple) and len(rows) == 2 and rows[1] is Ellipsis:
            rows = rows[0]  # scikit-learn's way to take rows.
        if isinstance(rows, tuple):
            raise TypeError("Samples can be indexed only by row. Index their X, mask or adjacency.")
        rows = without_tensor(rows)  # NumPy takes a tensor of one entry for a number.
        index: Any = rows if isinstance(rows, slice) or np.ndim(rows) else [rows]
        taken = map_arrays(lambda array: array[index], self)
        if self._tensors:  # Tensors take no slice that runs backwards.
            numbers = np.arange(len(self))[index].tolist()
            taken._tensors = {name: tensor[numbers] for name, tensor in self._tensors.items()}
        return taken

    def __getstate__(self) -> dict[str, Any]:
        return {"_arrays": self._arrays}

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        # NumPy would otherwise take it for a sequence, or a caller would lose its other arrays.
        raise TypeError(f"One array is needed here, not Samples of {listing(self._arrays)}.")

    def __repr__(self) -> str:
        shapes = (f"{name}=<array of shape {array.shape}>" for name, array in self._arrays.items())
        return f"Samples({', '.join(shapes)})"


# Checked samples. Both kinds have `len`, `shape`, `nbytes`, `copy` and indexing by row.
AnySamples: TypeAlias = Any


def arrays_of(X: AnySamples) -> dict[str, Array]:
    return X._arrays if isinstance(X, Samples) else {"X": X}


def values_of(X: AnySamples) -> Array:
    return X.X if isinstance(X, Samples) else X


def with_values(X: AnySamples, values: Array) -> AnySamples:
    """Return other values, with the same mask and adjacency."""
    return Samples._of(X._arrays | {"X": values}) if isinstance(X, Samples) else values


def map_arrays(function: Callable[[Array], Array], X: AnySamples) -> AnySamples:
    if isinstance(X, Samples):
        return Samples._of({name: function(array) for name, array in X._arrays.items()})
    return function(X)


def without_padding(X: AnySamples) -> AnySamples:
    """Zero what a mask hides, so that samples which differ only there are identical."""
    if not isinstance(X, Samples) or (mask := X.mask) is None:
        return X
    arrays = {"X": np.where(mask if mask.shape == X.shape else mask[..., None], X.X, 0)}
    if X.adjacency is not None and mask.ndim == 2:
        arrays["adjacency"] = X.adjacency * (mask[:, :, None] & mask[:, None])
    return Samples._of(X._arrays | arrays)


def row_size(X: AnySamples) -> int:
    """Return how many numbers make up one sample."""
    return sum(math.prod(array.shape[1:]) for array in arrays_of(X).values())


def flat_rows(X: AnySamples) -> Array:
    """Return each sample's numbers in one row."""
    parts = [array.reshape(len(X), row_size(array)) for array in arrays_of(X).values()]
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def concatenate(parts: Sequence[AnySamples]) -> AnySamples:
    if not isinstance(parts[0], Samples):
        return np.concatenate(parts)
    names = parts[0]._arrays
    return Samples._of({name: np.concatenate([p._arrays[name] for p in parts]) for name in names})


def read_samples(
    value: Any, name: str, *, accepted: Sequence[str] = (), allow_empty: bool = False
) -> AnySamples:
    """Return one checked array, or `Samples` if there are `accepted` arrays beside it."""
    if not isinstance(value, Samples):
        return as_samples(value, name, allow_empty=allow_empty)
    X, others = as_samples(value.X, name, allow_empty=allow_empty), list(value._arrays)[1:]
    if unused := [other for other in others if other not in accepted]:
        raise InputError(
            f"{name} comes with {listing(unused)}, which this model cannot use. Give X alone."
        )
    return Samples._of(value._arrays) if others else X


def require_alike(Z: AnySamples, name: str, X: AnySamples, owner: str) -> None:
    """Refuse samples whose arrays or shapes differ from those of `X`."""
    ours, theirs = arrays_of(Z), arrays_of(X)
    if ours.keys() != theirs.keys():
        raise InputError(
            f"{name} is made of {listing(ours)}, but {owner} of {listing(theirs)}. Give both the "
            "same arrays."
        )
    for key, array in ours.items():
        require_sample_shape(array, name, theirs[key].shape[1:], owner)


def _as_mask(value: ArrayLike, shape: tuple[int, ...]) -> Array:
    mask = as_real_array(value, "mask")
    if mask.ndim < 2 or mask.shape not in (shape[:-1], shape):
        raise InputError(
            f"mask has shape {mask.shape}, but X has shape {shape}. Give one entry for each "
            "position of each sample."
        )
    if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
        raise InputError("mask must hold only True and False, or 1 and 0.")
    return mask.astype(bool, copy=False)


def _as_adjacency(value: ArrayLike, shape: tuple[int, ...]) -> Array:
    adjacency = as_real_array(value, "adjacency")
    if adjacency.shape != (expected := (shape[0], shape[1], shape[1])):
        raise InputError(
            f"adjacency has shape {adjacency.shape}, but X has shape {shape}, which needs "
            f"{expected}: one matrix of nodes × nodes for each sample."
        )
    return adjacency
