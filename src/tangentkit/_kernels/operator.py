"""A kernel matrix as a linear operator that stays within a memory budget."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse.linalg import LinearOperator

from tangentkit._base.arrays import Array, longest_span
from tangentkit._base.errors import MaxBytesError
from tangentkit._base.memory import format_bytes
from tangentkit._base.namespace import AnyArray, like, namespace, to_numpy, units_of
from tangentkit._base.pickling import Picklable, State
from tangentkit._base.progress import estimated_task
from tangentkit._base.samples import AnySamples
from tangentkit._base.threads import thread_pool
from tangentkit._base.validation import as_real_array
from tangentkit._device.host import HOST, Device
from tangentkit._kernels import blocks
from tangentkit._kernels.blocks import BlockSource
from tangentkit._kernels.fused.products import multiply_both_sides
from tangentkit._kernels.store import Folder, TileStore
from tangentkit._kernels.tiles import Position, Tiles, prepared_row_bytes, scratch_bytes, threads_on

Result = TypeVar("Result")

MIN_TILE = 16
# Tiles of costly entries may be smaller still, down to about this much working memory.
_SMALL_TILE_BYTES = 2**20
# Larger tiles multiply faster, but only with this many to a side do the threads finish together.
MIN_LARGE_TILES = 8
# A queued tile takes memory too, so each thread has only so many.
_QUEUED_PER_THREAD, _JOB_BYTES = 16, 3000
# Multiplying by a kept tile is so quick that handing out one at a time would show.
_KEPT_PER_JOB = 4
# What Python needs to keep one tile, beyond its entries.
_KEEPING_BYTES = 400
# Rough times, in units of computing one entry: to handle a tile, and for each row of a recomputed
# tile to read it or to prepare it again.
_HANDLING_TIME, _READING_TIME, _PREPARING_TIME = 1000, 16, 100


class OperatorCosts:
    """The memory that products with `columns` vectors need, before any tile is kept."""

    def __init__(
        self, kernel: BlockSource, X: AnySamples, n: int, dtype: np.dtype[Any], columns: int
    ):
        self.row_bytes = prepared_row_bytes(kernel, X, dtype)
        # The product itself, with room for a scaled copy of the vectors and for checking them.
        self.vector_bytes = 3 * 8 * columns * n
        self._columns, self._tiling = columns, kernel._tiling(X)
        longest = _longest_side() if n >= MIN_LARGE_TILES * _longest_side() else blocks.TILE_SIZE
        self._largest = min(self._tiling.max_rows, longest if kernel._device.is_cpu else max(n, 1))
        self._threads = threads_on(kernel._device)
        costly = math.isqrt(_SMALL_TILE_BYTES // (self._tiling.entry_bytes or 1))
        self.smallest = min(MIN_TILE, max(costly, 1))

    @property
    def least_bytes(self) -> int:
        return self.vector_bytes + self.scratch_bytes(min(self._largest, self.smallest))

    def scratch_bytes(self, size: int) -> int:
        """Each thread holds a float64 tile with a copy, and the products of its queued tiles."""
        queued = _QUEUED_PER_THREAD * (_JOB_BYTES + 2 * 8 * size * self._columns)
        return scratch_bytes(size, 2 * 8, self.row_bytes, self._tiling) + queued

    def fit(self, max_bytes: float) -> tuple[int, int]:
        """Return the largest tile size and a number of threads that the budget allows."""
        require_max_bytes(max_bytes, self.least_bytes, "the smallest tiles")
        room, size = max_bytes - self.vector_bytes, self._largest
        while size > self.smallest and self._threads * self.scratch_bytes(size) > room:
            size = max(size // 2, self.smallest)
        return size, min(self._threads, int(room // self.scratch_bytes(size)))


class _Layout(NamedTuple):
    """One way to spend a budget. `time` is a rough figure for a repeated product."""

    time: float
    size: int
    keep_rows: bool
    slots: tuple[int, int]  # How many tiles are kept, and the entries of the largest.


def _layouts(
    costs: OperatorCosts, n: int, m: int | None, itemsize: int, max_bytes: float, threads: int
) -> Iterator[_Layout]:
    """Scratch and prepared rows speed up recomputing, but their room could keep tiles instead."""
    size = costs.fit(max_bytes)[0]
    prepared_bytes = costs.row_bytes * (n + (m or 0))
    while True:
        height, width = longest_span(n, size), longest_span(n if m is None else m, size)
        down, entries = -(-n // size), height * width
        count = down * (down + 1) // 2 if m is None else down * -(-m // size)
        spare = max_bytes - costs.vector_bytes - threads * costs.scratch_bytes(size)
        for keep_rows in (True, False) if prepared_bytes <= spare else (False,):
            room = spare - keep_rows * prepared_bytes
            kept = int(min(room // (entries * itemsize + _KEEPING_BYTES), count))
            tile_time = entries + (height + width) * (
                _READING_TIME if keep_rows else _PREPARING_TIME
            )
            # Only one thread at a time runs the Python that handles a tile.
            time = count * _HANDLING_TIME + (count - kept) * tile_time / threads
            yield _Layout(time, size, keep_rows, (kept, entries))
        if (size := size // 2) < costs.smallest:
            return


def require_max_bytes(max_bytes: float, needed: int, what: str) -> None:
    if needed > max_bytes:
        given, wanted = format_bytes(max_bytes), format_bytes(needed)
        if given == wanted:
            wanted = f"{needed:,} bytes"
        raise MaxBytesError(f"max_bytes is {given}, but {what} need {wanted}. Raise max_bytes.")


class TiledOperator(LinearOperator):  # type: ignore[misc]
    """SciPy's products, in terms of one `_multiply` by checked, real vectors."""

    def _matmat(self, vectors: Array) -> Array:
        return self._product(vectors, transposed=False)

    def _rmatmat(self, vectors: Array) -> Array:
        return self._product(vectors, transposed=True)

    def _rmatvec(self, vector: Array) -> Array:
        return self._product(vector.reshape(-1, 1), transposed=True)

    def _product(self, vectors: Array, transposed: bool) -> Array:
        vectors = np.asarray(vectors)
        if np.iscomplexobj(vectors):
            parts = np.ascontiguousarray(vectors, np.complex128).view(np.float64)
            return np.ascontiguousarray(self._product(parts, transposed)).view(np.complex128)
        vectors = as_real_array(vectors, "vectors")
        product = to_numpy(self._multiply(vectors, transposed))
        return product.astype(np.result_type(self.dtype, vectors), copy=False)

    def _multiply(self, vectors: Array, transposed: bool) -> AnyArray:
        raise NotImplementedError


