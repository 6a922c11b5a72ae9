"""The kernels' values, against high precision and the plain formulas."""

import json
from pathlib import Path

import numpy as np
import pytest
from kernel.references import KERNELS, MODELS, error, exact_pair, gaussian, naive_ntk

import tangentkit as tk

REFERENCE = json.loads((Path(__file__).parents[1] / "data" / "relu_kernels.json").read_text())


def assert_exact_at(pairs, model, X, Z):
    """Compute the whole matrices, so that tiles take their usual path, and check some entries."""
    kernels = model.ntk(), model.nngp()
    exact = np.array([exact_pair(model, X[i], Z[j]) for i, j in pairs])
    rows, columns = np.transpose(pairs)
    for kernel, expected in zip(kernels, exact.T, strict=True):
        scale = np.sqrt(kernel.diag(X))[rows] * np.sqrt(kernel.diag(Z))[columns]
        assert np.all(np.abs(kernel(X, Z)[rows, columns] - expected) <= 1e-13 * scale)


@pytest.mark.parametrize("kind", ["ntk", "nngp"])
@pytest.mark.parametrize("case", REFERENCE["cases"], ids=lambda case: str(case["model"]))
def test_matches_the_sixty_digit_reference(case, kind):
    arguments = dict(case["model"])
    kernel = getattr(getattr(tk, arguments.pop("type"))(**arguments), kind)()
    X, Z = np.array(REFERENCE["X"]), np.array(REFERENCE["Z"])
    together = np.diag(kernel(X, Z))
    alone = [kernel([x], [z])[0, 0] for x, z in zip(X, Z, strict=True)]
    stacked = np.diag(kernel(np.vstack([X, Z])), len(X))
    for values in (together, alone, stacked):
        assert np.all(np.abs(np.subtract(values, case[kind])) <= 1e-13 * np.array(case["scale"]))


@pytest.mark.parametrize("model", [*MODELS, tk.MLP(hidden_layers=60)], ids=repr)
@pytest.mark.parametrize("powers", [(-9, 0, 9), (-100, -3, 0, 3, 100)], ids=["plain", "rescaled"])
def test_nearly_parallel_and_opposite_rows_of_any_size(model, powers):
    rng = np.random.default_rng(1)
    n = 24
    X = rng.standard_normal((n, 9))
    Z = X + 10 ** rng.uniform(-17, 0.5, (n, 1)) * rng.standard_normal(X.shape)
    Z *= rng.choice([1, 1, -1, 3], (n, 1))
    sizes = 10.0 ** rng.choice(powers, (n, 1)) / 5
    assert_exact_at([(i, i) for i in range(n)], model, X * sizes, Z * sizes)


@pytest.mark.parametrize("offset", [10, 1e3, 1e9])
@pytest.mark.parametrize("bias_std", [0, 0.3])
@pytest.mark.parametrize("shortest", [0, 1e-3])
def test_uncentred_rows_among_strays(offset, bias_std, shortest):
    X = gaussian(60, 30) + offset
    X[1], X[2], X[3], X[4] = X[0], X[0] + 1e-7 * X[10], -X[0], -X[11]
    X[5], X[6] = shortest, gaussian(1, 30, seed=1)
    pairs = [(i, j) for i in (0, 4, 5, 6, 11) for j in range(12)]
    assert_exact_at(pairs, tk.MLP(hidden_layers=8, bias_std=bias_std), X, X)


@pytest.mark.parametrize("model", [tk.TwoLayer(), tk.MLP(hidden_layers=20)], ids=repr)
def test_every_angle(model):
    small = np.geomspace(1e-22, 1, 40)
    angles = np.concatenate([small, np.pi - small, np.linspace(0, np.pi, 41)])
    Z = np.column_stack([np.cos(angles), np.sin(angles)])
    assert_exact_at([(0, j) for j in range(len(Z))], model, np.array([[1.0, 0.0]]), Z)


@pytest.mark.parametrize("length", [1e-4, 1, 30])
@pytest.mark.parametrize("stray", [0, 1e-11, 1])
def test_biased_rows_of_one_length_or_nearly(length, stray):
    small = np.geomspace(1e-17, 1, 80)
    angles = np.concatenate([small, np.pi - small, np.linspace(0, np.pi, 41)])
    X = length * np.column_stack([np.cos(angles), np.sin(angles)])
    Z = X.copy()
    Z[::2] *= 1 + stray
    pairs = [(0, j) for j in range(0, len(Z), 9)]
    assert_exact_at(pairs, tk.MLP(hidden_layers=10, bias_std=0.3), X, Z)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-14), ("float32", 1e-6)])
