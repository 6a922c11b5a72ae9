"""Activations whose Gaussian expectations have closed forms."""

import math
import numbers
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from typing import Any, ClassVar

from tangentkit._base.errors import InputError
from tangentkit._base.namespace import AnyArray, namespace, safe_sqrt, special
from tangentkit._base.validation import as_positive, shown
from tangentkit._layers.layer import Layer, Spec
from tangentkit._layers.state import Covariance, GaussianPair, KernelState, Sides
from tangentkit._layers.tape import Linearized, Tape

_MAX_SLOPE = 1e100
# The logistic distribution is a scale mixture of normal ones. These variances and weights are a
# least-squares fit to its distribution function and its density.
_LOGISTIC = (
    (0.5794691710624363, 0.006009521986067047),
    (0.9927092727356837, 0.08169540797774605),
    (1.6747859109364405, 0.26166735908223643),
    (2.8495902356156053, 0.34804493590324287),
    (4.90205385582567, 0.230221030320011),
    (8.490717831161884, 0.06742707265172926),
    (15.036013792646646, 0.0049346720789673615),
)


class Activation(Layer):
    """A function σ of each entry."""

    def _function(self, x: AnyArray) -> AnyArray:
        raise NotImplementedError

    def _derivative(self, x: AnyArray) -> AnyArray:
        raise NotImplementedError

    def _expectations(self, pair: GaussianPair) -> tuple[AnyArray, AnyArray]:
        """Return E[σ(u) σ(v)] and E[σ′(u) σ′(v)]."""
        raise NotImplementedError

    def _one_minus_cos(self, pair: GaussianPair) -> AnyArray | None:
        """Return 1 − |cos| of the angle between σ(u) and σ(v), if it has an exact form."""
        return None

    def _output_spec(self, spec: Spec) -> Spec:
        spec.require_gaussian()
        return replace(spec, not_gaussian=spec.output, mean="known")

    def _kernel(self, state: KernelState) -> KernelState:
        """Σ ← E[σ(u) σ(v)] and Ψ ← Ψ E[σ′(u) σ′(v)], where (u, v) has the covariance Σ."""
        pair, *own = state.nngp.pairs()
        values, slopes = self._expectations(pair)
        left, right = (self._expectations(each)[0] for each in own)
        exact = None if pair.exact_one_minus_cos is None else self._one_minus_cos(pair)
        nngp = Covariance(values, left, right, state.nngp.paired, exact)
        variances = [(each.var_u, each.var_v) for each in (pair, *own)]
        means = partial(self._mean_products, variances, nngp.paired)
        return replace(state, nngp=nngp, ntk=state.ntk * slopes, means=means)

    def _mean_products(self, variances: list[Sides], paired: bool) -> Covariance:
        """E[σ(u)] E[σ(v)] is the expectation for a pair that is independent."""
        cross, left, right = (
            self._expectations(GaussianPair(0 * (q + r), q, r))[0] for q, r in variances
        )
        return Covariance(cross, left, right, paired)

    def _apply(self, x: AnyArray, tape: Tape) -> Linearized:
        value, slopes = self._function(x), cache(lambda: self._derivative(x))
        return Linearized(value, lambda vector: vector * slopes(), lambda vector: vector * slopes())


class Rectifier(Activation):
    """x where it is positive, and `_slope` · x elsewhere. As in the paper, σ′(0) = 1."""

    _cost = 1.0

    @property
    def _slope(self) -> float:
        raise NotImplementedError

    @property
    def _mean_square(self) -> float:
        """E[σ(z)²] for a standard normal z."""
        return (1 + self._slope * self._slope) / 2

    @property
    def _kink(self) -> float:
        """Half the squared jump in the slope. It weighs all that is not linear."""
        return (1 - self._slope) * (1 - self._slope) / 2

    def _function(self, x: AnyArray) -> AnyArray:
        return namespace(x).where(x < 0, self._slope * x, x) if self._slope else x * (x >= 0)

    def _derivative(self, x: AnyArray) -> AnyArray:
        xp = namespace(x)
        return xp.where(x < 0, self._slope, xp.ones_like(x)) if self._slope else x >= 0

    def _expectations(self, pair: GaussianPair) -> tuple[AnyArray, AnyArray]:
        # For a ReLU these are a a′ (sin θ + (π − θ) cos θ) / 2π and (π − θ) / 2π. They are written
        # in the acute angle, which keeps its digits where θ is near π too.
        linear = self._linear_part(pair)
        values = linear * pair.covariance + self._kink * _bend(pair) * pair.scale
        return values, linear - self._kink * pair.sign * pair.acute_angle / math.pi

    def _one_minus_cos(self, pair: GaussianPair) -> AnyArray:
        # The new cosine is (parallel − change) / mean square. No difference here cancels.
        parallel = pair.sign * self._linear_part(pair)
        change = parallel * pair.one_minus_cos - self._kink * _bend(pair)
        below_one = (self._mean_square - parallel) + change
        above_minus_one = (self._mean_square + parallel) - change
        return namespace(change).minimum(below_one, above_minus_one) / self._mean_square

    def _linear_part(self, pair: GaussianPair) -> AnyArray:
        """Return E[σ′(u) σ′(v)] as it would be if the correlation were ±1."""
        return (1 + pair.sign) / 2 * self._mean_square + (1 - pair.sign) / 2 * self._slope


