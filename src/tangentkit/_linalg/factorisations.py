"""Factorisations of symmetric matrices: by LAPACK for NumPy, and on its device for a tensor.

A C-ordered matrix is factorised in its own memory, as the lower triangle of its transpose.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from tangentkit._base.arrays import Array, spans
from tangentkit._base.blas import safe_threads
from tangentkit._base.namespace import AnyArray, like, namespace, to_numpy

# PyTorch's own routines copy the whole matrix, so they are given this many columns at a time.
_BLOCK = 2048


def cholesky(matrix: AnyArray, clean: bool = True) -> AnyArray | None:
    """Return L, or None if the matrix is not definite. If `clean`, L is zero above its diagonal."""
    xp, factor = namespace(matrix), matrix.T
    if xp is np:
        potrf = _lapack("potrf", matrix)
        with safe_threads(len(matrix)):
            factor, failed = potrf(factor, lower=True, clean=clean, overwrite_a=True)
        return None if failed else factor
    for own in spans(len(matrix), _BLOCK):
        before, rest = slice(own.start), slice(own.start, None)
        factor[rest, own] -= factor[rest, before] @ factor[own, before].T
        corner, failed = xp.linalg.cholesky_ex(factor[own, own])
        if failed:
            return None
        factor[before, own], factor[own, own] = 0, corner
        factor[own.stop :, own] = solve_triangular(corner, factor[own.stop :, own].T).T
    return factor


def pivoted_cholesky(matrix: AnyArray, tolerance: float) -> tuple[AnyArray, Array]:
    """Return L, with a column for each pivot, and the order of the rows that it is for.

    Pivots no larger than `tolerance` are dropped. What lies above L's diagonal has no meaning.
    """
    xp, n = namespace(matrix), len(matrix)
    if xp is np:
        with safe_threads(n):
            factor, order, rank, _ = linalg.lapack.dpstrf(
                matrix.T, tolerance, lower=True, overwrite_a=True
            )
        return factor[:, :rank], order - 1
    columns, remaining = xp.empty_like(matrix), 1 * xp.linalg.diagonal(matrix)
    pivots: list[int] = []
    for j in range(n):
        if not (size := float(remaining[pivot := int(xp.argmax(remaining))])) > tolerance:
            break
        columns[j] = (matrix[pivot] - columns[:j, pivot] @ columns[:j]) / math.sqrt(size)
        remaining -= columns[j] ** 2
        remaining[pivot] = -math.inf
        pivots.append(pivot)
    order = np.concatenate([pivots, np.setdiff1d(np.arange(n), pivots)]).astype(np.intp)
    return columns[: len(pivots), order].T, order


def solve_triangular(factor: AnyArray, vectors: AnyArray, transposed: bool = False) -> AnyArray:
    """Return L⁻¹ or L⁻ᵀ times the (n, k) `vectors`, on their device and in their dtype."""
    xp, given = namespace(factor), like(vectors, factor)
    if 0 in vectors.shape:
        return vectors
    if xp is not np:
        triangle = factor.T if transposed else factor
        solved = xp.linalg.solve_triangular(triangle, given, upper=transposed)
    elif given.shape[1] == 1:
        trsv = linalg.get_blas_funcs("trsv", (factor,))
        solved = trsv(factor, given[:, 0], lower=True, trans=transposed)[:, None]
    else:
        solved = linalg.solve_triangular(factor, given, int(transposed), True, check_finite=False)
    return like(solved, vectors)


def invert_triangular(factor: AnyArray) -> AnyArray:
    """Turn L, which is zero above its diagonal, into L⁻¹."""
    xp = namespace(factor)
    if xp is np:
        with safe_threads(len(factor)):
            return _lapack("trtri", factor)(factor, lower=True, overwrite_c=True)[0]
    for own in reversed(spans(len(factor), _BLOCK)):
        after = slice(own.stop, None)
        identity = xp.eye(own.stop - own.start, dtype=factor.dtype, device=factor.device)
        factor[own, own] = solve_triangular(factor[own, own], identity)
        factor[after, own] = factor[after, after] @ factor[after, own] @ -factor[own, own]
    return factor


def inverse_of_product(factor: AnyArray) -> AnyArray:
    """Return at least the upper triangle of (L Lᵀ)⁻¹."""
    if (xp := namespace(factor)) is not np:
        return xp.cholesky_inverse(xp.tril(factor))
    with safe_threads(len(factor)):
        return linalg.lapack.dpotri(factor, lower=True)[0].T


def lu_solver(matrix: AnyArray) -> Callable[[AnyArray], AnyArray]:
    """Factorise a matrix that rounding may have left indefinite. It may be overwritten."""
    if (xp := namespace(matrix)) is not np:
        return partial(xp.linalg.lu_solve, *xp.linalg.lu_factor(matrix))
    factors = linalg.lu_factor(matrix, overwrite_a=True, check_finite=False)
    return partial(linalg.lu_solve, factors, check_finite=False)


def eigen(matrix: AnyArray, **options: Any) -> tuple[Array, AnyArray]:
    """Return the ascending eigenvalues, and the eigenvectors as columns. `options` are SciPy's."""
    if (xp := namespace(matrix)) is np:
        return linalg.eigh(matrix.T, check_finite=False, **options)
    values, vectors = xp.linalg.eigh(matrix.T)
    return to_numpy(values), vectors


def eigenvalues(matrix: AnyArray) -> Array:
    if (xp := namespace(matrix)) is np:
        return linalg.eigh(matrix.T, eigvals_only=True, check_finite=False)
    return to_numpy(xp.linalg.eigvalsh(matrix))


def column_major(matrix: AnyArray) -> AnyArray:
    """Return it in the order in which no solve copies it."""
    return np.asfortranarray(matrix) if namespace(matrix) is np else matrix.T.contiguous().T


def diagonal(matrix: AnyArray) -> Array:
    return to_numpy(matrix.diagonal())


def set_diagonal(matrix: AnyArray, values: Array) -> None:
    places = np.arange(len(matrix))
    matrix[places, places] = like(values, matrix)


def squared_norms(rows: AnyArray, dtype: Any = None) -> Array:
    """Sum each row's squares without a copy of them all. NumPy sums in any `dtype` given."""
    if (xp := namespace(rows)) is np:
        return np.einsum("ij,ij->i", rows, rows, dtype=dtype).astype(np.float64)
    return to_numpy(xp.linalg.vector_norm(rows, axis=1)).astype(np.float64) ** 2


def _lapack(name: str, matrix: Array) -> Any:
    return getattr(linalg.lapack, ("s" if matrix.dtype == np.float32 else "d") + name)
