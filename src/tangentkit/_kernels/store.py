"""Tiles and solver states on disk, so that interrupted work resumes."""

import os
import re
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, StoreError, StoreWarning, warn
from tangentkit._base.files import atomic_writer, require_writable
from tangentkit._base.memory import format_bytes
from tangentkit._base.samples import AnySamples
from tangentkit._base.version import __version__
from tangentkit._kernels.blocks import BlockSource
from tangentkit._kernels.fingerprint import fingerprint

Folder: TypeAlias = str | os.PathLike[str]
# Top, bottom, left and right.
Box: TypeAlias = tuple[int, int, int, int]

_FORMAT = 1
# Each strip of this many rows has its own checksum, so part of a tile can be read alone.
_STRIP = 32
_CHECKSUM_BYTES = 4
_ENTRY = re.compile(r"kernel-[0-9a-f]{32}")
_TILE = re.compile(r"(\d+)-(\d+)-(\d+)-(\d+)\.tile")


def as_folder(store: object) -> Path:
    if not isinstance(store, str | os.PathLike):
        raise TypeError(f"store must be the path of a folder, but got {store!r}.")
    if not os.fspath(store):
        raise InputError("store is empty. Give the path of a folder.")
    return Path(os.path.expanduser(store)).absolute()  # noqa: PTH111  Path raises on an unknown user.


