"""Turning an encoder's parts into strict JSON values, and back."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from tangentkit._base.errors import InputError

_FORMAT = 1
DAMAGED = "The saved column encoding is damaged. Restore the file, or fit the model again."


def seal(content: dict[str, Any]) -> dict[str, Any]:
    """Add the format and a checksum, which catches even damage that still looks valid."""
    return {"format": _FORMAT, "checksum": _checksum(content), "content": content}


def unseal(state: Any) -> dict[str, Any]:
    if not isinstance(state, Mapping) or not isinstance(state.get("format"), int):
        raise InputError(DAMAGED)
    if state["format"] > _FORMAT:
        raise InputError(
            f"The saved column encoding has format {state['format']}, but this version reads only "
            f"up to {_FORMAT}. Upgrade tangentkit."
        )
    with suppress(KeyError, TypeError, ValueError):
        if state["format"] == _FORMAT and state["checksum"] == _checksum(state["content"]):
            return state["content"]
    raise InputError(DAMAGED)


def plain_fields(part: Any) -> dict[str, Any]:
    """Return a dataclass's fields, with lists for arrays and tuples, less any left unset."""
    plain = {}
    for field in dataclasses.fields(part):
        value = getattr(part, field.name)
        if isinstance(value, np.ndarray | tuple):
            plain[field.name] = list(value) if isinstance(value, tuple) else value.tolist()
        elif value is not None or field.default is not None:
            plain[field.name] = value
    return plain


def frozen_fields(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}


def _checksum(content: Any) -> str:
    text = json.dumps(content, sort_keys=True, allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()
