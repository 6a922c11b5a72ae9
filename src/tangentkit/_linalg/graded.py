"""The spectrum of a Gram matrix whose rows differ greatly in length.

The usual eigensolvers err by a rounding of λ_max, which can exceed all that the short rows add.
Jacobi's method on a Cholesky factor errs by a rounding of each eigenvalue instead (Demmel and
Veselić, 1992), and takes several times as long.
"""

import numpy as np
from scipy.linalg import LinAlgError, lapack

from tangentkit._base.arrays import Array
from tangentkit._linalg.rounding import diagonal_scaling, rank_tolerance

# With a diagonal that spans more than this, the short rows keep under half of their digits.
_GRADED = 1e8


def is_graded(diagonal: Array) -> bool:
    return bool(diagonal.max() / _GRADED > diagonal.min(where=diagonal > 0, initial=np.inf))


def graded_eigen(matrix: Array) -> tuple[Array, Array]:
    """Return the descending eigenvalues, and the eigenvectors as columns."""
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
