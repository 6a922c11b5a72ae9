"""From what a user passes as layers to a checked, flat tuple of them."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from tangentkit._base.errors import InputError
from tangentkit._base.validation import shown
from tangentkit._layers.layer import Layer

# Copying, pickling and saving recurse through branches, at up to seven of Python's frames each.
_MAX_NESTING = 100
_MAX_NESTED_LISTS, _MAX_LAYERS = 1000, 1_000_000


class Block:
    """Layers that are spliced into any stack that they are given to."""

    layers: tuple[Layer, ...]
    zero_output: bool
    spatial_axes: int


Nested: TypeAlias = "Layer | Block | Sequence[Nested]"


def as_layers(owner: str, given: Sequence[Any], replaced: dict[str, Any]) -> tuple[Layer, ...]:
    """Return checked layers. `dataclasses.replace` passes them by name, in `replaced`."""
    named = _argument(owner, "layers", given, replaced)
    if not (layers := _checked(owner, given or [named])):
        raise InputError(f"{owner}() needs at least one layer, such as Dense().")
    return layers


def as_branches(
    owner: str, given: Sequence[Any], replaced: dict[str, Any]
) -> tuple[tuple[Layer, ...], ...]:
    branches = _argument(owner, "branches", given, replaced)
    if len(branches) < 2:
        raise InputError(
            f"{owner}() needs at least two branches, each a list of layers, as in "
            f"{owner}([Dense()], [])."
        )
    return tuple(_checked(owner, [branch]) for branch in branches)


def _argument(owner: str, name: str, given: Sequence[Any], replaced: dict[str, Any]) -> Any:
    if name in replaced and not given:
        given = replaced.pop(name)
    if replaced:
        raise TypeError(f"{owner}() got an unexpected keyword argument {next(iter(replaced))!r}.")
    return given


def _checked(owner: str, given: Sequence[Any]) -> tuple[Layer, ...]:
    layers = tuple(_spliced(owner, given))
    for index, layer in enumerate(layers):
        if not isinstance(layer, Layer):
            raise TypeError(f"{owner}'s layers[{index}] {not_a_layer(layer)}")
    _check_size(owner, layers)
    return layers


def not_a_layer(value: Any) -> str:
    if isinstance(value, type) and issubclass(value, Layer):
        return f"is the class {value.__name__}, not a layer. Call it: {value.__name__}(...)."
    hint = " Wrap a NumPy function of your own in Elementwise(...)." if callable(value) else ""
    return f"is {shown(value)}, which is not a layer of tangentkit.layers.{hint}"


def _spliced(owner: str, given: Sequence[Any]) -> Iterator[Any]:
    """Flatten without recursion. A list may hold itself, or another many times over."""
    lists, seen = [iter(given)], 0
    while lists:
        for item in lists[-1]:
            if isinstance(item, Block):
                if item.zero_output or item.spatial_axes != 2:
                    option = "zero_output=True" if item.zero_output else "spatial_axes"
                    raise InputError(
                        f"A nested Sequential has {option}. Set it on the outer one, and nest only "
                        "its layers."
                    )
                item = item.layers
            if isinstance(item, list | tuple):
                _require_few(owner, seen := seen + len(item))
                lists.append(iter(item))
                break
            yield item
        else:
            lists.pop()
        if len(lists) - 1 > _MAX_NESTED_LISTS:
            raise InputError(
                f"{owner}'s lists are nested too deeply: the limit is {_MAX_NESTED_LISTS:,}. "
                "Give one flat list."
            )


def _check_size(owner: str, layers: tuple[Layer, ...]) -> None:
    branches, total = [layers], 0
    for _ in range(_MAX_NESTING + 1):
        _require_few(owner, total := total + sum(map(len, branches)))
        branches = [inner for part in branches for layer in part for inner in layer._branches]
    if branches:
        raise InputError(
            f"Residuals and other branches are nested too deeply: the limit is {_MAX_NESTING}. Put "
            "them one after another."
        )


def _require_few(owner: str, n_layers: int) -> None:
    if n_layers > _MAX_LAYERS:
        raise InputError(f"{owner} has too many layers: the limit is {_MAX_LAYERS:,}.")
