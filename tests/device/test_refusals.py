"""Devices that are wrong, absent or full, and what is stored from one."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from commands.running import refusal
from numpy.testing import assert_allclose

import tangentkit as tk
from tangentkit._device import pytorch
from tangentkit._kernels.empirical.factors import Outer
from tangentkit._kernels.on_device import DeviceKernel
from tangentkit._models.stack_network import StackNetwork, _StackGradients
from tangentkit.torch import wrap
from tangentkit.torch._gradients import ModuleGradients

MODEL = tk.MLP()
X = np.random.default_rng(0).standard_normal((40, 3))
USES = {
    "ntk": lambda device: MODEL.ntk(device=device)(X),
    "build": lambda device: MODEL.build(3, 4, device=device),
    "analyze": lambda device: tk.analyze(MODEL, X, device=device),
    "compare": lambda device: tk.compare([MODEL], X, X[:, 0], device=device),
    "fit": lambda device: tk.NTKRegressor(MODEL, device=device).fit(X, X[:, 0]),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    ("device", "error", "message"),
    [
        ("gpu", ValueError, "'gpu' is unknown.*\"cuda\""),
        ("", ValueError, "is unknown"),
        ("cuda:99", ValueError, "not available.*leave out device"),
        ("meta", ValueError, "not available"),
        (0, TypeError, "device must be None, a name"),
    ],
)
def test_a_bad_device_is_named(use, device, error, message):
    with pytest.raises(error, match=message):
        USES[use](device)


def test_a_command_refuses_a_bad_device():
    assert "'gpu' is unknown" in refusal("report", "--device", "gpu")


@pytest.mark.parametrize("use", USES)
def test_a_device_without_float64(use, monkeypatch):
    monkeypatch.setattr(pytorch, "_has_float64", lambda device: False)
    with pytest.raises(ValueError, match=r"has no float64.*Leave out device"):
        USES[use]("cpu")
    kernel, exact = MODEL.ntk(device="cpu"), MODEL.ntk()(X)
    assert_allclose(kernel(X, dtype="float32"), exact, atol=1e-4)
    assert_allclose(kernel.operator(X, dtype="float32") @ X, exact @ X, atol=1e-3)
    assert_allclose(kernel.diag(X), np.diag(exact), rtol=1e-5)


@pytest.mark.parametrize("model", [MODEL, tk.ConvNet()])
def test_an_overflow_is_refused(model):
    with pytest.raises(ValueError, match="overflows float32"):
        model.ntk(device="cpu")(1e25 * np.ones((2, 3, 3, 1)), dtype="float32")


@pytest.mark.parametrize("most", [30, 0])
def test_tiles_shrink_when_memory_runs_out(most, monkeypatch):
    entries = DeviceKernel._entries

    def short(self, X, Z):
        if len(X) * (1 if Z is None else len(Z)) > most:
            raise torch.OutOfMemoryError
        return entries(self, X, Z)

    monkeypatch.setattr(DeviceKernel, "_entries", short)
    if most:
        assert_allclose(MODEL.ntk(device="cpu")(X), MODEL.ntk()(X))
        assert_allclose(MODEL.ntk(device="cpu")(X, X[:7]), MODEL.ntk()(X, X[:7]))
    else:
        with pytest.raises(MemoryError, match=r"even for one entry.*needs about 256 bytes"):
            MODEL.ntk(device="cpu")(X)


def wrapped():
    torch.manual_seed(0)
    layers = torch.nn.Linear(3, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2)
    return wrap(torch.nn.Sequential(*layers).double())


NETWORKS = {"wrapped": wrapped, "built": lambda: MODEL.build(3, 8, random_state=0, device="cpu")}
RESULTS = {
    "matrix": lambda kernel: kernel(X),
    "two sets": lambda kernel: kernel(X, X[:7]),
    "diagonal": lambda kernel: kernel.diag(X),
    "product": lambda kernel: kernel.operator(X) @ X,
}


def run_out_of_memory_past(most, monkeypatch):
    """Return a list that gains the rows of each pass that fails."""
    failed = []

    def limited(usual):
        def short(self, rows, *rest):
            n = len(*rows.values()) if isinstance(rows, dict) else len(rows)
            if n > most:
                failed.append(n)
                raise torch.OutOfMemoryError
            return usual(self, rows, *rest)

        return short

    monkeypatch.setattr(ModuleGradients, "_mapped", limited(ModuleGradients._mapped))
    monkeypatch.setattr(_StackGradients, "__call__", limited(_StackGradients.__call__))
    monkeypatch.setattr(ModuleGradients, "_looped", limited(ModuleGradients._looped))
    return failed


@pytest.mark.parametrize("result", RESULTS)
@pytest.mark.parametrize("network", NETWORKS)
def test_a_network_takes_fewer_rows_when_memory_runs_out(network, result, monkeypatch):
    expected = RESULTS[result](NETWORKS[network]().ntk())
    failed = run_out_of_memory_past(3, monkeypatch)
    assert_allclose(RESULTS[result](NETWORKS[network]().ntk()), expected, atol=1e-12)
    assert failed[0] > failed[-1]


@pytest.mark.parametrize("result", RESULTS)
@pytest.mark.parametrize("network", NETWORKS)
def test_a_network_says_what_one_row_needs(network, result, monkeypatch):
    failed = run_out_of_memory_past(0, monkeypatch)
    with pytest.raises(MemoryError, match=r"even for the gradients of one row.*need about \d"):
        RESULTS[result](NETWORKS[network]().ntk())
    assert failed[-1] == 1


def out_of_memory(*arguments):
    raise torch.OutOfMemoryError


def test_the_loop_over_rows_is_the_last_resort(monkeypatch):
    expected = wrapped().ntk()(X)
    monkeypatch.setattr(ModuleGradients, "_mapped", out_of_memory)
    assert_allclose(wrapped().ntk()(X), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("network", "place", "use"),
    [
        ("wrapped", (torch.nn.Tanh, "forward"), lambda net: net.ntk()(X)),
        ("built", (StackNetwork, "_forward"), lambda net: net.predict(X)),
        ("built", (StackNetwork, "_forward"), lambda net: net.ntk().operator(X, dtype="f4") @ X),
        ("built", (Outer, "products"), lambda net: net.ntk().operator(X, dtype="f4") @ X),
    ],
)
def test_other_work_says_how_much_is_free(network, place, use, monkeypatch):
    net = NETWORKS[network]()
    monkeypatch.setattr(*place, out_of_memory)
    with pytest.raises(MemoryError, match=r"ran out of memory. It has .* free") as caught:
        use(net)
    assert isinstance(caught.value, torch.OutOfMemoryError)


def test_cached_memory_counts_as_free(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (100, 1000))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 700)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 200)
    assert pytorch.TorchDevice("cuda:0").free_bytes() == 600


def test_the_solver_suits_the_devices_memory(monkeypatch):
    rows = np.random.default_rng(0).standard_normal((1200, 3))
    monkeypatch.setattr(pytorch.TorchDevice, "free_bytes", lambda self: 20_000_000)
    assert tk.NTKRegressor(MODEL, alpha=1, device="cpu").fit(rows, rows[:, 0]).solver_ == "cg"
    assert tk.analyze(MODEL, rows, device="cpu").matrix_free
    with pytest.raises(MemoryError, match="half of the free memory on device cpu is 10 MB"):
        tk.NTKRegressor(MODEL, alpha=1, solver="exact", device="cpu").fit(rows, rows[:, 0])


def test_the_callers_precision_is_set_aside_and_put_back(monkeypatch):
    seen, entries = set(), DeviceKernel._entries
    monkeypatch.setattr(
        DeviceKernel,
        "_entries",
        lambda *arguments: seen.add(torch.get_float32_matmul_precision()) or entries(*arguments),
    )
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"):
            found = MODEL.ntk(device="cpu")(X, dtype="float32")
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen == {"highest"}
    assert_allclose(found, MODEL.ntk()(X), atol=1e-4)


WITHOUT_PYTORCH = """
import pickle, sys, warnings
import numpy as np

