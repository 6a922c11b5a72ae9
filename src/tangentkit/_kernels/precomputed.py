"""A matrix of the user's own, as a kernel."""

import math
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._base.memory import require_memory
from tangentkit._base.pickling import State
from tangentkit._base.validation import as_real_array
from tangentkit._device.choice import restored
from tangentkit._device.host import HOST, Device
from tangentkit._kernels.blocks import Prepared
from tangentkit._kernels.kernel import Kernel
from tangentkit._linalg.factorisations import cholesky, set_diagonal
from tangentkit._linalg.rounding import DOUBLE, SINGLE, rank_tolerance

# The relative error that another library's entries may have. An arccos loses half the digits.
_ENTRY_ERRORS = {DOUBLE: 1e-6, SINGLE: 1e-4}


class Precomputed(Kernel):
    """A kernel that reads a matrix. Its samples are row numbers, such as `range(100)`.

    Parameters
    ----------
    K : array-like of shape (n, n)
        The kernel between all the samples, for training and testing alike. It is copied, and
        factorised once to check that it is positive semi-definite up to rounding. A float32
        matrix is trusted only to that precision.
    """

    def __init__(self, K: ArrayLike) -> None:
        given = as_real_array(K, "K")
        if given.ndim != 2 or not 0 < len(given) == given.shape[1]:
            raise InputError(
                f"K must be a square matrix, but its shape is {given.shape}. Give the kernel "
                "between all the samples, the test rows included, and choose among them by number."
            )
        require_memory(16 * given.size, "Copying and checking K", "Use fewer rows.")
        self._epsilon = SINGLE if given.dtype.kind == "f" and given.itemsize < 8 else DOUBLE
        self._entries, self._place = _symmetric(given, _ENTRY_ERRORS[self._epsilon]), HOST
        _require_semidefinite(self._entries, _ENTRY_ERRORS[self._epsilon])

    def __repr__(self) -> str:
        return f"Precomputed(<array of shape {self._entries.shape}>)"

    def _pack(self, attributes: State) -> State:
        return attributes | {"_place": self._place.name}

    def _unpack(self, state: State) -> None:
        super()._unpack(state | {"_place": restored(state["_place"])})

    @property
    def _device(self) -> Device:
        return self._place

    def _on(self, device: Device) -> Kernel:
        moved = copy(self)
        moved._place = device
        return moved

    def _identity(self) -> object:
        return self._entries

    def _samples(self, X: ArrayLike, name: str) -> Array:
        rows, n = as_real_array(X, name), len(self._entries)
        if rows.ndim == 0 or rows.shape[1:] not in ((), (1,)):
            raise InputError(
                f"{name} must list row numbers of the precomputed matrix, such as range({n}), but "
                f"its shape is {rows.shape}."
            )
        if rows.dtype == bool:
            raise TypeError(
                f"{name} must list row numbers, not a mask. Use np.flatnonzero({name})."
            )
        if len(bad := np.flatnonzero((rows != np.floor(rows)) | (rows < 0) | (rows >= n))):
            raise InputError(
                f"{name} must list row numbers of the precomputed matrix, which are whole numbers "
                f"from 0 to {n - 1}, but {name}[{bad[0]}] is {rows.flat[bad[0]]}."
            )
        return rows.astype(np.intp, copy=False).reshape(-1, 1)

    def _prepare(self, X: Array, dtype: np.dtype[Any]) -> Prepared:
        return (X[:, 0],)

    def _block(self, left: Prepared, right: Prepared, dtype: np.dtype[Any]) -> Array:
        return self._entries[np.ix_(left[0], right[0])].astype(dtype, order="C", copy=False)

    def _diagonal(self, prepared: Prepared) -> Array:
        return self._entries.diagonal()[prepared[0]]


def _symmetric(K: Array, error: float) -> Array:
    """Return the mean of K and its transpose, if they differ only by rounding."""
    half = np.divide(K, 2, dtype=np.float64)
    gaps = np.subtract(half, half.T, order="C")
    i, j = np.unravel_index(gaps.argmax(), K.shape)
    if gaps[i, j] > error * max(half.max(), -half.min()):
        raise InputError(
            f"K must be symmetric, but K[{i}, {j}] is {K[i, j]:.8g} and K[{j}, {i}] is "
            f"{K[j, i]:.8g}. Give its rows and its columns the same samples, in the same order."
        )
    return np.add(half, half.T, out=gaps)


def _require_semidefinite(K: Array, error: float) -> None:
    n, shifted = len(K), K / (max(K.max(), -K.min()) or 1.0)
    # Independent errors in the entries move an eigenvalue by about √n times their size.
    set_diagonal(shifted, shifted.diagonal() * (1 + error * math.sqrt(n)) + rank_tolerance(n))
    if K.diagonal().min() < 0 or cholesky(shifted, clean=False) is None:
        raise InputError(
            "K must be positive semi-definite, but has a negative eigenvalue that rounding cannot "
            "explain. Give similarities and not distances, or raise such eigenvalues to zero."
        )
