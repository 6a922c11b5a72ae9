"""Checking, before a fit, that its numbers are of sizes that it can work with."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tangentkit._base.arrays import Array, column_norms
from tangentkit._base.errors import InputError
from tangentkit._estimators.core.blend import Candidate
from tangentkit._estimators.core.request import Request
from tangentkit._estimators.core.rows import Rows
from tangentkit._kernels.magnitudes import require_diagonal, require_kernel_size, require_label_size

# Products of two numbers within this many decades of 1 keep their digits in float32.
_FLOAT32_DECADES = 15
# A row this many times the usual length sets even the least of the ridges far above the others.
_LONGEST_ROW = 1e5


def checked(rows: Rows, request: Request) -> Request:
    """Refuse what float64 cannot solve, and return a request for it where float32 cannot."""
    # The default's own networks are scaled to the rows.
    diagonal = np.ones(len(rows))
    if request.model is not None:
        diagonal = _diagonal(rows.X, request)
        if not request.alpha:
            require_diagonal(diagonal, rows.X, each_row=request.alpha == 0)
    with np.errstate(over="ignore"):
        sizes = rows.weights * diagonal + (request.alpha or 0)
    if not sizes.any():
        return request
    require_kernel_size(sizes.max())
    sizes = sizes[sizes > 0] if request.alpha is not None else sizes.max(keepdims=True)
    require_label_size(rows.Y, sizes / rows.weights.max())
    decades = np.abs(np.log10([sizes.min(), sizes.max(), diagonal.max() or 1.0]))
    if decades.max() < _FLOAT32_DECADES:
        return request
    return replace(request, dtype=np.dtype(np.float64), tol=request.tolerance)


def require_even_rows(blocks: Iterable[Array], request: Request) -> None:
    """Refuse rows, used as given, of which a few would drown the rest.

    The default's networks, the ridges that are tried and Nyström's rounding all follow the longest.
    """
    if request.centre:  # The rows were standardised.
        return
    lengths = np.concatenate([_lengths(block, request) for block in blocks])
    usual = np.median(lengths[lengths > 0]) if lengths.any() else 0.0
    if lengths.max() / _LONGEST_ROW > usual:
        raise InputError(
            f"The longest row of X is over {_LONGEST_ROW:,.0f} times the usual length, so that the "
            'others would count for nothing. Replace any fill values, use preprocess="auto", or '
            'give a model and an alpha with solver="exact".'
        )


def _lengths(X: Array, request: Request) -> Array:
    if request.model is None:
        return column_norms(X.reshape(len(X), -1).T)
    return np.sqrt(_diagonal(X, request))


def _diagonal(X: Array, request: Request) -> Array:
    assert request.model is not None
    candidate = Candidate(request.model, request.kernel, None)
    return candidate.function.diag(candidate.features(X))
