"""Fitting members on a few centres, while the rows stream past."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tangentkit._base.arrays import Array, spans
from tangentkit._base.progress import estimated_task
from tangentkit._estimators.core.blend import Candidate
from tangentkit._estimators.core.budget import require_budget, usable_bytes
from tangentkit._estimators.core.candidates import propose, rows_for_proposing
from tangentkit._estimators.core.choosing import choose, least_error, ridges
from tangentkit._estimators.core.magnitudes import checked
from tangentkit._estimators.core.request import Request
from tangentkit._estimators.core.rows import Rows, average_copies, drawn, row_hashes
from tangentkit._estimators.core.solving import Outcome, Solved
from tangentkit._estimators.core.stream import Stream
from tangentkit._linalg.ridge_path import Solution
from tangentkit._solvers.nystrom import NYSTROM_ENTRY_BYTES, NystromRidge

_MOST_SCORED_ROWS = 5000
_FEWEST_BLOCK_ROWS, _MOST_BLOCK_ROWS = 64, 4096


@dataclass(frozen=True)
class Survey:
    """The stream's distinct rows, which stay where they are. They are in their hashes' order."""

    stream: Stream
    first: Array
    places: Array
    means: Array
    totals: Array

    @classmethod
    def of(cls, stream: Stream, Y: Array, weights: Array, max_bytes: float | None) -> Survey:
        hashes = np.concatenate([row_hashes(block) for _, block in stream.blocks(max_bytes)])
        _, first, places = np.unique(hashes, return_index=True, return_inverse=True)
        return cls(stream, first, places, *average_copies(Y, weights, first, places))

    def __len__(self) -> int:
        return len(self.first)

    def load(self, numbers: Array) -> Rows:
        return Rows(
            self.stream.take(self.first[numbers]), self.means[numbers], self.totals[numbers]
        )


def solve_on_centres(
    survey: Survey, Y: Array, weights: Array, n_centres: int, request: Request
) -> Solved:
    """Fit all the rows. A sample of them is scored, each left out with its copies."""
    row_bytes, n = survey.stream.row_bytes, len(survey)
    # The centres as given, as features and prepared; and a block of the kernel with its scores.
    fixed_bytes = n_centres * (NYSTROM_ENTRY_BYTES * n_centres + 4 * row_bytes)
    block_row_bytes = 32 * n_centres + 6 * row_bytes
    needed = fixed_bytes + _FEWEST_BLOCK_ROWS * block_row_bytes
    fewer = "use fewer centres, as in tk.Nystrom(centres=500)"
    require_budget(needed, f"A fit on {n_centres:,} centres", request.max_bytes, fewer)
    room = (usable_bytes(request.max_bytes) - fixed_bytes) // block_row_bytes
    block_rows = int(np.clip(room, _FEWEST_BLOCK_ROWS, _MOST_BLOCK_ROWS))

    # Drawn without replacement, with chances in proportion to the weights.
    waits = np.random.default_rng(request.seed).exponential(size=n) / survey.totals
    centres = survey.load(np.sort(np.argpartition(waits, n_centres)[:n_centres]))
    checked(centres, request)
    scored = drawn(n, _MOST_SCORED_ROWS, last=True)
    targets = Rows(np.empty((len(scored), 0)), survey.means[scored], survey.totals[scored])
    # Averaging differences keeps a constant target exact.
    mean = Y[0] + weights @ (Y - Y[0]) / weights.sum() if request.centre else None

    def solve(candidate: Candidate) -> tuple[float, Solution]:
        kernel, known = candidate.function, candidate.features(centres.X)
        ridge = NystromRidge(kernel, known, Y.shape[1], mean)
        with estimated_task("Fitting on the centres", len(Y)) as advance:
            for rows, block in survey.stream.blocks(request.max_bytes, block_rows):
                ridge.add(candidate.features(block), Y[rows], weights[rows])
                advance(len(block))
        path, alphas = ridge.path(), np.array([request.alpha])
        if request.alpha is None:
            alphas = ridges(centres.weights * kernel.diag(known))
        parts = []
        for span in spans(len(scored), block_rows):
            some = survey.load(scored[span])
            block = ridge.block(candidate.features(some.X))
            parts.append(path.loo(block, some.Y, some.weights, alphas))
        loo = np.concatenate(parts, axis=1)
        best = least_error(loo, targets, request)[0]
        coefficients = np.zeros((n_centres, Y.shape[1]))
        coefficients[ridge.used], intercept = path.solve(alphas[best])
        return float(alphas[best]), Solution(coefficients, intercept, loo[best].copy())

    candidates = _candidates(survey, request)
    alphas, solutions = zip(*map(solve, candidates), strict=True)
    chosen = list(zip(candidates, alphas, strict=True))
    return Solved(Outcome("nystrom"), centres.X, chosen, list(solutions), targets, scored)


def _candidates(survey: Survey, request: Request) -> list[Candidate]:
    if request.model is not None:
        return [Candidate(request.model, request.kernel, None)]
    sample = survey.load(drawn(len(survey), rows_for_proposing(survey.stream.row_bytes, request)))
    return [candidate for candidate, _ in choose(propose(sample, request), sample, request)]
