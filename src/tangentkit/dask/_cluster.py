"""Running calls on chosen workers, and noticing when one is lost."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

from distributed import Client, Future, KilledWorker, rejoin, secede, wait

from tangentkit._base.errors import InputError, warn
from tangentkit.dask._worker import Parcel, answer

# A function and its arguments.
Call: TypeAlias = tuple[Any, ...]

# How long the scheduler may take to answer, and how often to look for lost workers.
_ANSWER_SECONDS, _POLL_SECONDS = 5.0, 0.5
# Larger arguments go straight to the worker, since the scheduler would keep a copy of them.
_INLINE_BYTES = 2**20
_LOSSES = (OSError, CancelledError, KilledWorker)


class ClusterError(InputError, ConnectionError):
    """The scheduler cannot be reached, or it has no workers that can do the work."""


@contextmanager
def connected(client: Client | str) -> Iterator[Client]:
    """Yield the client, or one for this address that is closed afterwards."""
    if not isinstance(client, str):
        yield client
        return
    try:
        own = Client(client, timeout=_ANSWER_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, AssertionError) as error:
        raise ClusterError(
            f"Cannot reach a Dask scheduler at {client!r} ({error}). Give the address that "
            "`dask scheduler` prints, such as tcp://127.0.0.1:8786, and check that it is running."
        ) from error
    try:
        yield own
    finally:
        with suppress(*_LOSSES):
            own.close(timeout=_ANSWER_SECONDS)


@contextmanager
def _seceded() -> Iterator[None]:
    """Inside a task, lend its thread's slot to the calls that it waits for."""
    try:
        secede()
    except (ValueError, KeyError):  # This is no task, or it has seceded already.
        seceded = False
    else:
        seceded = True
    try:
        yield
    finally:
        if seceded:
            rejoin()


class Cluster:
    """`patience` is how many seconds to wait when there is no worker."""

    def __init__(self, client: Client, patience: float) -> None:
        self._client, self._patience = client, patience
        self.last_loss = "it left the cluster"

    def workers(self) -> list[str]:
        scheduler = self._client.scheduler
        if scheduler is not None and self._client.status == "running":
            with suppress(*_LOSSES):
                return sorted(
                    self._client.sync(scheduler.ncores, callback_timeout=6 * _ANSWER_SECONDS)
                )
        raise ClusterError(
            "The Dask client is closed, or its scheduler no longer answers. Check that the "
            "scheduler is running, and connect again."
        )

    def wait_for_workers(self) -> list[str]:
        deadline = time.monotonic() + self._patience
        while not (workers := self.workers()):
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"The Dask scheduler has had no workers for {self._patience:g} seconds. Start "
                    "some with `dask worker ADDRESS`."
                )
            time.sleep(_POLL_SECONDS / 5)
        return workers

    def send(self, worker: str, value: Any) -> Future[Any] | None:
        """Put a parcel of `value` in the worker's memory. Return None if the worker is lost."""
        try:
            return self._client.scatter(Parcel(value), [worker], hash=False, timeout=_POLL_SECONDS)
        except _LOSSES as error:
            self.last_loss = repr(error)
            return None

    def argument(self, worker: str, value: Any, size: int) -> object:
        return Parcel(value) if size <= _INLINE_BYTES else self.send(worker, value)

    @_seceded()
    def run(self, calls: Mapping[str, Call]) -> dict[str, Any]:
        """Run each worker's call there. Lost workers are left out of the results."""
        self.workers()
        running, results = {}, {}
        try:
            for worker, call in calls.items():
                # An argument is None if it could not be sent.
                if all(part is not None for part in call):
                    with suppress(*_LOSSES):
                        running[worker] = self._client.submit(
                            answer, *call, workers=[worker], pure=False
                        )
            while running:
                with suppress(*_LOSSES), self._client.as_current():
                    wait(list(running.values()), _POLL_SECONDS, return_when="FIRST_COMPLETED")
                finished = [worker for worker, future in running.items() if future.done()]
                for worker in finished:
                    results.update(self._collect(worker, running.pop(worker)))
                if not finished:
                    for worker in running.keys() - self.workers():
                        running.pop(worker).release()
        finally:
            # A traceback would keep them alive, and the workers at work.
            for future in running.values():
                future.release()
        return {worker: results[worker] for worker in calls if worker in results}

    def _collect(self, worker: str, future: Future[Any]) -> dict[str, Any]:
        async def fetch() -> Any:
            return await self._client.gather(future, asynchronous=True)

        try:
            # The limit counts only if the worker dies first, when Dask would wait for it for ever.
            reply = self._client.sync(fetch, callback_timeout=12 * _ANSWER_SECONDS)
        except _LOSSES as error:
            self.last_loss = repr(error)
            return {}
        finally:
            future.release()
        for message, category in reply.warnings:
            warn(message, category)
        if reply.error is not None:
            raise reply.error
        return {worker: reply.value}
