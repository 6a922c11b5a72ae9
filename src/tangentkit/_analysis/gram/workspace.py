"""The operators of a matrix-free analysis, and how they divide one budget."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from tangentkit._analysis.ranges import require_kernel_range
from tangentkit._base.arrays import Array, spans
from tangentkit._base.errors import InputError
from tangentkit._base.memory import format_bytes, free_bytes
from tangentkit._base.namespace import AnyArray
from tangentkit._base.progress import task
from tangentkit._base.samples import AnySamples, arrays_of
from tangentkit._device.host import Device
from tangentkit._kernels.kernel import Kernel
from tangentkit._kernels.operator import KernelOperator, OperatorCosts, operator_times
from tangentkit._linalg.lanczos import leading_eigenvalues, vectors_needed
from tangentkit._linalg.quadrature import Estimate
from tangentkit._linalg.rounding import DOUBLE
from tangentkit._models.network import Network

# For each entry: H, K, a factor, and the eigenvectors with their workspace. With no budget given,
# H, K, the factor and its inverse need only fit in what is free.
_EVERYTHING_BYTES, _USUAL_BYTES = 56, 32
# Fractions of the budget: a copy of X, and a short-lived operator for K or for test rows.
_COPY_FRACTION, _SIDE_FRACTION = 1 / 8, 1 / 6
# Vectors get a quarter, or up to a half to reach this many. The tiles of H get the rest.
_WANTED_VECTORS = 400
MIN_VECTORS = 24
# What the diagonal takes for each value of a sample.
_DIAGONAL_BYTES = 128


def matrix_fits(X: AnySamples, max_bytes: float | None, device: Device) -> bool:
    if max_bytes is None:
        return device.fits(_USUAL_BYTES * len(X) ** 2)
    return _matrix_bytes(X) <= max_bytes


def precision_of(source: Network | Kernel) -> float:
    """Return ε. That of a real network, or of a precomputed matrix, may be float32's."""
    return getattr(source, "_epsilon", DOUBLE)


def _matrix_bytes(X: AnySamples) -> int:
    return int(_EVERYTHING_BYTES * len(X) ** 2 + X.nbytes)


