"""Making sense of arrays: which holds the features, which the labels, and what they are."""

import math

import numpy as np
import pandas as pd

from tangentkit._base import flags
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, listing
from tangentkit._base.memory import require_memory
from tangentkit._data.limits import check_shape
from tangentkit._data.names import column_names, find_name, is_position, nearest, quoted
from tangentkit._data.reading import Arrays, Cells

_FEATURE_WORDS = ("x", "data", "images", "features", "inputs", "image", "imgs")
_LABEL_WORDS = ("y", "target", "labels", "label", "targets", "classes")
_SPLITS = ("{}", "{}_train", "train_{}", "{}train", "train{}", "{}_test", "test_{}")
_CHANNELS = (1, 3, 4)


def choose_arrays(
    contents: Arrays, target: str | None, with_labels: bool = True
) -> tuple[str, str | None]:
    """Return the key of the features, and that of the labels unless they are elsewhere."""
    keys = list(contents.arrays)
    if len(keys) == 1:
        return keys[0], None
    if not with_labels:
        return _features_key(contents, None)[0], None
    chosen = None if target is None else find_name(target, keys, flags.TARGET)
    features, split = _features_key(contents, chosen)
    if target is None:
        return features, _key(keys, _LABEL_WORDS, split) or _only_match(contents, features)
    has_names = get_array(contents, features).dtype.names or "feature_names" in keys
    if chosen is not None or is_position(target) or has_names:
        return features, chosen
    raise InputError(f"{flags.TARGET} {quoted(target)} is not an array. {nearest(target, keys)}")


def labels_beside(contents: Arrays, features: str) -> str | None:
    """Return the key of the labels that are named to go with these features: y_test for X_test."""
    split = next((split for split in _SPLITS if _key([features], _FEATURE_WORDS, split)), None)
    return None if split is None else _key(list(contents.arrays), _LABEL_WORDS, split)


def _features_key(contents: Arrays, target: str | None) -> tuple[str, str]:
    keys = [key for key in contents.arrays if key != target]
    # If the target is y_test, the features are X_test.
    splits = sorted(_SPLITS, key=lambda split: not _key([target or ""], _LABEL_WORDS, split))
    for split in splits:
        if key := _key(keys, _FEATURE_WORDS, split):
            return key, split
    arrays = {key: get_array(contents, key) for key in keys}
    tables = [key for key, array in arrays.items() if array.ndim > 1 or array.dtype.names]
    if len(tables) == 1 or tables[:1] == ["arr_0"] or len(keys) == 1:
        return (tables or keys)[0], "{}"
    raise InputError(
        f"It is not clear which of the arrays {listing(map(quoted, keys))} holds the features. "
        "Save them with numpy.savez(path, X=features, y=labels)."
    )


def _key(keys: list[str], words: tuple[str, ...], split: str) -> str | None:
    lower = {key.lower(): key for key in keys}
    return next((lower[name] for word in words if (name := split.format(word)) in lower), None)


def _only_match(contents: Arrays, features: str) -> str | None:
    """Return the one other array that has a row for each row of the features."""
    rows = get_array(contents, features).shape[:1]
    others = {k: a for k, a in contents.arrays.items() if k != features and not k.endswith("names")}
    matches = [key for key, array in others.items() if array is None or array.shape[:1] == rows]
    if len(matches) > 1:
        raise InputError(
            f"The labels could be {listing(map(quoted, matches))}. Choose one with {flags.TARGET}."
        )
    return matches[0] if matches else None


def get_array(contents: Arrays, key: str) -> Array:
    array = contents.arrays[key]
    which = "The array" if len(contents.arrays) == 1 else f"The array {quoted(key)}"
    if array is None:
        raise InputError(
            f"{which} holds Python objects, and loading those could run code. Save it as numbers "
            "or strings, with astype(float) or astype(str)."
        )
    parts = [array.dtype[name] for name in array.dtype.names or ()] or [array.dtype]
    if any(part.kind not in "biufMUS" for part in parts):
        raise InputError(f"{which} has the type {array.dtype}. Save it as real numbers or strings.")
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{which} has the shape {array.shape}, and so no rows of data.")
    check_shape(rows=len(array))
    return array


def as_cells(array: Array, names: Array | None = None) -> Cells:
    """Return a structured array, or one of one or two dimensions, as a table."""
    written = list(array.dtype.names or ())
    array = array.ravel() if written else array.reshape(len(array), -1)
    width = len(written) or array[0].size
    check_shape(len(array), width)
    require_memory(16 * len(array) * width, "The array as a table", "Save fewer rows or columns.")
    try:
        frame = pd.DataFrame({name: _plain(array[name]) for name in written} or _plain(array))
        if not written and names is not None and names.shape == (width,):
            written = _plain(names).astype(str).tolist()
        frame.columns = pd.Index(column_names(written or [""] * width))
    except (ValueError, TypeError) as error:  # Such as a date that pandas cannot hold.
        raise InputError(
            f"The array is damaged, or has values that a table cannot hold: {error}."
        ) from None
    return Cells(frame, np.arange(len(frame)), "row", has_header=bool(written))


def _plain(array: Array) -> Array:
    if array.dtype.kind == "S":
        return np.strings.decode(array, "utf-8", "replace")
    if array.dtype.kind == "U":
        # NumPy stores UTF-32 without checking it, and Python then fails with a SystemError.
        np.asarray(array, array.dtype.newbyteorder("<")).tobytes().decode("utf-32-le")
    return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array


def is_flat_images(array: Array, width: int) -> bool:
    """Say whether rows of bytes are as long as a square image, or too long to be much else."""
    squares = (math.isqrt(width) ** 2, 3 * math.isqrt(width // 3) ** 2)
    return array.dtype == np.uint8 and (width >= 256 or (width >= 64 and width in squares))


def as_images(array: Array) -> tuple[Array, list[str]]:
    """Return images with any channels last, and a note if their shape changed."""
    if array.dtype.kind not in "biuf":
        raise InputError(f"Images must be numbers, but the array's type is {array.dtype}.")
    if array.dtype.kind == "f":
        finite = np.isfinite(array).reshape(len(array), -1).all(axis=1)
        if not finite.all():
            raise InputError(f"The image in row {finite.argmin()} has NaN or infinite pixels.")
    side = math.isqrt(array.shape[1])
    if array.ndim == 2 and side * side == array.shape[1]:
        return array.reshape(-1, side, side), [f"Each row was read as a {side} × {side} image."]
    if array.ndim == 2:
        return array, ["Each row was read as the pixels of an image."]
    if array.ndim == 4 and array.shape[1] in _CHANNELS and array.shape[3] not in _CHANNELS:
        return np.moveaxis(array, 1, 3), ["The images' channels were moved from first to last."]
    return array, []
