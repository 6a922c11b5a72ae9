"""Figure 1, against eigenvalues that are known or taken from every possible sample."""

from itertools import combinations

import numpy as np
import pytest
from matplotlib.figure import Figure

import tangentkit as tk
from tangentkit._analysis.theory import eigenvalue_curve

X = np.random.default_rng(0).standard_normal((6, 3))


@pytest.mark.parametrize("model", [tk.TwoLayer(), tk.MLP().nngp()])
def test_draws_cover_every_sample_evenly(model):
    kernel = model if isinstance(model, tk.Kernel) else model.ntk()
    every = [np.linalg.eigvalsh(kernel(np.array(rows)))[0] for rows in combinations(X, 2)]
    curve = tk.lambda_min_curve(X, sizes=[6, 2], draws=150, model=model, random_state=0)
    assert curve.values[:, 0] == pytest.approx(np.linalg.eigvalsh(kernel(X))[0])
    assert (curve.min[1], curve.max[1]) == pytest.approx((min(every), max(every)))
    assert curve.mean[1] == pytest.approx(np.mean(every), abs=3 * np.std(every) / np.sqrt(150))


def test_samples_are_balanced():
    # Rows of one class are parallel, so λ₀ is ½ only while no class repeats.
    classes = np.repeat([0, 1, 2], [2, 5, 40])
    rows = np.eye(3)[classes] * np.arange(1, 48)[:, None]
    names = np.array(["a", "b", "c"])[classes]
    curve = tk.lambda_min_curve(
        rows, names, sizes=[2, 3, 4], draws=20, unit_rows=True, random_state=0
    )
    assert curve.values == pytest.approx(np.tile([0.5, 0.5, 0], (20, 1)))
    assert tk.lambda_min_curve(rows, names, draws=1).sizes.tolist() == [6]
    assert tk.lambda_min_curve(rows, draws=1).sizes.tolist() == [10, 20, 47]


def test_sharing_one_matrix_changes_nothing(monkeypatch):
    arguments = {"sizes": [3, 5], "draws": 5, "unit_rows": True, "random_state": 1}
    shared = tk.lambda_min_curve(X, **arguments)
    monkeypatch.setattr(eigenvalue_curve, "MAX_SHARED_BYTES", 0)
    assert tk.lambda_min_curve(X, **arguments).values == pytest.approx(shared.values)
    assert shared.plot(Figure().subplots()).lines[0].get_ydata() == pytest.approx(shared.mean)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sizes": [7]}, "only 6 rows"),
        ({"sizes": [0]}, "at least 1"),
        ({"sizes": 3}, "sequence"),
        ({"draws": 0}, "draws"),
        ({"y": [0, 0, 0, 0, 1, 1], "sizes": [6]}, "at most 4"),
        ({"y": [0, 1]}, "one class for each"),
        ({"y": [0, 1, np.nan, 0, 1, 1]}, "row 2"),
        ({"y": X[:, 0]}, "continuous"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tk.lambda_min_curve(X, **arguments)
