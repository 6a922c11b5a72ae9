"""Weighted kernel ridge regression by conjugate gradients, within a memory budget.

The system is that of `_linalg.ridge`: (S K S + αI) x = S y with S = diag(√weights), confined to the
vectors orthogonal to √weights if there is an intercept.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from tangentkit._base.arrays import Array, column_units
from tangentkit._base.errors import ConvergenceWarning, count, warn
from tangentkit._base.namespace import AnyArray, namespace, to_numpy
from tangentkit._base.progress import task
from tangentkit._base.samples import AnySamples
from tangentkit._base.validation import as_count
from tangentkit._base.weights import weighted_mean
from tangentkit._kernels.backend import Backend
from tangentkit._kernels.fingerprint import fingerprint
from tangentkit._kernels.kernel import Kernel
from tangentkit._kernels.operator import OperatorCosts, operator_times, require_max_bytes
from tangentkit._kernels.store import TileStore
from tangentkit._linalg.conjugate_gradients import VECTORS, Solve
from tangentkit._linalg.ridge import RidgeFit
from tangentkit._solvers.budget import max_square_side, usable_bytes
from tangentkit._solvers.exact import SINGULAR_ENTRY_BYTES, solve_exactly
from tangentkit._solvers.preconditioner import (
    Preconditioner,
    affordable_rank,
    nystrom,
    preconditioner_bytes,
)
from tangentkit._solvers.rows import Rows, drawn, drawn_groups
from tangentkit._solvers.solver import (
    Options,
    Outcome,
    Regression,
    Solution,
    Solver,
    require_folder_name,
)

# The preconditioner's part of the spare memory. It saves more than keeping tiles there would.
_PRECONDITIONER_FRACTION = 0.5
# Weights, scales and the like, one number a row each.
_ROW_VECTORS = 16
# The fit without the held-out rows may stop at a residual of this fraction of its error on them.
_HELD_OUT_SLACK = 0.05
# With a ridge below this fraction of the trace, one output's breakdown could spoil the others.
MIN_BLOCK_CG_RIDGE = 1e-9
# Up to this many rows, leaving out each one is cheap. A costly kernel is then formed twice.
MAX_LOO_ROWS, MAX_COSTLY_LOO_ROWS = 1000, 100
MAX_HELD_OUT = 3000
# A checkpoint waits this many times as long as the last one took to save, so it costs little.
_CHECKPOINT_INTERVAL = 20


@dataclass(frozen=True)
class ConjugateGradients(Solver):
    """Iterate to `tol`, keeping the tiles that fit in `max_bytes` and recomputing the rest.

    Parameters
    ----------
    max_iterations : int or None
        Stop there, with a warning if `tol` was not reached.
    store : path or None
        A folder that keeps finished tiles and the solver's state, so that an interrupted fit
        resumes.
    """

    max_iterations: int | None = None
    store: str | os.PathLike[str] | None = None

    _method = "cg"

    def __post_init__(self) -> None:
        if self.max_iterations is not None:
            as_count(self.max_iterations, "max_iterations")
        require_folder_name(self.store)

    def _solve(self, regressions: list[Regression], rows: Rows, options: Options) -> Solution:
        n, fits, residuals, iterations = len(rows), [], [], []
        few = MAX_COSTLY_LOO_ROWS if options.is_costly else MAX_LOO_ROWS
        held_out = None
        if n > min(
            few, max(max_square_side(SINGULAR_ENTRY_BYTES, options.max_bytes, options.device), 1)
        ):
            size = min(max(n // 10, 2), n - 1, MAX_HELD_OUT)
            held_out = drawn(n, size, last=True)
            if rows.groups is not None:
                held_out = drawn_groups(rows.groups, size)
        with task("Fitting", len(regressions)) as advance:
            for regression in regressions:
                assert regression.alpha is not None
                budget, X = (
                    usable_bytes(options.max_bytes, options.device),
                    regression.features(rows.X),
                )
                found = solve_iteratively(
                    *(options.backend, regression.kernel, X, rows.Y, rows.weights),
                    alpha=regression.alpha,
                    centre=options.centre,
                    dtype=options.dtype,
                    tol=options.tolerance,
                    max_bytes=budget - min((X is not rows.X) * X.nbytes, budget / 2),
                    max_iterations=self.max_iterations,
                    held_out=held_out,
                    seed=options.seed,
                )
                if (loo := found.held_out_predictions) is None:
                    loo = solve_exactly(regression, rows, options, options.trial_backend).loo
                fits.append(RidgeFit(regression.alpha, found.coefficients, found.intercept, loo))
                residuals.append(found.residual)
                iterations.append(found.iterations)
                advance(1)
        outcome = Outcome("cg", float(max(residuals)), int(max(iterations)))
        return Solution(outcome, rows.X, fits, np.arange(n) if held_out is None else held_out)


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
    X: AnySamples,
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
    require_max_bytes(max_bytes, least, "the smallest tiles and the solver's vectors")
    rank = affordable_rank(X, dtype, _PRECONDITIONER_FRACTION * (max_bytes - least))
    tile_bytes = max_bytes - vector_bytes - preconditioner_bytes(X, rank, dtype)

    store = backend.tile_store(kernel, X, None, dtype)
    checkpoint = _Checkpoint(store, (Y, weights, float(alpha), centre, held_out))
    saved = checkpoint.load()
    checkpoint.save(lambda: saved)  # A store that cannot be written to says so before the work.
    preconditioner = nystrom(
        *(partial(backend.columns, kernel, X), kernel, X, weights, alpha),
        rank=rank,
        centre=centre,
        dtype=dtype,
        max_bytes=max_bytes - vector_bytes,
        seed=seed,
    )
    block_cg = dtype == np.float64 and Y.shape[1] > 1
    block_cg = block_cg and bool(alpha > MIN_BLOCK_CG_RIDGE * (weights @ kernel.diag(X)))
    fits = [
        _System(Y, weights, alpha, centre, preconditioner, tol, max_iterations, rows, block_cg)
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
    coefficients = whole.units * to_numpy(whole.roots * whole.solve.solution)
    return IterativeSolution(
        coefficients,
        whole.mean - row_means @ coefficients,
        residual,
        whole.solve.iterations,
        None if held_out is None else Y[held_out] - fits[1].errors(held_out),
    )


class _System:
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
        block_cg: bool,
    ) -> None:
        self._alpha, self._tol, self._held_out = alpha, tol, held_out
        roots, used = np.sqrt(weights), weights.astype(np.float64)
        if held_out is not None:
            preconditioner = preconditioner.without(held_out)
            roots[held_out], used[held_out] = roots.mean(), 0
        put, proportions = preconditioner.device.put, centre * used / (used.sum() or 1.0)
        self.roots, self.proportions = put(roots[:, None]), put(proportions)
        self.mean = weighted_mean(Y, used) if proportions.any() else np.zeros(Y.shape[1])
        targets = roots[:, None] * (Y - self.mean)
        self.units = column_units(targets)
        axis = self.proportions**0.5

        def precondition(vectors: AnyArray) -> AnyArray:
            result = preconditioner(vectors)
            result -= axis[:, None] * namespace(axis).einsum("i,ij->j", axis, result)
            return result

        self.solve = Solve(
            put(targets / self.units), tol, precondition, max_iterations, held_out, block=block_cg
        )

    def receive(self, request: AnyArray, product: AnyArray) -> None:
        """Take K S times the solve's request."""
        centred = product - namespace(product).einsum("i,ij->j", self.proportions, product)
        self.solve.receive(self.roots * centred + self._alpha * request)
        if self._held_out is not None and len(self._held_out):
            spread = np.sqrt(to_numpy((self.solve.residual[self._held_out] ** 2).mean(0)))
            error = self.solve.relative(spread * np.sqrt(len(request)))
            self.solve.tol = np.maximum(_HELD_OUT_SLACK * np.minimum(error, 1), self._tol)

    def errors(self, rows: Array) -> Array:
        return self.units * to_numpy(self.solve.residual[rows] / self.roots[rows])


