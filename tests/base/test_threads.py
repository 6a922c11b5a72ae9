"""The thread pool, and its hold on BLAS."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from scipy.linalg import lapack
from threadpoolctl import threadpool_info, threadpool_limits

import tangentkit as tk
from tangentkit._base import blas
from tangentkit._base.blas import allowed_threads, limit_jobs, safe_threads, serial_blas
from tangentkit._base.threads import parallel_map
from tangentkit._linalg.rounding import SINGLE, without_noise


@pytest.fixture(autouse=True)
def three_threads():
    with threadpool_limits(3, user_api="blas"):
        yield


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_jobs_run_together_on_serial_blas_and_return_in_order():
    barrier = threading.Barrier(3, timeout=30)

    def job(number):
        barrier.wait()
        return number, blas_threads()

    assert parallel_map(job, range(6)) == [(number, {1}) for number in range(6)]
    assert blas_threads() == {3}


def test_a_limit_of_one_thread_is_obeyed():
    with threadpool_limits(1, user_api="blas"):
        assert set(parallel_map(lambda _: threading.get_ident(), range(4))) == {
            threading.get_ident()
        }


def test_a_failure_reaches_the_caller_and_restores_blas():
    with pytest.raises(ZeroDivisionError):
        parallel_map(lambda number: 1 / number, range(50))
    assert blas_threads() == {3}


def test_only_the_last_user_restores_blas():
    with serial_blas():
        with serial_blas():
            assert allowed_threads() == 3
        assert blas_threads() == {1}
    assert blas_threads() == {3}


class PerThreadBlas(threading.local):
    """Behaves as MKL does."""

    num_threads = 3

    def set_num_threads(self, threads):
        self.num_threads = threads


@pytest.mark.parametrize("hold", [serial_blas, lambda: limit_jobs(1)])
def test_calls_that_overlap_on_two_threads_restore_every_limit(hold, monkeypatch):
    mkl, shared = PerThreadBlas(), blas._libraries()[0]
    monkeypatch.setattr(blas, "_libraries", lambda: (shared, [mkl]))
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        calls = [(first, ExitStack()), (second, ExitStack())]
        for thread, stack in calls:
            thread.submit(lambda stack: stack.enter_context(hold()), stack).result()
            assert thread.submit(lambda: mkl.num_threads).result() == 1
        assert allowed_threads() == mkl.num_threads == 3
        for thread, stack in calls:
            assert blas_threads() == {1}
            thread.submit(stack.close).result()
            assert thread.submit(lambda: mkl.num_threads).result() == 3
        assert blas_threads() == {3}
        # Neither thread, though still alive, has kept control of the limit.
        with threadpool_limits(2, user_api="blas"):
            assert blas_threads() == {2}


def test_each_worker_holds_a_per_thread_blas_and_starts_no_pool(monkeypatch):
    mkl = PerThreadBlas()
    monkeypatch.setattr(blas, "_libraries", lambda: ([], [mkl]))
    assert set(parallel_map(lambda _: (mkl.num_threads, allowed_threads()), range(6))) == {(1, 1)}
    assert mkl.num_threads == 3


@pytest.mark.parametrize(("setting", "n_jobs"), [("1", None), ("1,4", None), ("4", 1)])
def test_limits_are_obeyed_where_blas_is_invisible(setting, n_jobs, monkeypatch):
    monkeypatch.setattr(blas, "_libraries", lambda: ([], []))
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("A thread was started."))
    X = np.random.default_rng(0).normal(size=(600, 3))
    model = tk.NTKRegressor(tk.MLP(), alpha=0.1, n_jobs=n_jobs).fit(X, X[:, 0])
    assert model.score(X, X[:, 0]) > 0.9


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_every_core_means_those_that_the_process_may_use():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        with limit_jobs(-1):
            assert {allowed_threads()} == blas_threads() == {1}
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.parametrize(("rows", "threads"), [(15_000, 3), (15_001, 1)])
def test_threads_stop_short_of_the_size_that_crashes_openblas(rows, threads):
    with safe_threads(rows):
        assert blas_threads() == {threads}


def test_every_large_cholesky_is_serial(monkeypatch):
    seen, factorise = [], lapack.dpotrf

    def watched(*arguments, **options):
        seen.append(blas_threads())
        return factorise(*arguments, **options)

    monkeypatch.setattr(lapack, "dpotrf", watched)
    monkeypatch.setattr(blas, "MAX_THREADED_ROWS", 5)
    without_noise(np.eye(6), SINGLE)
    tk.analyze(tk.MLP(), np.eye(6)).complexity(np.ones(6))
    assert seen == [{1}, {1}]
