"""Finding identical rows. Samples of several arrays are identical if they are so in every one."""

import numpy as np

from tangentkit._base.arrays import Array, spans
from tangentkit._base.samples import AnySamples, arrays_of, flat_rows, row_size

_CELLS_AT_ONCE = 2**18


def distinct_rows(X: AnySamples) -> tuple[Array, Array]:
    """Return the first copy of each distinct row, in their keys' order, and each row's place there.

    This is `np.unique`'s index and inverse, without its three copies of the keys.
    """
    keys = row_keys(X)
    order = np.argsort(keys, kind="stable")
    starts = np.ones(len(X), dtype=bool)
    for rows in _blocks(X[1:]):
        neighbours = keys[order[rows.start : rows.stop + 1]]
        starts[1:][rows] = neighbours[1:] != neighbours[:-1]
    places = np.empty_like(order)
    places[order] = np.cumsum(starts) - 1
    return order[starts], places


def average_copies(Y: Array, weights: Array, first: Array, places: Array) -> tuple[Array, Array]:
    """Return each distinct row's mean target and total weight. `first` finds one of its copies."""
    totals = np.bincount(places, weights)
    means = Y[first].astype(np.float64, copy=False)
    if len(first) < len(Y):
        # Averaging differences keeps the target of agreeing copies exact.
        np.add.at(means, places, (weights / totals[places])[:, None] * (Y - means[places]))
    return means, totals


def row_keys(X: AnySamples) -> Array:
    """Return one sortable value for each sample, equal only for identical samples.

    They are a view of X where they can be.
    """
    parts = [_row_bytes(array) for array in arrays_of(X).values()]
    joined = parts[0] if len(parts) == 1 else np.hstack(parts)
    return joined.view(f"V{joined.shape[1]}")[:, 0] if joined.shape[1] else np.zeros(len(X))


def row_hashes(X: AnySamples) -> Array:
    """Return 64 well-mixed bits in place of each key, for rows too many to hold in memory."""
    bits = np.add(flat_rows(X), 0.0, dtype=np.float64).view(np.uint64)
    bits += np.random.default_rng(0).integers(2**64, size=bits.shape[1], dtype=np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64's.
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return np.asarray((bits ^ (bits >> np.uint64(31))).sum(axis=1))


def _row_bytes(array: Array) -> Array:
    flat = np.ascontiguousarray(flat_rows(array))
    if flat.dtype.kind == "f":
        blocks = (flat[rows] for rows in _blocks(flat))
        if any((np.signbit(block) & (block == 0)).any() for block in blocks):
            flat = flat + 0.0  # Adding zero makes -0.0 the same as 0.0.
    return flat.view(np.uint8)


def _blocks(X: AnySamples) -> list[slice]:
    return spans(len(X), max(_CELLS_AT_ONCE // max(row_size(X), 1), 1))
