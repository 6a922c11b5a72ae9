"""The general engine against reference values, and as the judge of every fast path."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from kernel.engines import each_library, general
from kernel.references import MODELS, gaussian
from layers.stacks import STACKS, samples
from numpy.testing import assert_allclose

import tangentkit as tk
from tangentkit import layers as L
from tangentkit._kernels.analytic import AnalyticKernel

RELU, LAYERS = (
    json.loads((Path(__file__).parents[1] / "data" / f"{name}_kernels.json").read_text())
    for name in ("relu", "layer")
)


def layer_of(layer, layers=(), **arguments):
    return getattr(L, layer)(*(layer_of(**inner) for inner in layers), **arguments)


@each_library
@pytest.mark.parametrize("case", RELU["cases"], ids=lambda case: str(case["model"]))
def test_matches_the_sixty_digit_reference(case, library):
    arguments = dict(case["model"])
    model = getattr(tk, arguments.pop("type"))(**arguments)
    kernels = general(model._layers(), RELU["X"], RELU["Z"], library)
    for kernel, kind in zip(kernels, ("nngp", "ntk"), strict=True):
        assert np.all(np.abs(np.diag(kernel) - case[kind]) <= 1e-13 * np.array(case["scale"]))


@each_library
@pytest.mark.parametrize("case", LAYERS["cases"], ids=lambda case: case["name"])
def test_matches_neural_tangents(case, library):
    layers = tuple(layer_of(**layer) for layer in case["layers"])
    kernels = general(layers, **LAYERS["inputs"][case["inputs"]], library=library)
    tolerance = 1e-6 if case["name"] in ("dense-tanh", "dense-silu") else 1e-11
    for kernel, kind in zip(kernels, ("nngp", "ntk"), strict=True):
        assert_allclose(kernel, case[kind], rtol=0, atol=tolerance * np.max(case[kind]))


FUSED = {name: (tk.Sequential(layers), shape) for name, (shape, layers) in STACKS.items()}
FUSED |= {repr(model): (model, (5,)) for model in [*MODELS, tk.MLP(activation="gelu")]}


@each_library
@pytest.mark.parametrize("name", FUSED)
def test_each_fast_path_agrees_with_it(name, library):
    model, shape = FUSED[name]
    X = samples(shape, 6)
    X[1], X[2], X[3] = 0, X[0], -X[0]
    expected = general(model._layers(), X, X, library)
    for kernel, values in zip((model.nngp(), model.ntk()), expected, strict=True):
        assert type(kernel) is not AnalyticKernel
        assert_allclose(kernel(X), values, rtol=0, atol=1e-11 * values.max())


@dataclass(frozen=True)
class Doubled(L.Layer):
    """A layer that no fast path knows."""

    def _output_spec(self, spec):
        return spec

    def _kernel(self, state):
        return state.map(lambda kernel: 4 * kernel)


@pytest.mark.parametrize(
    ("shape", "readout"), [((5,), []), ((4, 4, 2), [L.Flatten()]), ((4, 4, 2), [L.GlobalAvgPool()])]
)
def test_an_unknown_layer_is_never_skipped(shape, readout, monkeypatch):
    monkeypatch.setattr("tangentkit._kernels.analytic._TILE_ENTRIES", 300)
    first, X = L.Conv if readout else L.Dense, samples(shape, 20)
    found = tk.Sequential(first(), Doubled(), L.Erf(), readout, L.Dense()).ntk()
    expected = tk.Sequential(first(weight_std=2.0), L.Erf(), readout, L.Dense()).ntk()(X)
    assert_allclose(found(X), expected, atol=1e-12)
    assert_allclose(found.diag(X), expected.diagonal(), atol=1e-12)
    assert_allclose(found(X[:3], X, "float32"), expected[:3], atol=1e-6)
    assert_allclose(found.operator(X, X[:3]) @ np.eye(3), expected[:, :3], atol=1e-12)
    assert found(X[:0], X).shape == (0, 20)


@pytest.mark.parametrize("layer", [L.Relu(), L.Erf(), L.Sin(), L.LayerNorm()], ids=repr)
def test_overflow_is_reported(layer):
    kernel = AnalyticKernel((L.Dense(), layer, L.Dense()), True, "")
    with pytest.raises(ValueError, match="overflows float64 at row 1"):
        kernel(gaussian(2, 5) * [[1], [1e200]])
