"""The `device` argument."""

from typing import Any, TypeAlias

import numpy as np

from tangentkit._base.errors import InputError, warn
from tangentkit._base.namespace import AnyArray
from tangentkit._base.validation import shown
from tangentkit._device.host import HOST, Device

# None, a name such as "cuda:1", or a `torch.device`.
DeviceLike: TypeAlias = Any


class MissingExtraError(InputError, ModuleNotFoundError):
    """A device was asked for, but PyTorch is not installed."""


def as_device(device: DeviceLike) -> Device:
    if device is None or isinstance(device, Device):
        return device or HOST
    if not (isinstance(device, str) or (hasattr(device, "type") and hasattr(device, "index"))):
        raise TypeError(
            f'device must be None, a name such as "cuda" or a torch.device, but is {shown(device)}.'
        )
    try:
        from tangentkit._device.pytorch import find
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise MissingExtraError(
            f"device={str(device)!r} needs PyTorch. Install it with `pip install torch`, or with "
            '`pip install ".[torch]"` in the project\'s folder, or leave out device.'
        ) from error
    return find(device)


def restored(name: str | None) -> Device:
    """Return the device that a pickle names. It must open on a machine without that one too."""
    try:
        return as_device(name)
    except InputError:
        warn(f"The pickle was made with device={name!r}, which is not here, so it uses the CPU.")
        return HOST


def device_of(array: AnyArray) -> Device:
    if isinstance(array, np.ndarray):
        return HOST
    from tangentkit._device.pytorch import TorchDevice

    return TorchDevice(str(array.device))
