"""A function's Hermite coefficients, as smooth functions of its input's variance."""

import math
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from numpy.polynomial import chebyshev

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, warn
from tangentkit._layers.activations import Activation

_TERMS = 512
# The trapezoidal rule converges exponentially under a Gaussian weight.
_GRID = np.arange(-1024, 1025) * (12 / 1024)
_WEIGHTS = np.exp(-(_GRID**2) / 2) / np.exp(-(_GRID**2) / 2).sum()
_NODES = chebyshev.chebpts1(48)
_NEGLIGIBLE = 1e-12
# Bounds on the error, relative to the mean square: the stated one, and the worst that is accepted.
_STATED, _USELESS = 1e-6, 0.2


@dataclass(frozen=True)
class Integrand:
    """A user's activation, or its `slope`."""

    activation: Activation
    slope: bool

    @property
    def name(self) -> str:
        return "activation's derivative" if self.slope else "activation"

    def __call__(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            y = self.activation._derivative(x) if self.slope else self.activation._function(x)
        # `Elementwise` has checked the function, but only on small inputs.
        bad = ~np.isfinite(y)
        if bad.any():
            raise InputError(
                f"The {self.name} must be finite, but gives {y[bad][0]} at {x[bad][0]:.3g}. "
                "Rewrite it so that it is, or scale the data down."
            )
        return y


@dataclass(frozen=True)
class Expansion:
    """Chebyshev series over one octave of variances, and a bound on the relative error.

    The last two columns are the mean squares of the function's even and odd parts.
    """

    table: Array
    error: float

    @property
    def length(self) -> int:
        return int(self.table.shape[1])

    def at(self, fractions: Array) -> Array:
        """Return the coefficients at these fractions, from ½ to 1, of the octave's top."""
        result: Array = chebyshev.chebvander(4 * fractions - 3, len(_NODES) - 1) @ self.table
        # Two last terms take up what the others leave out, so that correlations of ±1 are right.
        squares = result[:, :-2] ** 2
        kept = np.stack([squares[:, 0::2].sum(axis=1), squares[:, 1::2].sum(axis=1)], axis=1)
        result[:, -2:] = np.sqrt(np.maximum(result[:, -2:] - kept, 0.0))
        return result


def hermite_coefficients(integrand: Integrand, variances: Array) -> Array:
    """Return each variance's coefficients along a last axis: NaN where it has overflowed."""
    finite = np.isfinite(variances)
    variances = np.where(finite, variances, 0.0).astype(np.float64)
    fractions, exponents = np.frexp(variances)
    tops = np.where(variances > 0, np.ldexp(1.0, np.minimum(exponents, 1023)), 0.0)
    expansions = {top: _expand(integrand, top) for top in np.unique(tops).tolist()}
    worst = max(expansions, key=lambda top: expansions[top].error)
    _report(integrand, expansions[worst].error, worst)
    result = np.zeros((*variances.shape, max(each.length for each in expansions.values())))
    for top, expansion in expansions.items():
        rows = tops == top
        result[rows, : expansion.length] = expansion.at(np.maximum(fractions[rows], 0.5))
    result[~finite] = np.nan
    return result


def _report(integrand: Integrand, error: float, variance: float) -> None:
    if error <= _STATED:
        return
    advice = (
        f"A series of {_TERMS} terms cannot follow a kink, a jump or a very wide input. "
        "Scale the data down, smooth the function or use a built-in activation."
    )
    if error > _USELESS:
        raise InputError(
            f"The kernel of the {integrand.name} could be wrong by {error:.0%} where its input has "
            f"a variance near {variance:.2g}. {advice}"
        )
    # Rounded up, so that the layers and tiles of one kernel give the same few warnings.
    unit = 10.0 ** math.floor(math.log10(error))
    bound = unit * (3 if error <= 3 * unit else 10)
    warn(f"The kernel of the {integrand.name} is accurate to {bound:g}, not {_STATED:g}. {advice}")


@lru_cache(maxsize=256)
def _expand(integrand: Integrand, top: float) -> Expansion:
    """Expand the function for variances from `top` / 2 to `top`."""
    values = integrand(np.sqrt(top / 4 * (_NODES + 3))[:, None] * _GRID)
    size = np.abs(values).max() or 1.0
    values = values / size
    coefficients = values @ _projection()
    parts = [((values + sign * values[:, ::-1]) / 2) ** 2 @ _WEIGHTS for sign in (1, -1)]
    total = np.maximum(parts[0] + parts[1], np.finfo(float).tiny)
    captured = np.cumsum(coefficients**2, axis=1)[:, 1::2]
    tails = (((parts[0] + parts[1])[:, None] - captured) / total[:, None]).max(axis=0)
    pairs = min(int(np.count_nonzero(tails > _NEGLIGIBLE)) + 1, len(tails))
    # A function that grows fast has mass beyond the grid, which its last unit stands for.
    beyond = (values**2 @ (_WEIGHTS * (np.abs(_GRID) > _GRID[-1] - 1)) / total).max()
    table = np.linalg.solve(
        chebyshev.chebvander(_NODES, len(_NODES) - 1),
        np.column_stack([coefficients[:, : 2 * pairs], *parts]),
    )
    with np.errstate(over="ignore", invalid="ignore"):  # The kernel reports an overflow.
        table *= size
        table[:, -2:] *= size
    return Expansion(table, float(2 * tails[pairs - 1] + beyond))


@cache
def _projection() -> Array:
    """Return the orthonormal Hermite polynomials on the grid, times its weights, as columns."""
    rows = np.empty((_TERMS, len(_GRID)))
    rows[0], rows[1] = _WEIGHTS, _GRID * _WEIGHTS
    for k in range(2, _TERMS):
        rows[k] = (_GRID * rows[k - 1] - math.sqrt(k - 1) * rows[k - 2]) / math.sqrt(k)
    return rows.T
