"""Work on a device gives the answers of NumPy and LAPACK, and leaves its matrices there."""

import json
import pickle

import numpy as np
import pytest
import torch
from clusters.workers import local_cluster
from commands.running import run
from device.strict import each_device, strictly
from layers.stacks import STACKS, samples
from numpy.testing import assert_allclose

import tangentkit as tk
from tangentkit._linalg import factorisations, psd_matrix
from tangentkit.dask import Distributed
from tangentkit.torch import export, wrap

pytestmark = each_device
MODEL = tk.MLP(bias_std=0.3)
X, Z = np.split(np.random.default_rng(0).standard_normal((330, 6)) / 6**0.5, [300])
Y = np.column_stack([np.sin(3 * X[:, 0]), X[:, 1] * X[:, 2]])
CLASSES = (Y[:, 0] > 0) + (Y[:, 1] > 0) * 1


@pytest.fixture(autouse=True)
def _several_blocks(monkeypatch):
    monkeypatch.setattr(factorisations, "_BLOCK", 64)


def same(work, device, tolerance=1e-9):
    """Compare the lists that `work(device)` returns, and return the most that came back at once."""
    expected = work(None)
    with strictly() as sizes:
        found = work(device)
    for ours, theirs in zip(found, expected, strict=True):
        assert type(ours) is type(theirs)
        assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())
    return max(sizes)


@pytest.mark.parametrize("name", STACKS)
def test_every_layer_in_kernels_and_real_networks(name, device):
    shape, layers = STACKS[name]
    model, (A, B) = tk.Sequential(*layers), np.split(samples(shape, 7), [4])

    def work(device):
        ntk, network = model.ntk(device=device), model.build(shape, 6, 2, 0, device=device)
        recipe = tk.Recipe(0.01, 2, optimizer="adamw", weight_decay=0.1)
        return [
            *(ntk(A), ntk(A, B), ntk.diag(B), model.nngp(device=device)(B, A)),
            *(network.ntk()(A), network.ntk_tensor(A, B)),
            network.train_with(A, [0, 1, 1, 0], recipe).network.predict(B),
        ]

    same(work, device, 1e-7)


def test_tiles_operators_and_stores(device, monkeypatch, tmp_path):
    monkeypatch.setattr("tangentkit._kernels.on_device._MAX_ROWS", 64)
    monkeypatch.setattr("tangentkit._kernels.analytic.TILE_SIZE", 64)

    def work(device):
        kernel = MODEL.ntk(device=device)
        stored = [kernel(X, store=tmp_path / str(device)) for _ in range(2)]
        assert (stored[0] == stored[0].T).all()
        small, whole = kernel.operator(X, max_bytes=6e5), kernel.operator(Z, X)
        return [
            *stored,
            small @ Y,
            small @ Y,
            whole @ Y[::-1],
            whole.T @ Z,
            kernel(X[:0], Z).shape[1],
        ]

    same(work, device)


def test_float32(device):
    def work(device):
        kernel = MODEL.ntk(device=device)
        assert kernel(X, dtype="float32").dtype == np.float32
        return [kernel(X, dtype="float32"), kernel.operator(X, dtype="float32") @ Y]

    same(work, device, 1e-5)


@pytest.mark.parametrize("duplicates", [False, True])
@pytest.mark.parametrize("by_lanczos", [False, True])
def test_an_analysis(device, duplicates, by_lanczos, monkeypatch):
    if by_lanczos:
        monkeypatch.setattr(psd_matrix, "_CHEAP_EIGEN_ROWS", 10)
    rows = np.arange(300) % (280 if duplicates else 300)
    A, y = X[rows], Y[rows]

    def work(device):
        a = tk.analyze(MODEL, A, device=device)
        end, rate = a.predict(y, Z[:5]), a.max_learning_rate / 2
        return [
            *(a.lambda_min, rate, a.complexity(y).value, end.mean, end.std, a.eigenvalues),
            a.forecast(y, rate, [0, 10], initial="zero").mse,
            a.forecast(y, rate, [0, 10, 1000]).mse,
            a.predict(y, Z[:5], rate, 50).std,
            a.spectrum(y).shares[:10],
        ]

    assert same(work, device, 1e-7) < 300**2 / 10


def test_an_analysis_without_its_matrix(device):
    def work(device):
        a = tk.analyze(MODEL, X[:150], max_bytes=1.25e6, device=device)
        assert a.matrix_free
        forecast = a.forecast(Y[:150], 0.01, [0, 10], initial="zero")
        return [a.lambda_max, forecast.mse, a.predict(Y[:150], Z, initial="zero").mean]

    same(work, device, 1e-5)


@pytest.mark.parametrize("budget", [None, 1.25e6])
def test_ridges_covariances_and_a_precomputed_matrix(device, budget):
    kernel, y = tk.Precomputed(MODEL.nngp()(X)), Y[:150]

    def work(device):
        a = tk.analyze(MODEL, X[:150], max_bytes=budget, device=device)
        early = a.predict(y, Z[:5], time=[0.01, 0.1], alpha=0.5, covariance=True)
        given = tk.analyze(kernel, range(150), max_bytes=budget, device=device)
        end = pickle.loads(pickle.dumps(given)).posterior(y, range(150, 155), covariance=True)
        return [early.mean, early.covariance, end.alpha, end.mean, end.covariance]

    assert same(work, device, 1e-5) < 150**2 / 2


