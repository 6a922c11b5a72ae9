"""Real training by a recipe, against a plain torch.optim loop."""

import copy
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from recipes.plain import LOSSES, RECIPES, labels_for, plain_loop, rows, small_module

import tangentkit as tk
from tangentkit.torch import export, wrap

X, X_VALIDATION = rows(11), rows(5, seed=1)


@pytest.mark.parametrize("built_in", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("options", RECIPES, ids=str)
def test_training_is_pytorchs(options, loss, built_in):
    recipe = tk.Recipe(0.05, 14, loss, **options)
    y, y_validation = labels_for(loss, 11), labels_for(loss, 5)
    network = tk.MLP(bias_std=0.3, frozen_layers=1).build(4, 9, 3, random_state=0)
    module = export(network) if built_in else small_module()
    network = network if built_in else wrap(module)
    before = network.predict(X)
    history = network.train_with(X, y, recipe, validation=(X_VALIDATION, y_validation))
    expected = plain_loop(copy.deepcopy(module), recipe, (X, y), (X_VALIDATION, y_validation))
    assert (history.steps[0], history.steps[-1]) == (0, 14)
    for name, curve in expected.items():
        if loss == "mse" and "accuracy" in name:
            assert getattr(history, name) is None
        else:
            assert_allclose(getattr(history, name), curve[history.steps], rtol=0, atol=1e-10)
    assert_array_equal(network.predict(X), before)
    again = history.network.train_with(X, y, recipe)
    assert again.loss[0] == pytest.approx(history.loss[-1])
    assert again.validation_loss is again.validation_accuracy is again.kernel is None


def test_a_batch_that_is_cut_to_fit_memory_gives_the_same_step(monkeypatch):
    network, y = tk.MLP().build(4, 9, 3, random_state=0), labels_for("cross_entropy", 11)
    recipe = tk.Recipe(0.1, 5, momentum=0.5, batch_size=7)
    whole = network.train_with(X, y, recipe).loss
    monkeypatch.setattr("tangentkit._models.stack_network._BATCH_BYTES", 1)
    assert_allclose(network.train_with(X, y, recipe).loss, whole, rtol=1e-12)


def test_batch_normalisation_trains_on_each_batchs_statistics():
    torch.manual_seed(0)
    layers = torch.nn.Linear(4, 6), torch.nn.BatchNorm1d(6), torch.nn.Tanh(), torch.nn.Linear(6, 3)
    module, y = torch.nn.Sequential(*layers).double(), labels_for("cross_entropy", 11)
    recipe = tk.Recipe(0.1, 8, batch_size=4)
    history = wrap(module, batch_norm="batch").train_with(X, y, recipe)
    assert_allclose(history.loss, plain_loop(module, recipe, (X, y))["loss"], atol=1e-10)


def test_each_epoch_sees_each_row_once_in_an_order_that_the_seed_fixes():
    batches = list(tk.Recipe(steps=7, batch_size=4).batches(10))
    assert list(map(len, batches)) == [4, 4, 2, 4, 4, 2, 4]
    first, second = np.concatenate(batches[:3]), np.concatenate(batches[3:6])
    assert sorted(first) == sorted(second) == list(range(10))
    assert first.tolist() != second.tolist()
    assert_array_equal(next(tk.Recipe(batch_size=4).batches(10)), batches[0])
    assert next(tk.Recipe(batch_size=4, random_state=1).batches(10)).tolist() != batches[0].tolist()


def test_steps_to_a_loss():
    network, y = tk.MLP().build(4, 30, 3, random_state=0), labels_for("cross_entropy", 11)
    history = network.train_with(X, y, tk.Recipe(0.02, 300))
    assert np.all(np.diff(history.steps) <= 0.1 * history.steps[1:] + 1)
    assert history.steps_to(history.loss[20]) == history.steps[20]
    assert (history.steps_to(history.loss[0]), history.steps_to(0)) == (0, None)


def test_a_run_that_blows_up_stops_and_says_so():
    network = tk.MLP().build(4, 9, 3, random_state=0)
    with pytest.warns(tk.DivergenceWarning, match="blown up by step .* learning_rate"):
        history = network.train_with(X, labels_for("mse", 11), tk.Recipe(50, 10**6, "mse"))
    assert history.diverged
    assert history.network is network
    assert history.steps[-1] < 20
    assert np.isfinite(history.loss).all()


def test_a_recipe_is_a_value():
    recipe = tk.Recipe(0.1, 20, optimizer="adam", betas=[0.8, 0.9])
    assert {
        recipe,
        pickle.loads(pickle.dumps(recipe)),
        eval(repr(recipe), {"Recipe": tk.Recipe}),
    } == {recipe}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "rmsprop"}, "optimizer is 'rmsprop'"),
        ({"optimizer": "adam", "momentum": 0.9}, "momentum is for SGD"),
        ({"eps": 1e-6}, "betas and eps are for Adam"),
        ({"momentum": 1}, "momentum must be below 1"),
        ({"loss": "hinge"}, "loss is 'hinge'"),
        ({"schedule": "step"}, "schedule is 'step'"),
        ({"learning_rate": 0}, "learning_rate must be"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"warmup_steps": 201}, "warmup_steps is 201"),
        ({"steps": 10**9}, "steps is .* the limit"),
    ],
)
def test_a_bad_recipe_names_the_argument(options, message):
    with pytest.raises(ValueError, match=message):
        tk.Recipe(**options)


@pytest.mark.parametrize(
    ("loss", "y", "validation", "message"),
    [
        ("cross_entropy", [3] * 11, None, "y must hold class numbers below the 3 outputs"),
        ("cross_entropy", [-1] * 11, None, "y must hold class numbers from 0, but has -1 at row 0"),
        ("cross_entropy", [0.5] * 11, None, "class numbers from 0"),
        ("cross_entropy", np.eye(11, 3), None, "one class number a row"),
        ("cross_entropy", [0] * 10, None, "y has 10 rows but X has 11"),
        ("cross_entropy", [0] * 11, (X, [7] * 11), "validation's y must hold class numbers below"),
        ("cross_entropy", [0] * 11, (X, [0]), "validation's y has 1 rows"),
        ("cross_entropy", [0] * 11, (X[:, :2], [0] * 11), "validation's X have shape"),
        ("binary_cross_entropy", -np.eye(11, 3), None, "labels from 0 to 1"),
        ("mse", [0] * 11, None, r"y has 1 column\(s\) but there are 3"),
    ],
)
def test_bad_labels_name_the_argument(loss, y, validation, message):
    network, recipe = tk.MLP().build(4, 9, 3, random_state=0), tk.Recipe(loss=loss)
    with pytest.raises(ValueError, match=message):
        network.train_with(X, y, recipe, validation)
    with pytest.raises(ValueError, match=message):
        tk.analyze(network, X).simulate(y, recipe, validation)
