import sys

import numpy as np
import pytest
from commands.running import refusal, run

import tangentkit as tk
from tangentkit._cli.options import _Bytes


@pytest.fixture
def fit(tmp_path):
    rows = np.random.default_rng(0).normal(size=(1200, 3))
    rows[:, 2] = np.sin(rows[:, 0])
    np.savetxt(tmp_path / "data.csv", rows, delimiter=",", header="a,b,y", comments="")
    return "fit", tmp_path / "data.csv", "--model", "mlp", "--out", tmp_path / "model.npz"


@pytest.mark.parametrize(
    ("text", "size"), [("9GB", 9e9), ("1.5 mb", 1.5e6), ("2GiB", 2**31), ("3e8", 3e8), ("5k", 5e3)]
)
def test_sizes(text, size):
    assert _Bytes().convert(text, None, None) == size


def test_a_small_budget_iterates_and_a_store_keeps_the_work(fit, tmp_path):
    options = "--alpha", 0.1, "--max-bytes", "5MB", "--store", tmp_path / "store"
    output = run(*fit, *options).stdout
    assert "Conjugate gradients took" in output
    assert "Held-out R²" in output
    assert tk.load(tmp_path / "model.npz").solver_ == "cg"
    tiles = {path: path.stat().st_ino for path in tmp_path.rglob("*.tile")}
    assert tiles
    assert not run(*fit, *options).stderr
    assert tiles == {path: path.stat().st_ino for path in tmp_path.rglob("*.tile")}


def test_mistakes(fit, tmp_path):
    for size in ("lots", "0", "1.2.3GB", "1e999"):
        assert "is not a size" in refusal(*fit, "--max-bytes", size)
    assert "--max-bytes" in refusal(*fit, "--max-bytes", "1kB")
    assert "Leave out --store" in refusal(*fit, "--solver", "nystrom", "--store", tmp_path)


def test_without_dask_it_says_what_to_install(fit, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "tangentkit.dask", raising=False)
    assert "pip install distributed" in refusal(*fit, "--scheduler", "unused")
