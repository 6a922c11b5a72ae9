"""Compiled loops are cached on disk."""

import os
import subprocess
import sys

import numba
import pytest

import tangentkit as tk
from tangentkit._kernels.fused import jit

PROGRAM = """
import tangentkit as tk
from numba.core import event

with event.install_recorder("numba:run_pass") as passes:
    for bias_std in (0, 0.3):
        tk.MLP(bias_std=bias_std).ntk()([[1.0, 2.0]])
print(len(passes.buffer))
"""


def test_a_second_process_compiles_nothing():
    for bias_std in (0, 0.3):
        tk.MLP(bias_std=bias_std).ntk()([[1.0, 2.0]])
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).strip() == "0"


@pytest.fixture
def is_cached(tmp_path, monkeypatch):
    """A function that compiles a loop as a new process would, and says if a cache had it."""
    source = tmp_path / "loops.py"
    source.write_text("def double(x):\n    return 2 * x\n")
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))

    def run():
        names = {"__name__": "tangentkit"}  # numba imports the module of a cached function.
        exec(compile(source.read_text(), source, "exec"), names)
        loop = jit.compiled(names["double"])
        assert loop(4) == 8
        return bool(loop.stats.cache_hits)

    return run


def test_a_new_release_does_not_run_the_last_ones_code(is_cached, monkeypatch):
    assert [is_cached(), is_cached()] == [False, True]
    monkeypatch.setattr(jit, "__version__", "99.0")
    assert [is_cached(), is_cached()] == [False, True]


@pytest.mark.skipif(os.name == "nt", reason="Windows's cache folder cannot be moved")
@pytest.mark.parametrize("blocked", [["__pycache__"], ["__pycache__", "home"]])
def test_a_read_only_install_caches_at_home_or_not_at_all(is_cached, tmp_path, blocked):
    for name in blocked:  # A file in a folder's place stops root too, unlike permissions.
        (tmp_path / name).touch()
    assert [is_cached(), is_cached()] == [False, "home" not in blocked]
