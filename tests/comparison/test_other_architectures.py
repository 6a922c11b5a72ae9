"""Stacks, convolutions and other activations, in everything that takes a model."""

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV

import tangentkit as tk
from tangentkit._kernels.tiles import Tiles
from tangentkit.layers import Dense, Erf, Residual

DIGITS = load_digits()
IMAGES, LABELS = DIGITS.images[:60] / 16, DIGITS.target[:60]
STACK = tk.Sequential(Dense(), Residual(Erf(), Dense()), Erf(), Dense())


@pytest.mark.parametrize("model", [STACK, tk.ConvNet(), tk.MLP(activation="gelu")], ids=repr)
def test_a_real_network_follows_the_analysis(model):
    X, y = IMAGES[:8] / 2, LABELS[:8] % 2 - 0.5
    a, net = tk.analyze(model, X), model.build(X.shape[1:], 128, random_state=0)
    rate = a.max_learning_rate / 20
    run = net.train(X, y, learning_rate=rate, steps=range(10))
    np.testing.assert_allclose(a.forecast(y, rate, range(10), initial=net).mse, run.mse, rtol=0.25)
    np.testing.assert_allclose(a.predict(y, X, initial=net).mean, y, atol=1e-6)
    assert a.regime(y, width=2).verdict == "feature-learning"
    with pytest.raises(ValueError, match=r"theorems are about tk\.TwoLayer"):
        a.theory(y, width=100)


def test_a_grid_search_varies_the_convolutions():
    search = GridSearchCV(tk.NTKClassifier(tk.ConvNet()), {"model__conv_layers": [1, 3]}, cv=2)
    assert search.fit(IMAGES, LABELS).best_estimator_.model_.conv_layers in (1, 3)
    assert search.best_score_ > 0.7


def test_a_costly_kernel_is_formed_once(monkeypatch):
    sizes, form = [], Tiles.assemble
    monkeypatch.setattr(
        Tiles, "assemble", lambda self, target: sizes.append(self.shape[0]) or form(self, target)
    )
    tk.NTKClassifier(tk.ConvNet()).fit(IMAGES, LABELS)
    tk.compare([tk.ConvNet()], IMAGES, LABELS)
    assert sizes == [60, 60]
