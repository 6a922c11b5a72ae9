"""Opening a file, and choosing its format's module by its content.

To add a format, write a module with `recognises` and `read`, call it here, and take its line out
of `_UNSUPPORTED`.
"""

import gzip
import io
import re
from pathlib import Path

from tangentkit._base.errors import InputError
from tangentkit._base.memory import require_memory
from tangentkit._data.formats import arff, delimited, excel, idx, libsvm, npy, parquet
from tangentkit._data.limits import SAVE_A_SAMPLE, check_size
from tangentkit._data.names import damage_reported
from tangentkit._data.reading import Arrays, Cells, ReadOptions
from tangentkit._data.text.records import read_text

_CHUNK = 2**24

_SAVE = "Save the data as CSV, XLSX, Parquet or NPZ."
_UNPACK = "Unpack it and give the data file inside."
_OFFICE = "an Office file other than a whole .xlsx or .xls workbook"
_MARK = rb"(?:\xef\xbb\xbf)?\s*"

# Formats that are known but not read, so that each gets a plain message.
_UNSUPPORTED = (
    (rb"(?s)PK\x03\x04.*\[Content_Types\]\.xml|\xd0\xcf\x11\xe0", _OFFICE, _SAVE),
    (rb"PK\x03\x04.{26}mimetype", "an OpenDocument file", _SAVE),
    (rb"ARROW1\0", "an Arrow or Feather file", _SAVE),
    (rb"\x89HDF|MATLAB \d", "an HDF5 or MATLAB file", _SAVE),
    (rb"SQLite format 3\0", "an SQLite database", _SAVE),
    (rb"\x80[\x02-\x05]", "a Python pickle, which could run code", _SAVE),
    (rb"%PDF-", "a PDF document", _SAVE),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a", "a single picture", "Save the images as one NPZ file."),
    (_MARK + rb'(?:\{\s*"|\[\s*[\[{])', "JSON", _SAVE),
    (rb"(?i)" + _MARK + rb"<(?:!doctype|html|\?xml|table)\b", "a web page or XML", _SAVE),
    (rb"version https://git-lfs", "a Git LFS pointer", "Fetch the data with 'git lfs pull'."),
    (rb"PK\x03\x04", "a ZIP archive", _UNPACK),
    (rb"(?s).{257}ustar[\0 ]", "a tar archive", _UNPACK),
    (rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf", "compressed, but not by gzip", _UNPACK),
)


def read_file(path: Path, options: ReadOptions) -> Cells | Arrays:
    data = _read_bytes(path)
    if npy.recognises(data):
        return npy.read(data)
    if idx.recognises(data):
        return idx.read(data, path)
    if excel.recognises(data):
        return excel.read(data, options)
    if parquet.recognises(data):
        return parquet.read(data)
    for signature, what, fix in _UNSUPPORTED:
        if re.match(signature, data[: 2**17]):
            raise InputError(f"This is {what}, and cannot be read. {fix}")
    text = read_text(data, options.encoding)
    del data
    if arff.recognises(text):
        return arff.read(text)
    # Delimited text has no signature. Only LIBSVM can look like it, and a delimiter settles that.
    if not options.delimiter and libsvm.recognises(text):
        return libsvm.read(text, options)
    return delimited.read(text, options)


def _read_bytes(path: Path) -> bytes:
    if "\0" in str(path):
        raise InputError("A file's name cannot hold a NUL character.")
    try:
        if path.is_dir():
            raise InputError("This is a folder. Give the path of one data file in it.")
        check_size(path.stat().st_size)
        with path.open("rb") as stream:
            data = _read_within_limits(stream)
    except FileNotFoundError:
        raise InputError("There is no such file.") from None
    except OSError as error:
        raise InputError(f"The file cannot be read: {error.strerror or error}.") from None
    if data.startswith(b"\x1f\x8b"):
        with damage_reported(
            "The gzip file is cut short or damaged. Download or compress it again."
        ):
            data = _read_within_limits(gzip.GzipFile(fileobj=io.BytesIO(data)))
    if not data:
        raise InputError("The file is empty.")
    return data


def _read_within_limits(stream: io.BufferedIOBase) -> bytes:
    """Read in pieces, since neither a pipe nor a gzip file states its true size."""
    data = io.BytesIO()
    while chunk := stream.read(_CHUNK):
        data.write(chunk)
        check_size(data.tell())
        require_memory(data.tell(), "Reading the file", SAVE_A_SAMPLE)
    return data.getvalue()
