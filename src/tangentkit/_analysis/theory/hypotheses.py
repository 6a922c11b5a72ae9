"""Checks of what the theorems assume about the rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tangentkit._analysis.problem import Model, Problem
from tangentkit._base.arrays import Array, directions, spans
from tangentkit._base.errors import InputError
from tangentkit._base.results import Result
from tangentkit._base.validation import as_positive, as_samples
from tangentkit._linalg.rounding import DOUBLE, rank_tolerance

_PROJECTIONS = 8
_ENTRIES_PER_BLOCK = 2**21


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ParallelRows(Result):
    """The rows that break Proposition 1's hypothesis. It is true if there are any.

    Attributes
    ----------
    pairs : ndarray of shape (p, 2)
        Each row that is a multiple of an earlier one, as (the earliest such row, this row).
    antiparallel : ndarray of bool, shape (p,)
        Whether the multiple is negative.
    zero_rows : ndarray
        Rows of zeros, which are multiples of every row. They are left out of `pairs`.
    """

    pairs: Array
    antiparallel: Array
    zero_rows: Array

    def __bool__(self) -> bool:
        return bool(len(self.pairs) or len(self.zero_rows))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Definiteness(Result):
    """Whether E*, the kernel matrix of the training rows and one test row, is positive definite.

    Attributes
    ----------
    positive_definite : ndarray of bool
        One for each test row. None is true if the training rows' own matrix is singular.
    margin : ndarray
        1 − H(x, X) H⁺ H(X, x) / H(x, x): the share of the test row's gradient that those of the
        training rows do not span. It is 0 where that is only rounding.
    """

    positive_definite: Array
    margin: Array


def parallel_rows(X: ArrayLike, *, tolerance: float = 1e-6) -> ParallelRows:
    """Find the rows that are multiples of one another, without comparing every pair.

    If there are none, λ₀ > 0 for `TwoLayer` (Proposition 1).

    Parameters
    ----------
    tolerance : float
        The largest angle, in radians, that counts as none. The default allows for float32 rounding.
    """
    samples = as_samples(X, "X")
    angle = as_positive(tolerance, "tolerance")
    if angle > 1:
        raise InputError(f"tolerance is an angle in radians of at most 1, but is {tolerance}.")
    reach = 2 * np.sin(angle / 2) + 8 * DOUBLE
    nonzero = samples.any(axis=tuple(range(1, samples.ndim)))
    found = [np.empty((0, 3), dtype=int)]
    for group in _candidate_groups(samples, np.flatnonzero(nonzero), reach):
        found += _matches(samples, group, reach)
    table = np.concatenate(found)
    table = table[np.lexsort((table[:, 1], table[:, 0]))]
    return ParallelRows(
        pairs=table[:, :2], antiparallel=table[:, 2] > 0, zero_rows=np.flatnonzero(~nonzero)
    )


def definiteness(model: Model, X: ArrayLike, X_test: ArrayLike) -> Definiteness:
    """Check Theorem 3.3's hypothesis that E* is positive definite, for each row of `X_test`.

    One factorisation serves every test row. `model` and `X` are as for `analyze`.
    """
    problem = Problem(model, X)
    tests = problem.test_samples(X_test)
    inverse, diagonal = problem.gram.inverse, problem.gram.diagonal
    own = problem.kernel.diag(tests)
    margin = np.zeros(len(tests))
    for rows in spans(len(tests), max(_ENTRIES_PER_BLOCK // problem.n, 256)):
        cross = problem.kernel(problem.X, tests[rows])
        weights = inverse.solve(cross)
        left_over = own[rows] - np.einsum("ij,ij->j", cross, weights)
        # Large weights magnify the rounding in the kernel's entries.
        rounding = rank_tolerance(problem.n) * (own[rows] + diagonal @ weights**2)
        np.divide(left_over, own[rows], out=margin[rows], where=left_over > rounding)
    return Definiteness(positive_definite=(margin > 0) & (not inverse.singular), margin=margin)


def _direction_blocks(samples: Array, rows: Array) -> Iterator[Array]:
    for block in spans(len(rows), max(_ENTRIES_PER_BLOCK // samples[0].size, 1)):
        yield directions(samples[rows[block]]).reshape(-1, samples[0].size)


def _candidate_groups(samples: Array, rows: Array, reach: float) -> list[Array]:
    """Group the rows that no random projection sets apart. Parallel rows share a group."""
    if len(rows) < 2:
        return []
    axes = directions(np.random.default_rng(0).standard_normal((_PROJECTIONS, samples[0].size)))
    keys = np.concatenate([np.abs(block @ axes.T) for block in _direction_blocks(samples, rows)])
    groups = np.zeros(len(rows), dtype=int)
    for key in keys.T:
        order = np.lexsort((key, groups))
        apart = (np.diff(key[order]) > 2 * reach) | (np.diff(groups[order]) > 0)
        groups[order] = np.concatenate([[0], np.cumsum(apart)])
    shared = np.bincount(groups)[groups] > 1
    order = np.argsort(groups[shared], kind="stable")
    return np.split(rows[shared][order], np.flatnonzero(np.diff(groups[shared][order])) + 1)


def _matches(samples: Array, rows: Array, reach: float) -> Iterator[Array]:
    """Yield tables of (earliest row, row, is antiparallel) from one group of ascending rows."""
    while len(rows) > 1:
        leader, rows = rows[0], rows[1:]
        axis = directions(samples[leader][None]).ravel()
        distances = np.concatenate(
            [
                np.stack([np.linalg.norm(block - sign * axis, axis=1) for sign in (1, -1)], axis=1)
                for block in _direction_blocks(samples, rows)
            ]
        )
        close = distances.min(axis=1) <= reach
        yield np.column_stack([np.full(len(rows), leader), rows, distances.argmin(axis=1)])[close]
        rows = rows[~close]
