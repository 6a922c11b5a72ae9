import pickle

import numpy as np
import pytest
import torch
from kernel.test_general_engine import LAYERS, RELU, layer_of
from layers.stacks import STACKS, samples
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits
from torch.autograd import gradcheck, gradgradcheck
from torch.func import functional_call

import tangentkit as tk
from tangentkit import layers as L
from tangentkit._device.pytorch import TorchDevice
from tangentkit.torch import KernelModule
from tangentkit.torch._kernel_module import _tile_side

IN_TORCH = [name for name in STACKS if not name.startswith("Elementwise")]
SMOOTH = [L.Erf(), L.Gelu(), L.Sin(), L.Tanh(), L.LayerNorm()]
D = L.Dense(1.3, 0.4)


def rows(shape, n):
    return torch.tensor(samples(shape, n))


def with_scales(module):
    """Return the module as a function of its scales too, and those scales."""
    scales = dict(module.named_parameters())

    def call(weight_std, bias_std, *X):
        return functional_call(module, {"weight_std": weight_std, "bias_std": bias_std}, X)

    return call, [each.detach().clone().requires_grad_() for each in scales.values()]


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr("tangentkit.torch._kernel_module._CPU_BYTES", (32, 2**28))


@pytest.mark.parametrize("kind", ["ntk", "nngp"])
def test_it_matches_the_reference_files(kind):
    for case in RELU["cases"]:
        arguments = dict(case["model"])
        module = KernelModule(getattr(tk, arguments.pop("type"))(**arguments), kind)
        K = module(*(torch.tensor(RELU[name], dtype=torch.float64) for name in "XZ"))
        assert np.all(np.abs(K.diag().numpy() - case[kind]) <= 1e-13 * np.array(case["scale"]))
    for case in LAYERS["cases"]:
        module = KernelModule(tk.Sequential([layer_of(**each) for each in case["layers"]]), kind)
        inputs = LAYERS["inputs"][case["inputs"]]
        K = module(*(torch.tensor(inputs[name], dtype=torch.float64) for name in "XZ"))
        tolerance = 1e-6 if case["name"] in ("dense-tanh", "dense-silu") else 1e-11
        assert_allclose(K, case[kind], rtol=0, atol=tolerance * np.max(case[kind]))


@pytest.mark.parametrize("name", [name for name in IN_TORCH if name != "silent layer"])
def test_gradients_by_samples_and_scales_match_differences(name):
    shape, layers = STACKS[name]
    call, scales = with_scales(KernelModule(tk.Sequential(layers), trainable=True))
    X, Z = (each.clone().requires_grad_() for each in rows(shape, 4).split(2))
    assert gradcheck(call, (*scales, X, Z), fast_mode=True)
    assert gradcheck(call, (*scales, X), fast_mode=True, atol=1e-4)


@pytest.mark.parametrize(
    "model", [tk.TwoLayer(init_std=0.3), tk.MLP(bias_std=0.2, frozen_layers=1)]
)
@pytest.mark.parametrize("kind", ["ntk", "nngp"])
@pytest.mark.usefixtures("small_tiles")
def test_tiles_give_the_presets_kernels_and_gradients(model, kind):
    module, X = KernelModule(model, kind), rows((3,), 5)
    assert_allclose(module(X), getattr(model, kind)()(X.numpy()), rtol=1e-12)
    assert torch.equal(module(X), module(X).T)
    assert gradcheck(module, X.requires_grad_(), fast_mode=True)
    assert gradcheck(lambda Z: module(Z[:2], Z[2:]), X, fast_mode=True)


@pytest.mark.parametrize("layer", SMOOTH, ids=repr)
def test_smooth_kernels_are_twice_differentiable_at_equal_opposite_and_blank_rows(layer):
    model = tk.Sequential(L.Dense(1.3, 0.4 * (layer == L.LayerNorm())), layer, D)
    call, scales = with_scales(KernelModule(model, trainable=True))
    X = rows((3,), 4)
    X[1], X[2], X[3] = X[0], -X[0], 0
    assert gradcheck(call, (*scales, X.requires_grad_()), fast_mode=True)
    assert gradgradcheck(call, (*scales, X), fast_mode=True)


@pytest.mark.usefixtures("small_tiles")
def test_a_relu_kernel_is_twice_differentiable_between_distinct_rows():
    X, Z = (each.clone().requires_grad_() for each in rows((3,), 6).split(3))
    assert gradgradcheck(KernelModule(tk.MLP(bias_std=0.3)), (X, Z), fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "model", [tk.MLP(hidden_layers=3), tk.ConvNet(), tk.ConvNet(readout="average")]
)
def test_gradients_are_finite_at_duplicate_and_blank_rows(model, dtype):
    X = rows((3, 3, 1), 4).to(dtype)
    X[1], X[2] = X[0], 0
    module = KernelModule(model, trainable=True)
    K = module(X.requires_grad_()) + module(X, X.clone()) + KernelModule(model)(X)
    assert K.dtype == dtype
    for gradient in torch.autograd.grad(K.sum(), [X, *module.parameters()]):
        assert gradient.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("trainable", [False, True], ids=["fused", "general"])
def test_gradients_are_finite_where_an_image_fades_through_subnormal_numbers(dtype, trainable):
    fading = torch.finfo(dtype).tiny ** torch.linspace(0, 0.6, 60, dtype=dtype)
    X = (rows((5, 60), 2).to(dtype) * fading).requires_grad_()
    (gradient,) = torch.autograd.grad(KernelModule(tk.ConvNet(), trainable=trainable)(X).sum(), X)
    assert gradient.isfinite().all()


