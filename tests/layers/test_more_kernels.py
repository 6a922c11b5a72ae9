import pickle

import numpy as np
import pytest
import torch
from device.strict import each_device, strictly
from layers.more_stacks import CASES, arrays_of, each_case, model_of, samples_of
from layers.stacks import samples
from numpy.testing import assert_allclose
from torch.autograd import gradcheck
from torch.func import functional_call

import tangentkit as tk
from tangentkit import layers as L
from tangentkit._cli.expressions import parse_architecture
from tangentkit.torch import KernelModule


def assert_close(found, expected, share):
    assert_allclose(found, expected, rtol=0, atol=share * np.abs(expected).max())


@each_case
@pytest.mark.parametrize("kind", ["ntk", "nngp"])
def test_kernels_match_neural_tangents(name, kind):
    kernel, X, Z = getattr(model_of(name), kind)(), samples_of(name), samples_of(name, "Z")
    assert_close(kernel(X, Z), CASES[name][kind], 1e-9)
    assert_close(kernel(X), CASES[name][f"{kind}_xx"], 1e-7)
    assert_close(kernel.diag(X), np.diag(CASES[name][f"{kind}_xx"]), 1e-7)
    assert kernel(X[:0], Z).shape == (0, 2)


@each_case
@each_device
def test_a_device_gives_the_same(name, device):
    with strictly():
        kernel, X = model_of(name).ntk(device), samples_of(name)
        assert_close(kernel(X, samples_of(name, "Z")), CASES[name]["ntk"], 1e-9)
        assert_close(kernel(X), CASES[name]["ntk_xx"], 1e-7)


@pytest.mark.parametrize("name", [name for name in CASES if name != "myrtle5"])
def test_gradients_match_differences(name):
    module = KernelModule(model_of(name), trainable=True)
    left, right = ({k: torch.tensor(a) for k, a in arrays_of(name, s).items()} for s in "XZ")
    assert_close(module(tk.Samples(**left)).detach(), CASES[name]["ntk_xx"], 1e-7)

    def call(weight_std, X, Z):
        sides = tk.Samples(**left | {"X": X})[1:], tk.Samples(**right | {"X": Z})[:1]
        return functional_call(module, {"weight_std": weight_std}, sides)

    inputs = [each.detach().requires_grad_() for each in (module.weight_std, left["X"], right["X"])]
    assert gradcheck(call, inputs, fast_mode=True)


@each_case
def test_models_are_values_that_can_be_fitted_and_saved(name, tmp_path):
    model, X, y = model_of(name), samples_of(name), np.array([1.0, -2.0, 0.5])
    assert {pickle.loads(pickle.dumps(model)), parse_architecture(repr(model))} == {model}
    fitted = tk.NTKRegressor(model, alpha=0.1, preprocess=None).fit(X, y)
    tk.save(fitted, tmp_path / "model.npz")
    expected = np.linalg.solve(CASES[name]["ntk_xx"] + 0.1 * np.eye(3), y) @ CASES[name]["ntk"]
    for each in (tk.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(fitted))):
        assert each.model == model
        assert_close(each.predict(samples_of(name, "Z")), expected, 1e-4)


C, R, D = L.Conv(weight_std=1.3, bias_std=0.2), L.Relu(), L.Dense(1.2, 0.3)


@pytest.mark.parametrize(
    "block",
    [
        L.Sum([R, L.Conv(3, 2), R, C], [L.Conv(1, 2)]),
        L.Sum(
            [L.Conv(2, 1, "valid")],
            [L.Erf(), L.Conv(2, 1, "valid"), L.Residual(R, C)],
            [C, L.Conv(2, 1, "valid")],
        ),
        L.Sum([L.Sum([], [L.LayerNorm(), C]), R], [L.Conv(padding="circular")]),
    ],
    ids=["projection", "three", "nested"],
)
@pytest.mark.parametrize("readout", [[L.GlobalAvgPool()], [L.AvgPool(2), C, L.Flatten()]])
def test_fused_sums_agree_with_the_general_engine(block, readout):
    model, X = tk.Sequential(C, block, readout, D, spatial_axes=2), samples((7, 6, 2), 3)
    assert type(model.ntk()).__name__ == "ConvKernel"
    assert_close(model.ntk()(X), model.ntk("cpu")(X), 1e-11)


