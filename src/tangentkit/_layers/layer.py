"""What every layer provides."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from typing import ClassVar, Self

from tangentkit._base.errors import InputError
from tangentkit._base.namespace import AnyArray
from tangentkit._base.pickling import Picklable
from tangentkit._layers.state import KernelState
from tangentkit._layers.tape import Linearized, Tape
from tangentkit._layers.weights import WeightSpec


@dataclass(frozen=True)
class Spec:
    """What is known of the values that reach a layer. The text is for messages."""

    positions: tuple[int, ...]  # An image's height and width, or () for a vector.
    channels: int
    width: int  # How many channels a layer with weights gives them.
    source: str = ""  # The samples that they came from.
    reader: str = ""  # The layer that they reach, by its place in the stack.
    # What they are, if they are not Gaussian at infinite width, and if their size is not the width.
    not_gaussian: str = "the raw input"
    not_wide: str = "the raw input"
    flattened_by: str = ""  # The layer that removed the positions.
    # Whether they have passed through weights since the enclosing branch began.
    independent: bool = False

    def require_gaussian(self) -> None:
        if self.not_gaussian:
            raise InputError(
                f"{self.reader}, needs a Gaussian input, but gets {self.not_gaussian}. An "
                "activation or LayerNorm cannot come first, or after an activation or Flatten(): "
                "put a Dense() or Conv() before it."
            )

    def require_image(self, side: int = 1) -> None:
        if self.flattened_by:
            raise InputError(
                f"{self.reader}, needs an image, but {self.flattened_by}, has removed the pixels. "
                "Move it before that layer."
            )
        if min(self.positions) < side:
            raise InputError(
                f"{self.source} are too small for this model: {self.reader}, needs at least "
                f"{side} × {side} pixels, but gets {' × '.join(map(str, self.positions))}. Use "
                'larger images, less pooling or padding="same".'
            )


class Frozen(Picklable):
    def _store(self, **checked: object) -> None:
        """Replace fields of the frozen instance with their checked, plain Python values."""
        for name, value in checked.items():
            object.__setattr__(self, name, value)


class Layer(Frozen):
    """Any layer of `tangentkit.layers`. Layers are frozen, and hold no weights."""

    # Written in saved models, as are the layer's fields, so none of them may ever be renamed.
    _saved_name: ClassVar[str]
    # Whether it makes its stack take images, and whether it adds up values at different positions
    # without weights between. Only then does the kernel need every pair of positions.
    _reads_positions: ClassVar[bool] = False
    _mixes_positions: ClassVar[bool] = False
    # The work of its kernel rule, in units of a ReLU's. It sets how many rows a report takes.
    _cost: ClassVar[float] = 0.0

    @property
    def _branches(self) -> tuple[tuple[Layer, ...], ...]:
        """The stacks inside this layer."""
        return ()

    def _with_branches(self, branches: tuple[tuple[Layer, ...], ...]) -> Self:
        """Return this layer with other stacks inside. Only a layer that has some needs it."""
        raise NotImplementedError

    def _with(self, **fields: object) -> Self:
        """Return a copy with other fields. They are not checked, and so may be tensors."""
        twin = copy(self)
        twin._store(**fields)
        return twin

    def _output_spec(self, spec: Spec) -> Spec:
        """Describe the outputs, or refuse inputs for which the layer has no kernel."""
        raise TypeError(
            f"{spec.reader}, is not a layer of tangentkit.layers. For an activation, use "
            "Elementwise."
        )

    def _kernel(self, state: KernelState) -> KernelState:
        """Return the kernels of the outputs at infinite width, from those of the inputs."""
        raise NotImplementedError

    def _init(self, spec: Spec) -> list[WeightSpec]:
        """Describe the weights to draw, in the order in which `_apply` uses them."""
        return []

    def _apply(self, x: AnyArray, tape: Tape) -> Linearized:
        """Return the outputs for inputs of shape (n, *positions, channels), with their Jacobian."""
        raise NotImplementedError
