"""What a device provides, and the default one: NumPy arrays in this process's memory."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from tangentkit._base import memory
from tangentkit._base.namespace import AnyArray, to_numpy


@dataclass(frozen=True)
class Device:
    """`name` is what a user would give as `device`."""

    name: str | None = None
    # What it raises when it runs out of memory, if work may then be tried again in smaller parts.
    memory_errors: ClassVar[tuple[type[Exception], ...]] = ()

    @property
    def is_host(self) -> bool:
        return self.name is None

    @property
    def is_cpu(self) -> bool:
        return self.name in (None, "cpu")

    @property
    def has_float64(self) -> bool:
        return True

    @property
    def widest_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float64 if self.has_float64 else np.float32)

    def require_float64(self, instead: str = "") -> None:
        """Refuse a device that lacks it. `instead` is another way out, for the message."""

    def put(self, array: AnyArray, dtype: DTypeLike | None = None, copy: bool = False) -> AnyArray:
        """Return an array from any device on this one. Unless `copy`, they may share memory."""
        return np.array(to_numpy(array), dtype, copy=copy or None)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> AnyArray:
        return np.empty(shape, dtype)

    def zeros(self, shape: tuple[int, ...]) -> AnyArray:
        return np.zeros(shape)

    def running(self) -> AbstractContextManager[Any]:
        """Hold this around any work in float32."""
        return nullcontext()

    def explaining_memory(self) -> AbstractContextManager[Any]:
        """Turn `memory_errors` into an error that says what to do. `running` does so too."""
        return nullcontext()

    def free_bytes(self) -> int:
        return memory.free_bytes()

    def fits(self, needed: float) -> bool:
        return memory.fits_in_memory(needed)

    def require_memory(self, needed: float, what: str, instead: str) -> None:
        memory.require_memory(needed, what, instead)


HOST = Device()
