"""Fits that run on the very workers that they send their tiles to."""

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster, worker_client
from numpy.testing import assert_allclose

import tangentkit as tk
from tangentkit.dask import Distributed


@pytest.fixture(scope="module")
def two_slots():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster:  # noqa: SIM117
        with Client(cluster) as client:
            yield client


def test_fits_under_joblibs_dask_backend_finish(two_slots, X):
    def predictions(solver):
        model = tk.NTKRegressor(tk.MLP(), alpha=0.1, solver=solver, preprocess=None, tol=1e-9)
        return model.fit(X, np.sin(X[:, 0])).predict(X)

    with joblib.parallel_config("dask"):
        fits = [joblib.delayed(predictions)(Distributed(two_slots))] * 2
        spread = joblib.Parallel(n_jobs=2, timeout=120)(fits)
    assert_allclose(spread, [predictions("exact")] * 2, atol=1e-6)


def test_a_task_that_has_seceded_already_may_use_the_cluster(two_slots, X):
    def task(rows):
        with worker_client() as client:
            return Distributed(client).gram(tk.MLP().ntk(), rows)

    assert_allclose(two_slots.submit(task, X).result(timeout=120), tk.MLP().ntk()(X), rtol=1e-12)
