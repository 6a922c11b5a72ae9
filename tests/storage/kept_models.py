"""The saved models in tests/data/models, which every later release must open.

Run this file with `RELEASE` to add any that are missing. Never remake one: users have files just
like it.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner

import tangentkit as tk
from tangentkit import layers as L
from tangentkit._cli.main import main

FOLDER = Path(__file__).parents[1] / "data" / "models"
TABLE, UNITS = FOLDER / "table.csv", FOLDER / "units.csv"
COMMAND_TARGETS = {"command": "grade", "command-regressor": "price", "command-units": "price"}
RELEASE = "0.2.0"
NEW_IN_RELEASE = "widening-regressor", "weighted-groups", "command-units"


def table_of(name):
    return UNITS if name == "command-units" else TABLE


def write_units():
    table = pd.read_csv(TABLE).drop(columns="grade")
    table["size"] = table["size"].map("{} kg".format, na_action="ignore")
    table["price"] = table["price"].map("{} million".format)
    table.to_csv(UNITS, index=False, lineterminator="\n")


def write_table():
    rng, n = np.random.default_rng(0), 30
    size = rng.lognormal(size=n).round(2)
    colour = rng.choice(["red", "green", "blue"], n)
    price = (3 * size + 2 * (colour == "red") + rng.normal(size=n)).round(2)
    table = {
        "id": np.arange(n),
        "size": np.where(np.arange(n) % 9 == 4, np.nan, size),
        "colour": colour,
        "new": rng.random(n) < 0.5,
        "sold": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D"),
        "price": price,
        "grade": np.array(["007", "012", "100"])[np.digitize(price + rng.normal(size=n), [3, 6])],
    }
    pd.DataFrame(table).to_csv(TABLE, index=False, lineterminator="\n")


def examples():
    """Return each model's estimator, not yet fitted, and its X and y."""
    table = pd.read_csv(TABLE, parse_dates=["sold"])
    X = table.drop(columns=["price", "grade"])
    pixels = (np.arange(12 * 48).reshape(12, 4, 4, 3) ** 2 % 251).astype(np.uint8)
    rows = pixels.reshape(12, -1)[:, :5] / 251
    many = np.cos(np.arange(1010)[:, None] * [1.0, 2**0.5, 3**0.5])
    repeats = np.tile(rows[:6], (6, 1))
    noisy = 2 * repeats[:, 0] + np.cos(np.arange(36) ** 2) / 3
    pixel_stack = tk.Sequential(
        *(L.Conv(2, 1, "circular", 1.2, 0.1), L.Residual(L.Relu(), L.Conv()), L.AvgPool(2)),
        *(L.Abs(), L.Flatten(), L.Dense()),
        zero_output=True,
    )
    activations = L.Erf(), L.Gelu(), L.Sin(), L.Tanh(), L.Silu()
    blocks = [(L.Dense(1.3, 0.2), L.LayerNorm(), activation) for activation in activations]
    mean_stack = tk.Sequential(L.GlobalAvgPool(), blocks, L.Dense())
    standard = L.Conv((2,), width=3, parameterization="standard"), L.Sign(), L.Dense(width=2)
    branches = L.Sum([L.ConvTranspose()], [L.ConvLocal()]), L.Product([L.Cos()], [L.Dense()])
    attention = L.GlobalSelfAttention(position_std=0.5, position_decay=1.0, position_values=True)
    pools = L.Concat([L.SumPool(2, 1)], [L.Rbf(0.3), L.AvgPool(2, 1, "valid", False)])
    graph_stack = tk.Sequential(
        *(standard, L.Aggregate(), branches, attention, pools, L.Dropout(0.1), L.GlobalSumPool()),
        L.Dense(),
        spatial_axes=1,
    )
    mask = np.arange(4) < 2 + np.arange(12)[:, None] % 3
    graphs = tk.Samples(pixels[:, 0], mask, pixels[..., 0] > 100)
    # Enough rows for learnt weights, and errors that grow with the prediction.
    wide = many[:122]
    growing = np.exp(2 * wide[:, 0] * wide[:, 1]) * (1 + np.cos(np.arange(122) ** 2) / 2)
    weighted = tk.NTKClassifier(tk.MLP(bias_std=0.5), class_weight={"rare": 4})
    return {
        "widening-regressor": (tk.NTKRegressor(), wide, growing),
        "weighted-groups": (weighted, many[:40], np.where(many[:40, 0] > 0.7, "rare", "usual")),
        "graph-stack": (tk.NTKRegressor(graph_stack), graphs, rows[:, 0]),
        "table-classifier": (tk.NTKClassifier(), X, np.where(table.price > 4, "dear", "cheap")),
        "table-regressor": (tk.NTKRegressor(), X, table.price),
        "image-classifier": (tk.NTKClassifier(tk.MLP(bias_std=0.5)), pixels, np.arange(12) % 3),
        "conv-net": (tk.NTKClassifier(tk.ConvNet(readout="average")), pixels, np.arange(12) % 3),
        "pixel-stack": (tk.NTKRegressor(pixel_stack), pixels, rows[:, 0]),
        "mean-stack": (tk.NTKRegressor(mean_stack), pixels, rows[:, 0]),
        "named-activation": (tk.NTKRegressor(tk.MLP(activation="gelu")), rows, rows[:, 0]),
        "layer-activation": (
            tk.NTKRegressor(tk.MLP(activation=L.LeakyRelu(0.2))),
            rows,
            rows[:, 0],
        ),
        "cg-classifier": (tk.NTKClassifier(solver="cg"), rows, np.arange(12) % 3),
        "cg-held-out": (tk.NTKRegressor(tk.MLP(), solver="cg"), many, np.sin(many[:, 0])),
        "nystrom-regressor": (tk.NTKRegressor(solver=tk.Nystrom(centres=10)), X, table.price),
        "single-precision": (tk.NTKRegressor(tk.MLP(), dtype="float32"), rows, rows[:, 0]),
        "repeats-classifier": (tk.NTKClassifier(), repeats, noisy > 0.5),
        "repeats-regressor": (tk.NTKRegressor(), repeats, noisy),
        "exact-regressor": (
            tk.NTKRegressor(tk.TwoLayer(), alpha=0, preprocess=None),
            rows,
            np.sin(3 * rows[:, :2]),
        ),
    }


def fitted(name):
    """Fit an example on all but its last two rows."""
    estimator, X, y = examples()[name]
    groups = np.arange(len(y) - 2) // 4 if "groups" in name else None
    return estimator.fit(X[:-2], y[:-2], groups=groups)


def answers(estimator, X):
    found = {"prediction": estimator.predict(X), "loo": estimator.loo_predictions_}
    if hasattr(estimator, "classes_"):
        return found | {"probabilities": estimator.predict_proba(X)}
    return found | {"upper": estimator.predict_interval(X, 0.8).upper}


def _command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def add_missing():
    assert tk.__version__ == RELEASE, f"Run this with release {RELEASE}."
    if not TABLE.exists():
        write_table()
    if not UNITS.exists():
        write_units()
    for name, (_, X, _) in examples().items():
        if not (path := FOLDER / f"{name}.npz").exists():
            tk.save(estimator := fitted(name), path)
            expected = {key: value.tolist() for key, value in answers(estimator, X[-4:]).items()}
            path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
    for name, target in COMMAND_TARGETS.items():
        if not (path := FOLDER / f"{name}.npz").exists():
            _command("fit", table_of(name), "--target", target, "--out", path)
            _command("predict", path, table_of(name), "--out", path.with_suffix(".csv"))


if __name__ == "__main__":
    add_missing()
