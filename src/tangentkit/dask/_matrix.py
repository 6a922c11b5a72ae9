"""A kernel matrix that is spread over the workers, and outlives the loss of some."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from tangentkit._base.arrays import Array, column_units
from tangentkit._base.errors import InputError
from tangentkit._base.memory import format_bytes
from tangentkit._base.progress import estimated_task, task
from tangentkit._base.samples import AnySamples, map_arrays
from tangentkit._base.version import __version__
from tangentkit._kernels.kernel import Kernel
from tangentkit._kernels.operator import TiledOperator
from tangentkit._kernels.store import TileStore
from tangentkit.dask import _worker
from tangentkit.dask._cluster import Call, Cluster, ClusterError
from tangentkit.dask._layout import Layout, deal
from tangentkit.dask._worker import Capacity, Panel, Parcel, Shard

# Work that kills every worker it meets must not go round the cluster for ever.
MAX_LOSSES = 4
# The vectors as sent and as received, their sums, and a copy of those to send back.
_VECTOR_BYTES = 4 * 8


@dataclass
class _Holder:
    """A worker, and the shards that it holds."""

    threads: int
    budget: float
    shards: list[tuple[Any, list[Panel]]] = field(default_factory=list)
    blocks: set[int] = field(default_factory=set)
    row_bytes: int = 0

    @property
    def panels(self) -> list[Panel]:
        return [panel for _, panels in self.shards for panel in panels]


class SpreadMatrix(TiledOperator):
    """K(X, Z) on the workers. Close it, or drop it, to free their memory."""

    def __init__(
        self,
        cluster: Cluster,
        kernel: Kernel,
        X: AnySamples,
        Z: AnySamples | None,
        dtype: np.dtype[Any],
        max_bytes: float | None,
        store: TileStore | None,
        device: str | None,
    ) -> None:
        self._cluster, self._kernel, self._store = cluster, kernel, store
        self._max_bytes, self._closed, self._device = max_bytes, False, device
        self._holders: dict[str, _Holder] = {}
        self._losses = 0
        self._update_workers()
        threads = sum(holder.threads for holder in self._holders.values())
        # Half is left for the rows, the vectors and the panels that are kept.
        scratch = min(holder.budget / holder.threads / 2 for holder in self._holders.values())
        self._layout = Layout(kernel, X, Z, dtype, threads, scratch)
        self._unassigned = self._layout.panels()
        super().__init__(dtype, self._layout.shape)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed = True
        for worker in list(self._holders):
            self._release(worker)

    def _assemble(self) -> Array:
        layout, matrix = self._layout, np.empty(self.shape, self.dtype)
        with estimated_task("Kernel", len(self._unassigned)) as advance:
            while self._assign():
                calls: dict[str, Call] = {}
                for worker, holder in self._holders.items():
                    if holder.shards:
                        self._room(worker, 0)
                        shard, panels = holder.shards[0]
                        order = holder.threads, panels[: holder.threads]
                        calls[worker] = _worker.fill, Parcel(order), shard
                for worker, filled in self._run(calls).items():
                    shards = self._holders[worker].shards
                    for entries in filled:
                        down, across = (layout.places[block] for block in shards[0][1].pop(0))
                        matrix[down, across] = entries
                        if layout.symmetric:
                            matrix[across, down] = entries.T
                        advance(1)
                    if not shards[0][1]:
                        shards.pop(0)[0].release()
        return matrix

    def _multiply(self, vectors: Array, transposed: bool) -> Array:
        if self._closed:
            raise InputError("This operator is closed. Make another with Distributed.operator.")
        blocks = self._layout.down if transposed else self._layout.across
        # Each column is scaled to about 1, so that none overflows or vanishes in float32.
        scales = column_units(vectors)
        scaled = (vectors / scales).astype(self.dtype)
        result = np.zeros((self.shape[transposed], vectors.shape[1]))
        with task("Kernel product"):
            while self._assign():
                calls = {
                    worker: self._multiplication(worker, scaled, blocks)
                    for worker, holder in self._holders.items()
                    if holder.shards
                }
                if len(replies := self._run(calls)) == len(calls):
                    for sums in replies.values():
                        for block, part in sums.items():
                            result[self._layout.places[block]] += part
                    break
        return np.asarray(result * scales)

    def _multiplication(self, worker: str, vectors: Array, blocks: range) -> Call:
        holder = self._holders[worker]
        needed = self._layout.cut(vectors, [block for block in holder.blocks if block in blocks])
        order = holder.threads, self._room(worker, vectors.shape[1]), needed
        sent = self._cluster.argument(worker, order, sum(part.nbytes for part in needed.values()))
        return _worker.multiply, sent, *(shard for shard, _ in holder.shards)

    def _room(self, worker: str, columns: int) -> float:
        """Return what the worker's budget leaves for keeping panels."""
        holder = self._holders[worker]
        rows = sum(len(self._layout.rows[block]) for block in holder.blocks)
        needed = holder.row_bytes + holder.threads * self._layout.scratch_bytes
        needed += _VECTOR_BYTES * rows * columns
        if needed > holder.budget:
            fix = "Raise max_bytes" if self._max_bytes else "Give the workers more memory"
            raise MemoryError(
                f"Worker {worker} has a budget of {format_bytes(holder.budget)}, but its rows and "
                f"tiles need {format_bytes(needed)}. {fix}, or add workers."
            )
        return holder.budget - needed

    def _run(self, calls: dict[str, Call]) -> dict[str, Any]:
        replies = self._cluster.run(calls)
        if lost := [worker for worker in calls if worker not in replies]:
            self._lose(lost)
        else:
            self._losses = 0
        return replies

    def _lose(self, workers: list[str]) -> None:
        for worker in workers:
            if worker in self._holders:
                self._unassigned += self._release(worker)
        self._losses += 1
        if self._losses >= MAX_LOSSES:
            raise ClusterError(
                f"Workers were lost {self._losses} times in a row, last {workers[0]} "
                f"({self._cluster.last_loss}). See their logs; if they ran out of memory, give "
                "Distributed a lower max_bytes."
            )

    def _release(self, worker: str) -> list[Panel]:
        holder = self._holders.pop(worker)
        for shard, _ in holder.shards:
            if shard is not None:
                shard.release()
        return holder.panels

    def _update_workers(self) -> None:
        """Drop the workers that have left, and take on those that have joined."""
        while True:
            workers = self._cluster.wait_for_workers()
            for worker in sorted(self._holders.keys() - workers):
                self._unassigned += self._release(worker)
            found: dict[str, Capacity] = self._cluster.run(
                dict.fromkeys(workers, (_worker.capacity, Parcel(self._device)))
            )
            neighbours = Counter(each.host for each in found.values())
            for worker, each in found.items():
                _require_same_version(worker, each)
                # Half, because Dask spills and then pauses a worker well short of its limit.
                free = each.host_free_bytes / neighbours[each.host]
                free = free if each.free_bytes is None else min(free, each.free_bytes)
                self._holders.setdefault(worker, _Holder(each.threads, self._max_bytes or free / 2))
            if found:
                return
            self._lose(workers)

    def _assign(self) -> bool:
        """Find every panel a worker, and return whether there are any panels."""
        if self._unassigned:
            if self._losses:
                self._update_workers()
            threads = {worker: holder.threads for worker, holder in self._holders.items()}
            held = {worker: len(holder.panels) for worker, holder in self._holders.items()}
            for worker, panels in deal(self._unassigned, threads, held).items():
                self._hand_over(worker, panels)
        return any(holder.shards for holder in self._holders.values())

    def _hand_over(self, worker: str, panels: list[Panel]) -> None:
        holder, layout = self._holders[worker], self._layout
        blocks = {block for panel in panels for block in panel}
        rows = {block: map_arrays(np.asarray, layout.rows[block]) for block in blocks}
        places = {block: layout.places[block] for block in blocks}
        before = holder.blocks, holder.row_bytes
        holder.blocks = holder.blocks | blocks
        holder.row_bytes += sum(part.nbytes for part in rows.values())
        try:
            self._room(worker, 1)
            if self._store is not None:
                self._store.refresh()
            shard = Shard(
                self._kernel, self.dtype, list(panels), rows, places, self._store, self._device
            )
            holder.shards.append((self._cluster.send(worker, shard), panels))
        except BaseException:  # After Ctrl-C the operator may be used again.
            holder.blocks, holder.row_bytes = before
            raise
        given = set(panels)
        self._unassigned = [panel for panel in self._unassigned if panel not in given]


def _require_same_version(worker: str, capacity: Capacity) -> None:
    if capacity.version != __version__:
        raise ClusterError(
            f"Worker {worker} has tangentkit {capacity.version}, but this process has "
            f"{__version__}. Install the same version on both."
        )
