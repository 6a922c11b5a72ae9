"""H held whole, so that every answer comes from a factorisation of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tangentkit._analysis.gram.interface import Conflicts, Gram, Inverse, MatrixFunction
from tangentkit._base.arrays import Array
from tangentkit._base.namespace import AnyArray, times, to_numpy
from tangentkit._base.progress import task
from tangentkit._base.samples import AnySamples
from tangentkit._kernels.kernel import Kernel
from tangentkit._linalg import factorisations
from tangentkit._linalg.inverse import PseudoInverse
from tangentkit._linalg.psd_matrix import PSDMatrix
from tangentkit._linalg.quadrature import Estimate, Functions, Measure, SpectralSum, estimate_trace
from tangentkit._models.network import Network

# Up to here the exact trace costs little more than an estimate.
MAX_EXACT_ROWS = 4000


class DenseGram(PSDMatrix, Gram):
    block_entries = 2**20

    def __init__(
        self,
        matrix: AnyArray,
        epsilon: float,
        kernel: Kernel,
        nngp: Kernel | None,
        X: AnySamples,
        max_bytes: float | None,
    ) -> None:
        super().__init__(matrix, epsilon)
        self.kernel, self.nngp, self.X, self._max_bytes = kernel, nngp, X, max_bytes
        self._ridged: dict[float, PseudoInverse] = {}
        k = self.n // len(X)
        self.test_batch = max(self.block_entries // (self.n * k), 256 // k, 1)
        if max_bytes is not None:  # A budget that holds the factors holds such blocks too.
            self.test_batch = min(self.test_batch, len(X))

    def subset(self, rows: Array | slice) -> "DenseGram":
        """Return that of some rows, with its matrices cut from those already formed."""
        block = np.ix_(places := np.arange(self.n)[rows], places)
        part = DenseGram(
            self.matrix[block], self.epsilon, self.kernel, self.nngp, self.X[rows], self._max_bytes
        )
        if "covariance" in vars(self):
            part.covariance = self.covariance[block]
        return part

    @cached_property
    def covariance(self) -> AnyArray:
        """K, beside H."""
        assert self.nngp
        return self.nngp._matrix(self.X)

    @cached_property
    def inverse_trace(self) -> float:
        """tr(H⁺K)."""
        return self.inverse.trace_with(self.covariance)

    @cached_property
    def _trace_measure(self) -> Measure:
        return self.exact_trace_measure(self.covariance)

    def largest_eigenvalue(self) -> Estimate:
        return Estimate(self.lambda_max)

    def top_eigenvalues(self, count: int) -> tuple[Array, Array]:
        return self.top(count), np.zeros(count)

    def quadratic_form(self, columns: Array, functions: Functions) -> SpectralSum:
        return SpectralSum(self.measure(columns, functions))

    def trace(self, functions: Functions, exact: bool) -> SpectralSum:
        if not exact and self.n > MAX_EXACT_ROWS and not self.eigen_is_cheap:
            with task("Expected initial output"):
                if estimate := estimate_trace(self.matrix, self.covariance, functions):
                    return estimate
        return SpectralSum(self._trace_measure)

    def conflicts(self, residual: Array) -> Conflicts:
        return Conflicts.of(self.inverse.unreachable(residual).reshape(len(self.X), -1), residual)

    def solver(self, n_columns: int = 1, with_trace: bool = False, alpha: float = 0.0) -> Inverse:
        assert not (with_trace and alpha)
        return _Cholesky(self, alpha, self.test_batch)

    def ridged_inverse(self, alpha: float) -> PseudoInverse:
        """Return (H + αI)⁺. Only the latest ridge's factor is kept."""
        if not alpha:
            return self.inverse
        if (inverse := self._ridged.get(alpha)) is None:
            self._ridged.clear()
            self._require_matrices(2, "The ridge regression")
            matrix = self.device.put(self.matrix, copy=True)
            factorisations.set_diagonal(matrix, self.diagonal + alpha)
            inverse = self._ridged[alpha] = PSDMatrix(matrix, self.epsilon).inverse
        return inverse

    def function(self, f: Callable[[Array], Array], alpha: float) -> MatrixFunction:
        values, vectors = self.eigen
        # No kernel row has a part along a null vector, so f there would only scale rounding.
        null = (values == 0) & (alpha <= self.n * self.epsilon * values[0])
        return _Spectral(np.where(null, 0.0, f(values + alpha)), vectors, self.test_batch)

    def covariance_times(self, columns: Array) -> Array:
        return times(self.covariance, columns)

    def cross(self, kernel: Kernel, X_test: AnySamples) -> Array:
        return kernel(X_test, self.X)


class StackedGram(DenseGram):
    """The nk × nk kernel between all the rows and outputs of a real network."""

    def __init__(self, network: Network, X: AnySamples, max_bytes: float | None) -> None:
        matrix, self._network = _stacked_kernel(network, X), network
        super().__init__(matrix, network._epsilon, network.ntk(), None, X, max_bytes)

    def cross_operator(self, X_test: AnySamples) -> Array:
        return to_numpy(_stacked_kernel(self._network, X_test, self.X))


def _stacked_kernel(network: Network, X: AnySamples, Z: AnySamples | None = None) -> AnyArray:
    """Return the (mk, nk) kernel between the k outputs on m rows and on n rows, on the device."""
    pair = network.ntk()._pair(X, Z)  # A wrapped module learns its outputs from them.
    return network.ntk()._full(*pair, network.n_outputs).reshape(len(X) * network.n_outputs, -1)


@dataclass
class _Cholesky(Inverse):
    gram: DenseGram
    alpha: float
    batch: int

    def __call__(self, columns: Array) -> Array:
        return self.gram.ridged_inverse(self.alpha).solve(columns)

    def quadratic_form(self, columns: Array) -> Estimate:
        return Estimate(self.gram.ridged_inverse(self.alpha).quadratic_form(columns))

    def trace(self) -> Estimate:
        return Estimate(self.gram.inverse_trace)


@dataclass
class _Spectral(MatrixFunction):
    values: Array
    vectors: AnyArray
    batch: int

    def __call__(self, columns: Array) -> Array:
        return times(self.vectors, self.values[:, None] * times(self.vectors.T, columns))