@pytest.mark.parametrize("model", [tk.MLP(), tk.ConvNet()])
def test_torch_func_gives_the_same_gradient(model):
    module, X = KernelModule(model), rows((3, 3, 1), 3)
    found = torch.func.grad(lambda X: module(X).sum())(X)
    assert_allclose(found, torch.autograd.grad(module(X.requires_grad_()).sum(), X)[0], rtol=1e-9)


@pytest.mark.parametrize("index", [torch.tensor([1]), torch.tensor(1), np.array(1)], ids=repr)
def test_a_batch_of_one_keeps_its_axis(index):
    module, X = KernelModule(tk.ConvNet()), rows((4, 5, 2), 3)
    assert torch.equal(module(tk.Samples(X)[index]), module(X[1:2]))


def test_tiles_suit_a_devices_free_memory(monkeypatch):
    layers, X = tk.MLP()._layers(), torch.empty(1, 3, device="meta")
    monkeypatch.setattr(TorchDevice, "free_bytes", lambda self: 10**6)
    assert 1 < _tile_side(layers, (3,), X) < 50
    monkeypatch.setattr(TorchDevice, "free_bytes", lambda self: 100)
    with pytest.raises(MemoryError, match=r"one entry of this kernel needs.*free on device meta"):
        _tile_side(layers, (3,), X)


C, R = L.Conv(weight_std=1.3), L.Relu()


@pytest.mark.parametrize(
    "layers",
    [
        [C, R, L.Conv(2, bias_std=0.3), L.Abs(), L.Flatten(), D, R, D],
        [C, L.Sum([R, L.Conv(3, 2)], [L.Conv(1, 2)]), L.Residual(R, C), L.GlobalAvgPool(), D],
        [C, R, L.AvgPool(2), L.Conv(padding="circular"), L.LeakyRelu(0.2), L.GlobalAvgPool(), D],
    ],
    ids=["flat", "branches", "pooled"],
)
@pytest.mark.parametrize("kind", ["ntk", "nngp"])
def test_the_fused_gradient_agrees_with_autograd(layers, kind, monkeypatch):
    monkeypatch.setattr("tangentkit._kernels.fused.conv.gradient._BLOCK_BYTES", 0)
    X, weights = rows((4, 5, 2), 19), rows((19,), 19)
    X[1], X[2] = X[0], 0
    X.requires_grad_()

    def gradients(module):
        total = (module(X) * weights).sum() + (module(X[:3], X[1:]) * weights[:3, 1:]).sum()
        (first,) = torch.autograd.grad(total, X)
        (few,) = torch.autograd.grad(module(X[3:4], X[4:6]).sum() ** 2, X, create_graph=True)
        return first[:2], first[3:], torch.autograd.grad(few.square().sum(), X)[0]

    model = tk.Sequential(layers)
    assert type(KernelModule(model, kind)(X[:1]).grad_fn).__name__ == "FusedKernelBackward"
    with threadpool_limits(3, user_api="blas"):
        found = gradients(KernelModule(model, kind))
    for fused, general in zip(found, gradients(KernelModule(model, kind, True)), strict=True):
        assert_allclose(fused, general, atol=1e-9 * float(general.abs().max()))


def test_the_diagonals_gradient_is_that_of_its_closed_form():
    X = rows((4,), 3).requires_grad_()  # With no bias it is (depth + 1) ‖x‖².
    assert_allclose(
        torch.autograd.grad(KernelModule(tk.MLP(hidden_layers=3))(X).trace(), X)[0], 8 * X.detach()
    )


def test_the_graph_keeps_only_the_inputs():
    X, kept = rows((6, 6, 1), 5).requires_grad_(), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: kept.append(x.numel()) or x, lambda x: x
    ):
        KernelModule(tk.ConvNet(readout="average"))(X, X[:2])
    assert sum(kept) <= 2 * X.numel()


def test_trained_scales_are_pickled_and_leave_the_model_alone():
    model, X = tk.Sequential(D, L.Residual(L.Erf(), L.Dense()), L.Dense(2.0)), rows((3,), 4)
    module = KernelModule(model, trainable=True)
    assert module.weight_std.tolist() == [1.3, 1.0, 2.0]
    assert list(KernelModule(model).parameters()) == []
    with torch.no_grad():
        module.weight_std[1] = 0.5
        expected = tk.Sequential(D, L.Residual(L.Erf(), L.Dense(0.5)), L.Dense(2.0)).ntk()
        assert_allclose(pickle.loads(pickle.dumps(module))(X), expected(X.numpy()))
    assert model.layers[1].layers[1] == L.Dense()


X = torch.ones(2, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X.numpy(),), "X must be a tensor"),
        ((X.long(),), "float32 or float64"),
        ((X, X.double()), r"Z.to\(X.dtype\)"),
        ((X, X.to("meta")), r"Z.to\(X.device\)"),
        ((X, X[:, :2]), "shape"),
        ((X * torch.nan,), "NaN"),
        ((X * 1e30,), "overflows torch.float32"),
    ],
)
def test_bad_samples_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        KernelModule(tk.MLP())(*arguments)


def test_a_numpy_activation_and_a_bad_model_are_named():
    with pytest.raises(ValueError, match=r"Elementwise\(arctan\) is a NumPy function"):
        KernelModule(tk.MLP(activation=np.arctan))
    with pytest.raises(TypeError, match="must be an architecture"):
        KernelModule(tk.MLP().ntk())
    with pytest.raises(ValueError, match="kernel"):
        KernelModule(tk.MLP(), "rbf")


@pytest.mark.gpu
def test_gradients_on_a_gpu_match_the_cpu():
    module, X = KernelModule(tk.ConvNet(readout="average")), rows((6, 6, 2), 5)
    here, there = (
        torch.autograd.grad(module(each.requires_grad_()).sum(), each)[0] for each in (X.cuda(), X)
    )
    assert_allclose(here.cpu(), there, atol=1e-10)
