"""Functions of a matrix, applied to a few vectors without an eigendecomposition.

Lanczos from v gives Gauss quadrature for vᵀ f(H) v. Its nodes approach the bottom of the spectrum
from above, so it can look settled while slow directions are still unseen. Each result is therefore
checked against the Gauss–Radau rule, which puts a node at zero and errs the other way.

A trace, tr(f(H) K), is the same quadrature from random probes.
"""

from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse.linalg import LinearOperator

from tangentkit._base.arrays import Array, column_norms, spans
from tangentkit._base.namespace import AnyArray, times
from tangentkit._linalg.lanczos import Lanczos, Multiply, multiplier
from tangentkit._linalg.rounding import DOUBLE

# Maps (p,) eigenvalues to the (s, p) values of s dimensionless functions.
Functions: TypeAlias = Callable[[Array], Array]

_FIRST_CHECK = 24
MAX_STEPS = 1000
# Below this fraction of a vector's squared norm, a value need not keep its relative accuracy.
_NEGLIGIBLE = 1e-15

DEFLATED = 16
PROBES = 32
# Well below the probes' own error.
TRACE_TOLERANCE = 1e-4
# An error allows for this many standard errors. About one estimate in 2,500 falls outside.
STANDARD_ERRORS = 4


@dataclass(frozen=True)
class Measure:
    """How much of something lies at each eigenvalue: it integrates f to Σ weights · f(nodes)."""

    nodes: Array
    weights: Array

    def integrate(self, functions: Functions) -> Array:
        present = self.weights != 0  # An overflowing f must not meet a zero weight.
        with np.errstate(over="ignore", invalid="ignore"):
            totals = functions(self.nodes[present]) @ self.weights[present]
        return np.where(np.isnan(totals), np.inf, totals)

    def scaled(self, factor: float) -> "Measure":
        return Measure(self.nodes, factor * self.weights)


def combined(measures: list[Measure]) -> Measure:
    return Measure(
        np.concatenate([measure.nodes for measure in measures]),
        np.concatenate([measure.weights for measure in measures]),
    )


def without_rounding(eigenvalues: Array, n: int) -> Array:
    """Set to zero the eigenvalues of an n × n Gram matrix that are no more than its rounding."""
    noise = max(np.sqrt(n), 4) * DOUBLE * eigenvalues.max()
    return np.where(eigenvalues > noise, eigenvalues, 0.0)


@dataclass(frozen=True)
class Bracket:
    """The two rules for each starting vector, and whether they came to agree."""

    gauss: list[Measure]
    radau: list[Measure]
    settled: bool

    def gaps(self) -> list[Measure]:
        pairs = zip(self.gauss, self.radau, strict=True)
        return [combined([radau, gauss.scaled(-1)]) for gauss, radau in pairs]


def bracket(process: Lanczos, functions: Functions, tolerance: float, max_steps: int) -> Bracket:
    """Extend `process` until both rules agree on `functions`, to the relative `tolerance`."""

    def measures(rule: Callable[[int], tuple[Array, Array]]) -> list[Measure]:
        return [
            Measure(without_rounding(nodes, process.n), process.weights(row, eigenvectors))
            for row, (nodes, eigenvectors) in enumerate(map(rule, range(process.rows)))
        ]

    while True:
        steps = max(_FIRST_CHECK - process.size, process.size // 6)
        process.extend(min(steps, max_steps - process.size))
        gauss = measures(process.ritz)
        if process.exhausted:
            return Bracket(gauss, gauss, settled=True)
        radau, total = measures(process.radau), combined(gauss)
        values, others = total.integrate(functions), combined(radau).integrate(functions)
        floor = max(_NEGLIGIBLE, tolerance**2) * np.abs(total.weights).sum()
        settled = np.allclose(others, values, rtol=tolerance, atol=floor)
        if settled or process.size >= max_steps:
            return Bracket(gauss, radau, settled)


def spectral_measures(
    multiply: Multiply,
    vectors: Array,
    functions: Functions,
    tolerance: float,
    max_steps: int,
    partners: Array | None = None,
) -> list[Measure] | None:
    """Return for each row v a measure that gives vᵀ f(H) v, or wᵀ f(H) v for its partner w.

    Return None if `max_steps` do not settle `functions` to the relative `tolerance`.
    """
    process = Lanczos(multiply, vectors, partners)
    rules = bracket(process, functions, tolerance, min(max_steps, MAX_STEPS))
    return rules.gauss if rules.settled else None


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


def estimate_trace(matrix: AnyArray, other: AnyArray, functions: Functions) -> SpectralSum | None:
    """Return None if the quadrature does not settle in less time than an exact answer takes."""
    n = len(matrix)
    K = LinearOperator((n, n), None, matmat=partial(times, other), dtype=float)
    (vectors,) = probes(K, min(DEFLATED, n), DEFLATED + PROBES)
    measures = spectral_measures(
        multiplier(matrix), vectors, functions, TRACE_TOLERANCE, max(n // 16, 64), (K @ vectors.T).T
    )
    return None if measures is None else SpectralSum.from_probes(measures)
