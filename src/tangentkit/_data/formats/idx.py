"""IDX, the format of MNIST."""

import math
import re
from pathlib import Path

import numpy as np

from tangentkit._base.errors import InputError
from tangentkit._data.reading import Arrays

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: "i2", 0x0C: "i4", 0x0D: "f4", 0x0E: "f8"}


def recognises(data: bytes) -> bool:
    return re.match(rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x05]", data) is not None


def read(data: bytes, path: Path) -> Arrays:
    dtype, start = np.dtype(_DTYPES[data[2]]), 4 + 4 * data[3]
    shape = [int.from_bytes(data[at : at + 4], "big") for at in range(4, start, 4)]
    expected = start + math.prod(shape) * dtype.itemsize
    if len(data) != expected:
        raise InputError(
            f"The IDX file is cut short or damaged: it has {len(data):,} bytes, and its header "
            f"calls for {expected:,}. Download it again."
        )
    if 0 in shape:
        raise InputError(f"The array has the shape {tuple(shape)}, and so no rows of data.")
    array = np.frombuffer(data, dtype.newbyteorder(">"), offset=start).astype(dtype).reshape(shape)
    return Arrays({"array": array}, labels_file=_sibling_labels(path))


def _sibling_labels(path: Path) -> Path | None:
    """Find train-labels-idx1-ubyte, gzipped or not, beside train-images-idx3-ubyte."""
    name = path.name.removesuffix(".gz")
    labels = re.sub(r"idx\d", "idx1", name.replace("image", "label").replace("Image", "Label"))
    siblings = [path.parent / (labels + suffix) for suffix in ("", ".gz")]
    return next((file for file in siblings if labels != name and file.is_file()), None)
