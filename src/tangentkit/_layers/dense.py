"""Fully connected layers."""

import math
from dataclasses import dataclass, replace

from tangentkit._base.errors import InputError, warn
from tangentkit._base.namespace import AnyArray
from tangentkit._base.validation import as_choice, as_count, as_positive
from tangentkit._layers.layer import Layer, Spec, optional
from tangentkit._layers.stack import Stack, walk
from tangentkit._layers.state import KernelState
from tangentkit._layers.tape import Linearized, Tape
from tangentkit._layers.weights import WeightSpec

# A whole number this large is a width far more often than a scale.
_LIKELY_WIDTH = 8


class Affine(Layer):
    """x ↦ weight_std · W x / √fan-in + bias_std · b. Only `PaperDense` varies the rest."""

    weight_std: float
    bias_std: float
    width: int | None = None
    parameterization: str = "ntk"
    _divided: bool = True
    _trainable: bool = True
    _signs: bool = False
    _init_std: float = 1.0

    def _check_scales(self) -> None:
        kind = type(self).__name__
        for name in ("weight_std", "bias_std"):
            scale = as_positive(getattr(self, name), f"{kind}'s {name}", or_zero=True)
            self._store(**{name: scale})
        if self.width is not None:
            self._store(width=as_count(self.width, f"{kind}'s width"))
        as_choice(self.parameterization, f"{kind}'s parameterization", ("ntk", "standard"))

    @property
    def _is_standard(self) -> bool:
        return self.parameterization == "standard"

    def _taps(self, rank: int) -> int:
        """How many positions each output reads."""
        return 1

    def _output_spec(self, spec: Spec) -> Spec:
        if self._is_standard and spec.follows_width:
            raise InputError(
                f'{spec.reader}, is "standard", so its kernel depends on its fan-in, but the '
                "layer with weights before it has no width. Give that one width=, or put a "
                "Dense(width=...) between them."
            )
        return spec.after_weights(self.width)

    def _kernel(self, state: KernelState) -> KernelState:
        """Σ ← w²Σ + b² and Ψ ← w²Ψ + (w²Σ + b²): with an activation's rule, this is eq. 16."""
        w2, b2 = self.weight_std * self.weight_std, self.bias_std * self.bias_std
        # The size of the initial weights scales what passes through them, not their own gradient.
        gain = w2 * self._init_std * self._init_std
        if self._is_standard:
            fan_in = state.channels * self._taps(state.nngp.rank)
            own_gradient = fan_in * state.nngp.cross + float(b2 != 0)
        else:
            own_gradient = w2 * state.nngp.cross + b2 if self._trainable else 0.0
        nngp, ntk = gain * state.nngp + b2, gain * state.ntk + own_gradient
        return replace(state, nngp=nngp, ntk=ntk, channels=self.width or 1, means=None)

    def _init(self, spec: Spec) -> list[WeightSpec]:
        fan_in, outputs = spec.channels * self._taps(len(spec.positions)), self._output_spec(spec)
        scale = self.weight_std / (math.sqrt(fan_in) if self._divided else 1.0)
        weights = WeightSpec(
            fan_in=fan_in,
            fan_out=outputs.channels,
            positions=math.prod(outputs.positions),
            weight_scale=scale,
            bias_scale=self.bias_std,
            trainable=self._trainable,
            signs=self._signs,
            init_std=self._init_std,
        )
        if self._is_standard:  # The scales move into the weights themselves.
            weights = replace(weights, init_std=scale, bias_init_std=self.bias_std)
            weights = replace(weights, weight_scale=1.0, bias_scale=float(self.bias_std != 0))
        return [weights]

    def _apply(self, x: AnyArray, tape: Tape) -> Linearized:
        return tape.affine(x)


@dataclass(frozen=True, repr=False)
class Dense(Affine):
    """x ↦ weight_std · W x / √fan-in + bias_std · b, with standard normal W and b.

    Until the positions are flattened or pooled away, it acts on each one's channels.

    Parameters
    ----------
    weight_std, bias_std : float
    width : int, optional
        Its number of neurons, in place of the one given to `build`. A readout ignores it.
    parameterization : "ntk" or "standard"
        Under "standard" the scales are part of the trained weights, as in PyTorch. The NTK then
        grows with the fan-in, so hidden layers need a `width`.
    """

    weight_std: float = 1.0
    bias_std: float = 0.0
    width: int | None = optional(None)
    parameterization: str = optional("ntk")

    _saved_name = "dense"

    def __post_init__(self) -> None:
        if isinstance(self.weight_std, int) and self.weight_std >= _LIKELY_WIDTH:
            warn(
                f"Dense({self.weight_std}) sets weight_std, not a width. Write "
                f"Dense(width={self.weight_std}), or Dense({self.weight_std}.0) if you mean it."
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


def own_widths(layers: Stack) -> list[int]:
    """Return those that hidden layers were given."""
    return [layer.width for layer in affine_layers(layers)[:-1] if layer.width]