class TileStore:
    """The tiles of one matrix, in a subfolder named after its data, kernel and precision.

    Threads and processes may share one. `related` collects the fingerprints of a job with several
    matrices, which then do not count as other data.
    """

    def __init__(
        self,
        folder: Folder,
        kernel: BlockSource,
        X: AnySamples,
        Z: AnySamples | None,
        dtype: np.dtype[Any],
        *,
        related: set[str] | None = None,
    ) -> None:
        self._root, self._dtype, self._symmetric = as_folder(folder), np.dtype(dtype), Z is None
        require_writable(self._root, "store")
        self.fingerprint = fingerprint(
            _FORMAT, __version__, kernel._identity(), X, Z, self._dtype.str
        )
        self._folder = self._root / f"kernel-{self.fingerprint}"
        related = set() if related is None else related
        related.add(self._folder.name)
        self._warn_of_other_data(related)
        self._entries = len(X) * (len(X) + 1) // 2 if Z is None else len(X) * len(Z)
        self._has_room = self._has_warned = False
        self.refresh()

    def refresh(self) -> None:
        """Note what is on disk, from which tiles of another size can be pieced together."""
        names = (_TILE.fullmatch(path.name) for path in self._folder.glob("*.tile"))
        boxes = [list(map(int, name.groups())) for name in names if name]
        self._boxes = np.array(boxes, np.int64).reshape(-1, 4)

    def load(self, rows: slice, columns: slice) -> Array | None:
        """Return these entries, or None unless all of them are stored."""
        box = rows.start, rows.stop, columns.start, columns.stop
        shape = rows.stop - rows.start, columns.stop - columns.start
        if self._path(box).exists():
            pieces = [(box, box, False)]
        elif not (pieces := self._cover(box)):
            return None
        tile = np.empty(shape, self._dtype)
        for stored, part, transposed in pieces:
            target = tile.T[_within(part, _flip(box))] if transposed else tile[_within(part, box)]
            if not self._read(stored, part, target):
                return None
        return tile

    def save(self, rows: slice, columns: slice, tile: Array) -> None:
        self._require_room()
        box = rows.start, rows.stop, columns.start, columns.stop
        entries = np.ascontiguousarray(tile, self._dtype)
        with self._writer(self._path(box)) as file:
            for top in range(0, len(entries), _STRIP):
                strip = entries[top : top + _STRIP]
                file.write(strip.data)
                file.write(self._checksum(box, top, strip))

    def _require_room(self) -> None:
        """Refuse, at the first tile, a disk too small for them all."""
        if self._has_room:
            return
        stored = int(np.prod(self._boxes[:, 1::2] - self._boxes[:, ::2], axis=1).sum())
        needed = (self._entries - stored) * self._dtype.itemsize
        nearest = next(path for path in (self._folder, *self._folder.parents) if path.exists())
        if needed > (free := shutil.disk_usage(nearest).free):
            raise StoreError(
                f"The tiles need {format_bytes(needed)} more in store {self._root}, but its disk "
                f"has only {format_bytes(free)} free. Free some space, or choose another store."
            )
        self._has_room = True

    def load_state(self, name: str) -> dict[str, Array] | None:
        """Return the arrays last saved under `name`, or None."""
        path = self._state_path(name)
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                state = {key: archive[key] for key in archive.files}
            if str(state.pop("_checksum")) == self._state_checksum(name, state):
                return state
        except FileNotFoundError:
            return None
        except Exception:  # A damaged archive can fail in many ways, which all mean the same.
            pass
        self._discard(path)
        return None

    def save_state(self, name: str, state: Mapping[str, Any]) -> None:
        """Keep numbers and arrays. `name` must tell apart all else that they depend on."""
        arrays: dict[str, Any] = {key: np.asarray(value) for key, value in state.items()}
        with self._writer(self._state_path(name)) as file:
            np.savez(file, _checksum=self._state_checksum(name, arrays), **arrays)

    def _state_checksum(self, name: str, state: Mapping[str, Array]) -> str:
        return fingerprint(self.fingerprint, name, sorted(state.items()))

    def _state_path(self, name: str) -> Path:
        return self._folder / f"state-{fingerprint(name)}.npz"

    def _path(self, box: Box) -> Path:
        return self._folder / "{}-{}-{}-{}.tile".format(*box)

    def _checksum(self, box: Box, top: int, strip: Array) -> bytes:
        # It covers the strip's place too, which catches a file copied in from elsewhere.
        place = zlib.crc32(f"{self.fingerprint} {self._path(box).name} {top}".encode())
        return zlib.crc32(strip.data, place).to_bytes(_CHECKSUM_BYTES, "little")

    def _cover(self, box: Box) -> list[tuple[Box, Box, bool]]:
        """Return stored tiles, their parts and whether transposed, that make up all of `box`."""
        pieces = []
        missing = np.ones((box[1] - box[0], box[3] - box[2]), bool)
        for transposed in (False, True)[: 1 + self._symmetric]:
            wanted, uncovered = (_flip(box), missing.T) if transposed else (box, missing)
            parts = np.clip(self._boxes, np.repeat(wanted[::2], 2), np.repeat(wanted[1::2], 2))
            for k in np.flatnonzero((parts[:, ::2] < parts[:, 1::2]).all(axis=1)):
                stored, part = tuple(self._boxes[k].tolist()), tuple(parts[k].tolist())
                if uncovered[_within(part, wanted)].any():
                    uncovered[_within(part, wanted)] = False
                    pieces.append((stored, part, transposed))
        return [] if missing.any() else pieces

    def _read(self, stored: Box, part: Box, target: Array) -> bool:
        rows, columns = _within(part, stored)
        height, width = stored[1] - stored[0], stored[3] - stored[2]
        buffer = np.empty((_STRIP, width), self._dtype)
        try:
            with self._path(stored).open("rb") as file:
                file.seek(rows.start // _STRIP * (buffer.nbytes + _CHECKSUM_BYTES))
                for top in range(rows.start // _STRIP * _STRIP, rows.stop, _STRIP):
                    strip = buffer[: height - top]
                    file.readinto(strip.data)
                    if file.read(_CHECKSUM_BYTES) != self._checksum(stored, top, strip):
                        break
                    first, last = max(top, rows.start), min(top + _STRIP, rows.stop)
                    wanted = strip[first - top : last - top, columns]
                    target[first - rows.start : last - rows.start] = wanted
                else:
                    return True
        except FileNotFoundError:
            return False
        except OSError:
            pass
        self._discard(self._path(stored))
        return False

    def _discard(self, path: Path) -> None:
        with suppress(OSError):
            path.unlink()
        if not self._has_warned:
            self._has_warned = True
            warn(
                f"{path} is damaged. It, and any other damaged file in the store, will be worked "
                "out again. If this keeps happening, check the disk.",
                StoreWarning,
            )

    def _warn_of_other_data(self, related: set[str]) -> None:
        others = {path.name for path in self._root.glob("kernel-*")} - related
        if not self._folder.exists() and any(map(_ENTRY.fullmatch, others)):
            warn(
                f"store {self._root} holds tiles of other data, another kernel or another dtype. "
                "They are left unused, and this work starts afresh beside them. To resume, give "
                "the same input as before; to win back the space, delete the folder.",
                StoreWarning,
            )

    @contextmanager
    def _writer(self, path: Path) -> Iterator[BinaryIO]:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            # The checksums catch what a power cut leaves, so there is no need to wait for the disk.
            with atomic_writer(path, durable=False) as file:
                yield file
        except OSError as error:
            raise StoreError(
                f"Cannot write to store {self._root}: {error.strerror or error}. Free some space "
                "or choose another store, and run again. The finished tiles are kept."
            ) from error


def _flip(box: Box) -> Box:
    return box[2], box[3], box[0], box[1]


def _within(part: Box, whole: Box) -> tuple[slice, slice]:
    top, left = whole[0], whole[2]
    return slice(part[0] - top, part[1] - top), slice(part[2] - left, part[3] - left)
