"""One module a file format, chosen by the file's content.

To add a format, write a module with `recognises` and `read`, call it here, and take its line out
of `unsupported`.
"""

from pathlib import Path

from tangentkit._data.contents import Arrays, Cells
from tangentkit._data.formats import arff, delimited, excel, idx, libsvm, npy, parquet, unsupported
from tangentkit._data.options import ReadOptions
from tangentkit._data.source import read_bytes
from tangentkit._data.text.lines import read_text


def read_file(path: Path, options: ReadOptions) -> Cells | Arrays:
    data = read_bytes(path)
    if npy.recognises(data):
        return npy.read(data)
    if idx.recognises(data):
        return idx.read(data, path)
    if excel.recognises(data):
        return excel.read(data, options)
    if parquet.recognises(data):
        return parquet.read(data)
    unsupported.refuse(data)
    text = read_text(data, options.encoding)
    del data
    if arff.recognises(text):
        return arff.read(text)
    # Delimited text has no signature. Only LIBSVM can look like it, and a delimiter settles that.
    if not options.delimiter and libsvm.recognises(text):
        return libsvm.read(text, options)
    return delimited.read(text, options)
