"""A PyTorch module as a `Network`."""

from __future__ import annotations

import copy
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tangentkit._base.arrays import Array, spans
from tangentkit._base.errors import InputError, listing
from tangentkit._base.memory import free_bytes
from tangentkit._base.validation import as_positive
from tangentkit._models.network import Network
from tangentkit._models.training import Trainer
from tangentkit.torch._calling import Calling, require_finite
from tangentkit.torch._eager import FirstOrderOnly, NeedsCompilerError
from tangentkit.torch._guards import examine
from tangentkit.torch._kernel import TorchKernel
from tangentkit.torch._samples import as_numpy, batching_hint, read, read_samples
from tangentkit.torch._settings import full_precision, without_cudnn
from tangentkit.torch._state import copy_of, differentiating, kept_attributes
from tangentkit.torch._taps import Tap
from tangentkit.torch._training import TorchTrainer, distance, largest_eigenvalue, weight_norm

# PyTorch's random streams and settings are global.
_LOCK = threading.RLock()
_LARGEST_PASS_BYTES = 2**28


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

    # A network pickled without this has not been checked for operators that need the compiler.
    _eager = False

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

    def ntk(self) -> TorchKernel:
        return TorchKernel(self)

    def ntk_tensor(self, X: Any, Z: Any = None) -> Array:
        """Return the kernel between every pair of outputs, with shape (len(X), len(Z), k, k)."""
        return self.ntk()._tensor(X, Z)

    def ntk_by_layer(self, X: Any, Z: Any = None) -> dict[str, Array]:
        """Return each layer's part of `ntk()(X, Z)`, by its name in `named_modules()`.

        The parts sum to the whole. A tied weight counts towards the first layer that holds it,
        and a parameter of the outermost module goes by its own name.
        """
        return self.ntk()._by_layer(X, Z)

    def to_module(self) -> nn.Module:
        """Return a new module with this network's weights."""
        return copy_of(self._module)

    def _with_module(self, module: nn.Module) -> TorchNetwork:
        """Adopt, uncopied and unchecked, a module that differs only in its weights."""
        network = copy.copy(self)
        network._module, network._callings = module, dict(self._callings)
        network._taps = {}
        return network

    def _trainable(self) -> dict[str, nn.Parameter]:
        named = self._module.named_parameters()
        return {name: p for name, p in named if p.requires_grad and p.numel()}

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

    def _checking_operators(self) -> AbstractContextManager[Any]:
        return FirstOrderOnly() if self._eager else nullcontext()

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
            with self._running(), kept_attributes(self._module), self._checking_operators():
                calling = examine(self._module, rows, name, Calling(self._device, self._dtype))
        except NeedsCompilerError:
            self._eager = False
            return self._calling(samples, name)
        if len(samples):
            self._callings[key] = calling
        return calling

    def _tensor(self, samples: Array) -> Tensor:
        return self._calling(samples).tensor(samples)

    def _forward(self, samples: Array | Tensor, module: nn.Module | None = None) -> Tensor:
        """Return the (n, k) outputs of the module, or of a copy of it, with their graph."""
        if isinstance(samples, Tensor):
            shape = tuple(samples.shape[1:])
            pairs = any(c.needs_pairs for key, c in self._callings.items() if key[0] == shape)
            calling, x = Calling(self._device, samples.dtype, needs_pairs=pairs), samples
        else:
            calling, x = self._calling(samples), self._tensor(samples)
        try:
            return calling.outputs(self._module if module is None else module, x)
        except IndexError as error:
            raise InputError(
                f"The module fails on samples from {x.min().item():g} to {x.max().item():g} "
                f"({error}). Token ids must be within the vocabulary."
            ) from error

    def _batches(self, X: Array) -> list[slice]:
        """Cut the rows so that a forward and a backward pass stay within the budget."""
        room = min(self._budget(), _LARGEST_PASS_BYTES)
        return spans(len(X), max(int(room // max(3 * self._calling(X).row_bytes, 1)), 1))

    def _outputs(self, X: Array) -> Array:
        outputs = np.empty((len(X), self._calling(X).n_outputs))
        with self._running():
            for rows in self._batches(X):
                outputs[rows] = as_numpy(self._forward(X[rows]))
        return require_finite(outputs, "output")

    def _require_outputs(self, n_columns: int, name: str = "y") -> None:
        if n_columns != self.n_outputs:
            raise InputError(
                f"{name} has {n_columns} column(s) but the module has {self.n_outputs} output(s). "
                "Give one column for each output; for class labels, use one-hot rows."
            )

    def _trainer(self, X: Array) -> Trainer:
        return TorchTrainer(self, X)

    def _largest_eigenvalue(self, X: Array) -> float:
        return largest_eigenvalue(self, X)

    def _distance(self, other: Network) -> float:
        return distance(self, other)

    def _weight_norm(self) -> float:
        return weight_norm(self)