def operator_times(operator: LinearOperator, vectors: AnyArray) -> AnyArray:
    """Multiply float64 columns on any device. If its tiles are there too, nothing leaves it."""
    if isinstance(operator, KernelOperator) and namespace(vectors) is not np:
        return operator._multiply(vectors, transposed=False)
    return like(operator @ to_numpy(vectors), vectors)


class KernelOperator(Picklable, TiledOperator):
    """Keeps as many tiles as the budget allows, and recomputes the rest in each product.

    Tiles and their products are in `dtype`, and are summed in float64. The budget has room for
    products with `columns` vectors at once.
    """

    def __init__(
        self,
        kernel: BlockSource,
        X: AnySamples,
        Z: AnySamples | None,
        max_bytes: float,
        dtype: DTypeLike = np.float64,
        *,
        columns: int = 1,
        store: Folder | TileStore | None = None,
    ) -> None:
        dtype = np.dtype(dtype)
        n, m = len(X), len(X if Z is None else Z)
        costs = OperatorCosts(kernel, X, max(n, m), dtype, columns)
        size, threads = costs.fit(max_bytes)
        self._threads = 1 if max(n, m) <= size else threads
        layouts = _layouts(
            costs, n, None if Z is None else m, dtype.itemsize, max_bytes, self._threads
        )
        _, size, keep_rows, self._slots_shape = min(layouts, key=lambda layout: layout.time)

        if not (store is None or isinstance(store, TileStore)):
            store = TileStore(store, kernel, X, Z, dtype)
        self._arguments = {"kernel": kernel, "X": X, "Z": Z, "max_bytes": max_bytes}
        self._arguments |= {"dtype": dtype, "store": None if store is None else store._root}
        self._tiles = Tiles(kernel, X, Z, dtype, size, keep_rows, store)
        self._slots: list[Array] | None = None
        self._kept: dict[Position, Array] = {}
        super().__init__(dtype, (n, m))

    def _pack(self, attributes: State) -> State:
        return self._arguments

    def _unpack(self, state: State) -> None:
        KernelOperator.__init__(self, **state)

    def toarray(self, target: Device = HOST) -> AnyArray:
        """Return the whole matrix. Only the work of filling it counts against the budget."""
        matrix = target.empty(self.shape, self.dtype)

        def write(position: Position, tile: Array) -> None:
            rows, columns = self._tiles.place(position)
            matrix[rows, columns] = tile = target.put(tile)
            if self._tiles.is_mirrored(position):
                matrix[columns, rows] = tile.T

        self._each_tile("Kernel", write, lambda _: None)
        return matrix

    def _multiply(self, vectors: AnyArray, transposed: bool) -> AnyArray:
        device = self._tiles.device
        # Products are summed in float64, on the host if the device has none.
        summing = device if device.has_float64 else HOST
        vectors = summing.put(vectors, None if summing.is_host else np.float64)
        # Vectors of any size must survive float32, and so must their sums over a tile.
        units = units_of(vectors)[:, None]
        across = summing.empty(vectors.shape[::-1], self.dtype)
        namespace(across).divide(vectors.T, units, out=across)
        across = device.put(across)
        across /= _longest_side()

        def multiply(position: Position, tile: Array) -> list[tuple[slice, Array]]:
            rows, columns = self._tiles.place(position)
            if self._tiles.is_mirrored(position):
                parts = both_sides(tile, across[:, rows], across[:, columns])
                return [(columns, parts[0]), (rows, parts[1])]
            if transposed:
                return [(columns, across[:, rows] @ tile)]
            return [(rows, across[:, columns] @ tile.T)]

        if self._slots is None:
            # One allocation gets huge pages, and goes back to the system whole.
            self._slots = list(device.empty(self._slots_shape, self.dtype))
        result = summing.zeros((len(across), self.shape[transposed]))

        def add(parts: list[tuple[slice, Array]]) -> None:
            for rows, part in parts:
                result[:, rows] += summing.put(part)

        self._each_tile("Kernel product", multiply, add)
        result *= _longest_side()
        result *= units
        return result.T

    def _each_tile(
        self, task: str, use: Callable[[Position, Array], Result], gather: Callable[[Result], None]
    ) -> None:
        """Call `use` on the pool's threads, and `gather` on this one, always in the same order."""

        def run(positions: list[Position]) -> list[Result]:
            return [use(position, self._tile(position)) for position in positions]

        waiting = iter(self._tiles)
        progress = estimated_task(task, len(self._tiles))
        running = self._tiles.device.running()
        with running, progress as advance, thread_pool(self._threads) as mapper:
            while queued := list(islice(waiting, _QUEUED_PER_THREAD * self._threads)):
                step = _KEPT_PER_JOB if all(position in self._kept for position in queued) else 1
                jobs = [queued[start : start + step] for start in range(0, len(queued), step)]
                for results in mapper(run, jobs):
                    for result in results:
                        gather(result)
                    advance(len(results))

    def _tile(self, position: Position) -> Array:
        if (tile := self._kept.get(position)) is not None:
            return tile
        slots = self._slots or []
        try:
            slot = slots.pop()
        except IndexError:
            return self._tiles.compute(position)
        try:
            entries = self._tiles.compute(position)
            tile = slot[: math.prod(entries.shape)].reshape(entries.shape)
            tile[:] = entries
            return self._kept.setdefault(position, tile)
        finally:  # The work was interrupted, or another caller's product got there first.
            if tile is None or self._kept.get(position) is not tile:
                slots.append(slot)


def both_sides(tile: AnyArray, left: AnyArray, right: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Return `left` times the tile, and `right` times its transpose."""
    if namespace(tile) is np:
        return multiply_both_sides(tile, left, right)
    return left @ tile, right @ tile.T


def _longest_side() -> int:
    return 2 * blocks.TILE_SIZE
