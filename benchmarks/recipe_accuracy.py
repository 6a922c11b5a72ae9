"""Forecasts of minibatch cross-entropy for one hidden layer of width 16,384, on 100 digits."""

import numpy as np
from harness import Row, unit_rows
from sklearn.datasets import load_digits

import tangentkit as tk

_CASES = (
    ("SGD with momentum 0.9", {"momentum": 0.9}, (0.1, 1.0, 5.0), 0.01),
    ("Adam", {"optimizer": "adam"}, (1e-4, 1e-3, 3e-3, 1e-2), 0.04),
)


def measure(options):
    pixels, labels = load_digits(return_X_y=True)
    X, y, validation = (
        unit_rows(pixels[:100]),
        labels[:100],
        (unit_rows(pixels[100:200]), labels[100:200]),
    )
    network = tk.MLP(hidden_layers=1).build(64, 16_384, 10, random_state=0)
    analysis = tk.analyze(network, X)
    for name, settings, rates, target in _CASES:
        for rate in rates:
            recipe = tk.Recipe(rate, 100, batch_size=20, **settings)
            forecast = analysis.simulate(y, recipe, validation)
            real = network.train_with(X, y, recipe, validation)
            gaps = forecast.loss - real.loss, forecast.validation_loss - real.validation_loss
            halved = real.steps_to(real.loss[0] / 2)
            yield Row(
                f"Largest error in either loss, over the starting loss: {name} at {rate:g}",
                np.abs(gaps).max() / real.loss[0],
                at_most=target,
                detail=f"the loss halves by step {halved}" if halved else "the loss never halves",
                digits=2,
            )
