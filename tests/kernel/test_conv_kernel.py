"""Convolutional kernels: published values, cost, limits and interruption."""

import json
import threading
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from harness import peak_bytes
from threadpoolctl import threadpool_limits

import tangentkit as tk
from tangentkit._base import memory
from tangentkit._base.threads import stop_if_abandoned, thread_pool
from tangentkit._kernels.fused.conv import kernel as conv_kernel
from tangentkit._kernels.fused.conv import program

REFERENCE = json.loads((Path(__file__).parents[1] / "data" / "layer_kernels.json").read_text())
CASES = [case for case in REFERENCE["cases"] if case["inputs"] == "conv"]
L = tk.layers
MYRTLE = tk.Sequential(
    *[L.Conv(), L.Relu(), L.AvgPool(2)] * 2, L.Conv(), L.Relu(), L.GlobalAvgPool(), L.Dense()
)
MODELS = [tk.ConvNet(readout="flatten"), tk.ConvNet(readout="average"), MYRTLE]
each_model = pytest.mark.parametrize("model", MODELS, ids=["flatten", "average", "myrtle"])


def images(n, side=8):
    return np.random.default_rng(n).standard_normal((n, side, side, 2))


def layer_of(layer, layers=(), **arguments):
    return getattr(L, layer)(*(layer_of(**inner) for inner in layers), **arguments)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
@pytest.mark.parametrize("kind", ["ntk", "nngp"])
def test_values_from_neural_tangents(case, kind):
    model = tk.Sequential(*(layer_of(**layer) for layer in case["layers"]))
    found, expected = getattr(model, kind)()(**REFERENCE["inputs"]["conv"]), np.array(case[kind])
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12 * expected.max())


@each_model
@pytest.mark.parametrize("n", [0, 1, 37])
def test_tiles_threads_and_short_calls_change_nothing(model, n, monkeypatch):
    kernel, X = model.ntk(), images(n)
    whole = kernel(X)
    monkeypatch.setattr(conv_kernel, "_CELLS_PER_TILE", 1)
    monkeypatch.setattr(conv_kernel, "program_of", cache(program.Program))
    monkeypatch.setattr(program, "_CELLS_PER_CALL", 5000)
    with threadpool_limits(2, user_api="blas"):
        np.testing.assert_array_equal(kernel(X), whole)
        np.testing.assert_array_equal(kernel.diag(X), whole.diagonal())
        np.testing.assert_array_equal(kernel(X, dtype="float32"), whole.astype(np.float32))
        np.testing.assert_allclose(kernel.operator(X, X[:5]) @ np.eye(min(n, 5)), whole[:, :5])


def test_different_pixels_are_paired_only_where_pooling_needs_it():
    def work(*layers):
        model = tk.Sequential(L.Conv(), L.Relu(), *layers, L.Dense())
        return model.ntk()._program(images(0, 32)).work

    assert work(L.Flatten()) < 5 * 32**2
    assert work(L.AvgPool(2), L.Flatten()) < 5 * 3**2 * 32**2


def test_global_pooling_never_holds_every_pair():
    kernel, X = MODELS[1].ntk(), images(1, 40)
    kernel(images(1))
    assert peak_bytes(lambda: kernel(X)) < 8 * 40**4 / 2


@each_model
@pytest.mark.parametrize(("scale", "dtype"), [(1e160, "float64"), (1e25, "float32")])
def test_overflow_is_reported(model, scale, dtype):
    with pytest.raises(ValueError, match=f"overflows {dtype}"):
        model.ntk()(scale * images(2), dtype=dtype)


def test_a_store_too_large_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 10**8)
    with pytest.raises(MemoryError, match=r"64 × 64 images.*100 MB.*smaller images"):
        MYRTLE.ntk()(images(2, 64))


def test_running_jobs_stop_when_their_pool_is_left():
    started, finished = threading.Event(), []

    def job(_):
        started.set()
        for _ in range(1000):
            stop_if_abandoned()
            threading.Event().wait(0.01)
        finished.append(True)

    with threadpool_limits(2, user_api="blas"), thread_pool(2) as mapper:
        mapper(job, range(4))
        started.wait(10)
    assert started.is_set()
    assert not finished


@pytest.mark.parametrize("scale", [1.0, 1e-18, 1e17])
def test_large_pooled_kernels_keep_float32s_digits(scale):
    conv = tk.layers.Conv(weight_std=1.4), tk.layers.Relu()
    pools = tk.layers.AvgPool(2), *conv, tk.layers.GlobalAvgPool()
    kernel = tk.Sequential(conv * 2, pools, tk.layers.Dense()).ntk()
    X = np.random.default_rng(0).random((4, 16, 16, 1))
    X[1], X[2], X[3, 4:] = X[0], 0, 0.5
    exact, single = kernel(scale * X), kernel(scale * X, dtype="float32")
    np.testing.assert_allclose(single, exact, rtol=1e-6)
    # Only at ordinary scales is the arithmetic itself narrower.
    assert np.array_equal(single, exact.astype(np.float32)) == (scale != 1)
