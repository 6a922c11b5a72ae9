"""The pickles in tests/data/pickles, which every later release must open.

To add any that are missing, run `python -m storage.kept_pickles` with `kept_models.RELEASE` and
tests/ on the path. Never remake one: users have files just like it.
"""

import dataclasses
import datetime
import inspect
import json
import pickle
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import torch
from scipy.sparse.linalg import LinearOperator
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from storage import kept_models
from storage.users_code import Watched, WithUnits, cubic, cubic_slope

import tangentkit as tk
import tangentkit.dask
import tangentkit.torch
from tangentkit import layers as L

FOLDER = Path(__file__).parents[1] / "data" / "pickles"
ROWS = np.cos(np.arange(60.0).reshape(20, 3) ** 2)
IMAGES = np.cos(np.arange(6 * 32.0).reshape(6, 4, 4, 2) ** 2)
MANY = np.cos(np.arange(1200.0).reshape(400, 3) ** 2)
Y, CLASSES = np.sin(2 * ROWS[:, 0]) + ROWS[:, 1], np.arange(20) % 3
_LATER = {"graph-stack", *kept_models.NEW_IN_RELEASE}
OWN = L.Elementwise(cubic, cubic_slope)
DENSE_LAYERS = (
    *(L.Flatten(), L.Dense(1.2, 0.1), L.LayerNorm(), L.LeakyRelu(0.2), L.Dense(), L.Erf()),
    *(L.Dense(), L.Residual(L.Gelu(), L.Dense(0.7, 0.2)), L.Sin(), L.Dense(), L.Tanh()),
    *(L.Dense(), L.Silu(), L.Dense(), L.Abs(), L.Dense(), OWN, L.Dense()),
)
PIXEL_LAYERS = (
    *(L.Conv(2, 1, "circular", 1.2, 0.1), L.Residual(L.Relu(), L.Conv()), L.AvgPool(2)),
    *(L.LayerNorm(), L.Erf(), L.Conv(2, 2, "same"), L.Abs(), L.Flatten(), L.Dense()),
)
ARCHITECTURES = {
    "two-layer": tk.TwoLayer(init_std=0.3),
    "mlp": tk.MLP(hidden_layers=3, bias_std=0.3, output_scale=0.7, frozen_layers=1),
    "zero-output": tk.MLP(hidden_layers=1, zero_output=True),
    "linear": tk.MLP(hidden_layers=0),
    "relu-stack": tk.Sequential(L.Dense(1.3, 0.2), L.Relu(), L.Dense(0.9)),
    "rectified": tk.MLP(activation="leaky_relu", bias_std=0.1),
    "erf": tk.MLP(activation="erf", frozen_layers=1),
    "own-function": tk.MLP(hidden_layers=1, activation=cubic),
    "dense-stack": tk.Sequential(*DENSE_LAYERS),
    "conv-average": tk.ConvNet(readout="average"),
    "conv-stack": tk.Sequential(*PIXEL_LAYERS, zero_output=True),
}


def _samples(name):
    if "graph" in name:
        graphs = kept_models.examples()["graph-stack"][1]
        return tk.Samples(graphs.X / 251, graphs.mask, graphs.adjacency)
    if "precomputed" in name:
        return np.arange(len(ROWS))
    return IMAGES if "conv" in name else ROWS


def _trained(name, n_outputs=1):
    X = _samples(name)
    y = np.cos(np.arange(len(X) * n_outputs)).reshape(len(X), n_outputs)
    network = ARCHITECTURES[name].build(X.shape[1:], 4, n_outputs, random_state=0)
    return network.train(X, y, learning_rate=1e-3, steps=[0, 3], track=True)


def _module():
    torch.manual_seed(0)
    layers = torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.Tanh(), torch.nn.Linear(4, 3)
    return torch.nn.Sequential(*layers).double()


def _used(model, X=ROWS, **options):
    """Return an analysis that holds all that it can keep from one question to the next."""
    analysis = tk.analyze(model, X, **options)
    y, initial = _labels(analysis), "zero" if isinstance(model, tk.Kernel) else "model"
    rate = analysis.max_learning_rate / 4
    analysis.forecast(y, rate, [5], initial, exact=not analysis.matrix_free)
    analysis.top_eigenvalues(2)
    with warnings.catch_warnings(action="ignore"):
        analysis.complexity(y, initial)
        analysis.predict(y, -X[:2], initial=initial)
        analysis.predict(y, -X[:2], rate, 5, initial)
    return analysis


