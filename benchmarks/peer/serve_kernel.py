"""Runs in the peer's environment: compiles the kernel, then computes it once per line of input.

The layers come as JSON: a list of [name in stax, keyword arguments].
"""

import json
import sys

import jax
import numpy as np
from neural_tangents import stax

inputs_path, result_path, layers = sys.argv[1:]
given = list(np.load(inputs_path).values())
# It works in float32 only when 64-bit mode is off.
jax.config.update("jax_enable_x64", bool(given[0].dtype == np.float64))
inputs = [jax.numpy.asarray(samples) for samples in given]

kernel_fn = stax.serial(*(getattr(stax, name)(**given) for name, given in json.loads(layers)))[2]
kernel = jax.jit(lambda X, Z=None: kernel_fn(X, Z, "ntk"))

np.save(result_path, kernel(*inputs))
print("ready", flush=True)
for _ in sys.stdin:
    kernel(*inputs).block_until_ready()
    print("done", flush=True)
