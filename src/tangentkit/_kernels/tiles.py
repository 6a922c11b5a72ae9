"""Cutting a kernel matrix into tiles."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, filterfalse, islice
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tangentkit._base.arrays import spans
from tangentkit._base.blas import allowed_threads
from tangentkit._base.errors import InputError
from tangentkit._base.namespace import AnyArray, namespace, to_numpy
from tangentkit._base.progress import estimated_task
from tangentkit._base.samples import AnySamples
from tangentkit._base.threads import thread_pool
from tangentkit._device.host import HOST, Device
from tangentkit._kernels.blocks import BlockSource, Prepared, Tiling
from tangentkit._kernels.fused.transpose import mirror_upper_triangle, write_transposed
from tangentkit._kernels.store import TileStore

Position: TypeAlias = tuple[int, int]
Job = TypeVar("Job")
Result = TypeVar("Result")

# Below this the matrix product slows down more than further threads can make up for.
_EFFICIENT_SIZE = 256
_TILES_PER_THREAD = 16
# A queued job takes memory too.
_QUEUED_JOBS = 1024


def threads_on(device: Device) -> int:
    """PyTorch spreads each operation over its device, so one thread feeds it."""
    return allowed_threads() if device.is_host else 1


def run_jobs(
    description: str,
    function: Callable[[Job], Result],
    jobs: Iterable[Job],
    count: int,
    device: Device,
) -> list[Result]:
    """Run `count` similar jobs on all threads, with progress. Results of None are dropped."""
    if count <= 1:
        return list(map(function, jobs))
    results, waiting = [], iter(jobs)
    with (
        estimated_task(description, count) as advance,
        thread_pool(min(count, threads_on(device))) as mapper,
    ):
        while queued := list(islice(waiting, _QUEUED_JOBS)):
            for result in mapper(function, queued):
                if result is not None:
                    results.append(result)
                advance(1)
    return results


def balanced_tile_size(n: int, m: int, largest: int) -> int:
    """Return a size that leaves no thread idle, and their scratch tiles a small share of n × m."""
    size = math.isqrt(n * m // (_TILES_PER_THREAD * allowed_threads()))
    return min(max(size, _EFFICIENT_SIZE), largest)


def prepared_row_bytes(kernel: BlockSource, X: AnySamples, dtype: np.dtype[Any]) -> int:
    return sum(part.nbytes for part in kernel._prepare(X[:1], dtype))


def scratch_bytes(size: int, entry_bytes: int, row_bytes: int, tiling: Tiling) -> int:
    """Return a thread's need for a tile: its entries, and two blocks of rows with a copy each."""
    return (
        (entry_bytes + tiling.entry_bytes) * size * size
        + 4 * size * row_bytes
        + tiling.working_bytes
    )


def overflow(dtype: np.dtype[Any], where: str = "") -> InputError:
    wider = ' or use dtype="float64"' if dtype == np.float32 else ""
    return InputError(
        f"The kernel overflows {dtype}{where}. Scale the data or the network down{wider}."
    )


class RowOverflowError(InputError):
    """Names a row, so a caller that passed on only some of its rows must number it again.

    `sample` holds that one row.
    """

    def __init__(self, dtype: np.dtype[Any], name: str, row: int, sample: AnySamples) -> None:
        super().__init__(*overflow(dtype, f" at row {row} of {name}").args)
        self.dtype, self.name, self.row, self.sample = dtype, name, row, sample

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.dtype, self.name, self.row, self.sample)

    def at(self, row: int | None) -> InputError:
        """Return the error for this row of the user's X, or for an unknown one."""
        if row is None:
            return overflow(self.dtype)
        return RowOverflowError(self.dtype, "X", row, self.sample)


