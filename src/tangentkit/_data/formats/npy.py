"""NumPy's NPY and NPZ files."""

import io
import math
import re
import zipfile
from typing import IO

from numpy.lib import format as npy_format

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, count
from tangentkit._base.memory import format_bytes, require_memory
from tangentkit._data.limits import MAX_COLUMNS, SAVE_A_SAMPLE, check_size
from tangentkit._data.names import damage_reported
from tangentkit._data.reading import Arrays

# NumPy's default of 10,000 bytes is too few for the names of 600 columns.
_MAX_HEADER_BYTES = 64 * MAX_COLUMNS
# How SciPy and the package sparse save a matrix, and how people save one by hand.
_SPARSE_PARTS = (
    {"data", "format", "shape"},
    {"data", "coords", "shape"},
    {"data", "indices", "indptr"},
    {"data", "row", "col", "shape"},
)


def recognises(data: bytes) -> bool:
    # An archive is known by its first member's name, as one that is cut short has no index.
    return re.match(rb"(?s)\x93NUMPY|PK\x03\x04.{26}[^\0]{0,255}\.npy", data) is not None


def read(data: bytes) -> Arrays:
    with damage_reported("The NumPy file is cut short or damaged. Download or save it again."):
        if data.startswith(b"PK"):
            return Arrays(_read_archive(io.BytesIO(data)))
        return Arrays({"array": _read_array(io.BytesIO(data), len(data))})


def _read_archive(stream: IO[bytes]) -> dict[str, Array | None]:
    arrays = {}
    with zipfile.ZipFile(stream) as archive:
        members = archive.infolist()
        size = sum(member.file_size for member in members if member.filename.endswith(".npy"))
        check_size(size)
        require_memory(size, "Unpacking the arrays", SAVE_A_SAMPLE)
        for member in members:
            with archive.open(member) as part:  # Opening checks the name, which may be damaged.
                if member.filename.endswith(".npy"):
                    arrays[member.filename[:-4]] = _read_array(part, member.file_size)
    if any(parts <= arrays.keys() for parts in _SPARSE_PARTS):
        raise InputError(
            "This is a sparse matrix, and cannot be read. Save it with its labels, by "
            "sklearn.datasets.dump_svmlight_file(X, y, path) or numpy.savez(path, X=X.toarray(), "
            "y=y)."
        )
    return arrays


def _read_array(stream: IO[bytes], size: int) -> Array | None:
    """Check the header first, since NumPy allocates whatever it claims."""
    read = npy_format.read_array_header_2_0
    if npy_format.read_magic(stream) == (1, 0):
        read = npy_format.read_array_header_1_0
    try:
        shape, _, dtype = read(stream, max_header_size=_MAX_HEADER_BYTES)
    except Exception:  # MemoryError too, which is how Python's parser reports deep nesting.
        raise InputError(
            "The NumPy file is cut short or damaged, or its columns' names pass the limit of "
            f"{format_bytes(_MAX_HEADER_BYTES)}. Download or save it again."
        ) from None
    if dtype.hasobject:
        return None
    spare = size - stream.tell() - math.prod(shape) * dtype.itemsize
    if spare < 0:
        raise EOFError
    if spare:
        raise InputError(
            f"The NumPy file has {count(spare, 'byte')} after its array. It is damaged, or holds "
            "several arrays: save those with numpy.savez."
        )
    stream.seek(0)
    array = npy_format.read_array(stream, allow_pickle=False, max_header_size=_MAX_HEADER_BYTES)
    return array.astype(array.dtype.newbyteorder("="), copy=False)
