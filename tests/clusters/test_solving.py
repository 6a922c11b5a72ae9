import os
import pickle
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from clusters.workers import becomes_idle
from commands.running import refusal, run, strict_json
from estimators.masked import PADDED, MaskedMean, by_formula, ridge_by_formula, y
from numpy.testing import assert_allclose
from sklearn.base import clone

import tangentkit as tk
from tangentkit.dask import Distributed, _cluster, _worker
from tangentkit.dask._cluster import Cluster

MODEL = tk.MLP(bias_std=0.1)


def regressor(solver):
    return tk.NTKRegressor(MODEL, alpha=0.1, solver=solver, preprocess=None, tol=1e-9)


def by_numpy(X):
    K = MODEL.ntk()(X)
    return K @ np.linalg.solve(K + 0.1 * np.eye(len(X)), np.sin(X[:, 0]))


def files(folder):
    return {path: path.stat().st_ino for path in folder.rglob("*.tile")}


def test_samples_of_several_arrays_reach_the_workers(client, tmp_path):
    kernel, solver = MaskedMean().ntk(), Distributed(client, store=tmp_path)
    assert_allclose(solver.gram(kernel, PADDED), by_formula(PADDED, PADDED))
    with Distributed(client).operator(kernel, PADDED, PADDED[:50]) as operator:
        assert_allclose(operator.T @ y, by_formula(PADDED[:50], PADDED) @ y)
    for method in ("cg", "exact", "auto"):
        estimator = regressor(Distributed(client, method=method)).set_params(model=MaskedMean())
        found = estimator.fit(PADDED, y).predict(PADDED)
        assert_allclose(found, ridge_by_formula(PADDED, 0.1), atol=1e-6)


@pytest.mark.parametrize("method", ["cg", "exact"])
def test_two_workers_give_the_local_answer(client, X, tmp_path, method):
    fitted = clone(regressor(Distributed(client, method=method))).fit(X, np.sin(X[:, 0]))
    assert fitted.solver_ == method
    assert becomes_idle(client)
    tk.save(fitted, tmp_path / "model.npz")
    copy = pickle.loads(pickle.dumps(fitted))
    for each in (fitted, copy, tk.load(tmp_path / "model.npz")):
        assert_allclose(each.predict(X), by_numpy(X), atol=1e-6)
    assert copy.solver.client == client.scheduler.address


def test_a_pickled_model_predicts_without_dask(client, X, monkeypatch):
    pickled = pickle.dumps(regressor(Distributed(client)).fit(X, np.sin(X[:, 0])))
    with monkeypatch.context() as patch:
        for name in [name for name in sys.modules if name.startswith("tangentkit.dask")]:
            patch.delitem(sys.modules, name)
        patch.setitem(sys.modules, "distributed", None)
        copy = pickle.loads(pickled)
        assert_allclose(copy.predict(X), by_numpy(X), atol=1e-6)
        with pytest.raises(ModuleNotFoundError, match="needs Dask"):
            clone(copy).fit(X, X[:, 0])
        pickled = pickle.dumps(copy)
    assert pickle.loads(pickled).solver == Distributed(client.scheduler.address)


def test_the_workers_report_and_mend_a_damaged_store(client, X, tmp_path):
    solver = Distributed(client, store=tmp_path)
    expected = solver.gram(MODEL.ntk(), X)
    assert np.array_equal(MODEL.ntk()(X, store=tmp_path), expected)
    next(tmp_path.rglob("*.tile")).write_bytes(b"damaged")
    with pytest.warns(tk.StoreWarning, match="is damaged"):
        assert np.array_equal(solver.gram(MODEL.ntk(), X), expected)