def _labels(analysis):
    y = np.sin(MANY[:, 0]) if analysis.matrix_free else Y
    n_outputs = 3 if "trainable" in repr(analysis) else 2 if "n_outputs=2" in repr(analysis) else 1
    return np.c_[y, -y, y][:, :n_outputs]


def _step(module, monitor):
    loss = torch.nn.functional.cross_entropy(module(torch.tensor(ROWS)), torch.tensor(CLASSES))
    with torch.no_grad():
        parameters = list(module.parameters())
        for weights, slope in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
            weights -= 0.1 * slope
    monitor.record()


def _saved_models(names):
    for name in names:
        if name in kept_models.COMMAND_TARGETS:
            yield f"model-{name}.pkl", tk.load(kept_models.FOLDER / f"{name}.npz")
        else:
            yield f"model-{name}.pkl", kept_models.fitted(name)


def _estimators():
    from distributed import Client

    yield from _saved_models({*kept_models.examples(), *kept_models.COMMAND_TARGETS} - _LATER)
    model, solver = tk.MLP(), tk.ConjugateGradients(max_iterations=50)
    yield "unfitted.pkl", tk.NTKClassifier(model, solver=solver, dtype=np.float32, random_state=3)
    weights, seed = np.arange(20) % 4, np.random.RandomState(0)
    weighted = tk.NTKRegressor(model, solver=tk.Exact(), random_state=seed)
    yield "weighted.joblib", weighted.fit(ROWS, Y, weights)
    days = np.array([datetime.date(2024, 1, 1 + each) for each in CLASSES.tolist()])
    yield "dates-as-classes.pkl", tk.NTKClassifier(model).fit(ROWS, days)
    yield "own-function-regressor.pkl", tk.NTKRegressor(ARCHITECTURES["own-function"]).fit(ROWS, Y)
    yield "subclass.pkl", WithUnits("metres").fit(ROWS, Y)
    yield "changed-after-fit.pkl", tk.NTKRegressor(model).fit(ROWS, Y).set_params(alpha=2.0)
    yield "model-kinds-of-column.pkl", tk.NTKRegressor(model).fit(_kinds_of_column(), Y)
    yield "pipeline.joblib", make_pipeline(StandardScaler(), tk.NTKClassifier()).fit(ROWS, CLASSES)
    grid = {"model": [tk.TwoLayer(), model], "alpha": [0.1, 1.0]}
    yield "grid-search.joblib", GridSearchCV(tk.NTKRegressor(), grid, cv=2).fit(ROWS, Y)
    yield "svc.pkl", SVC(kernel=model.ntk()).fit(ROWS, CLASSES)
    process = GaussianProcessRegressor(2.0 * tk.GaussianProcessKernel(model.nngp()), alpha=0.1)
    yield "gaussian-process.pkl", process.fit(ROWS, Y)
    yield "solvers.pkl", [tk.Exact("tiles"), solver, tk.Nystrom(centres=7)]
    options = {"n_workers": 1, "processes": False, "dashboard_address": None}
    with Client(**options) as client:
        spread = tangentkit.dask.Distributed(client.scheduler.address, max_iterations=99)
        yield "distributed.pkl", tk.NTKRegressor(model, solver=spread).fit(ROWS, Y)


def _kinds_of_column():
    grades = pd.Categorical.from_codes(CLASSES, ["low", "fair", "high"], ordered=True)
    columns = {"grade": grades, "wait": pd.to_timedelta(Y, "h"), "text": ROWS[:, 0].astype(str)}
    return pd.DataFrame(columns)


def _models():
    yield "layers.pkl", [*DENSE_LAYERS, *PIXEL_LAYERS, L.GlobalAvgPool()]
    for name, model in ARCHITECTURES.items():
        run, X = _trained(name, 1 + ("stack" in name)), _samples(name)
        kernels = [model.ntk(), model.nngp(), run.network.ntk()]
        for kernel in kernels:
            kernel(X)  # Some keep what they have worked out.
        yield f"{name}.pkl", [model, run, *kernels]
    yield "exported-dense.pt", tangentkit.torch.export(_trained("dense-stack", 2).network)
    for name in ("conv-stack", "conv-average"):
        yield f"exported-{name}.pt", tangentkit.torch.export(_trained(name).network)
    yield "protocol-0.pkl", [tk.MLP().ntk(), _trained("mlp"), tk.NTKRegressor().fit(ROWS, Y)]
    kernel, empirical = tk.MLP().ntk(), _trained("mlp").network.ntk()
    yield "operators.pkl", [kernel.operator(ROWS), empirical.operator(ROWS[:5], ROWS)]


