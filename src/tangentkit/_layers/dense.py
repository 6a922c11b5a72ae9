"""Fully connected layers."""

import math
from dataclasses import dataclass, replace

from tangentkit._base.errors import warn
from tangentkit._base.namespace import AnyArray
from tangentkit._base.validation import as_positive
from tangentkit._layers.layer import Layer, Spec
from tangentkit._layers.stack import Stack, walk
from tangentkit._layers.state import KernelState
from tangentkit._layers.tape import Linearized, Tape
from tangentkit._layers.weights import WeightSpec
from tangentkit._layers.windows import Window

# A whole number this large is a width far more often than a scale.
_LIKELY_WIDTH = 8


class Affine(Layer):
    """x ↦ weight_std · W x / √fan-in + bias_std · b. Only `PaperDense` varies the rest."""

    weight_std: float
    bias_std: float
    _divided: bool = True
    _trainable: bool = True
    _signs: bool = False
    _init_std: float = 1.0

    @property
    def _window(self) -> Window | None:
        return None

    def _check_scales(self) -> None:
        for name in ("weight_std", "bias_std"):
            role = f"{type(self).__name__}'s {name}"
            self._store(**{name: as_positive(getattr(self, name), role, or_zero=True)})

    def _output_spec(self, spec: Spec) -> Spec:
        return replace(spec, channels=spec.width, not_gaussian="", not_wide="", independent=True)

    def _kernel(self, state: KernelState) -> KernelState:
        """Σ ← w²Σ + b² and Ψ ← w²Ψ + (w²Σ + b²): with an activation's rule, this is eq. 16."""
        w2, b2 = self.weight_std * self.weight_std, self.bias_std * self.bias_std
        # The size of the initial weights scales what passes through them, not their own gradient.
        gain = w2 * self._init_std * self._init_std
        own_gradient = w2 * state.nngp.cross + b2 if self._trainable else 0.0
        return KernelState(nngp=gain * state.nngp + b2, ntk=gain * state.ntk + own_gradient)

    def _init(self, spec: Spec) -> list[WeightSpec]:
        window = self._window
        fan_in = spec.channels * (window.size ** len(spec.positions) if window else 1)
        weights = WeightSpec(
            fan_in=fan_in,
            fan_out=spec.width,
            positions=math.prod(self._output_spec(spec).positions),
            weight_scale=self.weight_std / (math.sqrt(fan_in) if self._divided else 1.0),
            bias_scale=self.bias_std,
            window=window,
            trainable=self._trainable,
            signs=self._signs,
            init_std=self._init_std,
        )
        return [weights]

    def _apply(self, x: AnyArray, tape: Tape) -> Linearized:
        return tape.affine(x, self._window)


@dataclass(frozen=True)
class Dense(Affine):
    """x ↦ weight_std · W x / √fan-in + bias_std · b, with standard normal W and b.

    Before an image is flattened or averaged, it acts on each pixel's channels. Its width is set
    by `build`.
    """

    weight_std: float = 1.0
    bias_std: float = 0.0

    _saved_name = "dense"

    def __post_init__(self) -> None:
        if isinstance(self.weight_std, int) and self.weight_std >= _LIKELY_WIDTH:
            warn(
                f"Dense({self.weight_std}) sets weight_std, not a width: widths are given to "
                f"build(). Write Dense(), or Dense({self.weight_std}.0) if you mean it."
            )
        self._check_scales()


@dataclass(frozen=True)
class PaperDense(Affine):
    """A layer of the paper's networks, whose first is not divided by √fan-in."""

    weight_std: float = 1.0
    bias_std: float = 0.0
    _divided: bool = True
    _trainable: bool = True
    _signs: bool = False  # W starts as ±1, in place of N(0, _init_std²).
    _init_std: float = 1.0

    _saved_name = "paper-dense"


def affine_layers(layers: Stack) -> list[Affine]:
    return [layer for layer in walk(layers) if isinstance(layer, Affine)]