class RowBlocks:
    """Samples in blocks, prepared once if `keep`, and otherwise each time that they are used."""

    def __init__(
        self,
        kernel: BlockSource,
        X: AnySamples,
        name: str,
        dtype: np.dtype[Any],
        size: int,
        keep: bool,
    ) -> None:
        self.spans = spans(len(X), size)
        self.n_rows = len(X)
        self._kernel, self._X, self._name, self._dtype = kernel, X, name, dtype
        self._kept = None
        if keep:
            self._kept = run_jobs(
                "Preparing rows", self._prepare, self.spans, len(self.spans), kernel._device
            )

    def __getitem__(self, block: int) -> Prepared:
        return self._prepare(self.spans[block]) if self._kept is None else self._kept[block]

    def _prepare(self, rows: slice) -> Prepared:
        prepared = self._kernel._prepare(self._X[rows], self._dtype)
        fits = self._kernel._may_fit(prepared, self._dtype)
        if not fits.all():
            row = rows.start + int(np.argmin(fits))
            raise RowOverflowError(self._dtype, self._name, row, self._X[row : row + 1].copy())
        return prepared


class Tiles:
    """The tiles of K(X, Z), or of one triangle of K(X, X) when `Z` is None.

    With a `store`, each tile is loaded if it is there, and saved if it was not.
    """

    def __init__(
        self,
        kernel: BlockSource,
        X: AnySamples,
        Z: AnySamples | None,
        dtype: np.dtype[Any],
        size: int,
        keep: bool,
        store: TileStore | None = None,
    ) -> None:
        self._store = store
        self.dtype = dtype
        self.symmetric = Z is None
        self._kernel, self.device = kernel, kernel._device
        self._left = RowBlocks(kernel, X, "X", dtype, size, keep)
        self._right = self._left if Z is None else RowBlocks(kernel, Z, "Z", dtype, size, keep)
        self.shape = self._left.n_rows, self._right.n_rows

    def __iter__(self) -> Iterator[Position]:
        for i in range(len(self._left.spans)):
            for j in range(i if self.symmetric else 0, len(self._right.spans)):
                yield i, j

    def __len__(self) -> int:
        down, across = len(self._left.spans), len(self._right.spans)
        return down * (down + 1) // 2 if self.symmetric else down * across

    def place(self, position: Position) -> tuple[slice, slice]:
        return self._left.spans[position[0]], self._right.spans[position[1]]

    def is_mirrored(self, position: Position) -> bool:
        """Whether the tile also stands for its transpose, across the diagonal."""
        return self.symmetric and position[0] != position[1]

    def compute(self, position: Position) -> AnyArray:
        """Return a tile, on the kernel's device."""
        rows, columns = self.place(position)
        on_diagonal = self.symmetric and position[0] == position[1]
        stored = None if self._store is None else self._store.load(rows, columns)
        if (tile := stored) is None:
            left = self._left[position[0]]
            right = left if on_diagonal else self._right[position[1]]
            tile = self._kernel._block(left, right, self.dtype)
        tile = self.device.put(tile)
        if on_diagonal and self.device.is_host:
            mirror_upper_triangle(tile)
        elif on_diagonal:
            tile = namespace(tile).triu(tile) + namespace(tile).triu(tile, k=1).T
        if stored is None and self._store is not None:
            self._store.save(rows, columns, to_numpy(tile))
        return tile

    def assemble(self, target: Device = HOST) -> AnyArray:
        if len(self) == 1:
            return target.put(self.compute((0, 0)))
        matrix = target.empty(self.shape, self.dtype)

        def write(position: Position) -> None:
            tile = target.put(self.compute(position))
            rows, columns = self.place(position)
            matrix[rows, columns] = tile
            if self.is_mirrored(position) and target.is_host:
                write_transposed(tile, matrix, columns.start, rows.start)
            elif self.is_mirrored(position):
                matrix[columns, rows] = tile.T

        # Tiles on the diagonal cost the least, so the threads finish together if they come last.
        jobs = chain(filter(self.is_mirrored, self), filterfalse(self.is_mirrored, self))
        run_jobs("Kernel", write, jobs, len(self), self.device)
        return matrix
