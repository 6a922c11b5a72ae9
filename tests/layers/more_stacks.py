"""The reference stacks with branches, other shapes, masks and graphs."""

import json
from pathlib import Path

import numpy as np
import pytest

import tangentkit as tk
from tangentkit import layers as L

_FILE = json.loads((Path(__file__).parents[1] / "data" / "more_layer_kernels.json").read_text())
CASES = {case["name"]: case for case in _FILE["cases"]}
each_case = pytest.mark.parametrize("name", CASES)


def model_of(name, widen=1):
    def layer_of(layer, layers=(), branches=(), **options):
        inner = [*stack_of(layers), *map(stack_of, branches)]
        wider = {"width": widen * options["width"]} if "width" in options else {}
        return getattr(L, layer)(*inner, **options | wider)

    def stack_of(layers):
        return [layer_of(**each) for each in layers]

    return tk.Sequential(stack_of(CASES[name]["layers"]), **CASES[name]["options"])


def arrays_of(name, side="X"):
    inputs = _FILE["inputs"][CASES[name]["inputs"]]
    return {key[2:] or "X": np.array(inputs[key]) for key in inputs if key[0] == side}


def samples_of(name, side="X"):
    arrays = arrays_of(name, side)
    return tk.Samples(**arrays) if len(arrays) > 1 else arrays["X"]
