"""Weighted kernel ridge regression by conjugate gradients, within a memory budget.

The system is that of `ridge_path`: (S K S + αI) x = S y with S = diag(√weights), confined to the
vectors orthogonal to √weights if there is an intercept.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from tangentkit._base.arrays import Array, column_units
from tangentkit._base.errors import ConvergenceWarning, count, warn
from tangentkit._base.progress import task
from tangentkit._kernels.kernel import Kernel
from tangentkit._kernels.operator import OperatorCosts, require_budget
from tangentkit._linalg.conjugate_gradients import VECTORS, Solve
from tangentkit._solvers.backend import Backend, Checkpoint
from tangentkit._solvers.preconditioner import (
    Preconditioner,
    affordable_rank,
    nystrom,
    preconditioner_bytes,
)

# Of the memory that is free to assign. Even where tiles are short of room, it pays its way.
_PRECONDITIONER_SHARE = 0.5
# Weights, scales and the like, one number a row each.
_ROW_VECTORS = 16
# The fit without the held-out rows may stop once its residual is this share of its error on them.
_HELD_OUT_SLACK = 0.05
# With a ridge below this share of the trace, one output's breakdown could spoil the others.
_LEAST_POOLED_RIDGE = 1e-9


@dataclass(frozen=True)
class IterativeSolution:
    """The predictor K(x, X) @ coefficients + intercept, and its worst true relative residual."""

    coefficients: Array
    intercept: Array
    residual: float
    iterations: int
    held_out_predictions: Array | None


def solve_iteratively(
    backend: Backend,
    kernel: Kernel,
    X: Array,
    Y: Array,
    weights: Array,
    alpha: float,
    *,
    centre: bool,
    dtype: np.dtype[Any],
    tol: float,
    max_bytes: float,
    max_iterations: int | None = None,
    held_out: Array | None = None,
    seed: int = 0,
) -> IterativeSolution:
    """Fit every row. The rows numbered in `held_out` are also predicted by a fit without them."""
    dtype, X = np.dtype(dtype), kernel._samples(X, "X")
    columns = Y.shape[1] * (1 if held_out is None else 2) + centre
    vector_bytes = 8 * len(X) * (VECTORS * columns + _ROW_VECTORS)
    least = vector_bytes + OperatorCosts(kernel, X, len(X), dtype, columns).least_bytes
    require_budget(max_bytes, least, "the smallest tiles and the solver's vectors")
    rank = affordable_rank(X, dtype, _PRECONDITIONER_SHARE * (max_bytes - least))
    tile_bytes = max_bytes - vector_bytes - preconditioner_bytes(X, rank, dtype)

    checkpoint = backend.checkpoint(kernel, X, dtype, Y, weights, float(alpha), centre, held_out)
    saved = checkpoint.load()
    checkpoint.save(saved)  # A store that cannot be written to should say so before the work.
    preconditioner = nystrom(
        *(backend, kernel, X, weights, alpha),
        rank=rank,
        centre=centre,
        dtype=dtype,
        max_bytes=max_bytes - vector_bytes,
        seed=seed,
    )
    pooled = dtype == np.float64 and Y.shape[1] > 1
    pooled = pooled and bool(alpha > _LEAST_POOLED_RIDGE * (weights @ kernel.diag(X)))
    fits = [
        _Fit(Y, weights, alpha, centre, preconditioner, tol, max_iterations, rows, pooled)
        for rows in ([None] if held_out is None else [None, np.unique(held_out)])
    ]
    for fit, solution, steps in zip(
        fits, saved.get("solutions", ()), saved.get("iterations", ()), strict=False
    ):
        if steps:
            fit.solve.resume(solution, int(steps))
    with backend.operator(kernel, X, dtype, tile_bytes, columns) as operator:
        row_means = _iterate(operator, fits, checkpoint)

    whole = fits[0]
    residual = float(whole.solve.relative_residuals.max())
    if residual > tol:
        _warn_of_stopping(whole.solve, residual, tol, dtype)
    coefficients = whole.units * whole.roots * whole.solve.solution
    return IterativeSolution(
        coefficients,
        whole.mean - row_means @ coefficients,
        residual,
        whole.solve.iterations,
        None if held_out is None else Y[held_out] - fits[1].errors(held_out),
    )


class _Fit:
    """One system. Held-out rows take no part in it, so their residuals are its errors on them."""

    def __init__(
        self,
        Y: Array,
        weights: Array,
        alpha: float,
        centre: bool,
        preconditioner: Preconditioner,
        tol: float,
        max_iterations: int | None,
        held_out: Array | None,
        pooled: bool,
    ) -> None:
        self._alpha, self._tol, self._held_out = alpha, tol, held_out
        roots, used = np.sqrt(weights), weights.astype(np.float64)
        if held_out is not None:
            preconditioner = preconditioner.without(held_out)
            roots[held_out], used[held_out] = roots.mean(), 0
        self.roots = roots[:, None]
        self.shares = centre * used / (used.sum() or 1.0)
        # Averaging differences keeps a constant target exact.
        first = Y[np.argmax(used)] * self.shares.any()
        self.mean = first + self.shares @ (Y - first)
        targets = self.roots * (Y - self.mean)
        self.units = column_units(targets)
        axis = np.sqrt(self.shares)

        def precondition(vectors: Array) -> Array:
            result = preconditioner(vectors)
            result -= np.outer(axis, np.einsum("i,ij->j", axis, result))
            return result

        self.solve = Solve(
            targets / self.units, tol, precondition, max_iterations, held_out, pooled=pooled
        )

    def receive(self, request: Array, product: Array) -> None:
        """Take K S times the solve's request."""
        centred = product - np.einsum("i,ij->j", self.shares, product)
        self.solve.receive(self.roots * centred + self._alpha * request)
        if self._held_out is not None and len(self._held_out):
            spread = np.sqrt(np.square(self.solve.residual[self._held_out]).mean(axis=0))
            error = self.solve.relative(spread * np.sqrt(len(request)))
            self.solve.tol = np.maximum(_HELD_OUT_SLACK * np.minimum(error, 1), self._tol)

    def errors(self, rows: Array) -> Array:
        return np.asarray(self.units * self.solve.residual[rows] / self.roots[rows])


