"""A Nyström preconditioner for S K S + αI, where S = diag(√weights).

A few columns of K give a factor F with K ≈ F Fᵀ, which holds K's large eigenvalues. What it leaves
of the diagonal goes with α into D, and Woodbury's identity inverts S F Fᵀ S + D. Its errors cost
iterations, never accuracy.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tangentkit._base.arrays import Array, spans
from tangentkit._base.blas import serial_blas
from tangentkit._base.namespace import AnyArray, in_float64, like, namespace, units_of
from tangentkit._base.samples import AnySamples
from tangentkit._base.threads import parallel_map
from tangentkit._device.choice import device_of
from tangentkit._kernels.kernel import Kernel
from tangentkit._linalg.factorisations import (
    column_major,
    lu_solver,
    pivoted_cholesky,
    solve_triangular,
    squared_norms,
)

# A rank of this many times √n balances the set-up against the iterations that it saves.
_RANK_PER_ROOT, MAX_RANK = 10, 4000
# The chosen rows have nothing left of their diagonal, but do best with this fraction of the mean.
MIN_REMAINDER = 1 / 3
# Woodbury's identity cancels digits, so D is held above this fraction of the trace.
_FLOORS = {4: 5e-7, 8: 1e-11}
_FLOAT32, MIN_FLOAT32_RANK = np.dtype(np.float32), 500
# Rank × rank float64 arrays held at once; a block of rows is never taller than the rank.
_SQUARES = 4
# Applying the factor is split into this many jobs, unless they would have fewer entries than this.
_JOBS, _JOB_ENTRIES = 16, 2**20


def preconditioner_bytes(X: AnySamples, rank: int, dtype: np.dtype[Any]) -> int:
    return rank * (len(X) * dtype.itemsize + _SQUARES * 8 * rank + X[:1].nbytes)


def affordable_rank(X: AnySamples, dtype: np.dtype[Any], max_bytes: float) -> int:
    rank = min(len(X), _RANK_PER_ROOT * math.isqrt(len(X)), MAX_RANK)
    while rank and preconditioner_bytes(X, rank, dtype) > max_bytes:
        rank = rank * 15 // 16
    return rank


class Preconditioner:
    """Call it on (n, k) vectors for roughly (S K S + αI)⁻¹ times them. See `nystrom`."""

    def __init__(self, factor: AnyArray, scales: AnyArray, gram: AnyArray) -> None:
        """`scales` is D^(−½), `factor` is D^(−½) S F, and `gram` is that of its columns."""
        self.device = device_of(factor)
        self._factor, self._scales, self._gram = factor, scales[:, None], gram
        core, places = self.device.put(gram, np.float64, copy=True).T, np.arange(len(gram))
        core[places, places] += 1
        self._solve_core = lu_solver(core) if len(core) else None
        height = max(len(factor) // _JOBS + 1, _JOB_ENTRIES // max(len(gram), 1))
        self._blocks = spans(len(factor), height if self.device.is_host else len(factor))

    def without(self, rows: Array) -> "Preconditioner":
        """Return the preconditioner of the other rows alone. It zeroes these, and shares memory."""
        gram, scales = 1 * self._gram, 1 * self._scales[:, 0]
        for part in spans(len(rows), max(len(gram) // 4, 1)):
            block = self._factor[rows[part]]
            gram -= block.T @ block
        scales[rows] = 0
        return Preconditioner(self._factor, scales, gram)

    def __call__(self, vectors: AnyArray) -> AnyArray:
        scaled = self._scales * vectors
        if self._solve_core is None:
            return self._scales * scaled
        units, factor = units_of(scaled), self._factor
        narrow = like(scaled / units, factor)

        def subtract(rows: slice) -> None:
            scaled[rows] -= units * (factor[rows] @ along)

        with serial_blas():
            parts = parallel_map(lambda rows: narrow[rows].T @ factor[rows], self._blocks)
            along = like(
                self._solve_core(in_float64(namespace(factor).stack(parts)).sum(0).T), factor
            )
            parallel_map(subtract, self._blocks)
        scaled *= self._scales
        return scaled


def nystrom(
    columns: Callable[[Array, np.dtype[Any], float], AnyArray],
    kernel: Kernel,
    X: AnySamples,
    weights: Array,
    alpha: float,
    *,
    rank: int,
    centre: bool,
    dtype: np.dtype[Any],
    max_bytes: float,
    seed: int = 0,
) -> Preconditioner:
    """Build a preconditioner within `max_bytes`. With `centre` it is for the centred kernel.

    `columns(numbers, dtype, max_bytes)` returns some columns of K.
    """
    diagonal, device = kernel.diag(X), kernel._device
    masses = weights * diagonal
    chosen = _draw(masses, rank, seed)
    # Float32 is twice as quick, and as good unless it loses columns or has to raise D.
    sizes = np.concatenate([masses[masses > 0], diagonal[diagonal > 0]])
    may_narrow = len(chosen) >= MIN_FLOAT32_RANK and np.abs(np.log10(sizes)).max() < 15
    for trial in dict.fromkeys([_FLOAT32, dtype] if may_narrow else [dtype]):
        factor = device.empty((len(X), 0), trial)
        if len(chosen):
            room = max_bytes - len(X) * len(chosen) * trial.itemsize
            factor = _whiten(columns(chosen, trial, room), chosen, diagonal)
        explained = squared_norms(factor, np.float64)
        left = np.maximum(diagonal - explained, 0)
        least = MIN_REMAINDER * left.sum() / (diagonal.sum() or 1.0) * diagonal
        shift = alpha + weights * np.maximum(left, least)
        if centre:
            factor -= like(weights / weights.sum(), factor) @ factor
        trace = weights @ squared_norms(factor, np.float64)
        # Where centring leaves only rounding, the kernel's own size sets the scale.
        floor = _FLOORS[trial.itemsize] * max(trace, masses.max())
        if factor.shape[1] == len(chosen) and shift.min() >= floor:
            break
    scales = 1 / np.sqrt(np.maximum(shift, floor or 1.0))
    factor *= like(scales * np.sqrt(weights), factor)[:, None]
    gram = device.zeros((factor.shape[1],) * 2)
    for rows in spans(len(X), max(rank, 1024)):
        gram += factor[rows].T @ factor[rows]
    return Preconditioner(factor, device.put(scales), like(gram, factor))


def _draw(masses: Array, count: int, seed: int) -> Array:
    """Draw distinct rows with chances in proportion to their masses."""
    candidates = np.flatnonzero(masses > 0)
    keys = np.random.default_rng(seed).gumbel(size=len(candidates)) + np.log(masses[candidates])
    return np.sort(candidates[np.argsort(-keys)[:count]])


def _whiten(columns: AnyArray, chosen: Array, diagonal: Array) -> AnyArray:
    """Turn the chosen columns of K into F in place, dropping those that add only rounding."""
    xp, sizes = namespace(columns), device_of(columns).put(np.sqrt(diagonal[chosen]))
    block = columns[chosen] / sizes
    block /= sizes[:, None]
    block, order = pivoted_cholesky(block, len(chosen) * xp.finfo(columns.dtype).eps)
    order = order[: (rank := block.shape[1])]
    triangle = column_major(like(xp.tril(block[:rank]) * sizes[order, None], columns))
    del block
    for rows in spans(len(columns), max(len(chosen), 256)):
        part = xp.take(columns[rows], like(order, columns, xp.int64), axis=1)
        columns[rows, :rank] = solve_triangular(triangle, part.T).T
    return columns[:, :rank]
