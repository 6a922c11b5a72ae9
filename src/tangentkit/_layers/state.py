"""The kernels that pass from layer to layer at infinite width.

They are the NNGP Σ, which is the covariance of a layer's outputs, and the NTK Ψ.

Between n and m samples, an array has shape (n, m, *positions) if it compares each position only
with itself, and (n, m, *positions, *positions) if it is `paired`: each with every other.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

from tangentkit._base.namespace import (
    AnyArray,
    detached,
    has_gradient,
    namespace,
    nonzero_or_one,
    safe_sqrt,
)

# A correlation within this many roundings of ±1 is ±1, as a square root would magnify the error.
_ROUNDINGS = 16


@dataclass(frozen=True)
class GaussianPair:
    """Centred Gaussian pairs (u, v) at an angle θ, where cos θ is their correlation."""

    covariance: AnyArray
    var_u: AnyArray
    var_v: AnyArray
    exact_one_minus_cos: AnyArray | None = None

    @cached_property
    def scale(self) -> AnyArray:
        return safe_sqrt(self.var_u) * safe_sqrt(self.var_v)

    @cached_property
    def sign(self) -> AnyArray:
        xp = namespace(self.covariance)
        return 1 - 2 * xp.astype(self.covariance < 0, self.covariance.dtype)

    @cached_property
    def one_minus_cos(self) -> AnyArray:
        """1 − |cos θ|."""
        xp, value = namespace(self.covariance), self.exact_one_minus_cos
        if value is None:
            rounded = detached(self._rounded)
            value = xp.where(rounded < _ROUNDINGS * xp.finfo(rounded.dtype).eps, 0.0, rounded)
        return self.differentiated_as(value, lambda: self._rounded)

    @cached_property
    def acute_angle(self) -> AnyArray:
        """θ or π − θ, whichever is smaller."""
        return 2 * namespace(self.covariance).asin(safe_sqrt(self._off_cusp / 2))

    @cached_property
    def sin(self) -> AnyArray:
        return safe_sqrt(self._off_cusp * (2 - self._off_cusp))

    @cached_property
    def determinant(self) -> AnyArray:
        t, variances = self.one_minus_cos, self.var_u * self.var_v
        return self.differentiated_as(
            variances * (t * (2 - t)), lambda: variances - self.covariance**2
        )

    def differentiated_as(self, value: AnyArray, plain: Callable[[], AnyArray]) -> AnyArray:
        """Return `value`, with the derivatives of a `plain` formula for the same quantity.

        The forms that keep every digit pass through roots and signs. Their own derivatives are
        wrong at parallel, orthogonal and blank samples, even where the kernel is smooth.
        """
        if not has_gradient(self.covariance):
            return value
        smooth = plain()
        return detached(value) + (smooth - detached(smooth))

    @cached_property
    def _rounded(self) -> AnyArray:
        return 1 - self.sign * self.covariance / nonzero_or_one(self.scale)

    @cached_property
    def _off_cusp(self) -> AnyArray:
        """`one_minus_cos` for a root, held constant where the root's slope would magnify noise."""
        xp, t = namespace(self.covariance), self.one_minus_cos
        if not has_gradient(t):
            return t
        return xp.where(t < xp.finfo(t.dtype).eps ** (4 / 3), detached(t), t)


