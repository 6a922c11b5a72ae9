"""`tk.report`."""

import re

import numpy as np
import pandas as pd
import pytest
from commands.running import run, strict_json

import tangentkit as tk
from tangentkit._analysis.laziness.rows import labelled_rows

X = np.random.default_rng(0).standard_normal((40, 6))
y = np.sign(X[:, 0])
NETWORK = tk.MLP().build(X.shape[1:], 32, random_state=0)


def test_an_architecture_gets_the_commands_report(tmp_path):
    table = pd.DataFrame(X, columns=list("abcdef")).assign(colour=["red", "<b>blue"] * 20)
    kind = pd.Series(np.where(y > 0, "yes", "no"), name="kind")
    table.assign(kind=kind).to_csv(tmp_path / "data.csv", index=False)
    options = "--target", "kind", "--width", 64, "--steps", 5, "--out", tmp_path / "command"
    assert run("report", tmp_path / "data.csv", *options).exit_code == 0
    page = tk.report(tk.TwoLayer(), table, kind, out=tmp_path / "python", width=64, steps=5)

    ours, theirs = (strict_json(tmp_path / name / "report.json") for name in ("python", "command"))
    for field in ("n_features", "classes", "lambda_min", "lambda_max", "predictor", "regime"):
        assert ours[field] == pytest.approx(theirs[field])
    assert "<b>blue" not in page.read_text(encoding="utf-8")


def test_a_network_is_reported_on_the_data_as_given(tmp_path):
    page = tk.report(NETWORK, X, y, out=tmp_path / "new/folder", steps=20)
    record = strict_json(page.with_suffix(".json"))
    eigenvalues = np.linalg.eigvalsh(NETWORK.ntk()(X))
    assert [record["lambda_min"], record["lambda_max"]] == pytest.approx(eigenvalues[[0, -1]])
    check = record["laziness"]
    real = NETWORK.train(X, y, learning_rate=check["learning_rate"], steps=check["steps"])
    assert check["loss"] == pytest.approx(real.mse)
    assert page.read_text(encoding="utf-8").count("<svg") == 3
    # The mean squared error's largest curvature is 2 λ_max / n.
    printed = re.search(r"MSELoss, it is ([\d.]*\d)", record["findings"][1])[1]
    assert float(printed) == pytest.approx(len(X) / eigenvalues[-1], rel=0.01)


def test_a_sample_of_the_rows_is_declared(tmp_path):
    page = tk.report(NETWORK, X, y, out=tmp_path, steps=2, max_rows=10)
    assert "a random 10 of 40 rows" in page.read_text(encoding="utf-8")


def test_rows_to_check_are_lines_of_the_file_with_their_labels_as_text(tmp_path):
    kinds = np.where(y > 0, "<i>yes", "no").astype(object)
    kinds[[1, 30]] = None, "<i>yes" if y[30] < 0 else "no"
    pd.DataFrame(X + 3 * y[:, None]).add_prefix("x").assign(kind=kinds).to_csv(
        tmp_path / "data.csv", index=False
    )
    options = "--target", "kind", "--width", 8, "--steps", 2, "--out", tmp_path
    assert "look first at line 32" in run("report", tmp_path / "data.csv", *options).output
    first = strict_json(tmp_path / "report.json")["rows_to_check"][0]
    assert (first["row"], first["label"]) == (32, kinds[30])
    assert "<i>" not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_networks_rows_to_check_are_numbered_before_sampling(tmp_path):
    wild = np.where(np.arange(40) == 37, 30, X[:, 0])
    tk.report(NETWORK, X, wild, out=tmp_path, steps=2, max_rows=30)
    record = strict_json(tmp_path / "report.json")
    assert [record["rows_to_check"][0][key] for key in ("row", "label")] == [37, 30]
    assert record["learning_curve"]["sizes"][-1] == 8 * 30


def test_an_absurd_width_is_not_recommended(tmp_path):
    page = tk.report(tk.TwoLayer(init_std=1e-6), X, y, out=tmp_path, width=64, steps=2)
    record, text = strict_json(page.with_suffix(".json")), page.read_text(encoding="utf-8")
    assert record["regime"]["recommended_width"] > 1e12
    assert "No practical width" in text
    assert "use a width of" not in text


@pytest.mark.parametrize(
    ("model", "labels", "options", "message"),
    [
        (tk.MLP().ntk(), y, {}, "must be an Architecture"),
        (tk.MLP(), y[:-1], {}, "39"),
        (tk.MLP(), X, {}, "one column"),
        (tk.MLP(), y, {"task": "ranking"}, "choices"),
        (NETWORK, y[:-1], {}, "39 rows"),
        (NETWORK, X, {}, "6 column"),
        (NETWORK, y, {"width": 8}, "Leave out width"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, model, labels, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tk.report(model, X, labels, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_file_in_the_folders_place_is_refused(tmp_path):
    (tmp_path / "taken").write_text("mine")
    with pytest.raises(ValueError, match=r"is a file\. Change out"):
        tk.report(NETWORK, X, y, out=tmp_path / "taken")


def test_random_state_is_recorded_as_a_seed_that_makes_the_report_again(tmp_path):
    def record(random_state):
        tk.report(NETWORK, X, y, out=tmp_path, steps=5, max_rows=10, random_state=random_state)
        return strict_json(tmp_path / "report.json")

    drawn = record(np.random.default_rng(1))
    assert record(drawn["seed"]) == drawn != record(None)
    with pytest.raises(ValueError, match="random_state"):
        record(-1)


@pytest.mark.parametrize(("outputs", "rows"), [(1, 500), (4, 500), (10, 200), (100, 500)])
def test_several_outputs_get_fewer_rows_by_default(outputs, rows):
    network = tk.MLP().build((6,), 8, outputs, random_state=0)
    many, labels = np.tile(X, (15, 1)), np.zeros((600, outputs))
    assert len(labelled_rows(network, many, labels, None).X) == rows
    assert len(labelled_rows(network, many, labels, 550).X) == 550