class Workspace:
    """Multiplies by H, and says how many vectors of length n may be held beside it."""

    def __init__(
        self,
        kernel: Kernel,
        nngp: Kernel | None,
        X: AnySamples,
        max_bytes: float | None,
        network: Network | None,
        wrapped: bool,
    ) -> None:
        self.kernel, self.nngp, self.network, self._wrapped = kernel, nngp, network, wrapped
        self.n, self._own_budget = len(X), getattr(network, "_max_bytes", None)
        self.max_bytes = room = max_bytes or min(free_bytes(), kernel._device.free_bytes()) / 2
        if X.nbytes <= _COPY_FRACTION * room:
            self.X, self._checksum = X.copy(), None
            room -= X.nbytes
        else:
            self.X, self._checksum = X, _checksum(X)
        vector_bytes = min(max(8 * self.n * _WANTED_VECTORS, room / 4), room / 2)
        self.vectors = int(vector_bytes // (8 * self.n))
        self._tile_bytes = room - vector_bytes
        if network and wrapped:
            # A module keeps nothing between products, so each of its jobs can have all of this.
            self._tile_bytes = self._side_bytes = min(self._tile_bytes, self._own_budget or room)
            self.network = copy(network)
            self.network._max_bytes = self._tile_bytes
            self.kernel = self.network.ntk()
        else:
            samples = kernel._samples(X, "X")
            least = OperatorCosts(kernel, samples, self.n, np.dtype(float), 1).least_bytes
            self._side_bytes = min(max(_SIDE_FRACTION * room, least), self._tile_bytes / 2)
            self._tile_bytes -= self._side_bytes
        self.epsilon = precision_of(network or kernel)
        # The error of a product, over λ_max.
        self.noise = max(64 * DOUBLE * math.log2(2 * self.n), 2 * self.epsilon)

    def refusal(self, what: str, why: str) -> MemoryError:
        return MemoryError(
            f"{what} cannot be had without the kernel matrix: {why}. That of {self.n:,} rows takes "
            f"{format_bytes(8 * self.n**2)}, and {format_bytes(_matrix_bytes(self.X))} with "
            f"its factors, but the budget is {format_bytes(self.max_bytes)}. Analyse a sample of "
            "the rows, or raise max_bytes."
        )

    def require_same_rows(self) -> None:
        if self._checksum is not None and self._checksum != _checksum(self.X):
            raise InputError(
                "X has changed since analyze(model, X), and was too large to copy within "
                "max_bytes. Call analyze again."
            )

    def free_vectors(self, n_columns: int, what: str) -> int:
        """Return how many are left beside this many labels and the arrays of their size."""
        self._require_vectors(4 * n_columns + MIN_VECTORS, what)
        return self.vectors - 4 * n_columns

    def multiply(self, columns: AnyArray) -> AnyArray:
        return operator_times(self._main, columns)

    def multiply_rows(self, rows: Array) -> Array:
        return np.ascontiguousarray(self.multiply(rows.T).T)

    def side_operator(self, kernel: Kernel, Z: AnySamples) -> LinearOperator:
        """Return the kernel between `Z` and the training rows. Hold only one at a time."""
        with self._within(self._side_bytes):
            return kernel.operator(Z, self.X, max_bytes=self._side_bytes)

    def covariance(self) -> LinearOperator:
        """Return K, in the room of a `side_operator`."""
        assert self.nngp
        with self._within(self._side_bytes):
            return self.nngp.operator(self.X, max_bytes=self._side_bytes)

    def columns(self, kernel: Kernel, Z: AnySamples, dtype: Any = np.float64) -> AnyArray:
        """Return the kernel of the training rows with a few others, on its device."""
        if self._wrapped:
            return kernel._matrix(self.X, Z, dtype)
        with self._within(self._side_bytes):
            pair = kernel._pair(self.X, Z)
            return KernelOperator(kernel, *pair, self._side_bytes, dtype).toarray(kernel._device)

    def diagonal_of(self, kernel: Kernel, Z: AnySamples) -> Array:
        values = sum(array[0].size for array in arrays_of(Z).values())
        size = max(int(self._side_bytes // (_DIAGONAL_BYTES * values)), 1)
        return np.concatenate([kernel.diag(Z[rows]) for rows in spans(len(Z), size)])

    def top_eigenvalues(self, count: int) -> tuple[Array, Array]:
        self.require_same_rows()
        self._require_vectors(vectors_needed(count), "the top of the spectrum")
        with task("Spectrum"):
            return leading_eigenvalues(self.multiply_rows, self.n, count, self.noise, self.vectors)

    @cached_property
    def lambda_max(self) -> Estimate:
        values, errors = self.top_eigenvalues(1)
        return Estimate(float(values[0]), float(errors[0]))

    @cached_property
    def diagonal(self) -> Array:
        diagonal = self.diagonal_of(self.kernel, self.X)
        require_kernel_range(diagonal, self.X, self.network)
        return diagonal

    @cached_property
    def _main(self) -> LinearOperator:
        _ = self.diagonal  # It refuses a kernel that is out of range.
        with self._within(self._tile_bytes):
            return self.kernel.operator(self.X, max_bytes=self._tile_bytes)

    def _require_vectors(self, count: int, what: str) -> None:
        if count > self.vectors:
            enough = 2 * 8 * self.n * count * (1 if count <= _WANTED_VECTORS else 2)
            raise MemoryError(
                f"max_bytes is {format_bytes(self.max_bytes)}, but {what} of {self.n:,} rows needs "
                f"{format_bytes(1.01 * enough / (1 - _COPY_FRACTION))}. Raise max_bytes."
            )

    @contextmanager
    def _within(self, budget: float) -> Iterator[None]:
        """Report a part of the budget that is too small in terms of the whole."""
        try:
            yield
        except MemoryError as error:
            if budget == self._own_budget:
                raise
            raise MemoryError(
                f"max_bytes is {format_bytes(self.max_bytes)}, and its share for the kernel's "
                f"products, {format_bytes(budget)}, is too little. Raise max_bytes."
            ) from error


def _checksum(X: AnySamples) -> int:
    total = 0
    for array in arrays_of(X).values():
        for rows in spans(len(array), 16):
            total = zlib.crc32(array[rows].tobytes(), total)
    return total
