"""tr(f(H) K) from random probes, with its standard error."""

from collections.abc import Iterator
from dataclasses import dataclass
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
class TraceEstimate:
    """A part that is known exactly, and independent estimates of the rest."""

    known: Measure
    draws: tuple[Measure, ...] = ()

    @classmethod
    def from_probes(cls, measures: list[Measure]) -> "TraceEstimate":
        """Take one measure for each of the rows that `probes` yields."""
        return cls(combined(measures[:-PROBES]), tuple(measures[-PROBES:]))

    def mean(self) -> Measure:
        return combined([self.known, *(draw.scaled(1 / len(self.draws)) for draw in self.draws)])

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


def estimate_trace(matrix: Array, other: Array, functions: Functions) -> TraceEstimate | None:
    """Return None if the quadrature does not settle in less time than an exact answer takes."""
    n = len(matrix)
    (vectors,) = probes(other, min(DEFLATED, n), DEFLATED + PROBES)
    measures = spectral_measures(
        multiplier(matrix), vectors, functions, TOLERANCE, max(n // 16, 64), vectors @ other
    )
    return None if measures is None else TraceEstimate.from_probes(measures)