@pytest.mark.parametrize("kind", ["ntk", "nngp"])
@pytest.mark.parametrize("pool", [L.GlobalAvgPool(), L.GlobalSumPool()])
def test_fused_sequences_agree_with_the_general_engine(kind, pool, monkeypatch):
    monkeypatch.setattr("tangentkit._kernels.fused.sequences._STRIP", 200)
    monkeypatch.setattr("tangentkit._kernels.fused.sequences._TILE", 3000)
    attention = L.GlobalSelfAttention(1.2, 0.1, 2.0, position_std=0.5)
    block = L.Sum([L.LayerNorm(), attention], [L.Aggregate(), L.Gelu(), D], [L.Sin(), D])
    model = tk.Sequential(D, block, L.Residual(R, D), pool, R, D, spatial_axes=1)
    mask = (samples((7,), 20) > 0) | (np.arange(7) == 2)
    X = tk.Samples(samples((7, 3), 20), mask, samples((7, 7), 20))
    fused, general = getattr(model, kind)(), getattr(model, kind)("cpu")
    assert type(fused).__name__ == "SequenceKernel"
    assert_close(fused(X), general(X), 1e-9)
    assert_close(fused(X[:3], X[3:], "float32"), general(X[:3], X[3:]), 1e-6)
    with pytest.raises(ValueError, match="overflows float64 at row 0"):
        fused(tk.Samples(1e200 * X.X, X.mask, X.adjacency))


def test_stacks_without_pooling_form_no_pairs_of_positions():
    layers = L.ConvTranspose(), R, L.ConvLocal(), R, L.Concat([], [C]), L.Dropout(0.1), L.Flatten()
    X = samples((100_000, 1), 2)  # Pairs would take 80 GB an entry.
    assert tk.Sequential(layers, D, spatial_axes=1).ntk()(X).shape == (2, 2)


DROPOUT = tk.Sequential(D, R, L.Dropout(0.5), D)


def test_only_a_sample_with_itself_is_raised_by_dropout(monkeypatch, tmp_path):
    monkeypatch.setattr("tangentkit._kernels.analytic._TILE_ENTRIES", 50)
    monkeypatch.setattr("tangentkit.torch._kernel_module._CPU_BYTES", (400, 2**28))
    X, y = samples((3,), 30), samples((), 30)
    X[20] = X[0]
    plain = tk.Sequential(D, R, D).nngp()(X)
    raised = plain + np.diag(np.diag(plain) - 0.3**2)
    for kernel in (DROPOUT.nngp(), DROPOUT.nngp("cpu")):
        folder = tmp_path / type(kernel).__name__
        for store in (None, folder / "a", folder / "a"):
            assert_allclose(kernel(X, store=store), raised)
        assert_allclose(kernel(X, X, store=folder / "b"), plain)
        assert_allclose(kernel.diag(X), np.diag(raised))
        assert_allclose(kernel.operator(X) @ y, raised @ y)
        assert_allclose(kernel.operator(X, X) @ y, plain @ y)
    module, tensor = KernelModule(DROPOUT, "nngp"), torch.tensor(X)
    assert_allclose(module(tensor), raised)
    assert_allclose(module(tensor, tensor), plain)


@pytest.mark.parametrize("solver", ["exact", "cg", "nystrom"])
def test_solvers_keep_the_raised_diagonal(solver):
    X, y, kernel = samples((3,), 40), samples((), 40), DROPOUT.ntk()
    fitted = tk.NTKRegressor(DROPOUT, alpha=0.1, preprocess=None, solver=solver, tol=1e-10)
    expected = kernel(X, X) @ np.linalg.solve(kernel(X) + 0.1 * np.eye(40), y)
    assert_allclose(fitted.fit(X, y).predict(X), expected, atol=1e-7)