def _bend(pair: GaussianPair) -> AnyArray:
    """Return (sin θ − θ cos θ) / π at the acute angle."""
    return (pair.sin - pair.acute_angle * (1 - pair.one_minus_cos)) / math.pi


@dataclass(frozen=True)
class Relu(Rectifier):
    """max(x, 0)."""

    _saved_name = "relu"
    _slope = 0.0


@dataclass(frozen=True)
class LeakyRelu(Rectifier):
    """x where it is positive, and `slope` · x elsewhere."""

    slope: float

    _saved_name = "leaky-relu"

    def __post_init__(self) -> None:
        slope: Any = self.slope
        if isinstance(slope, bool) or not isinstance(slope, numbers.Real):
            raise TypeError(f"LeakyRelu's slope must be a number, but is {shown(slope)}.")
        if not abs(self.slope) <= _MAX_SLOPE:
            raise InputError(f"LeakyRelu's slope must be within ±{_MAX_SLOPE}, but is {slope}.")
        self._store(slope=float(slope))

    @property
    def _slope(self) -> float:
        return self.slope


@dataclass(frozen=True)
class Abs(Rectifier):
    """The absolute value."""

    _saved_name = "abs"
    _slope = -1.0


@dataclass(frozen=True)
class Sign(Activation):
    """−1, 0 or 1. Its derivative is 0, so no layer before it trains."""

    _saved_name = "sign"
    _cost = 1.0

    def _function(self, x: AnyArray) -> AnyArray:
        return namespace(x).sign(x)

    def _derivative(self, x: AnyArray) -> AnyArray:
        return namespace(x).zeros_like(x)

    def _expectations(self, pair: GaussianPair) -> tuple[AnyArray, AnyArray]:
        xp, values = namespace(pair.covariance), pair.sign * (1 - self._one_minus_cos(pair))
        return xp.where(pair.scale == 0, 0.0, values) + 0 * pair.scale, xp.zeros_like(values)

    def _one_minus_cos(self, pair: GaussianPair) -> AnyArray:
        return 2 / math.pi * pair.acute_angle


class SmoothStep(Activation):
    """Built on S(x) = Σ weight · Φ(x / √variance): it is x S(x) if `_gated`, or else 2 S(x) − 1."""

    _mixture: ClassVar[tuple[tuple[float, float], ...]]
    _gated: ClassVar[bool] = False

    def _expectations(self, pair: GaussianPair) -> tuple[AnyArray, AnyArray]:
        xp, c, q, r = namespace(pair.covariance), pair.covariance, pair.var_u, pair.var_v
        values, slopes = 0.0, 0.0
        # Φ(u / √a) is the chance that u passes noise of variance a, so each term is about the
        # signs of a pair with the variances q + a and r + b.
        for (a, weight_u), (b, weight_v) in product(self._mixture, repeat=2):
            weight = weight_u * weight_v / (2 * math.pi)
            root = xp.sqrt(pair.determinant + (a * r + b * q + a * b))
            angle = xp.atan2(c, root)
            if self._gated:
                both_positive, ratio = math.pi / 2 + angle, c / root
                inverse = 1 / ((a + q) * (b + r))
                signal, noise = q * r * inverse, a * b * inverse
                value = c * (both_positive + noise * ratio) + signal * root
                slope = both_positive + ratio * ((a * r + b * q) * inverse + noise * (3 + ratio**2))
            else:
                value, slope = 4 * angle, 4 / root
            values, slopes = values + weight * value, slopes + weight * slope
        return values, slopes


@dataclass(frozen=True)
class Erf(SmoothStep):
    """The error function."""

    _saved_name = "erf"
    _mixture = ((0.5, 1.0),)
    _cost = 2.0

    def _function(self, x: AnyArray) -> AnyArray:
        return special(x).erf(x)

    def _derivative(self, x: AnyArray) -> AnyArray:
        return 2 / math.sqrt(math.pi) * namespace(x).exp(-(x**2))


