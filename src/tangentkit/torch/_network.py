"""A PyTorch module as a `Network`."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from types import MappingProxyType
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from tangentkit._base.arrays import Array, spans
from tangentkit._base.errors import InputError, listing
from tangentkit._base.namespace import to_numpy
from tangentkit._base.pickling import State, without
from tangentkit._base.samples import AnySamples, Samples, arrays_of, concatenate, map_arrays
from tangentkit._base.validation import as_choice, as_count, as_positive, shown
from tangentkit._device.host import HOST, Device
from tangentkit._device.pytorch import TorchDevice
from tangentkit._device.settings import full_precision, without_cudnn
from tangentkit._kernels.empirical.adapters import sketch_error
from tangentkit._kernels.empirical.gradients import Gradients, Pullback, Result
from tangentkit._models.network import Network
from tangentkit.torch._batch_norm import (
    BatchGradients,
    InBatch,
    use_batch_statistics,
    warn_if_untrained,
)
from tangentkit.torch._calling import Calling, Output, named_arrays, positional_key, require_finite
from tangentkit.torch._eager import NeedsCompilerError, checking_operators
from tangentkit.torch._gradients import find_taps, with_gradients
from tangentkit.torch._guards import examine, same_outputs
from tangentkit.torch._kernel import TorchKernel
from tangentkit.torch._padding import padded_alike
from tangentkit.torch._samples import LABELS, as_tensor, batching_hint, read_samples, read_targets
from tangentkit.torch._state import (
    copy_of,
    differentiating,
    kept_attributes,
    plain_attention,
    trainable,
)
from tangentkit.torch._taps import Tap

# PyTorch's random streams and settings are global.
_LOCK = threading.RLock()
_MAX_PASS_BYTES = 2**28


def wrap(
    module: nn.Module,
    output: Output | None = None,
    batch_norm: Literal["running", "batch"] = "running",
    projection: int | None = None,
    *,
    max_bytes: float | None = None,
) -> TorchNetwork:
    """Return a `Network` made from a copy of `module` as it is now.

    Parameters
    ----------
    module : torch.nn.Module
        Takes a tensor of rows, or a mapping of them as keywords. It returns a tensor of rows, or
        something with `logits`. Parameters that need no gradient are left out of the kernel.
    output : callable, optional
        `output(module, batch)` calls the copy that it is given, and returns the tensor to analyse.
        `batch` is a tensor, or a dictionary of them that keeps any "labels".
    batch_norm : "running" or "batch"
        Whether batch normalisation uses its running statistics, as in evaluation mode, or those
        of the rows that are given, as in training mode. `X` is then one batch, and `Z` another.
    projection : int, optional
        Keep only a random sketch of each gradient, of this many numbers, so that the kernel's
        memory follows the rows and not the weights. The network's `projection_error` states the
        cost: about 1% with 20,000.
    max_bytes : float, optional
        The budget for working memory. By default, half of what is free on the module's device.
    """
    if not isinstance(module, nn.Module):
        hint = " Pass the module itself, or network.to_module()." * isinstance(module, TorchNetwork)
        raise TypeError(f"module must be a torch.nn.Module, but is {module!r:.60}.{hint}")
    budget = None if max_bytes is None else as_positive(max_bytes, "max_bytes")
    if output is not None and not callable(output):
        raise TypeError(f"output must be a function of (module, batch), but is {shown(output)}.")
    as_choice(batch_norm, "batch_norm", ("running", "batch"))
    size = None if projection is None else as_count(projection, "projection")
    _require_parameters(module)
    if size and size >= sum(each.numel() for each in trainable(module).values()):
        size = None  # The gradients themselves are smaller, and exact.
    network = TorchNetwork(copy_of(module), budget)
    network._output, network._projection = output, size
    if batch_norm == "batch":
        network._batch_norms = use_batch_statistics(network._module)
    else:
        warn_if_untrained(module)
    return network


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

    _output: Output | None = None
    # The layers that were made to use their batch's statistics, with the attributes that they had.
    _batch_norms: Mapping[str, Mapping[str, Any]] = MappingProxyType({})

    def __init__(self, module: nn.Module, max_bytes: float | None = None) -> None:
        self._module, self._max_bytes, self._eager = module, max_bytes, True
        self._callings: dict[tuple[Any, ...], Calling] = {}
        self._taps: dict[tuple[Any, ...], list[Tap]] = {}
        self._output_shape: tuple[int, ...] = ()
        parameters = list(self._trainable().values())
        self._torch_device, self._dtype = parameters[0].device, parameters[0].dtype
        own = self._module_device
        self._device = own if own.has_float64 and not own.is_cpu else HOST
        self._epsilon = max(torch.finfo(p.dtype).eps for p in parameters)
        self.width = max(len(p) if p.ndim else 1 for p in parameters)

    def __repr__(self) -> str:
        size = sum(p.numel() for p in self._trainable().values())
        sketch = f", projection={self._projection}, projection_error={self.projection_error:.2g}"
        sketch = sketch if self._projection else ""
        return (
            f"Network({type(self._module).__name__}, trainable_parameters={size:,}, "
            f"dtype={self._dtype}, device={self._torch_device}{sketch})"
        )

    @property
    def projection_error(self) -> float:
        """A bound on the standard deviation of K(x, z), over √(K(x, x) K(z, z)). 0 if exact."""
        return sketch_error(self._projection) if self._projection else 0.0

    def _pack(self, attributes: State) -> State:
        """What was found out about the module is found again, wherever it is loaded."""
        found = "_callings", "_taps", "_eager", "_device", "_torch_device", "_dtype", "_epsilon"
        return without(attributes, *found)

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
        and a parameter of the outermost module goes by its own name. They are exact even with
        a `projection`.
        """
        kernel, layer_of = self.ntk(), {name: _layer_of(name) for name in self._trainable()}
        parts = kernel._sums(*kernel._pair(X, Z), 1, layer_of)
        return {layer: to_numpy(part)[:, 0, :, 0] for layer, part in parts.items()}

    def to_module(self) -> nn.Module:
        """Return a new module with this network's weights."""
        module = copy_of(self._module)
        for name, attributes in self._batch_norms.items():
            for key, value in attributes.items():
                setattr(module.get_submodule(name), key, copy.deepcopy(value))
        return module

    def _with_module(self, module: nn.Module) -> Self:
        """Adopt, uncopied and unchecked, a module that differs only in its weights."""
        network = copy.copy(self)
        network._module, network._callings = module, dict(self._callings)
        network._taps = {}
        return network

    def _on(self, device: Device) -> Self:
        network, name = copy.copy(self), device.name or "cpu"
        if name != str(self._torch_device):
            TorchNetwork.__init__(network, copy_of(self._module).to(name), self._max_bytes)
        network._device = device
        return network

    def _trainable(self) -> dict[str, nn.Parameter]:
        return trainable(self._module)

    def _parameters(self) -> list[Tensor]:
        return [parameter.detach() for parameter in self._trainable().values()]

    def _copy(self) -> Self:
        return self._with_module(copy_of(self._module))

    @property
    def _module_device(self) -> TorchDevice:
        """Where the module runs. Its kernel matrices may be factorised on the host instead."""
        return TorchDevice(str(self._torch_device))

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Hold this while calling the module."""
        # cuDNN's recurrent layers have no backward pass in evaluation mode.
        recurrent = any(isinstance(layer, nn.RNNBase) for layer in self._module.modules())
        with (
            _LOCK,
            self._module_device.explaining_memory(),
            differentiating(self._torch_device),
            full_precision(self._torch_device),
            without_cudnn() if recurrent else nullcontext(),
            # Copies share their code with the user's module, and so its limit on recompiling.
            torch.compiler.set_stance("force_eager" if self._eager else "default"),
        ):
            yield

    def _budget(self) -> float:
        if self._max_bytes is not None:
            return self._max_bytes
        return self._module_device.free_bytes() / 2

    def _samples(self, X: Any, name: str, *, allow_empty: bool = False) -> AnySamples:
        parts = read_samples(X, name, with_labels=self._output is not None)
        parts = [self._unwrapped(part) for part in parts]
        if not (allow_empty or any(map(len, parts))):
            raise InputError(f"{name} has no rows: its shape is {parts[0].shape}.")
        try:
            parts = self._padded(parts, f"The batches of {name}", name)
            samples = concatenate(parts) if len(parts) > 1 else parts[0]
            calling = self._calling(samples, name)
        except InputError as error:
            if not (hint := batching_hint(X, name)):
                raise
            raise InputError(f"{error}{hint}") from error
        if self._batch_norms and len(samples) == 1:
            self._require_statistics(calling, samples, name)
        self.input_shape, self.n_outputs = samples.shape[1:], calling.n_outputs
        self._output_shape = calling.output_shape
        return samples

    def _unwrapped(self, samples: AnySamples) -> AnySamples:
        """A lone array that goes first needs no name."""
        lone = isinstance(samples, Samples) and len(arrays_of(samples)) == 1 and not self._output
        return samples.X if lone and positional_key(self._module, samples) else samples

    def _require_statistics(self, calling: Calling, row: AnySamples, name: str) -> None:
        try:
            with self._running():
                calling.call(self._module, calling.tensors(row))
        except ValueError as error:
            raise InputError(f"{name} has one row, too few for a batch ({error}).") from error

    def _aligned(self, X: AnySamples, Z: AnySamples, name: str) -> tuple[AnySamples, AnySamples]:
        pair = [each.batch[each.rows] if isinstance(each, InBatch) else each for each in (X, Z)]
        if not all(isinstance(each, Samples) for each in pair):
            super()._aligned(pair[0], pair[1], name)
        elif not all(LABELS in arrays_of(each) for each in pair):  # So `output` does not need them.
            pair = [
                Samples._of({k: a for k, a in arrays_of(each).items() if k != LABELS})
                for each in pair
            ]
        X, Z = self._padded(pair, f"X and {name}", name)
        return (InBatch(X), InBatch(Z)) if self._batch_norms else (X, Z)

    def _padded(self, parts: list[AnySamples], what: str, name: str) -> list[AnySamples]:
        def unchanged(X: Samples, padded: Samples) -> bool:
            # Any length will do for learning how to call the module, so one is examined.
            calling = self._calling(parts[0], name)
            with self._running(), kept_attributes(self._module):
                return same_outputs(self._module, calling, X, padded)

        return padded_alike(parts, what, self._module, unchanged)

    def _targets(self, y: Any, name: str = "y") -> Any:
        """Return a tensor, or the targets of a loader, in a form that NumPy reads."""
        targets = read_targets(y, name)
        if getattr(targets, "ndim", 0) <= 2:
            return targets
        if targets.shape[1:] != self._output_shape:
            raise InputError(
                f"The rows of {name} have shape {targets.shape[1:]}, but the module's outputs have "
                f"shape {self._output_shape}. Give targets of that shape."
            )
        return targets.reshape(len(targets), self.n_outputs)

    def _calling(self, samples: AnySamples, name: str = "X") -> Calling:
        """Check the module on the first samples of each shape and kind."""
        key = _layout(samples)
        if key in self._callings:
            return self._callings[key]
        rows = samples if len(samples) else map_arrays(_blank_row, samples)
        first = positional_key(self._module, samples)
        calling = Calling(self._torch_device, self._dtype, positional=first, output=self._output)
        try:
            with self._running(), kept_attributes(self._module), checking_operators(self._eager):
                calling = examine(self._module, rows, name, calling, bool(self._batch_norms))
        except NeedsCompilerError:
            self._eager = False
            return self._calling(samples, name)
        if len(samples):
            self._callings[key] = calling
        return calling

    def _forward(self, X: AnySamples) -> Tensor:
        """Return the (n, k) outputs with their graph."""
        calling = self._calling(X)
        return calling.forward(self._module, calling.tensors(X))

    def _vjp(self, X: AnySamples) -> tuple[Array, Pullback]:
        if len(X) == 0:
            return np.zeros((0, self._calling(X).n_outputs)), lambda cotangent: ()
        outputs, parameters = self._forward(X), list(self._trainable().values())

        def pullback(cotangent: Array) -> list[Tensor]:
            if self._batch_norms and len(X) == 1:
                self._require_statistics(self._calling(X), X, "With this batch_size, a step")
            if not outputs.requires_grad:
                return list(map(torch.zeros_like, parameters))
            seed = as_tensor(cotangent, outputs.device, outputs.dtype)
            found = torch.autograd.grad(outputs, parameters, seed, materialize_grads=True)
            return [gradient.to_dense() for gradient in found]

        return to_numpy(outputs).astype(np.float64), pullback

    def _jvp(self, X: AnySamples, tangents: Sequence[Tensor]) -> Array:
        """Jᵀv is linear in v, so differentiating it multiplies by J."""
        # cuDNN's recurrent layers have no second derivative.
        with plain_attention(), without_cudnn():
            outputs, parameters = self._forward(X), list(self._trainable().values())
            v = torch.zeros_like(outputs, requires_grad=True)
            found = torch.autograd.grad(
                outputs, parameters, v, create_graph=True, materialize_grads=True
            )
            overlaps = [(a.to_dense() * b).sum() for a, b in zip(found, tangents, strict=True)]
            return to_numpy(torch.autograd.grad(overlaps, v)[0]).astype(np.float64)

    def _with_gradients(
        self, X: AnySamples, job: Callable[[Gradients], Result], every_pair: bool = False
    ) -> Result:
        calling = self._calling(X)
        with self._running():
            if self._batch_norms:
                return job(BatchGradients(self._module, calling, X))
            if (kind := _layout(X)) not in self._taps:
                self._taps[kind] = find_taps(self._module, calling, X)
            return with_gradients(self._module, calling, self._taps[kind], self._eager, job)

    def _require_finite(self, values: Array, what: str, name: str = "X") -> Array:
        return require_finite(values, what, name)

    def _batches(self, X: AnySamples) -> list[slice]:
        """Cut the rows so that a forward and a backward pass stay within the budget."""
        if self._batch_norms:
            return spans(len(X), max(len(X), 1))
        room = min(self._budget(), _MAX_PASS_BYTES)
        return spans(len(X), max(int(room // max(3 * self._calling(X).row_bytes, 1)), 1))

    def _require_outputs(self, n_columns: int, name: str = "y") -> None:
        if n_columns != self.n_outputs:
            raise InputError(
                f"{name} has {n_columns} column(s) but the module has {self.n_outputs} output(s). "
                "Give one column for each output; for class labels, use one-hot rows."
            )


def _layout(samples: AnySamples) -> tuple[Any, ...]:
    return tuple((key, a.shape[1:], a.dtype.kind) for key, a in named_arrays(samples).items())


def _blank_row(array: Array) -> Array:
    return np.zeros((1, *array.shape[1:]), array.dtype)


def _layer_of(parameter: str) -> str:
    layer, parametrised, _ = parameter.partition(".parametrizations.")
    return layer if parametrised else parameter.rpartition(".")[0] or parameter
