"""Telling what a positive semi-definite matrix holds from the rounding in its entries."""

import math

import numpy as np
from scipy.linalg import LinAlgError, lapack

from tangentkit._base.arrays import Array
from tangentkit._base.blas import safe_threads
from tangentkit._base.namespace import AnyArray, like
from tangentkit._device.choice import device_of
from tangentkit._linalg import factorisations

DOUBLE = float(np.finfo(np.float64).eps)
SINGLE = float(np.finfo(np.float32).eps)

# With a diagonal that spans more than this, the short rows keep under half of their digits.
_GRADED = 1e8


def rank_tolerance(n: int) -> float:
    """Return the pivot that rounding could explain, in an n × n matrix with a unit diagonal."""
    return 4 * max(n, 64) * DOUBLE


def diagonal_scaling(matrix: AnyArray) -> tuple[Array, Array]:
    """Return the roots of the diagonal, and the scales that make each of them 1 or leave it 0."""
    lengths = np.sqrt(factorisations.diagonal(matrix))
    return lengths, 1 / np.where(lengths > 0, lengths, np.inf)


def without_noise(matrix: AnyArray, epsilon: float) -> AnyArray:
    """Return the matrix with the eigenvalues that rounding alone could explain set to zero.

    Left in, they would be inverted as if they were real, and some are negative.
    """
    if epsilon <= DOUBLE:
        return matrix
    n, (lengths, scales) = len(matrix), diagonal_scaling(matrix)
    what, scales = f"Cleaning a {n:,} × {n:,} kernel matrix", like(scales, matrix)
    device_of(matrix).require_memory(24 * n * n, what, "Use fewer rows.")
    # Independent errors of a few ε in the entries move an eigenvalue by about this much.
    floor = 4 * min(epsilon, SINGLE) * math.sqrt(n)
    shifted = matrix * scales * scales[:, None]
    factorisations.set_diagonal(shifted, factorisations.diagonal(shifted) - floor)
    if factorisations.cholesky(shifted, clean=False) is not None:
        return matrix
    del shifted
    values, vectors = factorisations.eigen(matrix * scales * scales[:, None], overwrite_a=True)
    real = values > max(floor, -2 * values[0])
    factor = vectors[:, real] * like(np.sqrt(values[real]), matrix) * like(lengths[:, None], matrix)
    with safe_threads(n):
        return factor @ factor.T


def is_graded(diagonal: Array) -> bool:
    """Whether the rows of a Gram matrix differ greatly in length."""
    return bool(diagonal.max() / _GRADED > diagonal.min(where=diagonal > 0, initial=np.inf))


def graded_eigen(matrix: Array) -> tuple[Array, Array]:
    """Return the descending eigenvalues, and the eigenvectors as columns.

    The usual eigensolvers err by a rounding of λ_max, which can exceed all that short rows add.
    Jacobi's method on a Cholesky factor errs by a rounding of each eigenvalue instead (Demmel and
    Veselić, 1992), and takes several times as long.
    """
    n, (lengths, scales) = len(matrix), diagonal_scaling(matrix)
    scaled = matrix * scales * scales[:, None]
    triangle, order, rank, _ = lapack.dpstrf(scaled, rank_tolerance(n), lower=True)
    triangle[:, rank:] = 0
    factor = np.tril(triangle)[np.argsort(order)].T * lengths
    # Pivot both ways, and keep the whole range. The right vectors are products of the rotations,
    # so that even their tiny entries keep their digits, as those of the left ones do not.
    jobs = {"joba": 2, "jobu": 0, "jobv": 1, "jobr": 0, "jobp": 0}
    roots, _, vectors, work, _, failed = lapack.dgejsv(factor, **jobs)
    if failed:
        raise LinAlgError("Jacobi's method did not converge on the kernel matrix.")
    return (roots * (work[0] / work[1])) ** 2 * (np.arange(n) < rank), vectors
