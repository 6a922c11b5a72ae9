"""The layers of a `Sequential`, apart from its activations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tangentkit._base.errors import InputError, warn
from tangentkit._base.validation import as_choice, as_count, as_positive, shown

# A whole number this large is a width far more often than a scale.
_LIKELY_WIDTH = 8
# Copying, pickling and saving recurse through Residuals, at up to seven of Python's frames each.
_MOST_NESTED_RESIDUALS = 100
_MOST_NESTED_LISTS, _MOST_LAYERS = 1000, 1_000_000
_MOST_PIXELS = 10_000


class Frozen:
    def _store(self, **checked: object) -> None:
        """Replace fields of the frozen instance with their checked, plain Python values."""
        for name, value in checked.items():
            object.__setattr__(self, name, value)


class Layer(Frozen):
    """Any layer of `tangentkit.layers`. Layers are frozen, and hold no weights."""


class Block:
    """Layers that are spliced into any stack that they are given to."""

    layers: tuple[Layer, ...]
    zero_output: bool


Nested: TypeAlias = "Layer | Block | Sequence[Nested]"


@dataclass(frozen=True)
class Dense(Layer):
    """x ↦ weight_std · W x / √fan-in + bias_std · b, with standard normal W and b.

    Before an image is flattened or averaged, it acts on each pixel's channels. Its width is set
    by `build`.
    """

    weight_std: float = 1.0
    bias_std: float = 0.0

    def __post_init__(self) -> None:
        if isinstance(self.weight_std, int) and self.weight_std >= _LIKELY_WIDTH:
            warn(
                f"Dense({self.weight_std}) sets weight_std, not a width: widths are given to "
                f"build(). Write Dense(), or Dense({self.weight_std}.0) if you mean it."
            )
        self._store(**_scales(self))


@dataclass(frozen=True)
class Conv(Layer):
    """A `Dense` layer on each `size` × `size` patch of an image, `stride` pixels apart.

    `padding` is "same" (zeros), "circular" (wrapped around) or "valid" (none). The fan-in counts
    the whole patch, padding included. The number of channels is set by `build`.
    """

    size: int = 3
    stride: int = 1
    padding: str = "same"
    weight_std: float = 1.0
    bias_std: float = 0.0

    def __post_init__(self) -> None:
        self._store(
            size=_as_pixels(self.size, "Conv's size"),
            stride=_as_pixels(self.stride, "Conv's stride"),
            padding=as_choice(self.padding, "Conv's padding", ("same", "valid", "circular")),
            **_scales(self),
        )


@dataclass(frozen=True)
class AvgPool(Layer):
    """The mean of each `size` × `size` block. Rows and columns that are left over are dropped."""

    size: int

    def __post_init__(self) -> None:
        self._store(size=_as_pixels(self.size, "AvgPool's size"))


@dataclass(frozen=True)
class GlobalAvgPool(Layer):
    """The mean of each channel over the whole image."""


@dataclass(frozen=True)
class Flatten(Layer):
    """Every pixel's channels, as one vector."""


@dataclass(frozen=True)
class LayerNorm(Layer):
    """Mean 0 and variance 1 over the neurons, or over each pixel's channels. It has no weights."""


@dataclass(frozen=True, init=False, repr=False)
class Residual(Layer):
    """x + branch(x), where the branch is `layers`. It keeps the shape and ends in Dense or Conv."""

    layers: tuple[Layer, ...]

    def __init__(self, *layers: Nested, **replaced: Sequence[Nested]) -> None:
        self._store(layers=as_layers("Residual", layers, replaced))

    def __repr__(self) -> str:
        return f"Residual({', '.join(map(repr, self.layers))})"


def as_layers(owner: str, given: Sequence[Any], replaced: dict[str, Any]) -> tuple[Layer, ...]:
    """Return checked layers. `dataclasses.replace` passes them by name, in `replaced`."""
    if "layers" in replaced and not given:
        given = (replaced.pop("layers"),)
    if replaced:
        raise TypeError(f"{owner}() got an unexpected keyword argument {next(iter(replaced))!r}.")
    layers = tuple(_spliced(owner, given))
    if not layers:
        raise InputError(f"{owner}() needs at least one layer, such as Dense().")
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
                if item.zero_output:
                    raise InputError(
                        "A nested Sequential has zero_output=True. Set it on the outer one."
                    )
                item = item.layers
            if isinstance(item, list | tuple):
                _require_few(owner, seen := seen + len(item))
                lists.append(iter(item))
                break
            yield item
        else:
            lists.pop()
        if len(lists) - 1 > _MOST_NESTED_LISTS:
            raise InputError(
                f"{owner}'s lists are nested too deeply: the limit is {_MOST_NESTED_LISTS:,}. "
                "Give one flat list."
            )


def _check_size(owner: str, layers: tuple[Layer, ...]) -> None:
    branches, total = [layers], 0
    for _ in range(_MOST_NESTED_RESIDUALS + 1):
        _require_few(owner, total := total + sum(map(len, branches)))
        branches = [each.layers for part in branches for each in part if isinstance(each, Residual)]
    if branches:
        raise InputError(
            f"Residuals are nested too deeply: the limit is {_MOST_NESTED_RESIDUALS}. Put them one "
            "after another."
        )


def _require_few(owner: str, n_layers: int) -> None:
    if n_layers > _MOST_LAYERS:
        raise InputError(f"{owner} has too many layers: the limit is {_MOST_LAYERS:,}.")


def _as_pixels(value: object, name: str) -> int:
    if (pixels := as_count(value, name)) > _MOST_PIXELS:
        raise InputError(f"{name} is {shown(pixels)} pixels; the limit is {_MOST_PIXELS:,}.")
    return pixels


def _scales(layer: Dense | Conv) -> dict[str, float]:
    return {
        name: as_positive(getattr(layer, name), f"{type(layer).__name__}'s {name}", or_zero=True)
        for name in ("weight_std", "bias_std")
    }
