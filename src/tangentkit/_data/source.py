"""A file's bytes, unzipped if need be."""

import gzip
import io
import zlib
from pathlib import Path

from tangentkit._base.errors import InputError
from tangentkit._base.memory import require_memory
from tangentkit._data.limits import SAVE_A_SAMPLE, check_size

_CHUNK = 2**24


def read_bytes(path: Path) -> bytes:
    if "\0" in str(path):
        raise InputError("A file's name cannot hold a NUL character.")
    try:
        if path.is_dir():
            raise InputError("This is a folder. Give the path of one data file in it.")
        check_size(path.stat().st_size)
        with path.open("rb") as stream:
            data = _read_within_limits(stream)
        if data.startswith(b"\x1f\x8b"):
            data = _unzip(data)
    except FileNotFoundError:
        raise InputError("There is no such file.") from None
    except OSError as error:
        raise InputError(f"The file cannot be read: {error.strerror or error}.") from None
    if not data:
        raise InputError("The file is empty.")
    return data


def _unzip(data: bytes) -> bytes:
    try:
        return _read_within_limits(gzip.GzipFile(fileobj=io.BytesIO(data)))
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise InputError(
            "The gzip file is cut short or damaged. Download or compress it again."
        ) from None


def _read_within_limits(stream: io.BufferedIOBase) -> bytes:
    """Read in pieces, since neither a pipe nor a gzip file states its true size."""
    data = io.BytesIO()
    while chunk := stream.read(_CHUNK):
        data.write(chunk)
        check_size(data.tell())
        require_memory(data.tell(), "Reading the file", SAVE_A_SAMPLE)
    return data.getvalue()