def sequences(*layers):
    return tk.Sequential(*layers, spatial_axes=1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: tk.Sequential(C, L.Sum([L.Conv(stride=2)], [C]), L.Flatten(), D),
            r"layers\[1\], a Sum.*different shapes.*branches\[0\].layers\[0\]",
        ),
        (
            lambda: tk.Sequential(D, L.Sum([L.Dense(width=4)], [D]), D),
            r"layers\[1\].*widths differ",
        ),
        (lambda: tk.Sequential(D, L.Residual(L.Concat([D], [D])), D), "widths differ"),
        (lambda: tk.Sequential(D, L.Sum([D, R], [D, R]), D), r"layers\[1\].*independent"),
        (lambda: tk.Sequential(D, L.Product([], [R]), D), r"layers\[1\].*not independent"),
        (lambda: tk.Sequential(D, L.Product([D], [D]), R, D), r"layers\[2\].*Gaussian"),
        (lambda: tk.Sequential(D, L.Concat([D], []), R, D), r"layers\[2\].*Gaussian"),
        (lambda: tk.Sequential(D, L.Dropout(0.1), R, D), r"layers\[2\].*Gaussian"),
        (lambda: tk.Sequential(L.Flatten(), L.Dropout(0.1), D), r"layers\[1\].*raw input"),
        (
            lambda: tk.Sequential(L.Concat([D], [D, R]), L.Product([], [L.Concat([D, R], [D])]), D),
            r"layers\[1\].*one Concat by another",
        ),
        (lambda: tk.Sequential(D, L.Concat([L.Dense(width=4)], []), D), "only some"),
        (lambda: tk.Sequential(L.Dense(parameterization="standard"), R, D), r"layers\[0\].*width="),
        (lambda: tk.Sequential(D, R, L.Dense(parameterization="standard")), r"layers\[2\].*fan-in"),
        (lambda: sequences(L.Conv((3, 3)), L.Flatten(), D), "one for each of the samples' 1"),
        (lambda: sequences(L.ConvLocal(), L.GlobalAvgPool()), "no readout"),
        (lambda: sequences(L.AvgPool(2), L.Aggregate(), L.Flatten(), D), "graph's own nodes"),
        (lambda: tk.Sequential(L.Aggregate(), L.Flatten(), D), "spatial_axes=1"),
        (lambda: tk.Sequential(D, spatial_axes=4), "1, 2 or 3"),
        (lambda: tk.Sequential(sequences(D), R, D), "nested Sequential has spatial_axes"),
        (lambda: L.Sum([[D], [D]]), "at least two branches"),
        (lambda: L.Dropout(1.0), "share dropped"),
        (lambda: L.Dense(parameterization="mup"), "'standard'"),
        (lambda: L.GlobalSelfAttention(position_std=1.0, linear_scaling=False), "linear_scaling"),
        (lambda: L.GlobalSelfAttention(position_std=1.0, position_decay=3), "above 2"),
        (lambda: model_of("graph-directed").ntk()(samples((5, 3))), "has no graphs"),
        (lambda: model_of("conv3d").ntk()(samples((5, 5, 3))), "takes volumes"),
        (
            lambda: sequences(L.Sum([L.Conv(1, 2)], [L.AvgPool(2), D]), L.Flatten(), D).ntk()(
                samples((5, 1))
            ),
            "with 3 and 2 positions",
        ),
    ],
)
def test_refusals_name_the_layer(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("kind", [L.Conv, L.ConvTranspose])
def test_a_width_given_as_a_window_is_noticed(kind):
    with pytest.warns(tk.TangentkitWarning, match="not a width"):
        tk.Sequential(kind(64), L.Flatten(), D).ntk()(samples((8, 8, 1)))


def test_stated_axes_let_a_short_wide_image_through():
    X, layers = samples((3, 5, 6)), (C, R, L.Flatten(), D)
    with pytest.raises(ValueError, match="spatial_axes=2"):
        tk.Sequential(layers).ntk()(X)
    fitted = tk.NTKRegressor(tk.Sequential(layers, spatial_axes=2)).fit(X, np.arange(4.0))
    kernel = pickle.loads(pickle.dumps(fitted)).model.ntk()
    assert_allclose(kernel(X), tk.Sequential(layers).ntk()(X.swapaxes(1, 2)))
