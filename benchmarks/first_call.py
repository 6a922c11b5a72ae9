"""Wall time of a new process, imports included, with an empty cache of machine code and again."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import Row

import tangentkit as tk

_PROGRAM = """
import numpy as np
import tangentkit as tk
from numba.core import event

X = np.random.default_rng(0).normal(size=(64, 16))
y = X[:, 0] > 0
with event.install_recorder("numba:run_pass") as passes:
    {job}
print(len(passes.buffer))
"""
_GRAM = "tk.MLP().ntk()(X)"
_JOBS = {
    "ReLU kernel": _GRAM,
    "Tanh kernel": "tk.MLP(activation='tanh').ntk()(X)",
    "Convolutional kernel": "tk.ConvNet().ntk()(X.reshape(-1, 4, 4, 1))",
    "Classifier": "tk.NTKClassifier().fit(X, y).predict(X)",
    "Report": "tk.report(tk.TwoLayer(), X, y, width=256)",
}


def measure(options):
    compiled_again = 0
    for what, job in _JOBS.items():
        with tempfile.TemporaryDirectory() as folder:
            row, compiled = _twice(what, job, folder, {"NUMBA_CACHE_DIR": folder})
        compiled_again += compiled
        yield row
    with tempfile.TemporaryDirectory() as folder:
        what = "ReLU kernel, unwritable install and home folders"
        row, _ = _twice(what, _GRAM, folder, _unwritable_install(Path(folder)))
    yield row
    yield Row("Second processes with a cache that compile anything", compiled_again, at_most=0)


def _twice(what, job, folder, settings):
    """Return the row, and whether the second process compiled anything."""
    command = [sys.executable, "-c", _PROGRAM.format(job=job)]
    times = []
    for _ in range(2):
        start = time.perf_counter()
        passes = subprocess.check_output(command, cwd=folder, env=os.environ | settings)
        times.append(time.perf_counter() - start)
    return Row(what, times[0], " s", detail=f"then {times[1]:.2g} s", digits=2), int(passes) > 0


def _unwritable_install(folder):
    """Copy the package, and return the environment that uses the copy.

    Files take the places of the cache folders, since permissions would not stop root.
    """
    package = folder / "tangentkit"
    shutil.copytree(Path(tk.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in package.rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    (folder / "home").touch()
    return {
        "PYTHONPATH": str(folder),
        "NUMBA_CACHE_DIR": "",
        **dict.fromkeys(["XDG_CACHE_HOME", "LOCALAPPDATA"], str(folder / "home")),
    }