def _iterate(operator: LinearOperator, fits: list[_Fit], checkpoint: Checkpoint) -> Array:
    """Run the fits on shared products. Return K's weighted row means, for the intercept."""
    shares = fits[0].shares
    row_means = None if shares.any() else np.zeros(len(shares))
    with task("Conjugate gradients") as advance:
        while running := [fit for fit in fits if not fit.solve.done]:
            requests = [fit.solve.request() for fit in running]
            blocks = [fit.roots * request for fit, request in zip(running, requests, strict=True)]
            vectors = np.hstack(blocks + [shares[:, None]] * (row_means is None))
            del blocks
            product, start = operator @ vectors, 0
            if row_means is None:
                row_means = product[:, -1].copy()
            for fit, request in zip(running, requests, strict=True):
                fit.receive(request, product[:, start : start + request.shape[1]])
                start += request.shape[1]
            del vectors, product
            state = {
                "solutions": [fit.solve.solution for fit in fits],
                "iterations": [fit.solve.iterations for fit in fits],
            }
            checkpoint.save(state, final=all(fit.solve.done for fit in fits))
            advance(1)
    return np.zeros(len(shares)) if row_means is None else row_means


def _warn_of_stopping(solve: Solve, residual: float, tol: float, dtype: np.dtype[Any]) -> None:
    if solve.exhausted:
        advice = "Raise max_iterations in ConjugateGradients, or alpha or max_bytes to need fewer."
    else:
        wider = ', or use dtype="float64"' if dtype == np.float32 else ""
        advice = (
            f"It had stopped improving: the system is singular, or too close to it for {dtype}. "
            f"Raise alpha or tol{wider}."
        )
    warn(
        f"Conjugate gradients stopped after {count(solve.iterations, 'iteration')} with a "
        f"relative residual of {residual:.2g}, short of tol={tol:g}. {advice}",
        ConvergenceWarning,
    )
