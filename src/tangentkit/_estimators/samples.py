"""Whatever the user passes as X, as a data frame or an array."""

import math
from typing import Any

import numpy as np
import pandas as pd

from tangentkit._base.errors import InputError
from tangentkit._base.memory import require_memory
from tangentkit._base.validation import as_real_array
from tangentkit._data.encoding.frames import to_pandas


def as_frame_or_array(X: Any) -> Any:
    """Return X with a sample in each row. The errors carry the phrases that scikit-learn uses."""
    if hasattr(X, "to_pandas"):
        X = to_pandas(X)
    elif hasattr(X, "toarray"):
        needed = 8 * math.prod(X.shape)
        require_memory(needed, "A dense copy of X", "Reduce it first, as TruncatedSVD does.")
        X = X.toarray()
    if not isinstance(X, pd.DataFrame | np.ma.MaskedArray):
        X = _as_array(X)
    if X.ndim < 2:
        raise InputError(
            f"X must have one sample per row, but its shape is {X.shape}. Reshape your data with "
            "reshape(-1, 1) for one feature or reshape(1, -1) for one sample."
        )
    if 0 in X.shape:
        what = "feature" if len(X) else "sample"
        raise InputError(f"X has 0 {what}(s) (shape={X.shape}) while a minimum of 1 is required.")
    if isinstance(X, np.ndarray) and X.dtype.kind == "c":
        raise InputError("Complex data not supported: split X into real and imaginary parts.")
    return X


def feature_names(X: Any) -> list[str] | None:
    names = list(getattr(X, "columns", ()))
    return list(map(str, names)) if names and all(isinstance(n, str) for n in names) else None


def _as_array(X: Any) -> Any:
    try:
        array = np.asarray(X)
    except ValueError:
        return as_real_array(X, "X")  # It says which row is ragged.
    # NumPy would turn the numbers in a list into text, if any text stood beside them.
    mixed = isinstance(X, list | tuple) and array.dtype.kind in "SU"
    return np.asarray(X, dtype=object) if mixed else array
