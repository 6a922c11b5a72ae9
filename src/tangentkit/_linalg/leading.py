"""The largest eigenvalues of a matrix that is known only by its products.

This is block Lanczos with thick restarts. A block finds repeated eigenvalues, which one vector
cannot, and shares each pass over the matrix.
"""

import numpy as np
from scipy.linalg import eigh, qr

from tangentkit._base.arrays import Array
from tangentkit._base.errors import ConvergenceWarning, warn
from tangentkit._linalg.lanczos import Multiply

# Blocks in the basis. Each needs its product and room for restarting, and a step needs some more.
MIN_BLOCKS, MAX_BLOCKS, _WORKING_BLOCKS = 3, 12, 8
_SPARE_ROWS = 4
_TOLERANCE = 1e-7
MAX_PRODUCTS = 500


def vectors_needed(count: int) -> int:
    """Return how many vectors finding `count` eigenvalues holds at once, at the least."""
    return (2 * MIN_BLOCKS + _WORKING_BLOCKS) * count


def leading_eigenvalues(
    multiply: Multiply, n: int, count: int, noise: float, vectors: int
) -> tuple[Array, Array]:
    """Return `count` descending eigenvalues, and how far each may be from a true one.

    Products are wrong by up to `noise` times λ_max. At most `vectors` vectors are held.
    """
    width = min(max(count + _SPARE_ROWS, count * 5 // 4), vectors // vectors_needed(1), n)
    blocks = min((vectors // width - _WORKING_BLOCKS) // 2, MAX_BLOCKS)
    basis, products = np.empty((2, min(blocks * width, n), n))
    fresh, size = np.random.default_rng(0).standard_normal((width, n)), 0
    for _ in range(MAX_PRODUCTS):
        fresh = _orthonormal(fresh[: len(basis) - size], basis[:size])
        new = slice(size, size := size + len(fresh))
        basis[new], products[new] = fresh, multiply(fresh)
        projected = basis[:size] @ products[:size].T
        values, ritz_vectors = eigh((projected + projected.T) / 2)
        values, ritz_vectors = values[::-1], ritz_vectors.T[::-1]
        fresh = ritz_vectors[:width] @ products[:size]
        fresh -= (values[:width, None] * ritz_vectors[:width]) @ basis[:size]
        unit = abs(values[0]) or 1.0
        fresh /= unit
        found, errors = np.maximum(values[:count], 0), unit * np.linalg.norm(fresh[:count], axis=1)
        if size == n or np.all(errors <= _TOLERANCE * found + noise * unit):
            break
        if size + width > len(basis) != n:
            best = ritz_vectors[: 2 * width]
            basis[: len(best)] = best @ basis[:size]
            products[: len(best)] = best @ products[:size]
            size = len(best)
    else:
        warn(
            f"The top eigenvalues did not settle in {MAX_PRODUCTS} products, and may be off by "
            f"{errors.max():.2g}. Raise max_bytes, or ask for fewer.",
            ConvergenceWarning,
        )
    return found, errors + noise * found[0]


def _orthonormal(rows: Array, basis: Array) -> Array:
    """Return orthonormal rows at right angles to `basis`, even if `rows` are zero or dependent."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    rows = rows / np.where(lengths > 0, lengths, 1)
    rows += 1e-12 * np.random.default_rng(len(basis)).standard_normal(rows.shape)
    for _ in range(2):  # The second pass removes what rounding left of the first.
        rows -= (rows @ basis.T) @ basis
        rows = qr(rows.T, mode="economic", overwrite_a=True, check_finite=False)[0].T
    return rows
