"""Sums over a spectrum with their errors, and tr(f(H) K) from random probes."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tangentkit._base.arrays import Array, column_norms, spans
from tangentkit._linalg.lanczos import multiplier
from tangentkit._linalg.quadrature import Functions, Measure, combined, spectral_measures

DEFLATED = 16
PROBES = 32
# Well below the probes' own error.
TOLERANCE = 1e-4
# An error allows for this many standard errors. About one estimate in 2,500 falls outside.
STANDARD_ERRORS = 4


@dataclass(frozen=True)
class Estimate:
    """A number, a bound on its error, and the standard error of any random part of it.

    An infinite `error` says that `value` is only a lower bound.
    """

    value: float
    error: float = 0.0
    standard_error: float = 0.0

    @property
    def upper(self) -> float:
        return self.value + self.error

    def plus(self, count: int, other: "Estimate") -> "Estimate":
        """Add `count` copies of `other`."""
        return Estimate(
            *(a + count * b for a, b in zip(astuple(self), astuple(other), strict=True))
        )


@dataclass(frozen=True)
class SpectralSum:
    """Σ wᵢ f(λᵢ) for any f: a part that is known, and independent `draws` of the rest.

    Each of the `error_terms` adds the size of its integral to the bound on the error. If the
    quadrature did not settle, `stopped_after` is the number of products that it was allowed.
    """

    known: Measure
    draws: tuple[Measure, ...] = ()
    error_terms: tuple[Measure, ...] = ()
    stopped_after: int = 0

    @classmethod
    def from_probes(cls, measures: list[Measure]) -> "SpectralSum":
        """Take one measure for each of the rows that `probes` yields."""
        return cls(combined(measures[:-PROBES]), tuple(measures[-PROBES:]))

    def plus(self, count: int, other: "SpectralSum") -> "SpectralSum":
        """Add `count` copies of `other`, which alone may have draws."""
        assert not self.draws
        return SpectralSum(
            combined([self.known, other.known.scaled(count)]),
            tuple(draw.scaled(count) for draw in other.draws),
            (*self.error_terms, *(term.scaled(count) for term in other.error_terms)),
            max(self.stopped_after, other.stopped_after),
        )

    @cached_property
    def mean(self) -> Measure:
        return combined([self.known, *(draw.scaled(1 / len(self.draws)) for draw in self.draws)])

    def error(self, functions: Functions) -> Array | float:
        return sum(np.abs(term.integrate(functions)) for term in self.error_terms)

    def standard_error(self, functions: Functions) -> Array | float:
        if not self.draws:
            return 0.0
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.array([draw.integrate(functions) for draw in self.draws])
            spread = column_norms(values - values.mean(axis=0)) / np.sqrt(len(values) - 1)
        return np.where(np.isnan(spread), np.inf, spread) / np.sqrt(len(self.draws))


def probes(other: Any, deflated: int, batch: int) -> Iterator[Array]:
    """Yield, `batch` rows at a time, `deflated` leading directions of K and then `PROBES` probes.

    K's few large directions would dominate the probes' variance, so they are summed exactly.
    """
    n, rng = other.shape[0], np.random.default_rng(0)
    top = rng.standard_normal((n, deflated))
    for _ in range(2):
        top = np.linalg.qr(other @ top)[0]
    for part in spans(deflated + PROBES, batch):
        known = top[:, part]
        signs = rng.choice([-1.0, 1.0], (n, part.stop - part.start - known.shape[1]))
        signs -= top @ (top.T @ signs)
        yield np.hstack([known, signs]).T


def estimate_trace(matrix: Array, other: Array, functions: Functions) -> SpectralSum | None:
    """Return None if the quadrature does not settle in less time than an exact answer takes."""
    n = len(matrix)
    (vectors,) = probes(other, min(DEFLATED, n), DEFLATED + PROBES)
    measures = spectral_measures(
        multiplier(matrix), vectors, functions, TOLERANCE, max(n // 16, 64), vectors @ other
    )
    return None if measures is None else SpectralSum.from_probes(measures)
