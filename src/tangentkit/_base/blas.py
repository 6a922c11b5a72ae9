"""How many threads a call may use, and holding BLAS to fewer.

Some BLAS libraries have one limit for the whole process, and others have one for each thread.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import threadpoolctl

# OpenBLAS's threaded syrk, and so its Cholesky, overruns a buffer from about 15,900 rows with
# AVX-512's block size (OpenBLAS issue 2562).
MAX_THREADED_ROWS = 15_000

_lock = threading.Lock()
# The limits that running calls hold on the process-wide libraries, and what those had before.
_held: list[int] = []
_before: dict[Any, int] = {}
_this_thread = threading.local()


def allowed_threads() -> int:
    """Return `n_jobs` if it was given, or else as many as the user allows BLAS."""
    if allowed := getattr(_this_thread, "allowed", None):
        return allowed
    shared, local = _libraries()
    with _lock:
        counts = [_before.get(library) or library.num_threads for library in shared + local]
    if counts:
        return min(counts)
    # threadpoolctl cannot see every BLAS, such as Apple's Accelerate.
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (setting.isdecimal() and int(setting)) or _cores()


def limit_jobs(n_jobs: int | None) -> AbstractContextManager[None]:
    """Hold BLAS and our own pools to `n_jobs`, counted as scikit-learn does."""
    if n_jobs is None:
        return nullcontext()
    cores = _cores()
    threads = min(max(n_jobs if n_jobs > 0 else cores + 1 + n_jobs, 1), cores)
    return _limit(threads, allowed=threads)


def serial_blas() -> AbstractContextManager[None]:
    """Hold BLAS to one thread, without changing `allowed_threads`."""
    return _limit(1, allowed=allowed_threads())


def safe_threads(rows: int) -> AbstractContextManager[None]:
    """Hold this while factorising a matrix of so many rows, or forming one as A Aᵀ."""
    return serial_blas() if rows > MAX_THREADED_ROWS else nullcontext()


def enter_worker() -> None:
    """Keep a new thread, started under `serial_blas`, from starting any of its own."""
    _this_thread.allowed = 1
    for library in _libraries()[1]:
        library.set_num_threads(1)


@contextmanager
def _limit(blas_threads: int, *, allowed: int) -> Iterator[None]:
    shared, local = _libraries()
    outer = getattr(_this_thread, "allowed", None)
    local_before = [library.num_threads for library in local]
    with _lock:
        if not _held:
            _before.update({library: library.num_threads for library in shared})
        _held.append(blas_threads)
    try:
        _this_thread.allowed = allowed
        for library in local:
            library.set_num_threads(blas_threads)
        with _lock:
            _apply_held()
        yield
    finally:
        _this_thread.allowed = outer
        for library, threads in zip(local, local_before, strict=True):
            library.set_num_threads(threads)
        with _lock:
            _held.remove(blas_threads)
            _apply_held()
            if not _held:
                _before.clear()


def _apply_held() -> None:
    for library, before in _before.items():
        if library.num_threads != (wanted := min(_held, default=before)):
            # threadpoolctl ignores every thread but the first that set a limit. Overlapping calls
            # end on other threads than they began on, so each takes control and gives it up.
            threadpoolctl.OpenBLASController.clear_controlling_thread(force=True)
            library.set_num_threads(wanted)
            threadpoolctl.OpenBLASController.clear_controlling_thread()


@cache
def _libraries() -> tuple[list[Any], list[Any]]:
    """Return the BLAS libraries whose limit is process-wide, and those whose limit is not."""
    import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded to be seen.

    found = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    local = [library for library in found if _has_limit_per_thread(library.info())]
    return [library for library in found if library not in local], local


def _has_limit_per_thread(info: dict[str, Any]) -> bool:
    # Windows's OpenMP has one limit for the process.
    openmp = info.get("threading_layer") == "openmp" and os.name != "nt"
    return info["internal_api"] == "mkl" or (info["internal_api"] == "openblas" and openmp)


def _cores() -> int:
    from joblib import cpu_count  # It knows of CPU affinity and of a container's quota.

    return cpu_count()