class NoTorch:
    def find_spec(self, name, *_):
        if name == "torch":
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, NoTorch())
import tangentkit as tk

with warnings.catch_warnings(record=True) as caught:
    X, predicted, fitted, kernel, network, analysis = pickle.loads(open("kept.pkl", "rb").read())
assert "so it uses the CPU" in str(caught[0].message)
for each in (fitted, tk.load("model.npz")):
    assert each.device is None and np.allclose(each.predict(X), predicted)
assert np.isclose(np.linalg.eigvalsh(kernel(X))[-1], analysis.lambda_max)
assert network.predict(X).shape == (40,)
try:
    tk.MLP().ntk(device="cuda")
except ImportError as error:
    print(error)
"""


def test_what_was_stored_opens_without_pytorch(tmp_path):
    device = torch.device("cpu")
    fitted = tk.NTKRegressor(MODEL, device=device).fit(X, X[:, 0])
    tk.save(fitted, tmp_path / "model.npz")
    others = (
        MODEL.ntk(device),
        MODEL.build(3, 4, device=device),
        tk.analyze(MODEL, X, device=device),
    )
    kept = pickle.dumps((X, fitted.predict(X), fitted, *others))
    assert all("device='cpu'" in repr(each) for each in pickle.loads(kept)[2:5])
    (tmp_path / "kept.pkl").write_bytes(kept)
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_PYTORCH], cwd=tmp_path, capture_output=True, text=True
    )
    assert "needs PyTorch. Install it with `pip install torch`" in done.stdout, done.stderr
