"""A Nyström preconditioner for S K S + αI, where S = diag(√weights).

A few columns of K give a factor F with K ≈ F Fᵀ, which holds K's large eigenvalues. What it leaves
of the diagonal goes with α into D, and Woodbury's identity inverts S F Fᵀ S + D. Its errors cost
iterations, never accuracy.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import get_blas_funcs, lapack, lu_factor, lu_solve

from tangentkit._base.arrays import Array, column_units, spans
from tangentkit._base.blas import serial_blas
from tangentkit._base.samples import AnySamples
from tangentkit._base.threads import parallel_map
from tangentkit._kernels.kernel import Kernel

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

    def __init__(self, factor: Array, scales: Array, gram: Array) -> None:
        """`scales` is D^(−½), `factor` is D^(−½) S F, and `gram` is that of its columns."""
        self._factor, self._scales, self._gram = factor, scales[:, None], gram
        core = gram.astype(np.float64, order="F")
        np.fill_diagonal(core, core.diagonal() + 1)
        self._core = lu_factor(core, overwrite_a=True, check_finite=False) if len(core) else None
        height = max(len(factor) // _JOBS + 1, _JOB_ENTRIES // max(len(gram), 1))
        self._blocks = spans(len(factor), height)

    def without(self, rows: Array) -> "Preconditioner":
        """Return the preconditioner of the other rows alone. It zeroes these, and shares memory."""
        gram, scales = self._gram.copy(), self._scales[:, 0].copy()
        for part in spans(len(rows), max(len(gram) // 4, 1)):
            block = self._factor[rows[part]]
            gram -= block.T @ block
        scales[rows] = 0
        return Preconditioner(self._factor, scales, gram)

    def __call__(self, vectors: Array) -> Array:
        scaled = self._scales * vectors
        if self._core is None:
            return self._scales * scaled
        units, factor = column_units(scaled), self._factor
        narrow = (scaled / units).astype(factor.dtype, copy=False)

        def subtract(rows: slice) -> None:
            scaled[rows] -= units * (factor[rows] @ along)

        with serial_blas():
            parts = parallel_map(lambda rows: narrow[rows].T @ factor[rows], self._blocks)
            total = np.sum(parts, axis=0, dtype=np.float64).T
            along = lu_solve(self._core, total, check_finite=False).astype(factor.dtype)
            parallel_map(subtract, self._blocks)
        scaled *= self._scales
        return scaled


def nystrom(
    columns: Callable[[Array, np.dtype[Any], float], Array],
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
    diagonal = kernel.diag(X)
    masses = weights * diagonal
    chosen = _draw(masses, rank, seed)
    # Float32 is twice as quick, and as good unless it loses columns or has to raise D.
    sizes = np.concatenate([masses[masses > 0], diagonal[diagonal > 0]])
    may_narrow = len(chosen) >= MIN_FLOAT32_RANK and np.abs(np.log10(sizes)).max() < 15
    for trial in dict.fromkeys([_FLOAT32, dtype] if may_narrow else [dtype]):
        factor = np.empty((len(X), 0), trial)
        if len(chosen):
            room = max_bytes - len(X) * len(chosen) * trial.itemsize
            factor = _whiten(columns(chosen, trial, room), chosen, diagonal)
        explained = np.einsum("ij,ij->i", factor, factor, dtype=np.float64)
        left = np.maximum(diagonal - explained, 0)
        least = MIN_REMAINDER * left.sum() / (diagonal.sum() or 1.0) * diagonal
        shift = alpha + weights * np.maximum(left, least)
        if centre:
            factor -= (weights / weights.sum()).astype(trial) @ factor
        trace = weights @ np.einsum("ij,ij->i", factor, factor, dtype=np.float64)
        # Where centring leaves only rounding, the kernel's own size sets the scale.
        floor = _FLOORS[trial.itemsize] * max(trace, masses.max())
        if factor.shape[1] == len(chosen) and shift.min() >= floor:
            break
    dtype, scales = factor.dtype, 1 / np.sqrt(np.maximum(shift, floor or 1.0))
    factor *= (scales * np.sqrt(weights)).astype(dtype)[:, None]
    gram = np.zeros((factor.shape[1],) * 2)
    for rows in spans(len(X), max(rank, 1024)):
        gram += factor[rows].T @ factor[rows]
    return Preconditioner(factor, scales, gram.astype(dtype, copy=False))


def _draw(masses: Array, count: int, seed: int) -> Array:
    """Draw distinct rows with chances in proportion to their masses."""
    candidates = np.flatnonzero(masses > 0)
    keys = np.random.default_rng(seed).gumbel(size=len(candidates)) + np.log(masses[candidates])
    return np.sort(candidates[np.argsort(-keys)[:count]])


def _whiten(columns: Array, chosen: Array, diagonal: Array) -> Array:
    """Turn the chosen columns of K into F in place, dropping those that add only rounding."""
    sizes = np.sqrt(diagonal[chosen])
    block = columns[chosen] / sizes
    block /= sizes[:, None]
    tolerance = len(chosen) * np.finfo(columns.dtype).eps
    block, pivots, rank, _ = lapack.dpstrf(block.T, tol=tolerance, lower=True, overwrite_a=True)
    order = pivots[:rank] - 1
    triangle = (np.tril(block[:rank, :rank]) * sizes[order, None]).astype(columns.dtype, order="F")
    del block
    trsm = get_blas_funcs("trsm", (columns,))
    for rows in spans(len(columns), max(len(chosen), 256)):
        part = columns[rows].take(order, axis=1).T
        columns[rows, :rank] = trsm(1.0, triangle, part, lower=True, overwrite_b=True).T
    return columns[:, :rank]
