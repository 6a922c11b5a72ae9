"""A PyTorch module as a `Network`."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from tangentkit._base.arrays import Array, spans
from tangentkit._base.errors import InputError, listing
from tangentkit._base.memory import free_bytes
from tangentkit._base.pickling import State, without
from tangentkit._base.validation import as_positive
from tangentkit._kernels.empirical.gradients import Gradients, Pullback, Result
from tangentkit._models.network import Network
from tangentkit.torch._calling import Calling, require_finite
from tangentkit.torch._eager import NeedsCompilerError, checking_operators
from tangentkit.torch._gradients import find_taps, with_gradients
from tangentkit.torch._guards import examine
from tangentkit.torch._kernel import TorchKernel
from tangentkit.torch._samples import as_numpy, as_tensor, batching_hint, read, read_samples
from tangentkit.torch._settings import full_precision, without_cudnn
from tangentkit.torch._state import copy_of, differentiating, kept_attributes, trainable
from tangentkit.torch._taps import Tap

# PyTorch's random streams and settings are global.
_LOCK = threading.RLock()
_MAX_PASS_BYTES = 2**28


def wrap(module: nn.Module, *, max_bytes: float | None = None) -> TorchNetwork:
    """Return a `Network` made from a copy of `module` as it is now.

    Parameters
    ----------
    module : torch.nn.Module
        Takes one tensor of rows and returns one tensor of rows. Parameters that need no gradient
        are left out of the kernel.
    max_bytes : float, optional
        The budget for working memory. By default, half of what is free on the module's device.
    """
    if not isinstance(module, nn.Module):
        hint = " Pass the module itself, or network.to_module()." * isinstance(module, TorchNetwork)
        raise TypeError(f"module must be a torch.nn.Module, but is {module!r:.60}.{hint}")
    budget = None if max_bytes is None else as_positive(max_bytes, "max_bytes")
    _require_parameters(module)
    return TorchNetwork(copy_of(module), budget)


def _require_parameters(module: nn.Module) -> None:
    named = dict(module.named_parameters())
    if empty := [name for name, p in named.items() if nn.parameter.is_lazy(p) or p.is_meta]:
        raise InputError(
            f"module has no values yet for {listing(empty)}. Call a lazy module once on a batch, "
            "or load its weights, and then wrap it."
        )
    if not any(p.requires_grad and p.numel() for p in named.values()):
        fix = "Unfreeze some with requires_grad_()." if named else "Add a layer with weights."
        raise InputError(f"module has no trainable parameters, so it has no tangent kernel. {fix}")
    if unreal := [name for name, p in named.items() if p.requires_grad and p.is_complex()]:
        raise TypeError(
            f"module has complex parameters: {listing(unreal)}. Keep them as real pairs, and "
            "call torch.view_as_complex in forward."
        )


class TorchNetwork(Network):
    """A snapshot of a module. Get one from `wrap(module)`.

    A module does not declare `input_shape` and `n_outputs`, so they are those of the samples
    that it was last given. An output with several axes is flattened.
    """

    def __init__(self, module: nn.Module, max_bytes: float | None = None) -> None:
        self._module, self._max_bytes, self._eager = module, max_bytes, True
        self._callings: dict[tuple[Any, ...], Calling] = {}
        self._taps: dict[tuple[Any, ...], list[Tap]] = {}
        self._output_shape: tuple[int, ...] = ()
        parameters = list(self._trainable().values())
        self._device, self._dtype = parameters[0].device, parameters[0].dtype
        self._epsilon = max(torch.finfo(p.dtype).eps for p in parameters)
        self.width = max(len(p) if p.ndim else 1 for p in parameters)

    def __repr__(self) -> str:
        size = sum(p.numel() for p in self._trainable().values())
        return (
            f"Network({type(self._module).__name__}, trainable_parameters={size:,}, "
            f"dtype={self._dtype}, device={self._device})"
        )

    def _pack(self, attributes: State) -> State:
        """What was found out about the module is found again, wherever it is loaded."""
        return without(attributes, "_callings", "_taps", "_eager", "_device", "_dtype", "_epsilon")

    def _unpack(self, state: State) -> None:
        TorchNetwork.__init__(self, state["_module"], state["_max_bytes"])
        super()._unpack(state)

    def ntk(self) -> TorchKernel:
        return TorchKernel(self)

    def ntk_tensor(self, X: Any, Z: Any = None) -> Array:
        """Return the kernel between every pair of outputs, with shape (len(X), len(Z), k, k)."""
        return super().ntk_tensor(X, Z)

    def ntk_by_layer(self, X: Any, Z: Any = None) -> dict[str, Array]:
        """Return each layer's part of `ntk()(X, Z)`, by its name in `named_modules()`.

        The parts sum to the whole. A tied weight counts towards the first layer that holds it,
        and a parameter of the outermost module goes by its own name.
        """
        kernel, layer_of = self.ntk(), {name: _layer_of(name) for name in self._trainable()}
        parts = kernel._sums(*kernel._pair(X, Z), 1, layer_of)
        return {layer: part[:, 0, :, 0] for layer, part in parts.items()}

    def to_module(self) -> nn.Module:
        """Return a new module with this network's weights."""
        return copy_of(self._module)

    def _with_module(self, module: nn.Module) -> Self:
        """Adopt, uncopied and unchecked, a module that differs only in its weights."""
        network = copy.copy(self)
        network._module, network._callings = module, dict(self._callings)
        network._taps = {}
        return network

    def _trainable(self) -> dict[str, nn.Parameter]:
        return trainable(self._module)

    def _parameters(self) -> list[Tensor]:
        return [parameter.detach() for parameter in self._trainable().values()]

    def _copy(self) -> Self:
        return self._with_module(copy_of(self._module))

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Hold this while calling the module."""
        # cuDNN's recurrent layers have no backward pass in evaluation mode.
        recurrent = any(isinstance(layer, nn.RNNBase) for layer in self._module.modules())
        with (
            _LOCK,
            differentiating(self._device),
            full_precision(self._device),
            without_cudnn() if recurrent else nullcontext(),
            # Copies share their code with the user's module, and so its limit on recompiling.
            torch.compiler.set_stance("force_eager" if self._eager else "default"),
        ):
            yield

    def _budget(self) -> float:
        if self._max_bytes is not None:
            return self._max_bytes
        if self._device.type == "cuda":
            return torch.cuda.mem_get_info(self._device)[0] / 2
        return free_bytes() / 2

    def _samples(self, X: Any, name: str, *, allow_empty: bool = False) -> Array:
        samples = read_samples(X, name, allow_empty=allow_empty)
        try:
            calling = self._calling(samples, name)
        except InputError as error:
            if not (hint := batching_hint(X, name)):
                raise
            raise InputError(f"{error}{hint}") from error
        self.input_shape, self.n_outputs = samples.shape[1:], calling.n_outputs
        self._output_shape = calling.output_shape
        return samples

    def _targets(self, y: Any, name: str = "y") -> Any:
        """Return a tensor, or the targets of a loader, in a form that NumPy reads."""
        targets = read(y, name, targets=True)
        if getattr(targets, "ndim", 0) <= 2:
            return targets
        if targets.shape[1:] != self._output_shape:
            raise InputError(
                f"The rows of {name} have shape {targets.shape[1:]}, but the module's outputs have "
                f"shape {self._output_shape}. Give targets of that shape."
            )
        return targets.reshape(len(targets), self.n_outputs)

    def _training_data(self, X: Any, y: Any) -> tuple[Array, Array]:
        samples = self._samples(X, "X")  # The targets are checked against their outputs' shape.
        return super()._training_data(samples, self._targets(y))

    def _calling(self, samples: Array, name: str = "X") -> Calling:
        """Check the module on the first samples of each shape and kind."""
        key = samples.shape[1:], samples.dtype.kind
        if key in self._callings:
            return self._callings[key]
        rows = samples if len(samples) else np.zeros((1, *samples.shape[1:]), samples.dtype)
        try:
            with self._running(), kept_attributes(self._module), checking_operators(self._eager):
                calling = examine(self._module, rows, name, Calling(self._device, self._dtype))
        except NeedsCompilerError:
            self._eager = False
            return self._calling(samples, name)
        if len(samples):
            self._callings[key] = calling
        return calling

    def _forward(self, X: Array) -> Tensor:
        """Return the (n, k) outputs with their graph."""
        calling = self._calling(X)
        return calling.forward(self._module, calling.tensor(X))

    def _vjp(self, X: Array) -> tuple[Array, Pullback]:
        if len(X) == 0:
            return np.zeros((0, self._calling(X).n_outputs)), lambda cotangent: ()
        outputs, parameters = self._forward(X), list(self._trainable().values())

        def pullback(cotangent: Array) -> list[Tensor]:
            if not outputs.requires_grad:
                return list(map(torch.zeros_like, parameters))
            seed = as_tensor(cotangent, outputs.device, outputs.dtype)
            found = torch.autograd.grad(outputs, parameters, seed, materialize_grads=True)
            return [gradient.to_dense() for gradient in found]

        return as_numpy(outputs).astype(np.float64), pullback

    def _jvp(self, X: Array, tangents: Sequence[Tensor]) -> Array:
        """Jᵀv is linear in v, so differentiating it multiplies by J."""
        # The fused attention and cuDNN's recurrent layers have no second derivative.
        with sdpa_kernel(SDPBackend.MATH), without_cudnn():
            outputs, parameters = self._forward(X), list(self._trainable().values())
            v = torch.zeros_like(outputs, requires_grad=True)
            found = torch.autograd.grad(
                outputs, parameters, v, create_graph=True, materialize_grads=True
            )
            overlaps = [(a.to_dense() * b).sum() for a, b in zip(found, tangents, strict=True)]
            return as_numpy(torch.autograd.grad(overlaps, v)[0]).astype(np.float64)

    def _with_gradients(
        self, X: Array, job: Callable[[Gradients], Result], every_pair: bool = False
    ) -> Result:
        calling = self._calling(X)
        with self._running():
            if (kind := (X.shape[1:], calling.dtype)) not in self._taps:
                self._taps[kind] = find_taps(self._module, calling, X)
            return with_gradients(self._module, calling, self._taps[kind], self._eager, job)

    def _require_finite(self, values: Array, what: str, name: str = "X") -> Array:
        return require_finite(values, what, name)

    def _batches(self, X: Array) -> list[slice]:
        """Cut the rows so that a forward and a backward pass stay within the budget."""
        room = min(self._budget(), _MAX_PASS_BYTES)
        return spans(len(X), max(int(room // max(3 * self._calling(X).row_bytes, 1)), 1))

    def _require_outputs(self, n_columns: int, name: str = "y") -> None:
        if n_columns != self.n_outputs:
            raise InputError(
                f"{name} has {n_columns} column(s) but the module has {self.n_outputs} output(s). "
                "Give one column for each output; for class labels, use one-hot rows."
            )


def _layer_of(parameter: str) -> str:
    layer, parametrised, _ = parameter.partition(".parametrizations.")
    return layer if parametrised else parameter.rpartition(".")[0] or parameter
