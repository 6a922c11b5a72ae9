"""Runs in the peer's environment: compiles the kernel, then computes it once per line of input.

The layers come as JSON: a list of [name in stax, keyword arguments], or of ["Sum", branches].
"""

import json
import sys

import jax
import numpy as np
from neural_tangents import stax

MASKED = 1e5


def serial(layers):
    return stax.serial(*(layer(*each) for each in layers)) if layers else stax.Identity()


def layer(name, given):
    if name != "Sum":
        arguments = {key: tuple(x) if isinstance(x, list) else x for key, x in given.items()}
        return getattr(stax, name)(**arguments)
    return stax.serial(stax.FanOut(len(given)), stax.parallel(*map(serial, given)), stax.FanInSum())


def side(name):
    """Return the samples, and their graphs as it reads them."""
    own = {key[2:]: file[key] for key in file if key[0] == name}
    values = np.where(own["mask"][..., None], own["X"], MASKED) if "mask" in own else own.get("X")
    return values, own["adjacency"].swapaxes(1, 2) if "adjacency" in own else None


def ntk(left, right):
    options = {"mask_constant": MASKED} if "X_mask" in file else {}
    options |= {} if left[1] is None else {"pattern": (left[1], right[1])}
    return kernel_fn(left[0], right[0], "ntk", **options)


inputs_path, result_path, layers = sys.argv[1:]
file = np.load(inputs_path)
# It works in float32 only when 64-bit mode is off.
jax.config.update("jax_enable_x64", bool(file["X_X"].dtype == np.float64))
inputs = jax.device_put([side("X"), side("Z")])
kernel_fn, kernel = serial(json.loads(layers))[2], jax.jit(ntk)

np.save(result_path, kernel(*inputs))
print("ready", flush=True)
for _ in sys.stdin:
    kernel(*inputs).block_until_ready()
    print("done", flush=True)