def test_recipes(device):
    validation = Z, np.arange(30) % 3

    def work(device):
        sgd, adam = (tk.Recipe(0.01, 5, optimizer=kind, batch_size=20) for kind in ("sgd", "adam"))
        network = MODEL.build(6, 32, 3, 0)
        wide, real = (tk.analyze(each, X[:80], device=device) for each in (MODEL, network))
        sweep = real.sweep(CLASSES[:80], [sgd, adam], validation, initial=network)
        assert set(sweep.verdicts) != {"unchecked"}
        histories = [wide.simulate(CLASSES[:80], sgd, validation), *sweep.histories]
        return [each.validation_loss for each in histories] + [real.max_learning_rate]

    same(work, device, 1e-6)


def test_descent_and_the_regime(device):
    def work(device):
        model = tk.TwoLayer()
        network = model.build(6, 200, random_state=0, device=device)
        run = network.train(X[:40], Y[:40, 0], learning_rate=0.05, steps=[0, 20])
        a = tk.analyze(model, X[:40], device=device)
        return [
            *(run.mse, run.kernel_drift, run.weight_movement, network.ntk().operator(Z) @ Z),
            a.regime(Y[:40, 0], 1000, steps=20).kernel_drift,
        ]

    same(work, device, 1e-6)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"solver": "exact"}, 1e-8),
        ({"solver": "exact", "alpha": 0.1, "dtype": "float32"}, 1e-3),
        ({"solver": "exact", "alpha": 0, "model": tk.MLP(hidden_layers=0)}, 1e-7),
        ({"solver": "cg", "alpha": 0.01, "tol": 1e-10}, 1e-7),
        ({"solver": "cg", "alpha": 0.1, "dtype": "float32"}, 1e-2),
        ({"solver": tk.Nystrom(50)}, 1e-7),
        ({"solver": tk.Nystrom(50), "model": tk.MLP(hidden_layers=0)}, 1e-7),
    ],
    ids=str,
)
def test_each_solver(device, options, tolerance, monkeypatch):
    monkeypatch.setattr("tangentkit._solvers.cg.MAX_LOO_ROWS", 100)
    weights = 1 + np.arange(300) % 2

    def work(device):
        fitted = tk.NTKRegressor(**{"model": MODEL} | options, device=device).fit(X, Y, weights)
        return [fitted.predict(Z), fitted.alpha_]

    # A singular matrix's leave-one-out scores come back in wide blocks.
    assert same(work, device, tolerance) < 300**2 / (1 if options.get("alpha") == 0 else 4)


def test_the_default_model_and_compare(device):
    def work(device):
        fitted = tk.NTKClassifier(device=device).fit(X[:100], CLASSES[:100])
        models = [MODEL, MODEL.nngp(), MODEL.build(6, 8, random_state=0)]
        ranking = tk.compare(models, X[:100], CLASSES[:100], device=device).ranking
        return [fitted.predict_proba(Z), *(each.loo_mse for each in ranking), ranking[0].steps]

    same(work, device, 1e-5)


def test_a_modules_kernel_comes_back_once(device):
    network = MODEL.build(6, 16, 2, 0)
    module = export(network)
    a = tk.analyze(wrap(module), X[:60], device=device)
    with strictly() as sizes:
        found = a.complexity(Y[:60], initial="zero").value
    assert found == pytest.approx(tk.analyze(network, X[:60]).complexity(Y[:60], "zero").value)
    assert max(sizes) < 60**2
    assert next(module.parameters()).device == torch.device("cpu")


def test_workers_use_the_device(device, monkeypatch):
    with local_cluster(1) as client:
        expected = tk.NTKRegressor(MODEL, alpha=0.01, solver="exact").fit(X, Y).predict(Z)
        for solver, own in (
            (Distributed(client), device),
            (Distributed(client, device=device), None),
        ):
            fitted = tk.NTKRegressor(MODEL, alpha=0.01, solver=solver, tol=1e-9, device=own)
            assert_allclose(fitted.fit(X, Y).predict(Z), expected, atol=1e-6)
        assert_allclose(Distributed(client).gram(MODEL.ntk(device=device), X), MODEL.ntk()(X))
        with pytest.raises(ValueError, match="device='cuda:99' is not available"):
            Distributed(client, device="cuda:99").gram(MODEL.ntk(), X)


def test_the_commands(device, tmp_path):
    data = tmp_path / "rows.csv"
    np.savetxt(data, np.c_[X, Y[:, 0]][:40], delimiter=",", header="a,b,c,d,e,f,y", comments="")
    shared = data, "--target", "y", "--model", "mlp"

    def work(device):
        out, flag = tmp_path / str(device), ("--device", device) * bool(device)
        short = "--steps", 10, "--width", 64, "--recipe", "steps=3, loss=mse"
        for arguments in (
            ("fit", *shared, "--out", out / "model.npz"),
            ("predict", out / "model.npz", data, "--out", out / "predicted.csv"),
            ("compare", *shared, "--out", out),
            ("report", *shared, *short, "--out", out),
        ):
            result = run(*arguments, *flag)
            assert result.exit_code == 0, result.output
        report, ranked = (
            json.loads((out / f"{n}.json").read_text()) for n in ("report", "compare")
        )
        predicted = np.loadtxt(out / "predicted.csv", delimiter=",", skiprows=1)
        return [predicted, ranked["ranking"][0]["score"], report["recipe"]["real"]["loss"]]

    same(work, device, 1e-6)


def test_estimators_take_tensors(device):
    X = torch.cos(torch.arange(24.0, device=device).reshape(12, 2) ** 2)
    with strictly():
        found = tk.NTKRegressor(tk.MLP()).fit(X, X[:, 0]).predict(X)
    X = X.cpu().numpy()
    assert_allclose(found, tk.NTKRegressor(tk.MLP()).fit(X, X[:, 0]).predict(X))
