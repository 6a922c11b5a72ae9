"""Choosing a kernel's ridge by leave-one-out."""

from dataclasses import replace

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._linalg.factorisations import diagonal
from tangentkit._linalg.ridge import RidgeSystem
from tangentkit._solvers.exact import solve_exactly
from tangentkit._solvers.rows import Rows
from tangentkit._solvers.solver import Options, Regression

# Ridges over the kernel's mean diagonal. The largest comes first, and so wins a tie.
RELATIVE_ALPHAS = np.logspace(2, -7, 19)


def best_ridge(regression: Regression, rows: Rows, options: Options) -> tuple[float, Array]:
    """Return the given ridge or else the best, and the scaled leave-one-out errors under it."""
    if regression.alpha is not None:
        precise = replace(options, dtype=np.dtype(np.float64))
        loo = solve_exactly(regression, rows, precise, options.trial_backend).loo
        return regression.alpha, scaled_errors(loo[None], rows.Y, rows.weights, options)[0]
    matrix = regression.matrix(rows, options.trial_backend, np.float64)
    alphas = ridges(rows.weights * diagonal(matrix))
    path = RidgeSystem(matrix, rows.Y, rows.weights, options.centre, rows.groups).loo_path(alphas)
    best, errors = least_error(path, rows.Y, rows.weights, options)
    return float(alphas[best]), errors


def ridges(weighted_diagonal: Array) -> Array:
    """Return the ridges to try."""
    return np.asarray(RELATIVE_ALPHAS * (np.mean(weighted_diagonal) or 1.0))


def least_error(path: Array, Y: Array, weights: Array, options: Options) -> tuple[int, Array]:
    """Return the place of the best of (ridges, n, k) predictions, and its scaled errors."""
    errors = scaled_errors(path, Y, weights, options)
    losses = np.square(errors).sum(axis=1)
    # Rounding must not settle a tie, or the order of the rows could.
    best = np.argmax(losses <= losses.min() * (1 + 1e-6) + 1e-24)
    return int(best), errors[best].copy()


def scaled_errors(loo: Array, Y: Array, weights: Array, options: Options) -> Array:
    """Flatten (candidates, n, k) predictions to errors whose squares sum to a relative loss."""
    roots = np.sqrt(weights / weights.sum())[:, None]
    return ((loo - Y) / target_units(Y, weights, options) * roots).reshape(len(loo), -1)


def target_units(Y: Array, weights: Array, options: Options) -> Array:
    """Return a scale for each output, so that all count the same whatever their units."""
    if options.task == "classification":
        return np.ones(Y.shape[1])
    proportions = weights / weights.sum()
    offsets = Y - options.centre * Y[0]
    offsets -= options.centre * (proportions @ offsets)
    largest = np.abs(offsets).max(axis=0)
    # What is left of a constant target is rounding, and must not be magnified.
    least = np.maximum(1e-10 * np.abs(Y).max(axis=0), np.finfo(float).tiny)
    largest = np.maximum(largest, least)
    return np.maximum(largest * np.sqrt(proportions @ np.square(offsets / largest)), least)
