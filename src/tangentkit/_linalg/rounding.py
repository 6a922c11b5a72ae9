"""Telling what a positive semi-definite matrix holds from the rounding in its entries."""

import math

import numpy as np
from scipy.linalg import eigh, lapack

from tangentkit._base.arrays import Array
from tangentkit._base.blas import safe_threads
from tangentkit._base.memory import require_memory

DOUBLE = float(np.finfo(np.float64).eps)
SINGLE = float(np.finfo(np.float32).eps)


def rank_tolerance(n: int) -> float:
    """Return the pivot that rounding could explain, in an n × n matrix with a unit diagonal."""
    return 4 * max(n, 64) * DOUBLE


def diagonal_scaling(matrix: Array) -> tuple[Array, Array]:
    """Return the roots of the diagonal, and the scales that make each of them 1 or leave it 0."""
    lengths = np.sqrt(np.diagonal(matrix))
    return lengths, 1 / np.where(lengths > 0, lengths, np.inf)


def without_noise(matrix: Array, epsilon: float) -> Array:
    """Return the matrix with the eigenvalues that rounding alone could explain set to zero.

    Left in, they would be inverted as if they were real, and some are negative.
    """
    if epsilon <= DOUBLE:
        return matrix
    n, (lengths, scales) = len(matrix), diagonal_scaling(matrix)
    require_memory(24 * n * n, f"Cleaning a {n:,} × {n:,} kernel matrix", "Use fewer rows.")
    # Independent errors of a few ε in the entries move an eigenvalue by about this much.
    floor = 4 * min(epsilon, SINGLE) * math.sqrt(n)
    shifted = matrix * scales * scales[:, None]
    shifted.flat[:: n + 1] -= floor
    with safe_threads(n):
        if not lapack.dpotrf(shifted.T, lower=True, overwrite_a=True)[1]:
            return matrix
    del shifted
    values, vectors = eigh((matrix * scales * scales[:, None]).T, overwrite_a=True)
    real = values > max(floor, -2 * values[0])
    factor = vectors[:, real] * np.sqrt(values[real]) * lengths[:, None]
    with safe_threads(n):
        return np.asarray(factor @ factor.T)
