"""An estimator's state as JSON values, with its arrays kept apart."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tangentkit import layers
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._models.presets import MLP, ConvNet, TwoLayer
from tangentkit._models.sequential import Sequential

_KINDS: tuple[Any, ...] = (
    TwoLayer,
    MLP,
    ConvNet,
    Sequential,
    *(getattr(layers, name) for name in layers.__all__),
)
# These names, and the classes' fields, are written in saved models: never rename one, and give a
# new field a default that keeps the old meaning.
PARTS: dict[str, type] = {kind._saved_name: kind for kind in _KINDS if "_saved_name" in vars(kind)}


def encode(value: Any, arrays: dict[str, Array]) -> Any:
    """Return strict JSON values, adding each array to `arrays`."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list):
        return [encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"$tuple": encode(list(value), arrays)}
    if isinstance(value, dict):
        items = {key: encode(item, arrays) for key, item in value.items()}
        return {"$dict": items} if any(key.startswith("$") for key in items) else items
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        name = next((name for name in arrays if arrays[name] is value), f"array_{len(arrays)}")
        arrays[name] = value
        return {"$array": name}
    name = _part_name(value)
    return {"$part": name, "fields": encode(value._stated(), arrays)}


def decode(value: Any, arrays: Mapping[str, Array]) -> Any:
    match value:
        case {"$float": str(text)}:
            return float(text)
        case {"$tuple": list(items)}:
            return tuple(decode(items, arrays))
        case {"$array": str(name)}:
            return arrays[name]
        case {"$part": str(name), "fields": dict(fields)}:
            return _build(name, decode(fields, arrays))
        case {"$dict": dict(items)} | dict(items):
            return {key: decode(item, arrays) for key, item in items.items()}
        case list(items):
            return [decode(item, arrays) for item in items]
    return value


def _part_name(value: Any) -> str:
    for name, part in PARTS.items():
        if type(value) is part:
            return name
    if isinstance(value, layers.Elementwise):
        value = value.function
    what = "function" if callable(value) else "class"
    name = getattr(value, "__name__", type(value).__name__)
    raise InputError(
        f"The model uses your own {what} {name!r}, and a saved model holds no code. Use only "
        "tangentkit's own architectures and layers, or keep the estimator with pickle."
    )


def _build(name: str, fields: dict[str, Any]) -> Any:
    if name not in PARTS:
        raise InputError(
            f"The model uses {name!r:.60}, which this version does not have. Upgrade tangentkit."
        )
    # A container's layers are given by position.
    starred = inspect.getfullargspec(PARTS[name]).varargs
    positional = fields.pop(starred) if starred else ()
    return PARTS[name](*positional, **fields)
