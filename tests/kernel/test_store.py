import errno
import os
import shutil
import tempfile
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tangentkit as tk
from tangentkit._base.arrays import spans
from tangentkit._kernels import blocks
from tangentkit._kernels import store as store_module
from tangentkit._kernels.fused.relu import ReluKernel
from tangentkit._kernels.store import TileStore

KERNEL, FLOAT = tk.MLP().ntk(), np.dtype(float)
X = np.random.default_rng(0).normal(size=(150, 4))


@pytest.fixture
def filled(monkeypatch):
    """Use small tiles, and list each one that is worked out."""
    shapes, fill = [], ReluKernel._block

    def counted(self, left, right, dtype):
        shapes.append((len(left[0]), len(right[0])))
        return fill(self, left, right, dtype)

    monkeypatch.setattr(blocks, "TILE_SIZE", 50)
    monkeypatch.setattr(ReluKernel, "_block", counted)
    return shapes


@pytest.mark.parametrize("Z", [None, X[:70] + 1])
def test_only_missing_tiles_are_worked_out_again(tmp_path, filled, monkeypatch, Z):
    expected = KERNEL(X, Z)
    assert np.array_equal(KERNEL(X, Z, store=tmp_path), expected)
    next(tmp_path.rglob("*.tile")).unlink()
    filled.clear()
    assert np.array_equal(KERNEL(np.asfortranarray(X), Z, store=tmp_path), expected)
    assert len(filled) == 1
    # Other threads or another budget cut the matrix differently.
    for size in (17, 80):
        monkeypatch.setattr(blocks, "TILE_SIZE", size)
        assert np.array_equal(KERNEL(X, Z, store=tmp_path), expected)
    operator = KERNEL.operator(X, Z, 2e5, store=tmp_path)
    assert_allclose(operator @ np.ones(expected.shape[1]), expected.sum(axis=1))
    assert len(filled) == 1


@settings(max_examples=25, deadline=None)
@given(st.integers(25, 100), st.lists(st.integers(0, 100), min_size=4, max_size=4, unique=True))
def test_any_part_is_pieced_together_from_one_triangle(size, corners):
    matrix = X[:100] @ X[:100].T
    rows, columns = slice(*sorted(corners[:2])), slice(*sorted(corners[2:]))
    with tempfile.TemporaryDirectory() as folder:
        store, cuts = TileStore(folder, KERNEL, X[:100], None, FLOAT), spans(100, size)
        assert store.load(rows, columns) is None
        for i, down in enumerate(cuts):
            for across in cuts[i:]:
                store.save(down, across, matrix[down, across])
        store.refresh()
        assert np.array_equal(store.load(rows, columns), matrix[rows, columns])


def flip_a_bit(path, other):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGE = [
    flip_a_bit,
    lambda path, other: path.write_bytes(b""),
    lambda path, other: path.write_bytes(path.read_bytes()[:-9]),
    lambda path, other: path.write_bytes(bytes(path.stat().st_size)),
    lambda path, other: shutil.copy(other, path),
]


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_tile_is_reported_and_mended(tmp_path, filled, damage):
    expected = KERNEL(X, store=tmp_path)
    damage(*sorted(tmp_path.rglob("*.tile"))[:2])
    with pytest.warns(tk.StoreWarning, match="is damaged"):
        assert np.array_equal(KERNEL(X, store=tmp_path), expected)
    filled.clear()
    assert np.array_equal(KERNEL(X, store=tmp_path), expected)
    assert not filled


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_state_is_not_used(tmp_path, damage):
    store = TileStore(tmp_path, KERNEL, X, None, FLOAT)
    for name in "ab":
        store.save_state(name, {"solution": X, "steps": 3})
    assert np.array_equal(store.load_state("a")["solution"], X)
    assert store.load_state("c") is None
    damage(store._state_path("a"), store._state_path("b"))
    with pytest.warns(tk.StoreWarning, match="is damaged"):
        assert store.load_state("a") is None


def scaled_tanh(scale):
    return tk.MLP(activation=lambda x: np.tanh(scale * x)).nngp()


def drawn(seed):
    return tk.MLP().build(input_shape=(4,), width=8, random_state=seed).ntk()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((KERNEL, X), (KERNEL, np.vstack([X[:-1], X[-1] + 1e-12]))),
        ((KERNEL, X), (KERNEL, X, None, "float32")),
        ((KERNEL, X, X[:9]), (KERNEL, X, X[1:10])),
        ((KERNEL, X), (tk.MLP().nngp(), X)),
        ((scaled_tanh(1.0), X[:9] / 3), (scaled_tanh(1.01), X[:9] / 3)),
        ((drawn(0), X), (drawn(1), X)),
    ],
)
def test_tiles_of_other_work_are_reported_and_not_used(tmp_path, before, after):
    for _ in range(2):
        before[0](*before[1:], store=tmp_path)
    with pytest.warns(tk.StoreWarning, match="other data"):
        found = after[0](*after[1:], store=tmp_path)
    np.testing.assert_allclose(found, after[0](*after[1:]), rtol=0, atol=1e-14)


def test_a_disk_that_is_too_small_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module.shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(ValueError, match=r"need 90\.6 kB more.*only 1 kB free"):
        KERNEL(X, store=tmp_path)
    assert not list(tmp_path.rglob("*.tile"))


def test_a_disk_that_fills_up_keeps_the_finished_tiles(tmp_path, filled, monkeypatch):
    expected, replace, room = KERNEL(X), os.replace, iter(range(2))

    def until_full(source, target):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", until_full)
        with pytest.raises(OSError, match=r"Cannot write to store.*No space left"):
            KERNEL(X, store=tmp_path)
    assert [path.suffix for path in tmp_path.glob("*/*")] == [".tile"] * 2
    filled.clear()
    assert np.array_equal(KERNEL(X, store=tmp_path), expected)
    assert len(filled) == 4


def test_a_store_must_be_a_folder(tmp_path):
    (tmp_path / "file").touch()
    for store, error in ((tmp_path / "file", ValueError), ("", ValueError), (True, TypeError)):
        with pytest.raises(error, match="store"):
            KERNEL(X, store=store)