class _Checkpoint:
    """A solver's state, under a fingerprint of its whole system. With no store it keeps nothing."""

    def __init__(self, store: TileStore | None, system: tuple[object, ...]) -> None:
        self._store = store
        self._name = "" if store is None else fingerprint(*system)
        self._due = 0.0

    def load(self) -> dict[str, Array]:
        return (self._store and self._store.load_state(self._name)) or {}

    def save(self, state: Callable[[], dict[str, Any]], *, final: bool = False) -> None:
        start = monotonic()
        if self._store is not None and (final or start >= self._due):
            self._store.save_state(self._name, state())
            self._due = monotonic() + _CHECKPOINT_INTERVAL * (monotonic() - start)


def _iterate(operator: LinearOperator, fits: list[_System], checkpoint: _Checkpoint) -> Array:
    """Run the fits on shared products. Return K's weighted row means, for the intercept."""
    proportions = fits[0].proportions
    row_means = None if proportions.any() else np.zeros(len(proportions))

    def state() -> dict[str, Any]:
        return {
            "solutions": [to_numpy(fit.solve.solution) for fit in fits],
            "iterations": [fit.solve.iterations for fit in fits],
        }

    with task("Conjugate gradients") as advance:
        while running := [fit for fit in fits if not fit.solve.done]:
            requests = [fit.solve.request() for fit in running]
            blocks = [fit.roots * request for fit, request in zip(running, requests, strict=True)]
            vectors = namespace(proportions).hstack(
                blocks + [proportions[:, None]] * (row_means is None)
            )
            del blocks
            product, start = operator_times(operator, vectors), 0
            if row_means is None:
                row_means = to_numpy(product[:, -1]).copy()
            for fit, request in zip(running, requests, strict=True):
                fit.receive(request, product[:, start : start + request.shape[1]])
                start += request.shape[1]
            del vectors, product
            checkpoint.save(state, final=all(fit.solve.done for fit in fits))
            advance(1)
    return np.zeros(len(proportions)) if row_means is None else row_means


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
