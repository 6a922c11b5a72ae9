"""A file through `tangentkit fit`, and the same cells as text in a data frame."""

import numpy as np
import pandas as pd
import pytest
from commands.running import run
from numpy.testing import assert_allclose

import tangentkit as tk

ROWS = np.arange(40)
AMOUNTS = (ROWS * 37 % 41) * 101.25
DAYS = pd.date_range("2024-01-01", periods=40, freq="9D")
EARLY_DAYS = [f"{1 + at % 12:02}/{1 + at % 7:02}/2024" for at in ROWS]
POINT = {
    "price": ("number", [f"${each:,.2f}" for each in AMOUNTS]),
    "rate": ("number", [f"{at * 7 % 40}%" for at in ROWS]),
    "balance": ("number", [f"({at}.5)" if at % 3 else f"−{at}" for at in ROWS]),
    "settled by price": ("number", [f"{1 + at % 9},{100 + at}" for at in ROWS]),
    "few prices": ("number", [f"${5 * (at % 3)}" for at in ROWS]),
    "one slip": ("number", ["oops", *(f"{at % 3}.5" for at in ROWS[1:])]),
    "four slips": ("number", [*"abcd", *(f"{at}.5" for at in ROWS[4:])]),
    "day": ("date", DAYS.strftime("%d/%m/%Y")),
    "settled by day": ("date", EARLY_DAYS),
    "new year": ("date", [f"01/01/{2000 + at % 9}" for at in ROWS]),
    "time": ("duration", [f"{at % 24}:30" for at in ROWS]),
    "paid": ("yes/no", ["WAHR", "FALSCH", "NA", "WAHR"] * 10),
    "answer": ("yes/no", ["yes", "NA", "no", "no"] * 10),
    "doors": ("category", ["2", "3", "4", "5more"] * 10),
    "name": ("dropped", [f"person {at}" if at % 4 else "NA" for at in ROWS]),
    "customer id": ("dropped", ["NA", *map(str, ROWS[1:])]),
}
COMMA = {
    "mass": ("number", [f"{at},5 €" for at in ROWS * 7 % 40]),
    "settled by mass": ("number", [f"{1 + at % 9}.{100 + at}" for at in ROWS]),
}


def frame_of(columns):
    return pd.DataFrame({name: list(cells) for name, (_, cells) in columns.items()})


@pytest.mark.parametrize("columns", [POINT, COMMA], ids=["point", "comma"])
def test_a_file_and_a_frame_get_the_same_types(tmp_path, columns):
    X, y = frame_of(columns), np.sin(ROWS)
    X.assign(y=np.round(10 * y).astype(int)).to_csv(tmp_path / "data.csv", index=False)
    options = ["--task", "regression", "--model", "mlp", "--alpha", 0.1]
    assert run("fit", tmp_path / "data.csv", *options, "--out", tmp_path / "m.npz").exit_code == 0
    from_file = tk.load(tmp_path / "m.npz")
    from_frame = tk.NTKRegressor(tk.MLP(), alpha=0.1).fit(X, np.round(10 * y))
    kinds = {name: kind for name, (kind, _) in columns.items()}
    for model in (from_file, from_frame):
        assert {each.name: each.kind for each in model.columns_} == kinds

    tk.save(from_frame, tmp_path / "frame.npz")
    out = tmp_path / "out.csv"
    assert run("predict", tmp_path / "m.npz", tmp_path / "data.csv", "--out", out).exit_code == 0
    expected = pd.read_csv(out)["prediction"]
    assert_allclose(tk.load(tmp_path / "frame.npz").predict(X), expected, atol=1e-6)


def test_a_model_from_python_lends_its_decimal_mark_to_the_command(tmp_path):
    model = tk.NTKRegressor(tk.MLP()).fit(pd.DataFrame({"x": ["1,5", "900", "2.000,5"]}), [0, 1, 2])
    tk.save(model, tmp_path / "m.npz")
    (tmp_path / "new.csv").write_text("x\n1.234\n")
    run("predict", tmp_path / "m.npz", tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    expected = model.predict(pd.DataFrame({"x": [1234]}))
    assert_allclose(pd.read_csv(tmp_path / "out.csv")["prediction"], expected)
