"""Multiplying every row's gradients with every other's, a block at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from tangentkit._base.arrays import Array, spans
from tangentkit._base.namespace import AnyArray, namespace, to_numpy
from tangentkit._base.progress import estimated_task
from tangentkit._device.choice import device_of
from tangentkit._kernels.empirical.budget import allot
from tangentkit._kernels.empirical.factors import Factors, Whole, empty
from tangentkit._kernels.empirical.gradients import Gradients

# Whole Jacobians that take less than this are quick enough to store.
_MIN_DEFERRED_BYTES = 2**28
# A deferred weight is multiplied out for at least this many of its outputs at once.
_MIN_STRIP = 16


class Accumulator:
    """Keeps as many rows of X as the budget allows, while the rows of Z pass by."""

    def __init__(
        self, gradients: Gradients, X: Array, Z: Array | None, budget: float, every_pair: bool
    ) -> None:
        self._gradients, self._every_pair = gradients, every_pair
        self._X, self._Z, self._symmetric = X, X if Z is None else Z, Z is None
        n, m = len(X), len(self._Z)
        gradients.choose_factors(n // 2 + 1 if Z is None else n * m // (n + m) + 1, every_pair)
        self._allotment = allot(gradients, budget, n)
        self._deferred: set[str] = set()
        if Z is None and n * self._allotment.row_bytes >= _MIN_DEFERRED_BYTES:
            self._defer(budget)
        self._blocks = spans(n, self._allotment.spare_bytes // self._allotment.row_bytes)

    def _defer(self, budget: float) -> None:
        """If every row then fits, keep factors in place of far larger whole Jacobians.

        Each is multiplied out once, in strips that stay in the cache.
        """
        gradients, n = self._gradients, len(self._X)
        names = {name for name in gradients.deferrable() if self._strip(name) >= _MIN_STRIP}
        gradients.factored |= names
        with suppress(MemoryError):
            allotment = allot(gradients, budget, n)
            fits = n * allotment.row_bytes <= allotment.spare_bytes
            if fits and len(allotment.output_groups) == 1:
                self._allotment, self._deferred = allotment, names
        gradients.factored -= names - self._deferred

    def _strip(self, name: str) -> int:
        gradients = self._gradients
        entries = len(self._X) * gradients.n_outputs * gradients.sizes[name]
        pieces = 2 * entries * gradients.prototype.itemsize / max(self._allotment.tile_bytes, 1)
        return int(gradients.uses[name][0].fan_out / pieces)

    def add_to(self, target_of: Callable[[str], AnyArray]) -> None:
        """Add each parameter's products to its (n, k, m, k) target, or their trace if k is 1.

        If Z is None, only the upper triangle is complete.
        """
        groups = self._allotment.output_groups
        jobs = list(product(groups, self._blocks))
        total = sum(
            _length(rows) + sum(_length(columns) for _, columns in self._passing(outputs, rows))
            for outputs, rows in jobs
        )
        with estimated_task("Kernel", total) as advance:
            for outputs, rows in jobs:
                held = self._held(self._X[rows], outputs, advance)
                for part in self._multiplied_out(held) if self._symmetric else ():
                    self._add(target_of, part, part, (rows, outputs, rows, outputs))
                    del part
                for others, columns in self._passing(outputs, rows):
                    passing = self._gradients(self._Z[columns], others)
                    self._add(target_of, held, passing, (rows, outputs, columns, others))
                    del passing
                    advance(_length(columns))
                del held

    def _multiplied_out(self, held: Factors) -> Iterator[Factors]:
        yield {name: factor for name, factor in held.items() if name not in self._deferred}
        for name in sorted(self._deferred):
            gradients = held[name].gradients
            for strip in spans(gradients.shape[-1], max(self._strip(name), 1)):
                yield {name: Whole(replace(held[name], gradients=gradients[..., strip]).whole())}

    def _passing(self, outputs: slice, rows: slice) -> Iterator[tuple[slice, slice]]:
        for others in self._allotment.output_groups if self._every_pair else [outputs]:
            start = (rows.stop if others == outputs else rows.start) if self._symmetric else 0
            for columns in spans(len(self._Z) - start, self._allotment.pass_rows):
                yield others, _within(columns, start)

    def _held(self, X: Array, outputs: slice, advance: Callable[[float], None]) -> Factors:
        held: Factors = {}
        for rows in spans(len(X), self._allotment.pass_rows):
            if _length(rows) == len(X):
                held = self._gradients(X, outputs)
            else:
                _store(held, self._gradients(X[rows], outputs), rows, len(X))
            advance(_length(rows))
        return held

    def _add(
        self,
        target_of: Callable[[str], AnyArray],
        left: Factors,
        right: Factors,
        place: tuple[slice, slice, slice, slice],
    ) -> None:
        rows, outputs, columns, others = place
        if not self._every_pair:
            outputs = others = slice(0, 1)
        k = max(_length(outputs), _length(others))
        for name, factor in left.items():
            target = target_of(name)[rows, outputs, columns, others]
            size, put = self._tile_rows(factor, k), device_of(target).put
            for down in spans(len(target), size):
                strip, start = factor.rows(down), down.stop if left is right else 0
                if left is right:
                    target[down, :, down] += put(strip.products(strip, self._every_pair))
                for span in spans(_length(columns) - start, size):
                    across = _within(span, start)
                    tile = strip.products(right[name].rows(across), self._every_pair)
                    target[down, :, across] += put(tile)

    def _tile_rows(self, factor: Whole, k: int) -> int:
        room = self._allotment.tile_bytes // factor.gradients.itemsize
        rows = math.isqrt(room // 4) // (k * factor.positions)
        if factor.positions > 1:  # Such factors may be copied into another order.
            entries = sum(math.prod(part.shape[1:]) for part in factor.parts().values())
            rows = min(rows, room // (4 * entries))
        return max(rows, 1)


def _store(held: Factors, factors: Factors, rows: slice, n: int) -> None:
    for name, factor in factors.items():
        parts = factor.parts()
        if name not in held:
            room = {key: empty((n, *part.shape[1:]), part) for key, part in parts.items()}
            held[name] = replace(factor, **room)
        for key, part in held[name].parts().items():
            part[rows] = parts[key]


def _length(span: slice) -> int:
    return span.stop - span.start


def _within(span: slice, start: int) -> slice:
    return slice(start + span.start, start + span.stop)


def mirror(matrix: AnyArray) -> None:
    """Copy the upper triangle to the lower."""
    for rows in spans(len(matrix), 256):
        matrix[rows, : rows.start] = matrix[: rows.start, rows].T
        square, xp = matrix[rows, rows], namespace(matrix)
        matrix[rows, rows] = xp.triu(square) + xp.triu(square, k=1).T


def diagonal(gradients: Gradients, X: Array, budget: float) -> Array:
    gradients.choose_factors(1)
    allotment = allot(gradients, budget, 0)
    result = np.zeros(len(X))
    jobs = list(product(allotment.output_groups, spans(len(X), allotment.pass_rows)))
    with estimated_task("Kernel diagonal", len(jobs)) as advance:
        for outputs, rows in jobs:
            squares = [factor.squares() for factor in gradients(X[rows], outputs).values()]
            stacked = to_numpy(namespace(gradients.prototype).stack(squares))
            result[rows] += stacked.sum(axis=0, dtype=np.float64)
            advance(1)
    return result / gradients.n_outputs
