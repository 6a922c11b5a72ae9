"""What to call the models."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from tangentkit._base.errors import InputError
from tangentkit._base.validation import as_list, shown
from tangentkit._models.presets import MLP, ConvNet, TwoLayer

_EXAMPLE = "[tk.TwoLayer(), tk.MLP()]"
MAX_MODELS = 10_000


def name_models(models: Any) -> dict[str, Any]:
    if isinstance(models, str) or not isinstance(models, Iterable):
        raise TypeError(f"models must be a list such as {_EXAMPLE} or a dict, not {shown(models)}.")
    listed = as_list(models, "models", MAX_MODELS)
    pairs = models.items() if isinstance(models, Mapping) else ((brief(m), m) for m in listed)
    if named := told_apart((str(name), model) for name, model in pairs):
        return named
    raise InputError(f"models is empty. Give some, such as {_EXAMPLE}.")


def told_apart(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name, model in pairs:
        free, copies = name, 1
        while free in named:
            copies += 1
            free = f"{name} #{copies}"
        named[free] = model
    return named


def brief(model: Any) -> str:
    """Return the repr, but for a preset only its depth and what differs from the defaults."""
    if not isinstance(model, TwoLayer | MLP | ConvNet):
        return shown(model) if isinstance(model, list | tuple | dict) else repr(model)
    parts = [
        f"{field.name}={value:.3g}" if isinstance(value, float) else f"{field.name}={value!r}"
        for field in fields(model)
        if (value := getattr(model, field.name)) != field.default
        or field.name in ("hidden_layers", "conv_layers")
    ]
    return f"{type(model).__name__}({', '.join(parts)})"
