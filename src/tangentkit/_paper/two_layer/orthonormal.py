"""Training on orthonormal inputs, where H* = I/2 and the samples do not interact."""

import numpy as np

from tangentkit._models.presets import TwoLayer
from tangentkit._paper.run_config import Row
from tangentkit._paper.two_layer.measures import fitting, promised_rate

LAMBDA_MIN, LEARNING_RATE = 0.5, 0.5
# Eq. 5 promises a root-mean-square residual of FITTED within MAX_STEPS, from a loss of up to 5.
MAX_STEPS = 220


def orthonormal_trial(n: int, width: int, kappa: float, seed: int) -> Row:
    rng = np.random.default_rng([seed, n, width])
    X, y = np.eye(n), rng.choice([-1.0, 1.0], n)
    start = TwoLayer(init_std=kappa).build(input_shape=(n,), width=width, random_state=rng)
    run = start.train(X, y, learning_rate=LEARNING_RATE, steps=range(MAX_STEPS + 1))
    return fitting(run, X, promised_rate(LEARNING_RATE, LAMBDA_MIN))
