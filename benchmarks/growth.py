"""Processor time and peak memory at ten times one size, over those at the usual size."""

import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from harness import Row, gaussian_rows, peak_bytes
from threadpoolctl import threadpool_limits

import tangentkit as tk
from tangentkit import layers as nn
from tangentkit._data.dataset import dataset_in_memory, load_dataset
from tangentkit._report.findings import investigate
from tangentkit._report.settings import Settings
from tangentkit.torch import KernelModule, wrap

_RATE = 1e-3
# A job is timed again until it has had this long, since a few milliseconds are mostly noise.
_MIN_SECONDS = 0.3


@dataclass(frozen=True)
class _Case:
    """`prepare(folder, **{grown: size})` returns the job.

    The limits are on the growth of its time and of its memory. Each is about twice what was
    measured, which for a job with a fixed cost is less than its order alone would allow.
    """

    what: str
    prepare: Callable[..., Callable[[], object]]
    grown: str
    usual: int
    time_limit: float
    memory_limit: float
    uses_torch: bool = False


def _numbers(rows, columns=10, outputs=1):
    X = gaussian_rows(rows, columns)
    return X, np.sin(X @ np.random.default_rng(1).normal(size=(columns, outputs))).squeeze()


def _table(rows=200, columns=10, categories=5, classes=2):
    X, y = _numbers(rows, columns)
    table = pd.DataFrame(X.round(4)).add_prefix("x")
    table["kind"] = [f"kind {row % categories}" for row in range(rows)]
    return table, pd.Series(y.argsort().argsort() * classes // rows).map("class {}".format)


def _read(folder, **sizes):
    table, y = _table(**sizes)
    table.assign(y=y).to_csv(folder / "table.csv", index=False)
    return partial(load_dataset, folder / "table.csv", target="y")


def _report(_, **sizes):
    """The figures are left out, as their fixed cost would hide any growth."""
    table, settings = _table(**sizes), Settings(max_rows=200, width=256, steps=100)
    return lambda: investigate(dataset_in_memory(*table), settings)


def _fit(_, **sizes):
    return partial(tk.NTKClassifier(random_state=0).fit, *_table(**sizes))


def _fit_groups(_, rows=600, groups=None):
    """The groups have five rows each, unless their number is given."""
    names = np.arange(rows) % (groups or rows // 5)
    return partial(tk.NTKClassifier(random_state=0).fit, *_table(rows), groups=names)


def _fit_outputs(_, outputs):
    return partial(tk.NTKRegressor(random_state=0).fit, *_numbers(200, outputs=outputs))


def _predict(folder, rows):
    return partial(_fit(folder)().predict_proba, _table(rows)[0])


def _save_and_load(folder, **sizes):
    estimator, path = tk.NTKClassifier(tk.MLP()).fit(*_table(**sizes)), folder / "model.npz"
    return lambda: (tk.save(estimator, path), tk.load(path))


def _analyze(_, rows=200, outputs=1, steps=500, layers=2):
    X, y = _numbers(rows, outputs=outputs)

    def job():
        analysis = tk.analyze(tk.MLP(hidden_layers=layers, bias_std=0.1), X)
        rate = analysis.max_learning_rate / 4
        return analysis.forecast(y, learning_rate=rate, steps=range(steps)), analysis.complexity(y)

    return job


def _predict_from_analysis(_, rows):
    X, y = _numbers(200)
    analysis, new = tk.analyze(tk.MLP(), X), gaussian_rows(rows, X.shape[1])
    return lambda: analysis.predict(y, new).std


def _covariance(_, rows=200, test_rows=200):
    X, y = _numbers(rows + test_rows)
    X, y, new = X[:rows], y[:rows], X[rows:]
    return lambda: tk.analyze(tk.MLP(), X).predict(y, new, alpha="auto", covariance=True).covariance


def _classes(rows, classes=3):
    X, y = _numbers(rows)
    return X, y.argsort().argsort() * classes // rows


def _leave_one_out(_, rows=600, classes=3):
    X, y = _classes(rows, classes)
    return lambda: tk.analyze(tk.MLP(), X).leave_one_out(y)


def _influence(_, rows=200, test_rows=200):
    X, y = _numbers(rows + test_rows)
    return lambda: tk.analyze(tk.MLP(), X[:rows]).influence(y[:rows], X[rows:])


def _learning_curve(_, rows):
    X, y = _classes(rows)
    return lambda: tk.analyze(tk.MLP(), X).learning_curve(y, sizes=[rows // 4, rows, 8 * rows])


def _simulate(_, rows=200, steps=100, classes=3):
    X, y = _classes(rows, classes)
    recipe = tk.Recipe(0.1, steps=steps, momentum=0.9, batch_size=32)
    return lambda: tk.analyze(tk.MLP(), X).simulate(y, recipe)


def _sweep(_, rows=100, recipes=4):
    """The network is wrapped, so the sweep has Adam's kernel to form and real steps to check."""
    X, y = _classes(rows)
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(10, 64), torch.nn.ReLU(), torch.nn.Linear(64, 3))
    rates = np.geomspace(1e-4, 1e-1, recipes)
    tried = [tk.Recipe(rate, steps=50, optimizer="adam", batch_size=32) for rate in rates]
    return lambda: tk.analyze(wrap(module), X).sweep(y, tried)


def _train_with(_, rows=200, steps=50):
    X, y = _classes(rows)
    network = tk.MLP().build(X.shape[1:], width=128, n_outputs=3, random_state=0)
    return partial(network.train_with, X, y, tk.Recipe(0.1, steps=steps, batch_size=32))


def _gradient(_, rows=200, layers=2):
    kernel, X = KernelModule(tk.MLP(hidden_layers=layers)), torch.tensor(gaussian_rows(rows, 10))
    return lambda: kernel(X.clone().requires_grad_()).sum().backward()


def _image_gradient(_, images):
    kernel = KernelModule(tk.ConvNet(readout="average"))
    X = torch.tensor(np.random.default_rng(0).normal(size=(images, 8, 8, 3)))
    return lambda: kernel(X.clone().requires_grad_()).sum().backward()


def _padded(samples, positions):
    rng = np.random.default_rng(0)
    lengths = rng.integers(positions // 2, positions + 1, (samples, 1))
    return rng.normal(size=(samples, positions, 8)), np.arange(positions) < lengths


def _sequences(_, sequences=20, tokens=16):
    attend = nn.Residual(nn.LayerNorm(), nn.GlobalSelfAttention())
    mix = nn.Residual(nn.LayerNorm(), nn.Dense(), nn.Gelu(), nn.Dense())
    model = tk.Sequential(nn.Dense(), attend, mix, nn.GlobalAvgPool(), nn.Dense(), spatial_axes=1)
    X, mask = _padded(sequences, tokens)
    return partial(model.ntk(), tk.Samples(X, mask=mask))


def _graphs(_, graphs=20, nodes=16):
    hop = [nn.Aggregate(), nn.Dense(), nn.Relu()]
    model = tk.Sequential(hop, hop, nn.GlobalSumPool(), nn.Dense(), spatial_axes=1)
    X, mask = _padded(graphs, nodes)
    edges = np.random.default_rng(1).random((graphs, nodes, nodes)) < 2 / nodes
    adjacency = edges | edges.mT | np.eye(nodes, dtype=bool)
    return partial(model.ntk(), tk.Samples(X, mask=mask, adjacency=adjacency))


def _train(_, width=1024, steps=100):
    X, y = _numbers(100)
    network = tk.TwoLayer().build(input_shape=X.shape[1:], width=width, random_state=0)
    return lambda: network.train(X, y, learning_rate=_RATE, steps=range(steps)).kernel_drift


def _compare(_, rows=150, models=2):
    stacks = [tk.MLP(bias_std=(1 + number) / models) for number in range(models)]
    return partial(tk.compare, stacks, *_numbers(rows))


_CASES = [
    _Case("Read a CSV file", _read, "rows", 10_000, 20, 8),
    _Case("Read a CSV file", _read, "columns", 200, 12, 3),
    _Case("Read a CSV file", partial(_read, rows=20_000), "categories", 1000, 3, 2),
    _Case("Report on a sample", _report, "rows", 2000, 3, 5),
    _Case("Report", _report, "columns", 50, 3, 4),
    _Case("Report", partial(_report, rows=400), "classes", 5, 3, 4),
    _Case("Fit", _fit, "rows", 150, 40, 60),
    _Case("Fit", _fit, "columns", 100, 4, 20),
    _Case("Fit", partial(_fit, rows=400), "categories", 10, 3, 2),
    _Case("Fit", partial(_fit, rows=400), "classes", 10, 3, 15),
    _Case("Fit", _fit_outputs, "outputs", 20, 5, 20),
    _Case("Fit in groups of five", _fit_groups, "rows", 150, 40, 60),
    _Case("Fit 600 rows in groups", _fit_groups, "groups", 5, 3, 2),
    _Case("Predict", _predict, "rows", 3000, 20, 3),
    _Case("Save and load", _save_and_load, "rows", 200, 3, 15),
    _Case("Save and load", _save_and_load, "columns", 100, 10, 20),
    _Case("Analyse", _analyze, "rows", 200, 350, 80),
    _Case("Analyse", _analyze, "steps", 10_000, 20, 2),
    _Case("Analyse", _analyze, "outputs", 100, 3, 3),
    _Case("Analyse", _analyze, "layers", 20, 3, 2),
    _Case("Predict from an analysis", _predict_from_analysis, "rows", 3000, 20, 3),
    _Case("Predict with a covariance", _covariance, "rows", 200, 300, 90),
    _Case("Predict with a covariance", _covariance, "test_rows", 200, 25, 50),
    _Case("Leave one out", _leave_one_out, "rows", 200, 450, 200),
    _Case("Leave one out", _leave_one_out, "classes", 10, 3, 8),
    _Case("Influence", _influence, "rows", 200, 400, 120),
    _Case("Influence", _influence, "test_rows", 2000, 15, 8),
    _Case("Learning curve", _learning_curve, "rows", 200, 100, 200),
    _Case("Forecast a recipe", _simulate, "rows", 200, 60, 90),
    _Case("Forecast a recipe", _simulate, "steps", 200, 12, 2),
    _Case("Forecast a recipe", _simulate, "classes", 3, 8, 10),
    _Case("Sweep a wrapped module", _sweep, "rows", 100, 6, 100, uses_torch=True),
    _Case("Sweep a wrapped module", _sweep, "recipes", 4, 10, 2, uses_torch=True),
    _Case("Train by a recipe", _train_with, "rows", 200, 10, 15),
    _Case("Train by a recipe", _train_with, "steps", 100, 12, 2),
    _Case("Train", _train, "width", 2048, 20, 20),
    _Case("Train", _train, "steps", 200, 20, 2),
    _Case("Compare", _compare, "rows", 150, 150, 120),
    _Case("Compare", _compare, "models", 3, 20, 2),
    _Case("Gradient of a dense kernel", _gradient, "rows", 150, 90, 15, uses_torch=True),
    _Case("Gradient of a dense kernel", _gradient, "layers", 2, 20, 12, uses_torch=True),
    _Case("Gradient of a pooled kernel", _image_gradient, "images", 8, 90, 6, uses_torch=True),
    _Case("Kernel of masked sequences", _sequences, "sequences", 20, 70, 12),
    _Case("Kernel of masked sequences", _sequences, "tokens", 16, 60, 25),
    _Case("Kernel of masked graphs", _graphs, "graphs", 20, 90, 12),
    _Case("Kernel of masked graphs", _graphs, "nodes", 16, 120, 50),
]


def measure(options):
    for case in _CASES:
        with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
            usual = _cost(case, Path(folder), case.usual, warm_up=True)
            grown = _cost(case, Path(folder), 10 * case.usual, warm_up=False)
        what = f"{case.what}, {case.usual:,} to {10 * case.usual:,} {case.grown.replace('_', ' ')}"
        quantities = ("time", "s", case.time_limit), ("memory", "MB", case.memory_limit)
        for (name, unit, limit), before, after in zip(quantities, usual, grown, strict=True):
            detail = f"{before:.3g} to {after:.3g} {unit}"
            yield Row(f"{what}: {name}", after / before, "×", at_most=limit, detail=detail)


def _cost(case, folder, size, warm_up):
    """Return the seconds and the megabytes. They take separate runs, as tracing slows Python."""
    with warnings.catch_warnings(action="ignore", category=tk.TangentkitWarning):
        job, times = case.prepare(folder, **{case.grown: size}), []
        if warm_up:
            job()
        while sum(times) < _MIN_SECONDS:
            start = time.process_time()
            job()
            times.append(time.process_time() - start)
        peak = peak_bytes(job) + (_peak_tensor_bytes(job) if case.uses_torch else 0)
        return min(times), peak / 1e6


def _peak_tensor_bytes(job):
    """tracemalloc does not see PyTorch's allocator."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        job()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return np.cumsum([event.nbytes() for event in events]).max()
