"""The file itself: an NPZ archive of one JSON document and numbered arrays."""

import io
import json
import math
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._base.files import atomic_writer
from tangentkit._base.memory import format_bytes, require_memory
from tangentkit._base.version import __version__

FORMAT_VERSION = 1
DAMAGED = "The saved model is damaged or incomplete. Restore the file, or fit the model again."

_FORMAT = "tangentkit-model"
_DOCUMENT = "tangentkit"
_FOREIGN = "This is not a saved model. Give a file written by tangentkit fit or tk.save."
# Nothing is compressed on saving, so this only allows for a file that was zipped again.
_MAX_GROWTH = 64 * 10**6
# Parsed JSON can take fifty times its size, so the document is allowed far less.
_MAX_DOCUMENT_GROWTH, _BYTES_PER_VALUE = 2 * 10**6, 150
# What zipfile, NumPy and json raise on bytes that make no sense.
_BAD_BYTES = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def write_archive(path: Path, content: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    heading = {"format": _FORMAT, "format_version": FORMAT_VERSION, "written_by": __version__}
    text = json.dumps({**heading, **content}, allow_nan=False)
    entries = {_DOCUMENT: np.frombuffer(text.encode(), np.uint8), **arrays}
    with atomic_writer(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in entries.items():
            # A bare ZipInfo has a fixed date, so the same model gives the same bytes.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, version=(1, 0), allow_pickle=False)


def read_archive(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the document and the arrays, each checked against its CRC."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise InputError(_FOREIGN if file.tell() else f"The file is empty. {_FOREIGN}")
        try:
            return _read_entries(file)
        except InputError:
            raise
        except _BAD_BYTES as error:
            raise InputError(DAMAGED) from error


def _read_entries(file: BinaryIO) -> tuple[dict[str, Any], dict[str, Array]]:
    with zipfile.ZipFile(file) as archive:
        entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
        if _DOCUMENT not in entries:
            raise InputError(_FOREIGN)
        unzipped = sum(entry.file_size for entry in entries.values())
        size, text_size = os.fstat(file.fileno()).st_size, entries[_DOCUMENT].file_size
        if unzipped > size + _MAX_GROWTH or text_size > size + _MAX_DOCUMENT_GROWTH:
            raise InputError(
                f"The file would unzip to {format_bytes(unzipped)}, but saved models are not "
                "compressed. Use the file as it was saved."
            )
        _require_memory(2 * unzipped)
        text = _read_array(archive, entries.pop(_DOCUMENT)).tobytes()
        _require_memory(_BYTES_PER_VALUE * sum(map(text.count, b",[{")))
        document = json.loads(text)
        _check_format(document)
        return document, {name: _read_array(archive, entry) for name, entry in entries.items()}


def _require_memory(needed: int) -> None:
    require_memory(needed, "Loading the model", "Use a machine with more memory.")


def _read_array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Array:
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(DAMAGED)
    with archive.open(entry) as opened:
        data = opened.read(entry.file_size + 1)
    # NumPy would trust the header's shape, and allocate that much.
    header = io.BytesIO(data)
    np.lib.format.read_magic(header)
    try:
        shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(header)
    except (MemoryError, SyntaxError, TokenError) as error:  # From Python's own parser.
        raise InputError(DAMAGED) from error
    if dtype.kind not in "biuf" or math.prod(shape) * dtype.itemsize != len(data) - header.tell():
        raise InputError(DAMAGED)
    array = np.frombuffer(data, dtype, offset=header.tell()).astype(dtype.newbyteorder("="))
    return array.reshape(shape, order="F" if fortran_order else "C")


def _check_format(document: Any) -> None:
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise InputError(_FOREIGN)
    version = document.get("format_version")
    if type(version) is not int or version < 1:
        raise InputError(DAMAGED)
    if version > FORMAT_VERSION:
        raise InputError(
            f"The model was saved in the newer format version {version}, and tangentkit "
            f"{__version__} reads only up to {FORMAT_VERSION}. Upgrade tangentkit."
        )
