"""JSON that every parser accepts: NumPy values become plain ones, and infinity and NaN null."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np


def plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {plain(str(key)): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, str):  # An undecodable file name holds lone surrogates.
        return value.encode(errors="replace").decode()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def dumps(value: Any) -> str:
    return json.dumps(plain(value), indent=2, allow_nan=False) + "\n"
