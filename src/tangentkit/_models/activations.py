"""The layers that apply one function to each entry."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._base.validation import as_choice, shown
from tangentkit._models.layers import Layer, not_a_layer
from tangentkit._plan.steps import Activation

Function: TypeAlias = Callable[[Array], Array]
_LARGEST_SLOPE = 1e100


class ActivationLayer(Layer):
    _kind: ClassVar[str]

    def _step(self) -> Activation:
        return Activation(self._kind)


@dataclass(frozen=True)
class Relu(ActivationLayer):
    """max(x, 0)."""

    _kind = "relu"


@dataclass(frozen=True)
class LeakyRelu(ActivationLayer):
    """x where it is positive, and `slope` · x elsewhere."""

    slope: float

    def __post_init__(self) -> None:
        slope: Any = self.slope
        if isinstance(slope, bool) or not isinstance(slope, numbers.Real):
            raise TypeError(f"LeakyRelu's slope must be a number, but is {shown(slope)}.")
        if not abs(self.slope) <= _LARGEST_SLOPE:
            raise InputError(f"LeakyRelu's slope must be within ±{_LARGEST_SLOPE}, but is {slope}.")
        self._store(slope=float(slope))

    def _step(self) -> Activation:
        return Activation("relu", self.slope)


@dataclass(frozen=True)
class Abs(ActivationLayer):
    """The absolute value."""

    def _step(self) -> Activation:
        return Activation("relu", -1.0)


@dataclass(frozen=True)
class Erf(ActivationLayer):
    """The error function."""

    _kind = "erf"


@dataclass(frozen=True)
class Gelu(ActivationLayer):
    """x Φ(x), where Φ is the exact standard normal distribution function."""

    _kind = "gelu"


@dataclass(frozen=True)
class Sin(ActivationLayer):
    """sin x."""

    _kind = "sin"


@dataclass(frozen=True)
class Tanh(ActivationLayer):
    """tanh x."""

    _kind = "tanh"


@dataclass(frozen=True)
class Silu(ActivationLayer):
    """x / (1 + exp(−x)), also called swish."""

    _kind = "silu"


@dataclass(frozen=True, repr=False)
class Elementwise(ActivationLayer):
    """An activation of your own, whose kernels are found by quadrature.

    Parameters
    ----------
    function : callable
        Takes a NumPy array, and returns its value at each entry.
    derivative : callable, optional
        The same for its slope. Left out, it is found numerically.
    """

    function: Function
    derivative: Function | None = None

    def __post_init__(self) -> None:
        _check_function(self.function, "The activation function")
        if self.derivative is not None:
            _check_function(self.derivative, "The activation's derivative")

    def __repr__(self) -> str:
        slope = "" if self.derivative is None else f", derivative={_name(self.derivative)}"
        return f"Elementwise({_name(self.function)}{slope})"

    def _step(self) -> Activation:
        return Activation("custom", function=self.function, derivative=self.derivative)


ActivationLike: TypeAlias = str | ActivationLayer | Function

NAMED: dict[str, ActivationLayer] = {
    "relu": Relu(),
    "leaky_relu": LeakyRelu(0.01),
    "abs": Abs(),
    "erf": Erf(),
    "gelu": Gelu(),
    "sin": Sin(),
    "tanh": Tanh(),
    "silu": Silu(),
}


def as_activation(value: Any) -> ActivationLayer:
    if isinstance(value, ActivationLayer):
        return value
    if isinstance(value, type):
        raise TypeError(f"activation {not_a_layer(value)}")
    if callable(value):
        return Elementwise(value)
    return NAMED[as_choice(value, "activation", NAMED)]


def _name(function: Function) -> str:
    return getattr(function, "__name__", repr(function))


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _check_function(function: Any, role: str) -> None:
    if not callable(function) or not _is_hashable(function):
        raise TypeError(f"{role} must be a hashable function, but is {shown(function)}.")
    named, probe = f"{role}, {_name(function):.60},", np.linspace(-3, 4, 12).reshape(3, 4)
    inputs = probe.copy()
    try:
        with np.errstate(all="ignore"):
            values = np.asarray(function(inputs))
            alone = np.array([function(np.array([entry])) for entry in probe.flat])
    except Exception as error:  # The user's function may raise anything, and it is passed on.
        raise TypeError(
            f"{named} must take a NumPy array of any shape, but raised {error!r:.120}. Write it "
            "with NumPy or scipy.special."
        ) from error
    if values.shape != probe.shape or values.dtype.kind not in "biuf":
        raise InputError(
            f"{named} must return one real number for each entry, but turned shape {probe.shape} "
            f"into shape {values.shape} and dtype {values.dtype}."
        )
    if not np.array_equal(inputs, probe):
        raise InputError(f"{named} changes its argument. Return a new array instead.")
    if len(bad := probe[~np.isfinite(values)]):
        raise InputError(f"{named} must be finite everywhere, but is not at {bad[0]:.3g}.")
    if not np.allclose(alone.ravel(), values.ravel(), atol=1e-7):
        raise InputError(
            f"{named} must depend on each entry alone, and give the same result each time. "
            "Softmax, normalisation and dropout do not."
        )