def test_commands_use_the_scheduler(client, tmp_path, monkeypatch):
    rows, data = np.random.default_rng(0).normal(size=(600, 3)), tmp_path / "data.csv"
    rows[:, 2] = np.sin(rows[:, 0])
    np.savetxt(data, rows, delimiter=",", header="a,b,y", comments="")
    called, run_calls = set(), Cluster.run

    def watched(self, calls):
        called.update(call[0] for call in calls.values())
        return run_calls(self, calls)

    def outcome(*remote):
        model, out = tmp_path / "model.npz", tmp_path / "out.csv"
        shared = "--model", "mlp", *remote
        assert not run(
            "fit", data, "--solver", "cg", "--alpha", 1, *shared, "--out", model
        ).exit_code
        assert not run("predict", model, data, *remote, "--out", out).exit_code
        assert not run("compare", data, *shared, "--out", tmp_path).exit_code
        score = strict_json(tmp_path / "compare.json")["ranking"][0]["score"]
        return [score, *np.loadtxt(out, delimiter=",", skiprows=1)[:, 0]]

    monkeypatch.setattr(Cluster, "run", watched)
    local = outcome()
    assert not called
    assert_allclose(outcome("--scheduler", client.scheduler.address), local, atol=1e-4)
    assert {_worker.fill, _worker.multiply} <= called


@pytest.mark.parametrize("command", ["report", "compare", "reproduce"])
def test_commands_refuse_an_unreachable_scheduler(command, closed_address, monkeypatch, tmp_path):
    monkeypatch.setattr(_cluster, "_ANSWER_SECONDS", 0.1)
    assert "Cannot reach" in refusal(command, "--scheduler", closed_address, "--out", tmp_path)


def test_ctrl_c_stops_the_workers_too(client, tmp_path):
    X, done = np.random.default_rng(0).normal(size=(6000, 3)), threading.Event()

    def interrupt():
        while not files(tmp_path):
            if done.wait(0.005):
                return
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    solver = Distributed(client, store=tmp_path, max_bytes=2e6)
    with solver.operator(MODEL.ntk(), X) as operator:
        threading.Thread(target=interrupt).start()
        try:
            with pytest.raises(KeyboardInterrupt):
                operator @ X
        finally:
            done.set()
    assert becomes_idle(client)
    assert len(files(tmp_path)) < len(operator._layout.panels())


def test_a_worker_killed_in_mid_solve_changes_nothing(client, X, tmp_path, monkeypatch):
    before, run_calls, products = {}, Cluster.run, []
    victim, process = next(iter(client.run(os.getpid).items()))

    def killing(self, calls):
        products.extend(call for call in calls.values() if call[0] is _worker.multiply)
        if len(products) > 2 and not before:
            before.update(files(tmp_path))
            os.kill(process, signal.SIGKILL)
        return run_calls(self, calls)

    monkeypatch.setattr(Cluster, "run", killing)
    fitted = regressor(Distributed(client, store=tmp_path)).fit(X, np.sin(X[:, 0]))
    assert_allclose(fitted.predict(X), by_numpy(X), atol=1e-6)
    assert victim not in client.nthreads()
    assert before
    assert files(tmp_path) == before
    client.wait_for_workers(2)


_KILLED_FIT = """
import os, signal, sys
import numpy as np
import tangentkit as tk
from tangentkit._kernels.store import TileStore

def save(self, *tile, save=TileStore.save, saved=[]):
    save(self, *tile)
    saved.append(self._symmetric)
    if sum(saved) == 3:
        os.kill(os.getpid(), signal.SIGKILL)

TileStore.save = save
X, solver = np.load(sys.argv[1]), tk.ConjugateGradients(store=sys.argv[2])
model = tk.MLP(bias_std=0.1)
tk.NTKRegressor(model, alpha=0.1, solver=solver, preprocess=None).fit(X, np.sin(X[:, 0]))
"""


def test_a_killed_process_resumes_from_its_tiles(tmp_path):
    X = np.random.default_rng(0).normal(size=(1300, 4))
    np.save(tmp_path / "X.npy", X)
    killed = subprocess.run([sys.executable, "-c", _KILLED_FIT, tmp_path / "X.npy", tmp_path])
    assert killed.returncode == -signal.SIGKILL
    before = files(tmp_path)
    fitted = regressor(tk.ConjugateGradients(store=tmp_path)).fit(X, np.sin(X[:, 0]))
    assert_allclose(fitted.predict(X), by_numpy(X), atol=1e-6)
    assert len(before) >= 3
    assert before.items() < files(tmp_path).items()
