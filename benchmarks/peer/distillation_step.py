"""Runs in the peer's environment: times the gradient of a distillation loss by neural-tangents.

The layers come as JSON: a list of [name in stax, keyword arguments].
"""

import json
import sys

import jax
import numpy as np
from neural_tangents import stax
from step_timing import record

inputs_path, result_path, layers, ridge, repeats = sys.argv[1:]
inputs = list(np.load(inputs_path).values())
jax.config.update("jax_enable_x64", inputs[0].dtype == np.float64)
jnp = jax.numpy
inputs = [jnp.asarray(each) for each in inputs]
kernel = stax.serial(*(getattr(stax, name)(**given) for name, given in json.loads(layers)))[2]


def loss(images, labels, X, y):
    K = kernel(images, None, "ntk")
    K += float(ridge) * K.diagonal().mean() * jnp.eye(len(K))
    return jnp.mean((kernel(X, images, "ntk") @ jnp.linalg.solve(K, labels) - y) ** 2)


step = jax.jit(jax.grad(loss, (0, 1))).lower(*inputs).compile()
record(lambda: jax.block_until_ready(step(*inputs))[0], int(repeats), result_path)
