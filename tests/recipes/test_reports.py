"""Recipes and held-out accuracy in the reports."""

import numpy as np
import pytest
import torch
from commands.running import refusal, run, strict_json
from numpy.testing import assert_allclose
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.svm import SVC
from torch import nn

import tangentkit as tk
from tangentkit.torch import wrap

y = np.arange(60) % 3
X = np.random.default_rng(0).normal(size=(60, 6)) + 3 * np.eye(6)[y]
SMALL = "--max-rows", 40, "--steps", 3, "--width", 512


def test_a_modules_report_shows_held_out_accuracy_and_its_recipe(tmp_path):
    torch.manual_seed(0)
    network = wrap(nn.Sequential(nn.Linear(6, 64), nn.ReLU(), nn.Linear(64, 3)).double())
    recipe = tk.Recipe(0.003, 30, optimizer="adamw", batch_size=16)
    page = tk.report(network, X, y, out=tmp_path, steps=3, recipe=recipe)
    record = strict_json(tmp_path / "report.json")
    peer = cross_val_score(SVC(kernel="precomputed"), network.ntk()(X), y, cv=LeaveOneOut()).mean()
    assert record["predictor"]["score"] == pytest.approx(peer, abs=0.15)
    assert record["predictor"]["baseline"] == pytest.approx(1 / 3)
    found = record["recipe"]
    assert (found["optimizer"], found["n_training"], found["n_held_out"]) == ("adamw", 48, 12)
    assert found["own_kernel_forecast"] is found["width"] is None
    assert found["real"]["steps"] == found["forecast"]["steps"]
    assert found["real"]["validation_accuracy"][-1] > 0.8
    assert (
        f"held-out accuracy of {found['real']['validation_accuracy'][-1]:.1%}" in page.read_text()
    )


def test_noise_scores_as_chance_even_when_its_rows_repeat(tmp_path):
    rows, labels = np.random.default_rng(1).normal(size=(30, 6)), np.arange(30) % 2 * 2 - 1.0
    network = tk.MLP().build(6, 64, random_state=0)
    tk.report(network, np.tile(rows, (3, 1)), np.tile(labels, 3), out=tmp_path, steps=3)
    record = strict_json(tmp_path / "report.json")
    assert record["predictor"]["score"] < 0.75
    assert record["recipe"] is None


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy", "mse"])
def test_the_command_takes_a_recipe_and_its_other_flags_keep_their_units(loss, tmp_path):
    recipe = f"learning_rate=0.5, steps=20, momentum=0.5, batch_size=8, loss={loss}"
    options = *SMALL, "--classes", "3,8", "--learning-rate", 0.01, "--out", tmp_path
    assert "The recipe reaches a held-out" in run("report", *options, "--recipe", recipe).stdout
    record = strict_json(tmp_path / "report.json")
    assert (record["forecast"]["learning_rate"], record["check"]["steps"]) == (0.01, 3)
    found = record["recipe"]
    assert (found["learning_rate"], found["real"]["steps"][-1]) == (0.5, 20)
    assert_allclose(found["forecast"]["loss"], found["real"]["loss"], atol=0.05)
    assert_allclose(found["own_kernel_forecast"]["loss"], found["real"]["loss"], atol=0.05)
    assert found["width"] == 512
    said = zip(record["findings"], ("The recipe", "More data", "label"), strict=False)
    assert all(words in finding for finding, words in said)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.1", "Name each setting"),
        ("rate=0.1", "unexpected keyword argument 'rate'"),
        ("optimizer=lion", "optimizer is 'lion'"),
        ("steps=open('x')", "open is not one of"),
        ("steps=1)(steps=2", "Name each setting"),
        ("steps 3", "Write it like"),
    ],
)
def test_a_bad_recipe_is_refused_by_its_flag(text, message, tmp_path):
    said = refusal("report", "--recipe", text, "--out", tmp_path)
    assert "--recipe" in said
    assert message in said


def test_a_quantity_needs_the_squared_error(tmp_path):
    with pytest.raises(ValueError, match="needs loss=mse"):
        tk.report(tk.MLP(), X, X[:, 0], out=tmp_path, width=8, recipe=tk.Recipe())
