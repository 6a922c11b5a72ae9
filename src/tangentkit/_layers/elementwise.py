"""An activation of the user's own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._base.namespace import AnyArray, like, nonzero_or_one, to_numpy
from tangentkit._base.validation import shown
from tangentkit._layers.activations import Activation
from tangentkit._layers.hermite import Integrand, hermite_coefficients
from tangentkit._layers.state import GaussianPair
from tangentkit._layers.tape import Linearized, Tape

Function: TypeAlias = Callable[[Array], Array]

# Balances a central difference's truncation against its rounding, leaving about 1e-10.
_DIFFERENCE_STEP = 2.0**-17


@dataclass(frozen=True, repr=False)
class Elementwise(Activation):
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

    _cost = 40.0

    def __post_init__(self) -> None:
        _check_function(self.function, "The activation function")
        if self.derivative is not None:
            _check_function(self.derivative, "The activation's derivative")

    def __repr__(self) -> str:
        slope = "" if self.derivative is None else f", derivative={_name(self.derivative)}"
        return f"Elementwise({_name(self.function)}{slope})"

    def _function(self, x: Array) -> Array:
        return np.asarray(self.function(x), np.float64)

    def _derivative(self, x: Array) -> Array:
        if self.derivative is not None:
            return np.asarray(self.derivative(x), np.float64)
        step = _DIFFERENCE_STEP * np.maximum(np.abs(x), 1)
        above, below = x + step, x - step
        return (self._function(above) - self._function(below)) / (above - below)

    def _expectations(self, pair: GaussianPair) -> tuple[AnyArray, AnyArray]:
        # If f(√q z) = Σ aₖ(q) hₖ(z), then E[f(u) f(v)] = Σ aₖ(q) aₖ(q′) ρᵏ at a correlation ρ.
        correlation = to_numpy(pair.covariance / nonzero_or_one(pair.scale)).clip(-1, 1)

        def expectation(integrand: Integrand) -> AnyArray:
            left, right = (
                np.moveaxis(hermite_coefficients(integrand, to_numpy(variance)), -1, 0)
                for variance in (pair.var_u, pair.var_v)
            )
            total = np.zeros(correlation.shape)
            for a, b in reversed(list(zip(left, right, strict=False))):
                total = total * correlation + a * b
            return like(total, pair.covariance)

        return expectation(Integrand(self, False)), expectation(Integrand(self, True))

    def _apply(self, x: AnyArray, tape: Tape) -> Linearized:
        slopes = cache(lambda: like(self._derivative(to_numpy(x)), x))
        value = tape.numpy_function(x, self._function, self._derivative)
        return Linearized(value, lambda vector: vector * slopes(), lambda vector: vector * slopes())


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
