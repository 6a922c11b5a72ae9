"""Gradient descent on a copy of a wrapped module, and the eigenvalue that limits its rate."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from tangentkit._base.arrays import Array
from tangentkit._linalg import lanczos
from tangentkit._models.network import Network
from tangentkit.torch._factors import norm
from tangentkit.torch._operator import full_product
from tangentkit.torch._samples import as_numpy, as_tensor
from tangentkit.torch._settings import without_cudnn
from tangentkit.torch._state import copy_of

if TYPE_CHECKING:
    from tangentkit.torch._network import TorchNetwork

_MOST_FORMED_ROWS = 4000


class TorchTrainer:
    """Keeps the forward pass for the next step if it fits in one batch, or else repeats it."""

    def __init__(self, network: TorchNetwork, X: Array) -> None:
        self._X, self._batches = X, network._batches(X)
        with network._running():
            self._live = network._with_module(copy_of(network._module))
            self._parameters = list(self._live._trainable().values())
            self._owed = [torch.zeros_like(parameter) for parameter in self._parameters]
            self._forward()

    def running(self) -> AbstractContextManager[None]:
        return nullcontext()

    def step(self, pull: Array) -> None:
        with self._live._running():
            for rows in self._batches:
                outputs = self._live._forward(self._X[rows]) if self._kept is None else self._kept
                _add(self._owed, _pulled_back(outputs, self._parameters, pull[rows]))
            with torch.no_grad():
                # What rounding drops is carried over, or the small steps of a flow would vanish.
                for parameter, owed in zip(self._parameters, self._owed, strict=True):
                    moved = parameter + owed
                    owed -= moved - parameter
                    parameter.copy_(moved)
            self._forward()

    def network(self) -> TorchNetwork:
        return self._live._with_module(copy_of(self._live._module))

    def _forward(self) -> None:
        self._kept: Tensor | None = None
        parts = []
        for rows in self._batches:
            outputs = self._live._forward(self._X[rows])
            parts.append(as_numpy(outputs).astype(np.float64))
            self._kept = outputs if len(self._batches) == 1 else None
            del outputs
        self.outputs = np.concatenate(parts)


def largest_eigenvalue(network: TorchNetwork, X: Array) -> float:
    k = network._calling(X).n_outputs
    size = len(X) * k

    def top(product: Callable[[TorchNetwork, Array, Array], Array]) -> float:
        return lanczos.top_eigenvalue(
            lambda rows: product(network, X, rows.reshape(-1, k)).reshape(1, -1), size
        )

    try:
        return top(_product)
    except RuntimeError:  # Some operations have no second derivative. The rest is just slower.
        pass
    if size <= _MOST_FORMED_ROWS:
        return lanczos.largest_eigenvalue(network.ntk_tensor(X).swapaxes(1, 2).reshape(size, size))
    return top(full_product)


def distance(network: TorchNetwork, other: Network) -> float:
    assert isinstance(other, type(network))
    pairs = zip(network._trainable().values(), other._trainable().values(), strict=True)
    return _norm(after.detach() - before.detach() for before, after in pairs)


def weight_norm(network: TorchNetwork) -> float:
    return _norm(network._trainable().values())


def _product(network: TorchNetwork, X: Array, pull: Array) -> Array:
    """Return J Jᵀ `pull`. Jᵀv is linear in v, so differentiating it multiplies by J."""
    parameters, batches = list(network._trainable().values()), network._batches(X)
    product = np.zeros(pull.shape)
    # The fused attention and cuDNN's recurrent layers have no second derivative.
    with network._running(), sdpa_kernel(SDPBackend.MATH), without_cudnn():
        moves = [torch.zeros_like(parameter) for parameter in parameters]
        for rows in batches:
            _add(moves, _pulled_back(network._forward(X[rows]), parameters, pull[rows]))
        for rows in batches:
            outputs = network._forward(X[rows])
            v = torch.zeros_like(outputs, requires_grad=True)
            pulled = torch.autograd.grad(
                outputs, parameters, v, create_graph=True, materialize_grads=True
            )
            overlaps = [(a.to_dense() * b).sum() for a, b in zip(pulled, moves, strict=True)]
            product[rows] = as_numpy(torch.autograd.grad(overlaps, v)[0])
    # A custom backward pass can drop out of the second derivative without any error.
    tolerance = math.sqrt(network._epsilon)
    if not math.isclose(np.vdot(pull, product), _norm(moves) ** 2, rel_tol=tolerance):
        raise RuntimeError("The module's backward pass is not differentiable.")
    return product


def _pulled_back(
    outputs: Tensor, parameters: Sequence[Tensor], pull: Array
) -> Iterable[Tensor | None]:
    """Return Jᵀ `pull`, with None for a parameter that the outputs do not use."""
    if not outputs.requires_grad:
        return [None] * len(parameters)
    seed = as_tensor(pull, outputs.device, outputs.dtype)
    return torch.autograd.grad(outputs, parameters, seed, allow_unused=True)


def _add(totals: list[Tensor], parts: Iterable[Tensor | None]) -> None:
    for total, part in zip(totals, parts, strict=True):
        if part is not None:
            total += part


def _norm(tensors: Iterable[Tensor]) -> float:
    return norm(tensor.detach().cpu().double() for tensor in tensors)
