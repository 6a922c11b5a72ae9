"""The operators of a matrix-free analysis, and how they share one budget."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from tangentkit._analysis.problem import Problem, Start, is_wrapped
from tangentkit._base.arrays import Array, spans
from tangentkit._base.errors import InputError
from tangentkit._base.memory import fits_in_memory, format_bytes, free_bytes
from tangentkit._base.progress import task
from tangentkit._kernels.kernel import Kernel
from tangentkit._kernels.operator import KernelOperator, OperatorCosts
from tangentkit._linalg.leading import leading_eigenvalues, vectors_needed
from tangentkit._linalg.rounding import DOUBLE, SINGLE

# For each entry: H, K, a factor, and the eigenvectors with their workspace. With no budget given,
# H, K, the factor and its inverse need only fit in what is free.
_EVERYTHING_BYTES, _USUAL_BYTES = 56, 32
# Shares of the budget: a copy of X, and a short-lived operator for K or for test rows.
_COPY_SHARE, _SIDE_SHARE = 1 / 8, 1 / 6
# Vectors get a quarter, or up to a half to reach this many. The tiles of H get the rest.
_WANTED_VECTORS = 400
_FEWEST_VECTORS = 24
# What the diagonal takes for each value of a sample.
_DIAGONAL_BYTES = 128


def matrix_fits(problem: Problem) -> bool:
    if problem.max_bytes is None:
        return fits_in_memory(_USUAL_BYTES * problem.n**2)
    return _matrix_bytes(problem) <= problem.max_bytes


def _matrix_bytes(problem: Problem) -> int:
    return _EVERYTHING_BYTES * problem.n**2 + problem.X.nbytes


class Workspace:
    """Multiplies by H, and says how many vectors of length n may be held beside it."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.n = problem, problem.n
        self.max_bytes = room = problem.max_bytes or free_bytes() / 2
        self._checksum = None
        if problem.X.nbytes <= _COPY_SHARE * room:
            problem.copy_rows()
            room -= problem.X.nbytes
        else:
            self._checksum = _checksum(problem.X)
        vector_bytes = min(max(8 * self.n * _WANTED_VECTORS, room / 4), room / 2)
        self.vectors = int(vector_bytes // (8 * self.n))
        self._tile_bytes = room - vector_bytes
        self._side_bytes = self._tile_bytes
        self.kernel, self._network = problem.kernel, problem.network
        if self._network and is_wrapped(self._network):
            # A module keeps nothing between products, so each of its jobs can have the whole share.
            self._network = copy(self._network)
            self._network._max_bytes = min(self._tile_bytes, self._network._max_bytes or room)
            self._tile_bytes = self._side_bytes = self._network._max_bytes
            self.kernel = self._network.ntk()
        else:
            samples = self.kernel._samples(problem.X, "X")
            least = OperatorCosts(self.kernel, samples, self.n, np.dtype(float), 1).least_bytes
            self._side_bytes = min(max(_SIDE_SHARE * room, least), self._tile_bytes / 2)
            self._tile_bytes -= self._side_bytes
        # The error of a product, over λ_max.
        self.noise = max(64 * DOUBLE * math.log2(2 * self.n), 2 * problem.epsilon)
        self.is_double = problem.epsilon < SINGLE

    def refusal(self, what: str, why: str) -> MemoryError:
        return MemoryError(
            f"{what} cannot be had without the kernel matrix: {why}. That of {self.n:,} rows takes "
            f"{format_bytes(8 * self.n**2)}, and {format_bytes(_matrix_bytes(self.problem))} with "
            f"its factors, but the budget is {format_bytes(self.max_bytes)}. Analyse a sample of "
            "the rows, or raise max_bytes."
        )

    def require_vectors(self, count: int, what: str) -> None:
        if count > self.vectors:
            enough = 2 * 8 * self.n * count * (1 if count <= _WANTED_VECTORS else 2)
            raise MemoryError(
                f"max_bytes is {format_bytes(self.max_bytes)}, but {what} of {self.n:,} rows needs "
                f"{format_bytes(1.01 * enough / (1 - _COPY_SHARE))}. Raise max_bytes."
            )

    def require_same_rows(self) -> None:
        if self._checksum is not None and self._checksum != _checksum(self.problem.X):
            raise InputError(
                "X has changed since analyze(model, X), and was too large to copy within "
                "max_bytes. Call analyze again."
            )

    def free_vectors(self, start: Start, what: str) -> int:
        """Return how many are left beside the labels and the arrays of their size."""
        held = 4 * start.n_outputs
        self.require_vectors(held + _FEWEST_VECTORS, what)
        return self.vectors - held

    def is_approximate(self, start: Start) -> bool:
        """Warn if a network's outputs, which pull on one another, are treated as independent."""
        if approximate := 1 < start.n_outputs == self.problem.n_outputs:
            self.problem.warn_of_independence()
        return approximate

    def multiply(self, columns: Array) -> Array:
        return np.asarray(self._main @ columns)

    def multiply_rows(self, rows: Array) -> Array:
        return np.ascontiguousarray(self.multiply(rows.T).T)

    def side_operator(self, kernel: Kernel, X: Array) -> LinearOperator:
        """Return the kernel between `X` and the training rows. Hold only one at a time."""
        return self._operator(kernel, X, self._side_bytes)

    def columns(self, kernel: Kernel, X: Array, dtype: Any = np.float64) -> Array:
        """Return the kernel of the training rows with a few others, within the budget."""
        if is_wrapped(self._network):
            return kernel(self.problem.X, X, dtype)
        with self._within(self._side_bytes):
            pair = kernel._pair(self.problem.X, X)
            return KernelOperator(kernel, *pair, self._side_bytes, dtype).toarray()

    def diagonal(self, kernel: Kernel, X: Array) -> Array:
        size = max(int(self._side_bytes // (_DIAGONAL_BYTES * max(X[0].size, 1))), 1)
        return np.concatenate([kernel.diag(X[rows]) for rows in spans(len(X), size)])

    def top_eigenvalues(self, count: int) -> tuple[Array, Array]:
        self.require_same_rows()
        self.require_vectors(vectors_needed(count), "the top of the spectrum")
        with task("Spectrum"):
            return leading_eigenvalues(self.multiply_rows, self.n, count, self.noise, self.vectors)

    @cached_property
    def lambda_max(self) -> tuple[float, float]:
        """With its error."""
        values, errors = self.top_eigenvalues(1)
        return float(values[0]), float(errors[0])

    @cached_property
    def stiffness(self) -> float:
        """As in `Problem`, but on the safe side of its error."""
        if self.problem.n_outputs == 1:
            return sum(self.lambda_max)
        self.require_same_rows()
        assert self._network
        return self._network._largest_eigenvalue(self.problem.X)

    @cached_property
    def main_diagonal(self) -> Array:
        return self.diagonal(self.kernel, self.problem.X)

    @cached_property
    def _main(self) -> LinearOperator:
        self.problem.require_range(self.main_diagonal)
        return self._operator(self.kernel, self.problem.X, self._tile_bytes)

    def _operator(self, kernel: Kernel, X: Array, share: float) -> LinearOperator:
        with self._within(share):
            return kernel.operator(X, self.problem.X, max_bytes=share)

    @contextmanager
    def _within(self, share: float) -> Iterator[None]:
        """Report a share that is too small in terms of the budget that the user gave."""
        try:
            yield
        except MemoryError as error:
            if getattr(self.problem.network, "_max_bytes", None) == share:
                raise
            raise MemoryError(
                f"max_bytes is {format_bytes(self.max_bytes)}, and its share for the kernel's "
                f"products, {format_bytes(share)}, is too little. Raise max_bytes."
            ) from error


def _checksum(X: Array) -> int:
    total = 0
    for rows in spans(len(X), 16):
        total = zlib.crc32(X[rows].tobytes(), total)
    return total
