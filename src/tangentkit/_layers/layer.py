"""What every layer provides."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, ClassVar, Literal, Self

from tangentkit._base.errors import InputError
from tangentkit._base.namespace import AnyArray
from tangentkit._base.pickling import Picklable
from tangentkit._layers.state import KernelState
from tangentkit._layers.tape import Linearized, Tape
from tangentkit._layers.weights import WeightSpec


@dataclass(frozen=True)
class Spec:
    """What is known of the values that reach a layer. The text is for messages."""

    positions: tuple[int, ...]  # Such as an image's height and width, or () for a vector.
    channels: int
    width: int  # How many channels a layer with weights gives them, unless it has its own width.
    source: str = ""  # The samples that they came from.
    reader: str = ""  # The layer that they reach, by its place in the stack.
    # What they are, if they are not Gaussian at infinite width, and if their size is not a width.
    not_gaussian: str = "the raw input"
    not_wide: str = "the raw input"
    flattened_by: str = ""  # The layer that removed the positions.
    resized_by: str = ""  # The first that changed their number.
    # Whether they have passed through weights since the enclosing branch began.
    independent: bool = False
    # Their mean over the channels. A kernel state has those that are "known".
    mean: Literal["zero", "known", "unknown"] = "unknown"
    follows_width: bool = False  # Whether `channels` is a multiple of `width`.
    raw: bool = True  # Whether some channels have passed through no weights at all.
    concatenated: bool = False  # Whether groups of channels have kernels of their own.

    @property
    def place(self) -> str:
        return self.reader.partition(",")[0]

    @property
    def output(self) -> str:
        return f"the output of {self.reader}"

    def after_weights(self, width: int | None = None) -> Spec:
        return replace(
            self,
            channels=width or self.width,
            follows_width=width is None,
            not_gaussian="",
            not_wide="",
            independent=True,
            mean="zero",
            raw=False,
            concatenated=False,
        )

    def require_gaussian(self) -> None:
        if self.not_gaussian:
            raise InputError(
                f"{self.reader}, needs a Gaussian input, but gets {self.not_gaussian}. Put a "
                "Dense() or Conv() before it."
            )

    def require_positions(self, least: Sequence[int] = ()) -> None:
        if self.flattened_by:
            raise InputError(
                f"{self.reader}, needs an image or a sequence, but {self.flattened_by}, has "
                "removed the positions. Move it before that layer."
            )
        if any(map(operator.lt, self.positions, least)):
            raise InputError(
                f"{self.source} are too small for this model: {self.reader}, needs at least "
                f"{by(least)} positions, but gets {by(self.positions)}. Use larger samples, less "
                'pooling or padding="same".'
            )


def by(sizes: Iterable[int]) -> str:
    return " × ".join(map(str, sizes))


def optional(default: Any, *, kw_only: bool = True) -> Any:
    """Return a field that reprs and saved models leave out while it has its default."""
    return field(default=default, kw_only=kw_only, metadata={"optional": True})


class Frozen(Picklable):
    def _store(self, **checked: object) -> None:
        """Replace fields of the frozen instance with their checked, plain Python values."""
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def _stated(self: Any) -> dict[str, Any]:
        return {
            each.name: value
            for each in fields(self)
            if (value := getattr(self, each.name)) != each.default or not each.metadata
        }


class Layer(Frozen):
    """Any layer of `tangentkit.layers`. Layers are frozen, and hold no weights."""

    # Written in saved models, as are the layer's fields, so none of them may ever be renamed.
    _saved_name: ClassVar[str]
    # Whether its stack keeps positions for it, and whether it adds up values at different positions
    # without weights between. Only then does the kernel need every pair of positions.
    _reads_positions: ClassVar[bool] = False
    _mixes_positions: ClassVar[bool] = False
    # The work of its kernel rule, in units of a ReLU's. It sets how many rows a report takes.
    _cost: ClassVar[float] = 0.0

    def __repr__(self) -> str:
        stated: dict[str, Any] = self._stated() if is_dataclass(self) else {}
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in stated.items())})"

    @property
    def _masking(self) -> Literal["any", "aligned", "none"]:
        """Which masks give it a cut sample's kernel. Aligned ones have the real positions first."""
        return "any"

    @property
    def _branches(self) -> tuple[tuple[Layer, ...], ...]:
        """The stacks inside this layer."""
        return ()

    def _branch_specs(self, spec: Spec) -> list[list[Spec]]:
        """Return `stack.specs` of each branch."""
        return []

    def _with_branches(self, branches: tuple[tuple[Layer, ...], ...]) -> Self:
        """Return this layer with other stacks inside. Only a layer that has some needs it."""
        raise NotImplementedError

    def _with(self, **changes: object) -> Self:
        """Return a copy with other fields. They are not checked, and so may be tensors."""
        twin = copy(self)
        twin._store(**changes)
        return twin

    def _output_spec(self, spec: Spec) -> Spec:
        """Describe the outputs, or refuse inputs for which the layer has no kernel."""
        raise TypeError(
            f"{spec.reader}, is not a layer of tangentkit.layers. For an activation, use "
            "Elementwise."
        )

    def _output_mask(self, mask: AnyArray) -> AnyArray | None:
        """From the inputs' (n, *positions) ones and zeros. It is None once positions are gone."""
        return mask

    def _kernel(self, state: KernelState) -> KernelState:
        """Return the kernels of the outputs at infinite width, from those of the inputs."""
        raise NotImplementedError

    def _init(self, spec: Spec) -> list[WeightSpec]:
        """Describe the weights to draw, in the order in which `_apply` uses them."""
        return []

    def _apply(self, x: AnyArray, tape: Tape) -> Linearized:
        """Return the outputs for inputs of shape (n, *positions, channels), with their Jacobian."""
        raise NotImplementedError
