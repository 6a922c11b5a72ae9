"""What a kind of kernel implements. Tiles, operators and stores are written once, above it."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tangentkit._base.arrays import Array
from tangentkit._base.namespace import AnyArray
from tangentkit._base.samples import AnySamples, read_samples
from tangentkit._device.host import HOST, Device

# What a kernel works out once for each row. Each part has `nbytes`.
Prepared: TypeAlias = tuple[Any, ...]

# Large enough for the matrix product to run at full speed, small enough to stay in cache.
TILE_SIZE = 512


class Tiling(NamedTuple):
    """What suits a kernel on samples of some shape."""

    max_rows: int  # On each side of a tile.
    working_bytes: int = 0  # What a thread needs, whatever the size of its tile.
    keep_rows: bool = True  # Whether prepared rows are worth keeping from tile to tile.
    entry_bytes: int = 0  # What each entry of a tile needs while it is worked out.


class BlockSource(ABC):
    @property
    def _device(self) -> Device:
        """Where its matrices, and the work that is done with them, belong."""
        return HOST

    @property
    def _is_noisy(self) -> bool:
        """Whether a sample's entry with itself exceeds that with a copy, as under dropout."""
        return False

    def _samples(self, X: ArrayLike, name: str) -> AnySamples:
        """Return checked samples: one array, or `Samples` for a kernel that reads several."""
        return read_samples(X, name, allow_empty=True)

    def _identity(self) -> object:
        """Return all that the entries depend on besides the rows, for a fingerprint."""
        return self

    def _tiling(self, X: AnySamples) -> Tiling:
        return Tiling(TILE_SIZE)

    def _may_fit(self, prepared: Prepared, dtype: np.dtype[Any]) -> Array:
        """Return False for each prepared row whose entries are known to overflow."""
        # No entry exceeds the larger of its two diagonal ones, so this check covers the matrix.
        with np.errstate(over="ignore", invalid="ignore"):
            return self._diagonal(prepared) <= float(np.finfo(dtype).max) / 2

    @abstractmethod
    def _prepare(self, X: AnySamples, dtype: np.dtype[Any]) -> Prepared:
        """Work out what each row needs, whichever row it is paired with."""

    @abstractmethod
    def _block(self, left: Prepared, right: Prepared, dtype: np.dtype[Any]) -> AnyArray:
        """Return the kernel between two sets of prepared rows, as a new C-contiguous array.

        `right is left` only on the diagonal of K(X, X), whose upper triangle is then enough.
        """

    @abstractmethod
    def _diagonal(self, prepared: Prepared) -> Array:
        """Return the kernel of each prepared row with itself."""
