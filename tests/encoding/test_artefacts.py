"""Rounding and fill values are not measurements."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tangentkit as tk
from tangentkit._data.encoding import TableEncoder

RNG = np.random.default_rng(0)
SHARES = RNG.dirichlet(np.ones(12), 200)
X = RNG.normal(size=(260, 3))
Y = np.sin(2 * X[:, 0]) + 0.3 * X[:, 1]


def reading(column):
    return TableEncoder.fit(np.c_[column]).describe()[0]


@pytest.mark.parametrize(
    ("dtype", "size"),
    [("float64", size) for size in (1e-300, 1e-7, 1, -100, 1e20, 1e300)]
    + [("float32", size) for size in (1e-30, 1, -100, 1e20)],
)
def test_a_total_is_constant(dtype, size):
    total = (SHARES * size).astype(dtype).sum(axis=1)
    assert np.ptp(total) > 0
    assert reading(total).detail == reading(total.astype(float)).detail == "constant"


@pytest.mark.parametrize(("dtype", "size"), [("float64", 1), ("float64", 1e4), ("float32", 1)])
def test_what_is_left_of_a_total_is_constant(dtype, size):
    left = (SHARES * size).astype(dtype).sum(axis=1) - size
    assert left.any()
    assert reading(left).detail == "constant"


@pytest.mark.parametrize(
    "column",
    [
        1e12 + X[:, 0],
        1 + 1e-9 * X[:, 0],
        1e-12 * X[:, 0],
        1e-9 * (X[:, 0] > 0),
        (1e7 + (X[:, 0] > 0)).astype("float32"),
        (40.7 + 1e-4 * X[:, 0]).astype("float32"),
        (1.7e9 + 3000 * np.linspace(0, 1, 200)).astype("float32"),
        (48.8566 + 8e-5 * np.linspace(0, 1, 200)).astype("float32"),
        1e15 + np.linspace(0, 10, 200),
        np.tile([0, 1e-4, 1e3, 1e4], 50),
        np.where(X[:, 0] > 1, 1e4 * np.ceil(X[:, 0]), 1e-4 * X[:, 1]),
        np.exp(6 * X[:, 0]),
        10 ** (-100 * X[:, 0] ** 2),
        1e20 * (X[:, 0] > 2),
        np.where(X[:, 0] > 1, 1e4 * X[:, 1], 1e-13 * X[:, 1].round()),
    ],
)
def test_fine_and_far_measurements_are_kept(column):
    assert (reading(column).kind, reading(column).detail) == ("number", "")


@pytest.mark.parametrize("model", [None, tk.MLP(bias_std=1)], ids=str)
@pytest.mark.parametrize(
    "fills", [[1e9], [-1e20], [9.97e36, -1.7e308, 1e20, 1e20], [2**31 - 1] * 120], ids=len
)
def test_fill_values_are_gaps(model, fills, tmp_path):
    filled, gaps, rows = X.copy(), X.copy(), np.r_[: len(fills), 250]
    filled[rows, 0], gaps[rows, 0] = [*fills, 1e30], np.nan
    fitted = tk.NTKRegressor(model).fit(filled[:200], Y[:200])
    expected = tk.NTKRegressor(model).fit(gaps[:200], Y[:200]).predict(gaps[200:])
    assert "fill values" in fitted.columns_[0].detail
    tk.save(fitted, tmp_path / "model")
    for each in (fitted, tk.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        assert_array_equal(each.predict(filled[200:]), expected)


@pytest.mark.parametrize("fills", [[-9999], [-9999, 9999], [-9999, 1e20]], ids=str)
def test_a_small_code_among_tiny_measurements_is_a_gap(fills):
    assert f"; {len(fills)} missing" in reading(np.r_[1e-5 * X[:, 0], fills]).detail


def test_a_fill_value_among_text_is_a_gap():
    cells = [*map(str, X[:, 0]), "1e20"]
    encoded = TableEncoder.fit(frame := pd.DataFrame({"x": cells})).transform(frame)
    assert_allclose(encoded[:-1, 0], (X[:, 0] - X[:, 0].mean()) / X[:, 0].std())


def test_nystrom_finds_a_fill_value_outside_its_sample():
    rows = np.random.default_rng(1).normal(size=(30_000, 2))
    y, rows[7, 0] = rows[:, 0].copy(), 1e20
    model = tk.NTKRegressor(tk.MLP(bias_std=1), solver=tk.Nystrom(20), max_bytes=4e5).fit(rows, y)
    assert model.score(rows[10:500], y[10:500]) > 0.9


def predict_images(train, test):
    return tk.NTKRegressor(tk.MLP(bias_std=1)).fit(train, Y[:40]).predict(test)


def test_images_of_any_size_ignore_a_channel_of_rounding():
    images = np.random.default_rng(1).normal(size=(50, 2, 2, 2))
    images[..., 1] = 1
    expected, rounded = predict_images(images[:40], images[40:]), images.copy()
    rounded[..., 1] = SHARES.sum(axis=1).reshape(50, 2, 2)
    rounded[40:, ..., 1] += 1e-7
    for size in (1e-200, 1, 1e100):
        found = predict_images(size * rounded[:40], size * rounded[40:])
        assert_allclose(found, expected, atol=1e-5)
    images[3, 0, 0, 0] = -1e20
    with pytest.raises(ValueError, match="fill values"):
        predict_images(images[:40], images[40:])


def test_rounding_about_zero_with_all_its_digits_cannot_ruin_predictions():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    y, turns = X[:, 0] + np.sin(X[:, 1]), np.pi * rng.integers(1, 50, 400)
    model = tk.NTKRegressor(tk.MLP(bias_std=1)).fit(np.c_[X, np.sin(turns)][:200], y[:200])
    assert model.score(np.c_[X, np.sin(turns.round(6))][200:], y[200:]) > 0.95
