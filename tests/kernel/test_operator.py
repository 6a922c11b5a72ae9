"""The kernel matrix as a linear operator."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import peak_bytes
from kernel.references import KERNELS, gaussian
from scipy.sparse.linalg import eigsh
from threadpoolctl import threadpool_limits

from tangentkit._kernels.fused.relu import ReluKernel
from tangentkit._kernels.operator import KernelOperator, require_max_bytes

KERNEL = KERNELS[1]


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("max_bytes", [None, 66_000, 195_000])
@pytest.mark.parametrize("Z", [None, gaussian(45, 4, seed=1)], ids=["square", "rectangular"])
def test_products_match_the_matrix(Z, max_bytes):
    X = gaussian(70, 4)
    matrix, operator = KERNEL(X, Z), KERNEL.operator(X, Z, max_bytes)
    assert (operator.shape, operator.dtype) == (matrix.shape, matrix.dtype)
    for ours, dense in ((operator, matrix), (operator.H, matrix.T), (operator.T, matrix.T)):
        V = gaussian(dense.shape[1], 3, seed=2)
        for vectors in (V, V[:, 0], V[:, :1], V.astype(int), V + 1j * V[::-1]):
            np.testing.assert_allclose(ours @ vectors, dense @ vectors, atol=1e-11, strict=True)


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("n", [53, 58, 64])
@pytest.mark.parametrize("columns", [0, 1, 2, 3, 10, 11])
@pytest.mark.parametrize(("dtype", "digits"), [("float32", 1e-4), ("float64", 1e-11)])
def test_any_number_of_vectors_of_any_size(n, columns, dtype, digits):
    X, V, sizes = gaussian(n, 4), gaussian(n, columns, seed=2), np.logspace(-250, 250, columns)
    operator = KernelOperator(KERNEL, X, None, 1e6, dtype, columns=columns)
    np.testing.assert_allclose(operator.matmat(V * sizes) / sizes, KERNEL(X) @ V, atol=digits)
    np.testing.assert_allclose(operator.toarray(), KERNEL(X), atol=digits)


@pytest.mark.usefixtures("small_tiles")
def test_many_long_rows_get_larger_tiles(monkeypatch):
    X = gaussian(256, 256)
    expected, fill, shapes = KERNEL(X).sum(axis=1), ReluKernel._block, set()

    def watched(kernel, left, right, dtype):
        shapes.add((len(left[0]), len(right[0])))
        return fill(kernel, left, right, dtype)

    monkeypatch.setattr(ReluKernel, "_block", watched)
    operator = KernelOperator(KERNEL, X, None, 1e8, "float32")
    np.testing.assert_allclose(operator @ np.ones(256), expected, rtol=1e-5)
    assert shapes == {(32, 32)}


@pytest.mark.usefixtures("small_tiles")
def test_an_interrupted_product_spoils_no_later_one(monkeypatch):
    X, fill, calls = gaussian(70, 4), ReluKernel._block, iter(range(1000))

    def failing(kernel, left, right, dtype):
        if next(calls) == 7:
            raise KeyboardInterrupt
        return fill(kernel, left, right, dtype)

    expected, operator = KERNEL(X).sum(axis=1), KERNEL.operator(X)
    monkeypatch.setattr(ReluKernel, "_block", failing)
    with pytest.raises(KeyboardInterrupt):
        operator @ np.ones(70)
    np.testing.assert_allclose(operator @ np.ones(70), expected)


@pytest.mark.usefixtures("small_tiles")
def test_scipy_finds_its_largest_eigenvalue():
    X = gaussian(50, 4)
    largest = eigsh(KERNEL.operator(X), k=1, v0=np.ones(50))[0][0]
    assert largest == pytest.approx(np.linalg.eigvalsh(KERNEL(X))[-1], rel=1e-12)


@pytest.mark.usefixtures("small_tiles")
def test_one_operator_serves_several_threads():
    X, vectors = gaussian(70, 4), gaussian(12, 70, seed=1)
    with ThreadPoolExecutor(6) as pool:
        products = list(pool.map(KERNEL.operator(X, max_bytes=195_000).matvec, vectors))
    np.testing.assert_allclose(products, vectors @ KERNEL(X), atol=1e-11)


@pytest.mark.usefixtures("small_tiles")
def test_tiles_that_fit_are_computed_once(monkeypatch):
    operator, ones = KERNEL.operator(gaussian(70, 4)), np.ones(70)
    first = operator @ ones
    monkeypatch.setattr(ReluKernel, "_block", lambda *_: pytest.fail("a tile was recomputed"))
    np.testing.assert_array_equal(operator @ ones, first)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize(("features", "offset"), [(5, 0), (200, 0), (200, 100)])
@pytest.mark.parametrize("max_bytes", [1e6, 5e6])
def test_stays_within_its_budget(kernel, features, offset, max_bytes):
    X = gaussian(1200, features) + offset
    kernel.operator(X[:40]) @ np.ones(40)  # Compiling is not working memory.
    with threadpool_limits(2, user_api="blas"):
        peak = peak_bytes(lambda: kernel.operator(X, max_bytes=max_bytes) @ np.ones(len(X)))
    assert peak <= max_bytes


def test_a_budget_just_too_small_gives_the_exact_need():
    with pytest.raises(MemoryError, match="65 kB, but the tiles need 65,040 bytes"):
        require_max_bytes(65_000, 65_040, "the tiles")


def test_a_budget_too_small_says_what_is_needed():
    with pytest.raises(MemoryError, match=r"max_bytes is 100 bytes.*need [\d.]+ kB"):
        KERNEL.operator(gaussian(50, 4), max_bytes=100)


@pytest.mark.parametrize("max_bytes", [0, -1, np.nan, "1 GB"])
def test_a_bad_budget_is_named(max_bytes):
    with pytest.raises((ValueError, TypeError), match="max_bytes"):
        KERNEL.operator(gaussian(5, 4), max_bytes=max_bytes)


def test_a_vector_that_is_not_finite_is_refused():
    with pytest.raises(ValueError, match="NaN at row 2"):
        KERNEL.operator(gaussian(3, 4)) @ np.array([1, 2, np.nan])


def test_a_budget_that_holds_the_triangle_is_not_spent_on_scratch(monkeypatch):
    X, vector = gaussian(1000, 784), np.ones(1000)
    operator = KERNEL.operator(X, max_bytes=10e6)  # The triangle is 4 MB, and the rows are 6 MB.
    expected = KERNEL(X) @ vector
    operator @ vector
    monkeypatch.setattr(ReluKernel, "_block", lambda *_: pytest.fail("A tile was recomputed."))
    np.testing.assert_allclose(operator @ vector, expected)