def _analyses():
    model, network = tk.TwoLayer(), _trained("dense-stack", 2).network
    named = pd.DataFrame(ROWS, columns=["a", "b", "c"])
    yield "analyses.pkl", [_used(model), _used(model.ntk(), named), _used(network)]
    yield "analysis-unused.pkl", tk.analyze(model, ROWS)
    yield "analysis-matrix-free.pkl", _used(model, MANY, max_bytes=1e6)
    a, single = tk.analyze(model, ROWS), model.build(3, 16, random_state=0)
    regressor = tk.NTKRegressor().fit(named, Y)
    results = [
        *(a.forecast(Y, 0.1, [0, 5]), a.flow(Y, [0, 1.0]), a.complexity(Y), a.spectrum(Y)),
        *(a.predict(Y, -ROWS[:3]), a.top_eigenvalues(2), a.regime(Y, 64), a.theory(Y, 64)),
        *(tk.analyze(single, ROWS).laziness(Y, steps=3), single.flow(ROWS, Y, times=[0, 0.1])),
        *(
            tk.definiteness(model, ROWS, -ROWS[:2]),
            tk.parallel_rows(ROWS),
            tk.lambda_min_curve(ROWS),
        ),
        tk.compare([model, tk.MLP()], ROWS, Y),
        *(regressor.predict_interval(named[:3], 0.8), regressor.members_, regressor.columns_),
    ]
    yield "results.pkl", results


def _pytorch():
    wrapped = tangentkit.torch.wrap(_module().eval(), max_bytes=1e8)
    wrapped.ntk()(ROWS)
    yield "wrapped.pt", [wrapped, wrapped.ntk(), wrapped.ntk().operator(ROWS), _used(wrapped)]
    yield "wrapped-unused.pkl", tangentkit.torch.wrap(_module().eval())
    watched = Watched(_module())
    watched.monitor = tangentkit.torch.Monitor(watched, ROWS, CLASSES, max_rows=8)
    _step(watched, watched.monitor)
    yield "monitor.pt", watched


def _recipes_and_questions():
    recipe = tk.Recipe(0.01, 6, "cross_entropy", "adamw", weight_decay=0.1, batch_size=8)
    network, validation = tk.MLP().build(3, 8, 3, random_state=0), (-ROWS, CLASSES)
    a = tk.analyze(network, ROWS)
    histories = network.train_with(ROWS, CLASSES, recipe, validation), a.simulate(CLASSES, recipe)
    yield "recipes.pkl", [recipe, *histories, a.sweep(CLASSES, [recipe], validation)]
    a = tk.analyze(tk.MLP(), ROWS)
    questions = a.leave_one_out(CLASSES), a.influence(Y, -ROWS[:2]), a.learning_curve(Y, [10, 40])
    yield "questions.pkl", [*questions, a.posterior(Y, -ROWS[:2], covariance=True)]
    kernel = tk.Precomputed(tk.MLP().ntk()(ROWS))
    yield "precomputed.pkl", [kernel, tk.analyze(kernel, _samples("precomputed"))]
    yield "kernel-module.pt", tangentkit.torch.KernelModule(tk.MLP(bias_std=0.3), trainable=True)


def _new_layers():
    model, X = kept_models.examples()["graph-stack"][0].model, _samples("graph")
    network = model.build(X.shape[1:], 4, random_state=0)
    yield "graph-samples.pkl", X[:2]
    yield "graph-stack.pkl", [model, model.ntk(), network, network.ntk()]
    yield "exported-graph-stack.pt", tangentkit.torch.export(network).eval()


# What wrote each release's files.
WRITERS = {
    "0.1.0": (_estimators, _models, _analyses, _pytorch),
    "0.2.0": (lambda: _saved_models(_LATER), _recipes_and_questions, _new_layers),
}


