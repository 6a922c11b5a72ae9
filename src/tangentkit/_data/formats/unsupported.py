"""Formats that are known but not read, so that each gets a plain message."""

import re

from tangentkit._base.errors import InputError

_SAVE = "Save the data as CSV, XLSX, Parquet or NPZ."
_UNPACK = "Unpack it and give the data file inside."
_OFFICE = "an Office file other than a whole .xlsx or .xls workbook"
_MARK = rb"(?:\xef\xbb\xbf)?\s*"

_SIGNATURES = (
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


def refuse(data: bytes) -> None:
    start = data[: 2**17]
    for signature, what, fix in _SIGNATURES:
        if re.match(signature, start):
            raise InputError(f"This is {what}, and cannot be read. {fix}")
