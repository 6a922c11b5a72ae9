"""A positive semi-definite matrix, with each factorisation made on first use and then kept."""

from functools import cached_property

import numpy as np

from tangentkit._base.arrays import Array, read_only, spans
from tangentkit._base.memory import fits_in_memory
from tangentkit._base.namespace import AnyArray, namespace, times, to_numpy
from tangentkit._base.progress import task
from tangentkit._device.choice import device_of
from tangentkit._linalg import factorisations
from tangentkit._linalg.inverse import PseudoInverse
from tangentkit._linalg.lanczos import (
    largest_eigenvalue,
    leading_eigenvalues,
    multiplier,
    top_eigenvalue,
)
from tangentkit._linalg.quadrature import (
    Functions,
    Measure,
    combined,
    spectral_measures,
    without_rounding,
)
from tangentkit._linalg.rounding import DOUBLE, graded_eigen, is_graded, without_noise

# Up to here the eigendecomposition takes a fraction of a second.
_CHEAP_EIGEN_ROWS = 1000
# From here the divide-and-conquer driver overflows its 32-bit workspace size.
_EVD_LIMIT = 32_767
_QUADRATURE_TOLERANCE = 1e-10
# PyTorch's eigenvectors, with their workspace.
_DEVICE_EIGEN_MATRICES = 4


class PSDMatrix:
    """A symmetric positive semi-definite float64 matrix, computed to a precision of `epsilon`.

    Its factors and eigenvectors stay on its device.
    """

    def __init__(self, matrix: AnyArray, epsilon: float = DOUBLE) -> None:
        self.device, self.epsilon, self.n = device_of(matrix), epsilon, len(matrix)
        self.matrix = read_only(matrix) if self.device.is_host else matrix

    @property
    def diagonal(self) -> Array:
        return factorisations.diagonal(self.matrix)

    @cached_property
    def _clean(self) -> AnyArray:
        return without_noise(self.matrix, self.epsilon)

    @cached_property
    def inverse(self) -> PseudoInverse:
        with task("Factorising"):
            return PseudoInverse(self._clean, self.epsilon)

    @cached_property
    def lambda_max(self) -> float:
        return largest_eigenvalue(self.matrix)

    @cached_property
    def lambda_min(self) -> float:
        if self.inverse.singular:
            return 0.0
        # Measured in units of the shortest row, the inverse cannot overflow.
        unit = float(self.diagonal.min())
        return unit / top_eigenvalue(lambda rows: self.inverse.solve(unit * rows.T).T, self.n)

    @cached_property
    def eigenvalues(self) -> Array:
        """All of them, descending."""
        if self.eigen_is_cheap:
            return self.eigen[0]
        self._require_matrices(1, "The spectrum")
        with task("Spectrum"):
            values = factorisations.eigenvalues(self._clean)
        return read_only(without_rounding(values[::-1], self.n))

    def top(self, count: int) -> Array:
        """Return the `count` largest eigenvalues."""
        if self.eigen_is_cheap or "eigenvalues" in self.__dict__ or 100 * count > self.n:
            return self.eigenvalues[:count]
        return leading_eigenvalues(multiplier(self.matrix), self.n, count, 1e-13, self.n)[0]

    @cached_property
    def eigen(self) -> tuple[Array, AnyArray]:
        """The descending eigenvalues, and the eigenvectors as columns."""
        if self.resolves_short_rows:
            values, vectors = graded_eigen(to_numpy(self._clean))
            return read_only(values), self.device.put(vectors)
        self._require_matrices(2, "The eigenvectors")
        driver = "evd" if self.n < _EVD_LIMIT and fits_in_memory(24 * self.n**2) else "evr"
        with task("Spectrum"):
            values, vectors = factorisations.eigen(self._clean, driver=driver)
        descending = factorisations.column_major(namespace(vectors).flip(vectors, axis=1))
        return read_only(without_rounding(values[::-1], self.n)), descending

    def _require_matrices(self, count: int, what: str) -> None:
        needed = 8 * self.n**2 * (count if self.device.is_host else _DEVICE_EIGEN_MATRICES)
        self.device.require_memory(needed, f"{what} of {self.n:,} rows", "Use fewer rows.")

    @property
    def resolves_short_rows(self) -> bool:
        """Whether the rows differ so in length that they get the slower, more accurate `eigen`."""
        return self.n <= _CHEAP_EIGEN_ROWS and is_graded(self.diagonal)

    @property
    def eigen_is_cheap(self) -> bool:
        return self.n <= _CHEAP_EIGEN_ROWS or "eigen" in self.__dict__

    def measure(self, vectors: Array, functions: Functions) -> Measure:
        """Return how the (n, k) columns spread over the spectrum, well enough for `functions`."""
        # Past this many steps, the eigendecomposition is the cheaper way.
        max_steps = min(self.n // 4, 2 * self.n // vectors.shape[1])
        if not self.eigen_is_cheap and max_steps >= 64:
            with task("Forecast"):
                measures = spectral_measures(
                    multiplier(self.matrix), vectors.T, functions, _QUADRATURE_TOLERANCE, max_steps
                )
            if measures is not None:
                return combined(measures)
        return self.exact_measure(vectors)

    def exact_measure(self, vectors: Array) -> Measure:
        values, eigenvectors = self.eigen
        return Measure(values, np.sum(times(eigenvectors.T, vectors) ** 2, axis=1))

    def exact_trace_measure(self, other: AnyArray) -> Measure:
        """Return the measure that gives tr(f(H) K)."""
        values, vectors = self.eigen
        weights = np.empty(self.n)
        for block in spans(self.n, 512):
            part = vectors[:, block]
            weights[block] = to_numpy((part * times(other, part)).sum(0))
        return Measure(values, np.maximum(weights, 0))
