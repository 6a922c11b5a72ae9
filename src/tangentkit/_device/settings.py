"""Setting PyTorch's global switches for a while, and putting them back exactly."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch

# Which switches there are depends on the version of PyTorch.
_backends: Any = torch.backends
_PRECISION = "fp32_precision"

_lock, _undo = threading.Lock(), ExitStack()
_holders: Counter[str] = Counter()


def without_cudnn() -> AbstractContextManager[None]:
    """`cudnn.flags` resets every other switch, and raises once `fp32_precision` has been set."""
    return _assigned(_backends.cudnn, "enabled", False)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Keep float32 products, convolutions and recurrences from rounding to TF32 or bfloat16.

    Threads may overlap, so the switches go back only when the last one leaves.
    """
    with _lock:
        if device.type not in _holders:
            _undo.enter_context(_switched(device))
        _holders[device.type] += 1
    try:
        yield
    finally:
        with _lock:
            _holders[device.type] -= 1
            if not _holders.total():
                _holders.clear()
                _undo.close()


@contextmanager
def _switched(device: torch.device) -> Iterator[None]:
    with ExitStack() as undo:
        if hasattr(_backends, _PRECISION):
            _set_ieee(undo, device)
        elif device.type == "cuda":
            undo.enter_context(_assigned(_backends.cudnn, "allow_tf32", False))
        # The older switch cannot be read while the newer ones disagree, and it overwrites them.
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        yield


def _set_ieee(undo: ExitStack, device: torch.device) -> None:
    """The switches form a tree. An unset one reads as its parent, and must be left unset."""
    cudnn, mkldnn = _backends.cudnn, _backends.mkldnn
    switches = [_backends.cuda.matmul, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
    with _assigned(_backends, _PRECISION, "none"):
        cudnn_value = cudnn.fp32_precision
        # Assigning to mkldnn.fp32_precision would set the root instead.
        with _assigned(cudnn, _PRECISION, "none"), mkldnn.flags(None, None, None, "none"):
            values = [switch.fp32_precision for switch in switches]
    if device.type == "cuda":
        switches, values = [*switches, cudnn], [*values, cudnn_value]
    for switch, value in zip(switches, values, strict=True):
        undo.callback(setattr, switch, _PRECISION, value)
        switch.fp32_precision = "ieee"
    # These two start in a state that cannot be assigned, so they follow their parent if they can.
    for switch in (cudnn.conv, cudnn.rnn) if device.type == "cuda" else ():
        if switch.fp32_precision != "ieee":
            undo.enter_context(_assigned(switch, _PRECISION, "ieee"))


@contextmanager
def _assigned(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
