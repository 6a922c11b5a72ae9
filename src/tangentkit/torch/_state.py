"""Leaving the user's module and random streams as they were."""

import copy
import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.parallel import DistributedDataParallel

from tangentkit._base.errors import InputError


class Local(nn.Module):
    """Stands in for `DistributedDataParallel`, whose passes wait for the other processes."""

    module: nn.Module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)


def copy_of(module: nn.Module) -> nn.Module:
    """Return a deep copy without gradients, whatever autograd mode the caller is in."""
    parallel = [layer for layer in module.modules() if isinstance(layer, DistributedDataParallel)]
    if any(type(layer).forward is not DistributedDataParallel.forward for layer in parallel):
        raise InputError(
            "module has a DistributedDataParallel with a forward of its own, which cannot run "
            "without the other processes. Pass the module inside it."
        )
    memo: dict[int, Any] = {id(layer): Local() for layer in parallel}
    with torch.inference_mode(False), torch.no_grad():
        for layer in module.modules():
            if isinstance(layer, nn.SyncBatchNorm):  # Unused in evaluation mode, and uncopyable.
                memo[id(layer.process_group)] = None
            # weight_norm, pruning and kept activations leave tensors that refuse to be copied.
            for tensor in tensors_in([*vars(layer).values()]):
                if not tensor.is_leaf:
                    memo[id(tensor)] = tensor.detach().clone()
        try:
            for layer in parallel:  # Take what every module has: its children, mode and hooks.
                state = vars(memo[id(layer)])
                state.update({key: copy.deepcopy(vars(layer)[key], memo) for key in state})
            copied = copy.deepcopy(module, memo)
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise InputError(
                f"module cannot be copied ({error}), and tangentkit works on a copy. Remove the "
                "attribute or hook that copy.deepcopy(module) fails on."
            ) from error
        # TorchScript copies by cloning, which loses these flags under no_grad.
        for own, original in zip(copied.parameters(), module.parameters(), strict=True):
            own.requires_grad_(original.requires_grad)
    copied.zero_grad()
    return copied


def tensors_in(value: Any, depth: int = 4) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif depth and isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item, depth - 1)


@contextmanager
def kept_attributes(module: nn.Module) -> Iterator[None]:
    """Undo what forward assigns to its layers: under `vmap`, such tensors are of no later use."""
    tables: list[Any] = [
        table
        for layer in module.modules()
        for table in (vars(layer), layer._parameters, layer._buffers)
    ]
    saved = [(table, dict(table)) for table in tables if isinstance(table, dict)]
    try:
        yield
    finally:
        for table, entries in saved:
            table.clear()
            table.update(entries)


def plain_attention() -> AbstractContextManager[Any]:
    """The fused attention kernels cannot be vectorised over rows, or differentiated twice."""
    return sdpa_kernel(SDPBackend.MATH)


def random_state(device: torch.device) -> list[Tensor]:
    """Return tensors that change whenever PyTorch draws a random number."""
    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state(device))
    return states


@contextmanager
def kept_random_state(device: torch.device | None = None) -> Iterator[None]:
    """Put back the global random streams of PyTorch, NumPy and Python."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    devices = [] if device is None or device.type == "cpu" else [device]
    try:
        with torch.random.fork_rng(devices, device_type=devices[0].type if devices else "cpu"):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


@contextmanager
def differentiating(device: torch.device) -> Iterator[None]:
    """Record gradients in the module's own precision, whatever mode the caller is in."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        # A module's own autocast would keep its casts of the weights past a training step.
        torch.autocast(device.type, enabled=False, cache_enabled=False),
        kept_random_state(device),
    ):
        yield


def trainable(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: p for name, p in module.named_parameters() if p.requires_grad and p.numel()}
