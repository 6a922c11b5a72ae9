"""Tensors on one of PyTorch's devices."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike

from tangentkit._base.errors import InputError, ShortOfMemoryError
from tangentkit._base.memory import format_bytes
from tangentkit._base.namespace import AnyArray, shareable
from tangentkit._device.host import Device
from tangentkit._device.settings import full_precision


class DeviceMemoryError(ShortOfMemoryError, torch.OutOfMemoryError):
    """Code that catches PyTorch's own error catches this too."""


class TorchDevice(Device):
    memory_errors = (torch.OutOfMemoryError,)

    @property
    def own(self) -> torch.device:
        return torch.device(str(self.name))

    @property
    def has_float64(self) -> bool:
        return _has_float64(self.own)

    def require_float64(self, instead: str = "") -> None:
        if not self.has_float64:
            raise InputError(
                f"device={self.name!r} has no float64, which this work needs. Leave out device to "
                f"use the CPU{instead and ', or '}{instead}."
            )

    def put(self, array: AnyArray, dtype: DTypeLike | None = None, copy: bool = False) -> AnyArray:
        if not isinstance(array, torch.Tensor):
            array = torch.from_numpy(shareable(np.asarray(array, dtype)))
        return array.to(self.own, None if dtype is None else _torch_dtype(dtype), copy=copy)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> AnyArray:
        return torch.empty(shape, dtype=_torch_dtype(dtype), device=self.own)

    def zeros(self, shape: tuple[int, ...]) -> AnyArray:
        return self.empty(shape).zero_()

    @contextmanager
    def running(self) -> Iterator[None]:
        no_autocast = torch.autocast(self.own.type, enabled=False)
        with full_precision(self.own), no_autocast, self.explaining_memory():
            yield

    @contextmanager
    def explaining_memory(self) -> Iterator[None]:
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise DeviceMemoryError(
                f"Device {self.name} ran out of memory.",
                f"It has {format_bytes(self.free_bytes())} free, so give a max_bytes below that, "
                "or use fewer rows or smaller samples.",
            ) from error

    def free_bytes(self) -> int:
        """PyTorch keeps the memory of freed tensors for later ones, so that counts as free."""
        module = torch.get_device_module(self.own)
        if not hasattr(module, "mem_get_info"):  # It shares the host's memory.
            return super().free_bytes()
        cached = module.memory_reserved(self.own) - module.memory_allocated(self.own)
        return int(module.mem_get_info(self.own)[0] + cached)

    def fits(self, needed: float) -> bool:
        return needed <= self.free_bytes()

    def require_memory(self, needed: float, what: str, instead: str) -> None:
        if needed > (free := self.free_bytes()):
            raise ShortOfMemoryError(
                f"{what} needs {format_bytes(needed)}, but only {format_bytes(free)} is free on "
                f"device {self.name}.",
                instead,
            )


def find(name: Any) -> TorchDevice:
    """Return the device of this name, or say why there is none."""
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(
            f'device={name!r:.60} is unknown. Give a name of PyTorch\'s, such as "cuda", "cuda:1" '
            'or "cpu", or leave it out.'
        ) from error
    if device.type == "cpu":
        return TorchDevice("cpu")
    module: Any = getattr(torch, device.type, None)
    count = module.device_count() if hasattr(module, "device_count") else 0
    if (device.index or 0) >= count:
        fix = f"Give {device.type}:0" if count else "Check its driver and PyTorch's build"
        raise InputError(
            f"device={str(device)!r} is not available: PyTorch {torch.__version__} finds {count} "
            f"of that kind. {fix}, or leave out device to use the CPU."
        )
    # With its index, it stays the same device in every thread.
    return TorchDevice(str(torch.empty(0, device=device).device))


@cache
def _has_float64(device: torch.device) -> bool:
    try:
        torch.ones(1, dtype=torch.float64, device=device)
    except (TypeError, RuntimeError):
        return False
    return True


def _torch_dtype(dtype: DTypeLike) -> torch.dtype:
    return getattr(torch, np.dtype(dtype).name)