@dataclass(frozen=True)
class Covariance:
    """Σ between two sets of samples (`cross`), and of each sample with itself (`left`, `right`).

    Near ±1, a correlation worked out from Σ keeps only half the digits of its angle. So
    `one_minus_cos` carries 1 − |cos θ| beside it, for as long as the layers can keep it exact.
    """

    cross: AnyArray
    left: AnyArray  # (n, 1, ...)
    right: AnyArray  # (1, m, ...)
    paired: bool
    one_minus_cos: AnyArray | None = None

    @property
    def rank(self) -> int:
        """How many axes of positions a sample has."""
        return (self.cross.ndim - 2) // (1 + self.paired)

    @property
    def positions(self) -> tuple[int, ...]:
        return tuple(self.cross.shape[2 : 2 + self.rank])

    def map(self, function: Callable[..., AnyArray], *others: Covariance) -> Covariance:
        """Apply a function to each of the three arrays, and to the same of any `others`."""
        parts = zip(*((each.cross, each.left, each.right) for each in (self, *others)), strict=True)
        cross, left, right = (function(*part) for part in parts)
        return Covariance(cross, left, right, self.paired)

    def identity(self) -> AnyArray:
        """Return 1 between each position and itself, and 0 between others."""
        if not self.paired:
            return 1.0
        xp, cross = namespace(self.cross), self.cross
        eye = xp.eye(math.prod(self.positions), dtype=cross.dtype, device=cross.device)
        return xp.reshape(eye, cross.shape[2:])

    def pairs(self) -> tuple[GaussianPair, GaussianPair, GaussianPair]:
        """Return the Gaussians behind `cross`, `left` and `right`."""
        (left_u, left_v), (right_u, right_v) = map(self._variances, (self.left, self.right))
        return (
            GaussianPair(self.cross, left_u, right_v, self.one_minus_cos),
            GaussianPair(self.left, left_u, left_v),
            GaussianPair(self.right, right_u, right_v),
        )

    def same_positions(self, kernel: AnyArray) -> AnyArray:
        """Return the entries between each position and itself, along one last axis."""
        shape = (*kernel.shape[:2], math.prod(self.positions))
        xp = namespace(kernel)
        if not self.paired:
            return xp.reshape(kernel, shape)
        return xp.linalg.diagonal(xp.reshape(kernel, (*shape, shape[-1])))

    def __rmul__(self, factor: float) -> Covariance:
        return replace(self.map(lambda kernel: factor * kernel), one_minus_cos=self.one_minus_cos)

    def __add__(self, other: Covariance | float) -> Covariance:
        """Add the covariance of an independent term. A number is the variance of a bias."""
        if not isinstance(other, Covariance):
            if not has_gradient(other) and other == 0:
                return self
            bias = self.map(lambda kernel: namespace(kernel).zeros_like(kernel) + other)
            other = replace(bias, one_minus_cos=0.0)
        total = self.map(operator.add, other)
        if self.one_minus_cos is None or other.one_minus_cos is None:
            return total
        return replace(total, one_minus_cos=total._part_from(self) + total._part_from(other))

    def _part_from(self, term: Covariance) -> AnyArray:
        """Return one independent term's part of 1 − |cos θ|, as a sum in which nothing cancels."""
        p = safe_sqrt(term.left / nonzero_or_one(self.left))
        q = safe_sqrt(term.right / nonzero_or_one(self.right))
        own: AnyArray = term.one_minus_cos
        same_side = (term.cross < 0) == (self.cross < 0)
        xp = namespace(self.cross)
        return p * q * xp.where(same_side, own, 2 - own) + (p - q) ** 2 / 2

    def _variances(self, own: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Return each position's variance, shaped to stand on the left and on the right."""
        if not self.paired:
            return own, own
        variances, xp = self.same_positions(own), namespace(own)
        samples, positions, ones = own.shape[:2], self.positions, (1,) * self.rank
        return (
            xp.reshape(variances, (*samples, *positions, *ones)),
            xp.reshape(variances, (*samples, *ones, *positions)),
        )


# Something for each sample on the left, and for each on the right, along the first axis.
Sides: TypeAlias = tuple[AnyArray, AnyArray]


@dataclass(frozen=True)
class KernelState:
    nngp: Covariance  # Σ
    ntk: AnyArray  # Ψ, shaped as `nngp.cross`
    channels: int = 1  # A layer with no width of its own counts 1.
    masks: Sides | None = None
    adjacency: Sides | None = None
    same: AnyArray | None = None  # (n, m): ones where a sample meets itself, and not a copy.
    # Gives the products of the means over the channels, unless they are 0. Only LayerNorm asks.
    means: Callable[[], Covariance] | None = None

    def map(self, function: Callable[[AnyArray], AnyArray]) -> KernelState:
        """Apply a linear map of positions, which acts on both kernels alike."""
        return self._mapped(lambda each: each.map(function), function(self.ntk))

    def weighted(self, weights: Sides) -> KernelState:
        """Multiply each position of each sample by its own weight."""
        ones, xp = (1,) * (self.nngp.rank * self.nngp.paired), namespace(self.ntk)

        def weigh(kernel: AnyArray, a: AnyArray, b: AnyArray) -> AnyArray:
            b = xp.reshape(b, (*b.shape[:2], *ones, *b.shape[2:]))
            return kernel * (xp.reshape(a, (*a.shape, *ones)) * b)

        return self._between(weigh, weights)

    def mixed(self, matrices: Sides) -> KernelState:
        """Multiply each sample's positions by its own square matrix: K ← A K Bᵀ."""
        xp = namespace(self.ntk)

        def mix(kernel: AnyArray, a: AnyArray, b: AnyArray) -> AnyArray:
            square = xp.reshape(kernel, (*kernel.shape[:2], *a.shape[2:]))
            return xp.reshape(a @ square @ b.mT, kernel.shape)

        return self._between(mix, matrices)

    def __add__(self, other: KernelState) -> KernelState:
        """Add an independent term. At most one of the two has a mean."""
        nngp, ntk = self.nngp + other.nngp, self.ntk + other.ntk
        return replace(self, nngp=nngp, ntk=ntk, means=self.means or other.means)

    def __rmul__(self, factor: float) -> KernelState:
        return self._mapped(lambda each: factor * each, factor * self.ntk)

    def _between(self, function: Callable[..., AnyArray], sides: Sides) -> KernelState:
        a, b = (
            namespace(side).reshape(side, (*own.shape[:2], *side.shape[1:]))
            for side, own in zip(sides, (self.nngp.left, self.nngp.right), strict=True)
        )

        def apply(each: Covariance) -> Covariance:
            parts = (each.cross, a, b), (each.left, a, a), (each.right, b, b)
            cross, left, right = (function(*part) for part in parts)
            return Covariance(cross, left, right, each.paired)

        return self._mapped(apply, function(self.ntk, a, b))

    def _mapped(self, function: Callable[[Covariance], Covariance], ntk: AnyArray) -> KernelState:
        means = self.means
        mapped = None if means is None else lambda: function(means())
        return replace(self, nngp=function(self.nngp), ntk=ntk, means=mapped)