@dataclass(frozen=True)
class Gelu(SmoothStep):
    """x Φ(x), where Φ is the exact standard normal distribution function."""

    _saved_name = "gelu"
    _mixture = ((1.0, 1.0),)
    _gated = True
    _cost = 3.0

    def _function(self, x: AnyArray) -> AnyArray:
        return x * special(x).ndtr(x)

    def _derivative(self, x: AnyArray) -> AnyArray:
        return special(x).ndtr(x) + x * namespace(x).exp(-(x**2) / 2) / math.sqrt(2 * math.pi)


@dataclass(frozen=True)
class Tanh(SmoothStep):
    """tanh x."""

    _saved_name = "tanh"
    _mixture = tuple((variance / 4, weight) for variance, weight in _LOGISTIC)
    _cost = 40.0

    def _function(self, x: AnyArray) -> AnyArray:
        return namespace(x).tanh(x)

    def _derivative(self, x: AnyArray) -> AnyArray:
        return 1 - namespace(x).tanh(x) ** 2


@dataclass(frozen=True)
class Silu(SmoothStep):
    """x / (1 + exp(−x)), also called swish."""

    _saved_name = "silu"
    _mixture = _LOGISTIC
    _gated = True
    _cost = 40.0

    def _function(self, x: AnyArray) -> AnyArray:
        return x * special(x).expit(x)

    def _derivative(self, x: AnyArray) -> AnyArray:
        return special(x).expit(x) * (1 + x * special(x).expit(-x))


@dataclass(frozen=True)
class Sin(Activation):
    """sin x."""

    _saved_name = "sin"
    _cost = 3.0

    def _function(self, x: AnyArray) -> AnyArray:
        return namespace(x).sin(x)

    def _derivative(self, x: AnyArray) -> AnyArray:
        return namespace(x).cos(x)

    def _expectations(self, pair: GaussianPair) -> tuple[AnyArray, AnyArray]:
        # exp(−(q + q′) / 2) times sinh c and cosh c, arranged so that neither overflows.
        xp = namespace(pair.covariance)
        unlike = (safe_sqrt(pair.var_u) - safe_sqrt(pair.var_v)) ** 2 / 2
        exponent = pair.differentiated_as(
            -unlike - pair.scale * pair.one_minus_cos,
            lambda: pair.sign * pair.covariance - (pair.var_u + pair.var_v) / 2,
        )
        larger = xp.exp(exponent) / 2
        smaller_less_one = xp.expm1(-2 * pair.sign * pair.covariance)
        return -pair.sign * larger * smaller_less_one, larger * (2 + smaller_less_one)


@dataclass(frozen=True)
class Cos(Activation):
    """cos x."""

    _saved_name = "cos"
    _cost = 3.0

    def _function(self, x: AnyArray) -> AnyArray:
        return namespace(x).cos(x)

    def _derivative(self, x: AnyArray) -> AnyArray:
        return -namespace(x).sin(x)

    def _expectations(self, pair: GaussianPair) -> tuple[AnyArray, AnyArray]:
        sines, cosines = Sin()._expectations(pair)
        return cosines, sines


@dataclass(frozen=True)
class Rbf(Activation):
    """√2 sin(√(2γ) x + π/4), whose NNGP is the Gaussian kernel exp(−γ E[(u − v)²])."""

    gamma: float = 1.0

    _saved_name = "rbf"
    _cost = 3.0

    def __post_init__(self) -> None:
        self._store(gamma=as_positive(self.gamma, "Rbf's gamma"))

    def _function(self, x: AnyArray) -> AnyArray:
        return math.sqrt(2) * namespace(x).sin(math.sqrt(2 * self.gamma) * x + math.pi / 4)

    def _derivative(self, x: AnyArray) -> AnyArray:
        frequency = math.sqrt(2 * self.gamma)
        return math.sqrt(2) * frequency * namespace(x).cos(frequency * x + math.pi / 4)

    def _expectations(self, pair: GaussianPair) -> tuple[AnyArray, AnyArray]:
        # It is the sine plus the cosine of √(2γ) x.
        gain = 2 * self.gamma
        c, q, r = (gain * each for each in (pair.covariance, pair.var_u, pair.var_v))
        sines, cosines = Sin()._expectations(GaussianPair(c, q, r, pair.exact_one_minus_cos))
        return sines + cosines, gain * (sines + cosines)
