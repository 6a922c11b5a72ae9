"""Serial jobs on a thread pool, with BLAS held to one thread while they run."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

from tangentkit._base.blas import allowed_threads, enter_worker, serial_blas

Job = TypeVar("Job")
Result = TypeVar("Result")
Mapper: TypeAlias = Callable[..., Iterator[Any]]

_worker = threading.local()


def stop_if_abandoned() -> None:
    """Long jobs call this, so that Ctrl-C or another job's error need not wait for them."""
    if hasattr(_worker, "abandoned") and _worker.abandoned.is_set():
        raise CancelledError


@contextmanager
def thread_pool(max_threads: int, *, regardless: bool = False) -> Iterator[Mapper]:
    """Yield an ordered `map` over up to `max_threads` threads. Leaving drops queued jobs.

    There are no more than `allowed_threads`, unless `regardless`.
    """
    threads = max_threads if regardless or max_threads <= 1 else min(max_threads, allowed_threads())
    if threads <= 1:
        yield map
        return
    abandoned = threading.Event()

    def start() -> None:
        _worker.abandoned = abandoned
        enter_worker()

    with serial_blas():
        pool = ThreadPoolExecutor(threads, thread_name_prefix="tangentkit", initializer=start)
        try:
            yield pool.map
        finally:
            abandoned.set()
            pool.shutdown(cancel_futures=True)


def parallel_map(function: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    with thread_pool(len(jobs)) as mapper:
        return list(mapper(function, jobs))
