"""A wrapped module's kernel as J Jᵀ v, with no entry of the matrix ever formed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator

from tangentkit._base.arrays import Array, spans
from tangentkit._base.progress import estimated_task
from tangentkit._base.validation import as_real_array
from tangentkit.torch._budget import Shares, share
from tangentkit.torch._calling import require_finite
from tangentkit.torch._factors import Whole
from tangentkit.torch._gradients import Gradients, with_gradients
from tangentkit.torch._samples import as_numpy, as_tensor

if TYPE_CHECKING:
    from tangentkit.torch._network import TorchNetwork

# A vector's move, the part being added to it, and a copy that a product may make.
_MOVES = 3


class GradientOperator(LinearOperator):  # type: ignore[misc]
    """Each product takes time in proportion to len(X) + len(Z)."""

    def __init__(self, network: TorchNetwork, X: Array, Z: Array, budget: float) -> None:
        self._network, self._X, self._Z, self._budget = network, X, Z, budget
        super().__init__(np.dtype(np.float64), (len(X), len(Z)))
        if all(self.shape):  # Refuse a budget that is too small now, not in the first product.
            with_gradients(network, X, self._shares)

    def _adjoint(self) -> GradientOperator:
        return GradientOperator(self._network, self._Z, self._X, self._budget)

    def _matmat(self, vectors: Array) -> Array:
        if np.iscomplexobj(vectors):
            return self._matmat(vectors.real) + 1j * self._matmat(vectors.imag)
        vectors = as_real_array(vectors, "vectors").astype(np.float64)
        if not all(self.shape):
            return np.zeros((len(self._X), vectors.shape[1]))
        # The module's precision may not have the range of the vectors'.
        scales = np.abs(vectors).max(axis=0)
        vectors /= np.where(scales > 0, scales, 1)
        result = with_gradients(self._network, self._X, lambda found: self._product(found, vectors))
        return require_finite(result, "kernel") * scales

    def _shares(self, gradients: Gradients) -> Shares:
        gradients.choose_factors(1)
        return share(gradients, self._budget, 0, _MOVES)

    def _product(self, gradients: Gradients, vectors: Array) -> Array:
        shares = self._shares(gradients)
        result = np.zeros((len(self._X), vectors.shape[1]))
        k = -(-gradients.n_outputs // len(shares.output_groups))
        at_once = shares.spare_bytes // (k * gradients.parameter_bytes()) - _MOVES + 1
        batches = spans(vectors.shape[1], max(at_once, 1))
        total = len(shares.output_groups) * len(batches)
        with estimated_task("Kernel product", total) as advance:
            for outputs in shares.output_groups:
                for columns in batches:
                    part = as_tensor(vectors[:, columns].T, gradients.device, gradients.dtype)
                    self._add(result[:, columns], gradients, part, outputs, shares.pass_rows)
                    advance(1)
        return result / gradients.n_outputs

    def _add(
        self, target: Array, gradients: Gradients, vectors: torch.Tensor, outputs: slice, size: int
    ) -> None:
        k = outputs.stop - outputs.start
        moves = {
            name: vectors.new_zeros(len(vectors), k, p.numel())
            for name, p in gradients.parameters.items()
        }
        for rows in spans(len(self._Z), size):
            for name, factor in gradients(self._Z[rows], outputs).items():
                for move, vector in zip(moves[name], vectors, strict=True):
                    move += factor.pull(vector[rows])
        for rows in spans(len(self._X), size):
            for name, factor in gradients(self._X[rows], outputs).items():
                target[rows] += as_numpy(torch.stack(list(map(factor.push, moves[name])), 1))


def full_product(network: TorchNetwork, X: Array, pull: Array) -> Array:
    """Multiply the (n, k) `pull` by the kernel between all outputs, by first derivatives alone."""

    def job(gradients: Gradients) -> Array:
        gradients.choose_factors(1)
        shares = share(gradients, network._budget(), 0, _MOVES)

        def by_output() -> Iterator[tuple[str, slice, int, Whole]]:
            for outputs, rows in product(shares.output_groups, spans(len(X), shares.pass_rows)):
                for name, factor in gradients(X[rows], outputs).items():
                    for j, part in enumerate(factor.gradients.split(1, 1), outputs.start):
                        yield name, rows, j, replace(factor, gradients=part)

        vectors = as_tensor(pull, gradients.device, gradients.dtype)
        moves = {name: vectors.new_zeros(1, p.numel()) for name, p in gradients.parameters.items()}
        for name, rows, j, factor in by_output():
            moves[name] += factor.pull(vectors[rows, j])
        result = np.zeros(pull.shape)
        for name, rows, j, factor in by_output():
            result[rows, j] += as_numpy(factor.push(moves[name]))
        return result

    return require_finite(with_gradients(network, X, job), "kernel")