def answers(name, value):
    """Use an object as its owner would, and return what it says as plain values."""
    X, again = _samples(name), lambda *parts: [answers(name, part) for part in parts]
    if isinstance(value, list | tuple):
        return again(*value)
    if isinstance(value, np.ndarray | np.generic):
        return again(*value.tolist()) if value.ndim else answers(name, value.item())
    if isinstance(value, tk.NTKClassifier | tk.NTKRegressor):
        return _estimator_answers(name, value)
    if isinstance(value, tk.Samples):
        return again(value.X, value.mask, value.adjacency)
    if isinstance(value, tk.Kernel):
        return again(repr(value), value(X[:3], X[2:5]), value.diag(X[:3]))
    if isinstance(value, tk.Architecture):
        return again(repr(value), value.ntk()(X[:3]))
    if isinstance(value, tk.Network):
        outputs = value.predict(X)
        run = value.train(X, np.ones_like(outputs), learning_rate=1e-3, steps=[2])
        return again(repr(value), outputs[:3], run.mse)
    if isinstance(value, tk.Analysis):
        y, rate = _labels(value), value.max_learning_rate / 4
        return again(repr(value), value.lambda_max, value.forecast(y, rate, [5], "zero").mse)
    if isinstance(value, LinearOperator):
        return again(value.shape, value @ Y)
    if isinstance(value, Watched):
        _step(value, value.monitor)
        return again(repr(value.monitor), value.monitor.result())
    if isinstance(value, torch.nn.Module):
        given = {"X": X}
        if isinstance(X, tk.Samples):
            given = {"X": X.X, "mask": X.mask, "adjacency": X.adjacency}
        tensors = {key: torch.tensor(array) for key, array in given.items()}
        outputs = value(tensors.pop("X"), **tensors)
        slopes = torch.autograd.grad(outputs.sum(), next(value.parameters()))[0]
        return again(list(value.state_dict()), outputs.detach().numpy(), slopes.numpy())
    if hasattr(value, "fit"):
        return again(value.predict(-ROWS))
    if dataclasses.is_dataclass(value) and not isinstance(value, L.Layer):
        names = [each.name for each in dataclasses.fields(value) if each.name[0] != "_"]
        return {each: answers(name, getattr(value, each)) for each in names}
    return value if isinstance(value, int | float | str | None) else repr(value)


def _estimator_answers(name, estimator):
    found = {key: value for key, value in vars(estimator).items() if key[0] != "_"}
    found["random_state"] = type(estimator.random_state).__name__
    if "subclass" in name:
        found["notes"] = estimator._notes
    if hasattr(estimator, "loo_score_"):
        X, example = ROWS, name.removeprefix("model-").partition(".")[0]
        if example in kept_models.COMMAND_TARGETS:
            X = pd.read_csv(kept_models.table_of(example), parse_dates=["sold"])
        elif example == "kinds-of-column":
            X = _kinds_of_column()
        elif name.startswith("model-"):
            X = kept_models.examples()[example][1]
        found |= kept_models.answers(estimator, X[-4:])
    short = {key: v[:8] if isinstance(v, np.ndarray) else v for key, v in found.items()}
    described = {key: repr(short[key]) for key in ("model", "model_", "members_") if key in short}
    return {key: answers(name, value) for key, value in (short | described).items()}


def load(path):
    if path.suffix == ".pt":
        return torch.load(path, weights_only=False)
    return joblib.load(path) if path.suffix == ".joblib" else pickle.loads(path.read_bytes())


def _dump(value, path):
    if path.suffix == ".pkl":
        path.write_bytes(pickle.dumps(value, 0 if path.stem == "protocol-0" else 4))
    else:
        (torch.save if path.suffix == ".pt" else joblib.dump)(value, path)


def exports():
    """Every public class and function, by its public name, pickled as itself."""
    return {
        f"{module.__name__}.{name}": value
        for module in (tk, L, tangentkit.dask, tangentkit.torch)
        for name in module.__all__
        if not inspect.ismodule(value := getattr(module, name))
    }


def add_missing():
    kept_models.add_missing()
    for group in WRITERS[kept_models.RELEASE]:
        for name, value in group():
            if not (path := FOLDER / name).exists():
                _dump(value, path)
                path.with_suffix(".json").write_text(json.dumps(answers(name, load(path))) + "\n")


if __name__ == "__main__":
    add_missing()
