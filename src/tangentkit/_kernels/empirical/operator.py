"""Products with a real network's kernel as J (Jᵀ v), with no entry of the matrix ever formed."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from scipy.sparse.linalg import LinearOperator

from tangentkit._base.arrays import Array, spans
from tangentkit._base.namespace import AnyArray, like, namespace, norm, to_numpy
from tangentkit._base.pickling import Picklable, State
from tangentkit._base.progress import estimated_task
from tangentkit._base.validation import as_real_array
from tangentkit._kernels.empirical.adapters import with_kernel_gradients
from tangentkit._kernels.empirical.budget import Allotment, allot, retried
from tangentkit._kernels.empirical.factors import Whole
from tangentkit._kernels.empirical.gradients import Differentiable, Gradients

# A vector's tangent, the part being added to it, and a copy that a product may make.
_TANGENTS = 3


class GradientOperator(Picklable, LinearOperator):  # type: ignore[misc]
    """The mean kernel. Each product takes time in proportion to len(X) + len(Z)."""

    def __init__(self, network: Differentiable, X: Array, Z: Array, budget: float) -> None:
        self._network, self._X, self._Z, self._budget = network, X, Z, budget
        super().__init__(np.dtype(np.float64), (len(X), len(Z)))
        if all(self.shape):  # Refuse a budget that is too small now, not in the first product.
            with_kernel_gradients(network, X, lambda gradients: _allot(gradients, budget))

    def _pack(self, attributes: State) -> State:
        return {name: attributes[f"_{name}"] for name in ("network", "X", "Z", "budget")}

    def _unpack(self, state: State) -> None:
        GradientOperator.__init__(self, **state)

    def _adjoint(self) -> GradientOperator:
        return GradientOperator(self._network, self._Z, self._X, self._budget)

    def _matmat(self, vectors: Array) -> Array:
        if np.iscomplexobj(vectors):
            return self._matmat(vectors.real) + 1j * self._matmat(vectors.imag)
        vectors = as_real_array(vectors, "vectors").astype(np.float64)
        if not all(self.shape):
            return np.zeros((len(self._X), vectors.shape[1]))
        # The network's precision may not have the range of the vectors'.
        scales = np.abs(vectors).max(axis=0)
        vectors /= np.where(scales > 0, scales, 1)
        job = retried(partial(self._product, vectors), self._budget, _TANGENTS)
        result = with_kernel_gradients(self._network, self._X, job)
        return self._network._require_finite(result, "kernel") * scales

    def _product(self, vectors: Array, gradients: Gradients, budget: float) -> Array:
        allotment = _allot(gradients, budget)
        groups, result = allotment.output_groups, np.zeros((len(self._X), vectors.shape[1]))
        k = -(-gradients.n_outputs // len(groups))
        at_once = allotment.spare_bytes // (k * gradients.parameter_bytes()) - _TANGENTS + 1
        jobs = list(product(groups, spans(vectors.shape[1], max(at_once, 1))))
        with estimated_task("Kernel product", len(jobs)) as advance:
            for outputs, columns in jobs:
                part = like(vectors[:, columns].T, gradients.prototype)
                self._add(result[:, columns], gradients, part, outputs, allotment.pass_rows)
                advance(1)
        return result / gradients.n_outputs

    def _add(
        self, target: Array, gradients: Gradients, vectors: AnyArray, outputs: slice, size: int
    ) -> None:
        tangents = _zero_tangents(gradients, len(vectors), outputs.stop - outputs.start)
        for rows in spans(len(self._Z), size):
            for name, factor in gradients(self._Z[rows], outputs).items():
                for tangent, vector in zip(tangents[name], vectors, strict=True):
                    tangent += factor.vjp(vector[rows])
        for rows in spans(len(self._X), size):
            for name, factor in gradients(self._X[rows], outputs).items():
                parts = [factor.jvp(tangent) for tangent in tangents[name]]
                target[rows] += to_numpy(namespace(vectors).stack(parts, axis=1))


def full_product(network: Differentiable, X: Array, vectors: Array) -> Array:
    """Multiply (n, k) `vectors` by the kernel between all outputs.

    It raises `RuntimeError` if the network has no right jvp.
    """
    with network._running():
        tangents = network._summed_vjp(X, vectors)
        result = np.concatenate([network._jvp(X[rows], tangents) for rows in network._batches(X)])
    # A custom backward pass can drop out of PyTorch's jvp without any error.
    expected, tolerance = norm(tangents) ** 2, math.sqrt(network._epsilon)
    if not math.isclose(np.vdot(vectors, result), expected, rel_tol=tolerance):
        raise RuntimeError("The network's jvp is not the transpose of its vjp.")
    return result


def full_product_by_factors(network: Differentiable, X: Array, vectors: Array) -> Array:
    """The same product from each row's gradients, which is slower but needs no jvp."""

    def multiply(gradients: Gradients, budget: float) -> Array:
        allotment = _allot(gradients, budget)

        def by_output() -> Iterator[tuple[str, slice, int, Whole]]:
            batches = spans(len(X), allotment.pass_rows)
            for outputs, rows in product(allotment.output_groups, batches):
                for name, factor in gradients(X[rows], outputs).items():
                    for j in range(outputs.stop - outputs.start):
                        one = replace(factor, gradients=factor.gradients[:, j : j + 1])
                        yield name, rows, outputs.start + j, one

        cotangent, tangents = like(vectors, gradients.prototype), _zero_tangents(gradients, 1)
        for name, rows, j, factor in by_output():
            tangents[name] += factor.vjp(cotangent[rows, j])
        result = np.zeros(vectors.shape)
        for name, rows, j, factor in by_output():
            result[rows, j] += to_numpy(factor.jvp(tangents[name]))
        return result

    job = retried(multiply, network._budget(), _TANGENTS)
    return network._require_finite(network._with_gradients(X, job, every_pair=True), "kernel")


def _allot(gradients: Gradients, budget: float) -> Allotment:
    gradients.choose_factors(1)
    return allot(gradients, budget, 0, _TANGENTS)


def _zero_tangents(gradients: Gradients, *shape: int) -> dict[str, AnyArray]:
    model = gradients.prototype
    return {
        name: namespace(model).zeros((*shape, size), dtype=model.dtype, device=model.device)
        for name, size in gradients.sizes.items()
    }