def test_biased_unit_rows_need_no_recursion_for_each_entry(dtype, tolerance, monkeypatch):
    X = gaussian(200, 100)
    X = (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(dtype)
    kernel = tk.MLP(hidden_layers=10, bias_std=0.3, frozen_layers=1).ntk()
    expected = np.vstack([kernel(rows, X) for rows in np.split(X, 4)])
    monkeypatch.delattr("tangentkit._kernels.fused.relu.recurse")
    assert np.abs(kernel(X, dtype=dtype) - expected).max() <= tolerance * expected.max()


@pytest.mark.parametrize("bias_std", [0, 0.1])
def test_a_thousand_layers(bias_std):
    X = np.array([[1, 0], [1, 1e-9], [1, 1e-3], [-1, 0.5]])
    model = tk.MLP(hidden_layers=1000, bias_std=bias_std)
    assert_exact_at([(0, 1), (0, 2), (0, 3)], model, X, X)


@pytest.mark.parametrize("bias_std", [0, 0.3])
def test_matches_the_plain_formulas_across_tiles(bias_std):
    model, X, Z = tk.MLP(hidden_layers=3, bias_std=bias_std), gaussian(530, 20), gaussian(70, 20, 1)
    np.testing.assert_allclose(model.ntk()(X, Z), naive_ntk(model, X, Z), rtol=0, atol=1e-11)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_diag(model):
    X = gaussian(6, 5) * np.array([0, 1e-120, 0.1, 1, 30, 1e120])[:, None]
    exact = np.transpose([exact_pair(model, x, x) for x in X])
    for kernel, expected in zip((model.ntk(), model.nngp()), exact, strict=True):
        np.testing.assert_allclose(kernel.diag(X), expected, rtol=1e-14)
        np.testing.assert_allclose(np.diag(kernel(X)), expected, rtol=1e-14)


def test_init_std_scales_only_the_initial_output():
    X, unit, small = gaussian(8, 4), tk.TwoLayer(), tk.TwoLayer(init_std=0.25)
    np.testing.assert_array_equal(small.ntk()(X), unit.ntk()(X))
    np.testing.assert_allclose(small.nngp()(X), unit.nngp()(X) / 16, rtol=1e-14)


def test_output_scale_scales_both_kernels():
    X, unit, large = gaussian(8, 4), tk.MLP(bias_std=0.2), tk.MLP(bias_std=0.2, output_scale=4)
    np.testing.assert_allclose(large.ntk()(X), 16 * unit.ntk()(X), rtol=1e-14)
    np.testing.assert_allclose(large.nngp()(X), 16 * unit.nngp()(X), rtol=1e-14)


def test_training_only_the_last_layer_gives_the_nngp():
    X, model = gaussian(8, 4), tk.MLP(hidden_layers=3, bias_std=0.2, frozen_layers=3)
    np.testing.assert_array_equal(model.ntk()(X), model.nngp()(X))


def test_zero_output_changes_neither_kernel():
    plain, paired = tk.MLP(), tk.MLP(zero_output=True)
    assert (paired.ntk(), paired.nngp()) == (plain.ntk(), plain.nngp())


def test_near_duplicates_keep_the_smallest_eigenvalue():
    angle = 1e-9
    H = tk.TwoLayer().ntk()([[1, 0], [1, angle]])
    assert np.linalg.eigvalsh(H)[0] == pytest.approx(angle / (2 * np.pi), rel=1e-5)


@pytest.mark.parametrize(
    ("offset", "size"), [(0, 1), (100, 1), (0, 1e-11), (0, 1e-18), (100, 1e14)]
)
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_float32_keeps_its_digits(kernel, offset, size):
    X = gaussian(80, 200) + offset
    X[1], X[2], X[3] = X[0], X[0] + 1e-4 * X[9], -X[0]
    X *= size
    single, diagonal = kernel(X, dtype="float32"), kernel.diag(X)
    assert single.dtype == np.float32
    np.testing.assert_array_equal(single, single.T)
    assert error(single, kernel(X), diagonal, diagonal) < 1e-6
