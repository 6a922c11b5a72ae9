"""Sizes, tiles, symmetry and threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import peak_bytes
from kernel.references import KERNELS, error, gaussian
from threadpoolctl import threadpool_info, threadpool_limits

from tangentkit._base import memory
from tangentkit._kernels import blocks, tiles

each_kernel = pytest.mark.parametrize("kernel", KERNELS, ids=repr)


@each_kernel
@pytest.mark.parametrize("n", [0, 1, 2, 15, 16, 17, 33])
@pytest.mark.parametrize("m", [0, 1, 17])
def test_any_number_of_rows(kernel, n, m, request):
    X, Z = gaussian(33, 5), gaussian(17, 5, seed=1)
    square, cross = kernel(X)[:n, :n], kernel(X, Z)[:n, :m]
    request.getfixturevalue("small_tiles")
    close = {"rtol": 0, "atol": 1e-13, "strict": True}
    np.testing.assert_allclose(kernel(X[:n]), square, **close)
    np.testing.assert_allclose(kernel(X[:n], Z[:m]), cross, **close)
    np.testing.assert_allclose(kernel.diag(X[:n]), np.diag(square), **close)
    np.testing.assert_allclose(
        kernel.operator(X[:n], Z[:m]) @ np.eye(m, 17), cross @ np.eye(m, 17), **close
    )


@each_kernel
@pytest.mark.parametrize("offset", [0, 50])
@pytest.mark.parametrize("size", [1, 7, 64, 149])
def test_tile_size_changes_nothing_and_symmetry_is_exact(kernel, offset, size, monkeypatch):
    X = gaussian(min(30 * size, 150), 6) + offset
    X[-1] = X[0]
    whole, diagonal = kernel(X), kernel.diag(X)
    monkeypatch.setattr(blocks, "TILE_SIZE", size)
    tiled = kernel(X)
    np.testing.assert_array_equal(whole, whole.T)
    np.testing.assert_array_equal(tiled, tiled.T)
    assert error(tiled, whole, diagonal, diagonal) < 1e-14
    assert error(kernel(X, X.copy()), whole, diagonal, diagonal) < 1e-14


@each_kernel
@pytest.mark.parametrize("offset", [0, 50])
def test_long_rows_in_their_larger_tiles(kernel, offset, request):
    X = gaussian(70, 300) + offset
    whole, diagonal = kernel(X), kernel.diag(X)
    request.getfixturevalue("small_tiles")
    assert error(kernel(X), whole, diagonal, diagonal) < 1e-14


@each_kernel
@pytest.mark.usefixtures("small_tiles")
def test_rows_are_prepared_again_when_memory_is_short(kernel, monkeypatch):
    X = gaussian(50, 6)
    expected = kernel(X)
    monkeypatch.setattr("tangentkit._device.host.Device.fits", lambda self, needed: False)
    np.testing.assert_array_equal(kernel(X), expected)


@each_kernel
@pytest.mark.usefixtures("small_tiles")
def test_several_threads_at_once(kernel):
    batches = [gaussian(40 + seed, 6, seed) for seed in range(16)]
    expected, pools = [kernel(X) for X in batches], threadpool_info()
    with ThreadPoolExecutor(8) as pool:
        for values, alone in zip(pool.map(kernel, batches), expected, strict=True):
            np.testing.assert_array_equal(values, alone)
    assert threadpool_info() == pools


@pytest.mark.parametrize("threads", [2, 4, 8])
def test_every_thread_gets_several_tiles(threads):
    with threadpool_limits(threads, user_api="blas"):
        blocks = -(-2000 // tiles.balanced_tile_size(2000, 2000, largest=1024))
    assert blocks * (blocks + 1) / 2 >= 4 * threads


@each_kernel
@pytest.mark.parametrize("features", [20, 256])
def test_little_memory_is_used_beyond_the_result(kernel, features):
    X = gaussian(2000, features)
    kernel(X[:600])
    with threadpool_limits(2, user_api="blas"):
        assert peak_bytes(lambda: kernel(X)) < 1.1 * 8 * len(X) ** 2 + X.nbytes


def test_a_result_too_large_is_refused_before_allocating(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 10**9)
    X = np.ones((100_000, 1), np.uint8)

    def attempt():
        with pytest.raises(MemoryError, match=r"100,000 × 100,000.*80 GB.*1 GB.*operator.*float32"):
            KERNELS[0](X)

    assert peak_bytes(attempt) < 10**6
