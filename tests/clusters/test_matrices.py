import numpy as np
import pytest
from clusters.workers import becomes_idle, kept_bytes, local_cluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from tornado.iostream import IOStream

import tangentkit as tk
from tangentkit.dask import ClusterError, Distributed, _cluster
from tangentkit.dask._layout import _quartered, deal

KERNEL = tk.MLP(bias_std=0.1).ntk()


@pytest.mark.parametrize(
    ("kernel", "shape"),
    [
        (KERNEL, (300, 6)),
        (tk.ConvNet(readout="average").ntk(), (40, 4, 4, 2)),
        (tk.MLP(hidden_layers=1, activation=lambda x: x * x).nngp(), (20, 3)),
        (tk.MLP().build(input_shape=(3,), width=8, random_state=0).ntk(), (50, 3)),
    ],
)
def test_the_workers_fill_the_local_matrix(client, kernel, shape):
    X = np.random.default_rng(0).normal(size=shape) / 3
    matrix = Distributed(client).gram(kernel, X)
    assert_allclose(matrix, kernel(X), rtol=1e-10, atol=1e-12)
    assert np.array_equal(matrix, matrix.T)
    assert_allclose(Distributed(client).gram(kernel, X[:7], X[3:]), matrix[:7, 3:], atol=1e-10)
    assert becomes_idle(client)


@pytest.mark.parametrize("n", [0, 1])
def test_hardly_any_rows(client, X, n):
    assert_allclose(Distributed(client).gram(KERNEL, X[:n]), KERNEL(X[:n]))


@pytest.mark.parametrize(("dtype", "error"), [("float64", 1e-11), ("float32", 1e-4)])
@pytest.mark.parametrize("rectangular", [False, True])
def test_products_match_the_matrix(client, X, dtype, error, rectangular):
    Z = X[:130] + 1 if rectangular else None
    matrix, rng = KERNEL(X, Z), np.random.default_rng(1)
    right, left = rng.normal(size=(matrix.shape[1], 3)) * [1, 1e60, 1e-60], rng.normal(size=300)
    with Distributed(client).operator(KERNEL, X, Z, dtype=dtype) as operator:
        for found, true in ((operator @ right, matrix @ right), (operator.T @ left, left @ matrix)):
            assert np.all(np.abs(found - true) <= error * np.abs(true).max(axis=0))
    assert becomes_idle(client)
    with pytest.raises(ValueError, match="closed"):
        operator @ right


def test_panels_stay_on_the_workers_within_the_budget(client):
    X = np.random.default_rng(0).normal(size=(1500, 4))
    expected = KERNEL(X).sum(axis=1)
    for budget, least, most in ((None, 4e6, 6e6), (2e6, 1e5, 2e6)):
        operator = Distributed(client).operator(KERNEL, X, max_bytes=budget)
        for _ in range(2):
            assert_allclose(operator @ np.ones(1500), expected)
        assert all(least < kept < most for kept in kept_bytes(client).values())
        del operator
        assert becomes_idle(client)


def test_the_bytes_of_a_product_grow_as_n(client, monkeypatch):
    # The scheduler is in this process too, so every byte to or from a worker passes here.
    moved = []

    def counted(method):
        def call(stream, data):
            moved.append(size := method(stream, data))
            return size

        return call

    for name in ("read_from_fd", "write_to_fd"):
        monkeypatch.setattr(IOStream, name, counted(getattr(IOStream, name)))
    totals = []
    for n in (500, 2000):
        X, vectors = np.random.default_rng(0).normal(size=(2, n, 10))
        with Distributed(client).operator(KERNEL, X) as operator:
            operator @ vectors
            moved.clear()
            operator @ vectors
            totals.append(sum(filter(None, moved)))
        assert vectors.nbytes < totals[-1] < 12 * vectors.nbytes
    assert 2 < totals[1] / totals[0] < 5


def test_bad_input_is_named(client, X):
    solver = Distributed(client)
    with pytest.raises(MemoryError, match=r"budget of 1 kB.*Raise max_bytes"):
        solver.operator(KERNEL, X, max_bytes=1000) @ X
    with pytest.raises(ValueError, match="overflows float32"):
        solver.gram(KERNEL, np.vstack([X, np.full((1, 6), 1e25)]), dtype="float32")
    with pytest.raises(TypeError, match=r"model\.ntk"):
        solver.gram(tk.MLP(), X)
    with pytest.raises(TypeError, match="get_client"):
        Distributed(client.cluster)
    with pytest.raises(ValueError, match="method"):
        Distributed(client, method="nystrom")
    assert becomes_idle(client)


def test_an_unreachable_scheduler(X, closed_address, monkeypatch):
    monkeypatch.setattr(_cluster, "_ANSWER_SECONDS", 0.2)
    with pytest.raises(ClusterError, match=f"Cannot reach a Dask scheduler at '{closed_address}'"):
        Distributed(closed_address).gram(KERNEL, X)


def test_no_workers_and_then_no_client(X):
    with local_cluster(0) as client, pytest.raises(ClusterError, match="dask worker"):
        Distributed(client, patience=0.1).gram(KERNEL, X)
    with pytest.raises(ClusterError, match="closed"):
        Distributed(client).gram(KERNEL, X)


@given(st.integers(1, 12), st.lists(st.tuples(st.integers(1, 8), st.integers(0, 50)), min_size=1))
def test_each_panel_of_the_triangle_is_dealt_once(blocks, workers):
    threads, held = (dict(enumerate(column)) for column in zip(*workers, strict=True))
    dealt = deal(list(_quartered(range(blocks), range(blocks))), threads, held)
    triangle = [(i, j) for i in range(blocks) for j in range(i, blocks)]
    assert sorted(panel for panels in dealt.values() for panel in panels) == triangle
