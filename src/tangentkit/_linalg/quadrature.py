"""Functions of a matrix, applied to a few vectors without an eigendecomposition.

Lanczos from v gives Gauss quadrature for vᵀ f(H) v. Its nodes approach the bottom of the spectrum
from above, so it can look settled while slow directions are still unseen. Each result is therefore
checked against the Gauss–Radau rule, which puts a node at zero and errs the other way.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._linalg.lanczos import Lanczos, Multiply
from tangentkit._linalg.rounding import DOUBLE

# Maps (p,) eigenvalues to the (s, p) values of s dimensionless functions.
Functions: TypeAlias = Callable[[Array], Array]

_FIRST_CHECK = 24
MAX_STEPS = 1000
# Below this fraction of a vector's squared norm, a value need not keep its relative accuracy.
_NEGLIGIBLE = 1e-15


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
