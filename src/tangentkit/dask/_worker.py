"""What runs on a worker."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextvars import copy_context
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np
import psutil
from distributed import get_worker

from tangentkit._base.arrays import Array, spans
from tangentkit._base.errors import collected_warnings
from tangentkit._base.memory import free_bytes
from tangentkit._base.namespace import AnyArray, to_numpy
from tangentkit._base.pickling import without
from tangentkit._base.samples import AnySamples
from tangentkit._base.threads import thread_pool
from tangentkit._base.version import __version__
from tangentkit._device.choice import as_device
from tangentkit._kernels.kernel import Kernel
from tangentkit._kernels.operator import both_sides
from tangentkit._kernels.store import TileStore
from tangentkit._kernels.tiles import RowOverflowError

# A panel is the kernel between two blocks of rows. Z's blocks are numbered after those of X.
Panel: TypeAlias = tuple[int, int]
Blocks: TypeAlias = dict[int, Array]
Result = TypeVar("Result")

_QUEUED_PER_THREAD = 4


class Parcel:
    """Hides its contents from Dask, which would search containers and split them up."""

    def __init__(self, contents: Any) -> None:
        self.contents = contents


class Reply:
    """An error comes back as a value, so that whatever Dask itself raises means a lost worker."""

    value: Any = None
    error: Exception | None = None
    warnings: Sequence[tuple[str, type[Warning]]] = ()


def answer(function: Callable[..., Any], *parcels: Parcel) -> Reply:
    reply = Reply()
    with collected_warnings() as reply.warnings:
        try:
            reply.value = function(*(parcel.contents for parcel in parcels))
        except Exception as error:
            reply.error = error
    return reply


@dataclass(frozen=True)
class Capacity:
    """`free_bytes` is what the worker's own limit leaves, if it has one.

    Workers with the same `host` share its free bytes. On a GPU, both are that GPU's.
    """

    version: str
    host: str
    threads: int
    free_bytes: int | None
    host_free_bytes: int


def capacity(device_name: str | None) -> Capacity:
    worker, device = get_worker(), as_device(device_name)
    if not device.is_cpu:
        gpu = f"{worker.ip} {os.environ.get('CUDA_VISIBLE_DEVICES')} {device.name}"
        return Capacity(__version__, gpu, 1, None, device.free_bytes())
    limit = worker.memory_manager.memory_limit
    free = max(limit - psutil.Process().memory_info().rss, 0) if limit else None
    return Capacity(__version__, worker.ip, worker.state.nthreads, free, free_bytes())


@dataclass(eq=False)
class Shard:
    """Some panels, with the rows that they need. It lives in Dask's memory, so Dask frees it."""

    kernel: Kernel
    dtype: np.dtype[Any]
    panels: list[Panel]
    rows: dict[int, AnySamples]
    places: dict[int, slice]
    store: TileStore | None
    device: str | None = None

    def __post_init__(self) -> None:
        self.kept: dict[Panel, AnyArray] = {}

    def __getstate__(self) -> dict[str, Any]:
        # Should Dask spill or move a shard, its kept panels stay behind.
        return without(vars(self), "placed") | {"kept": {}}

    @cached_property
    def placed(self) -> Kernel:
        """The kernel on this worker's device."""
        return self.kernel if self.device is None else self.kernel._on(as_device(self.device))

    def size(self, panel: Panel) -> int:
        return len(self.rows[panel[0]]) * len(self.rows[panel[1]]) * self.dtype.itemsize

    def entries(self, panel: Panel) -> AnyArray:
        down, across = panel
        place = self.places[down], self.places[across]
        if self.store is not None and (stored := self.store.load(*place)) is not None:
            whole = np.triu(stored) + np.triu(stored, 1).T if down == across else stored
            return self.placed._device.put(whole)
        try:
            other = None if down == across else self.rows[across]
            entries = self.placed._matrix(self.rows[down], other, self.dtype)
        except RowOverflowError as error:  # Its row number counts from the start of the block.
            raise error.at(None) from None
        if self.store is not None:
            self.store.save(*place, to_numpy(entries))
        return entries


def fill(order: tuple[int, list[Panel]], shard: Shard) -> list[Array]:
    threads, panels = order
    return list(map(to_numpy, _each(shard.entries, panels, threads)))


def multiply(order: tuple[int, float, Blocks], *shards: Shard) -> Blocks:
    """Multiply each panel, and its transpose, by the blocks of vectors that are given for them."""
    threads, room, vectors = order
    jobs = []
    for shard in shards:
        for panel in shard.panels:
            room -= shard.size(panel)
            jobs.append((shard, panel, room >= 0))
            if room < 0:  # The room shrinks when a lost worker's rows are taken on.
                shard.kept.pop(panel, None)

    def product(job: tuple[Shard, Panel, bool]) -> Blocks:
        shard, panel, keep = job
        if (entries := shard.kept.get(panel)) is None:
            entries = shard.entries(panel)
            if keep:
                shard.kept[panel] = entries
        with (device := shard.placed._device).running():
            given = {block: device.put(vectors[block]) for block in panel if block in vectors}
            return _both_ways(entries, panel, given)

    sums: Blocks = {}
    for parts in _each(product, jobs, threads):
        for block, part in parts.items():
            sums[block] = np.add(sums.get(block, 0), to_numpy(part), dtype=np.float64)
    return sums


def _both_ways(entries: AnyArray, panel: Panel, vectors: Blocks) -> Blocks:
    down, across = panel
    forward, backward = vectors.get(across), None if down == across else vectors.get(down)
    if backward is None:
        return {down: entries @ vectors[across]}
    if forward is None:
        return {across: entries.T @ backward}
    below, beside = both_sides(entries, backward.T, forward.T)
    return {across: below.T, down: beside.T}


def _each(function: Callable[[Any], Result], jobs: Sequence[Any], threads: int) -> Iterator[Result]:
    """Map in order on the worker's threads, and stop once the client no longer waits."""
    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())

    context = copy_context()  # It says where warnings go.

    def unless_cancelled(job: Any) -> Result:
        if task is None or task.state == "cancelled":
            raise CancelledError
        return context.copy().run(function, job)

    with thread_pool(threads, regardless=True) as mapper:
        for queued in spans(len(jobs), _QUEUED_PER_THREAD * threads):
            yield from mapper(unless_cancelled, jobs[queued])
