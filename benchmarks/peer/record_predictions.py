"""Runs in the peer's environment: records its predictions with a ridge, for the tests.

.peer/bin/python benchmarks/peer/record_predictions.py tests/data/peer_predictions.json
"""

import json
import sys
from pathlib import Path

import jax
import numpy as np
from neural_tangents import predict, stax

jax.config.update("jax_enable_x64", True)

rng = np.random.default_rng(0)
X, X_test, y, u, u_test = (
    rng.normal(size=shape).round(2) for shape in [(10, 3), (4, 3), (10, 2), (10, 2), (4, 2)]
)
times, ridge = np.array([0.5, 30.0, 2000.0]), {"learning_rate": 2.0, "diag_reg": 0.01}
record = {"X": X, "X_test": X_test, "y": y, "u": u, "u_test": u_test, "t": times, **ridge}

for name in ("Erf", "Relu"):
    dense, activation = stax.Dense(2, 1.4, 0.2), getattr(stax, name)()
    kernel_fn = stax.serial(dense, activation, dense, activation, dense)[2]
    train, cross, test = kernel_fn(X), kernel_fn(X_test, X), kernel_fn(X_test)
    ensemble = predict.gradient_descent_mse_ensemble(kernel_fn, X, y, **ridge)
    process = predict.gp_inference(train, y, ridge["diag_reg"])
    single = predict.gradient_descent_mse(train.ntk, y, **ridge)
    # Each is a mean and a covariance, except that one network has only its outputs.
    record[name] = {
        "ensemble": ensemble(times, X_test, "ntk", compute_cov=True),
        "ensemble at the end": ensemble(None, X_test, "ntk", compute_cov=True),
        "nngp ensemble": ensemble(times[1], X_test, "nngp", compute_cov=True),
        "nngp": process("nngp", cross, test),
        "ntkgp": process("ntkgp", cross, test),
        "single": single(times, u, u_test, cross.ntk)[1],
        "single at the end": single(None, u, u_test, cross.ntk)[1],
    }

Path(sys.argv[1]).write_text(json.dumps(record, default=lambda array: array.tolist()) + "\n")
