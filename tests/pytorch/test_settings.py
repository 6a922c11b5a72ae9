"""PyTorch's global switches neither change a result nor are changed."""

import subprocess
import sys
from contextlib import contextmanager
from operator import attrgetter

import numpy as np
import pytest
import torch
from pytorch.zoo import Net, assert_close, by_backward_passes, case
from torch import backends, nn

import tangentkit as tk
from tangentkit._device.settings import full_precision
from tangentkit._training import trainer
from tangentkit.torch import Monitor, wrap

NEWER = hasattr(backends, "fp32_precision")
needs_newer = pytest.mark.skipif(not NEWER, reason="needs fp32_precision")
CPU = ["mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn"]
CUDA = ["cuda.matmul", "cudnn.conv", "cudnn.rnn"]


def precisions(names):
    return [attrgetter(name)(backends).fp32_precision for name in names if NEWER]


def settings():
    """Everything that can be read, also under other roots, which shows what is inherited."""
    found = [backends.cudnn.enabled, backends.cudnn.benchmark, backends.cudnn.deterministic]
    for read in (torch.get_float32_matmul_precision, lambda: backends.cudnn.allow_tf32):
        try:
            found.append(read())
        except RuntimeError:
            found.append("mixed")
    for root in (backends.fp32_precision, "none", "ieee", "tf32") if NEWER else ():
        with backends.flags(root):
            found += [root, *precisions([*CPU, *CUDA, "cudnn", "mkldnn"])]
    return found


@contextmanager
def older(precision):
    torch.set_float32_matmul_precision(precision)
    yield
    torch.set_float32_matmul_precision("highest")
    if NEWER:
        backends.cuda.matmul.fp32_precision = backends.mkldnn.matmul.fp32_precision = "none"


@contextmanager
def newer(name, precision):
    attrgetter(name)(backends).fp32_precision = precision
    yield
    attrgetter(name)(backends).fp32_precision = "none"


@pytest.fixture(
    params=[
        lambda: older("highest"),
        lambda: older("high"),
        lambda: older("medium"),
        *(
            pytest.param(setting, marks=needs_newer)
            for setting in (
                lambda: backends.flags("none"),
                lambda: backends.flags("ieee"),
                lambda: backends.flags("tf32"),
                lambda: backends.flags("bf16"),
                lambda: backends.mkldnn.flags(True, False, None, "bf16"),
                lambda: newer("mkldnn.conv", "bf16"),
                lambda: newer("cuda.matmul", "tf32"),
                lambda: newer("cudnn", "tf32"),
            )
        ),
    ]
)
def setting(request):
    with request.param():
        yield


def test_a_module_runs_in_full_precision_and_the_settings_come_back(setting, monkeypatch):
    module, X = case("mlp")
    full = by_backward_passes(module, X).swapaxes(1, 2).reshape(18, 18)
    seen, before = set(), settings()
    module.float().insert(0, nn.BatchNorm1d(5, eps=1e-12, affine=False).eval())
    module[0].running_mean += 1e-12  # So that it counts as trained.
    module.register_forward_hook(
        lambda *_: seen.update([torch.get_float32_matmul_precision(), *precisions(CPU)])
    )
    monkeypatch.delattr(trainer, "_MAX_FORMED_ROWS")  # Only the slower methods read it.
    rate = tk.analyze(wrap(module), X).max_learning_rate
    Monitor(module.train(), X).record()
    with pytest.raises(ValueError, match="training mode"):
        wrap(module).ntk()(X)
    assert rate == pytest.approx(2 / np.linalg.eigvalsh(full)[-1], rel=1e-5)
    assert seen - {"ieee"} == {"highest"}
    assert settings() == before


def test_the_switches_of_a_gpu(setting):
    before = settings()
    with full_precision(torch.device("cuda")):
        assert not backends.cuda.matmul.allow_tf32
        assert precisions(CUDA) == ["ieee"] * 3 if NEWER else not backends.cudnn.allow_tf32
    assert settings() == before


def test_cudnn_switches_that_were_assigned_come_back():
    # PyTorch cannot undo this assignment, hence a process of its own.
    code = """
import torch
from tangentkit._device.settings import full_precision
cudnn = torch.backends.cudnn
cudnn.allow_tf32 = True
with full_precision(torch.device("cuda")):
    assert cudnn.conv.fp32_precision == "ieee" if hasattr(cudnn, "conv") else not cudnn.allow_tf32
assert cudnn.allow_tf32
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_modules_own_autocast_sees_each_steps_weights():
    def run(m, x):
        with torch.autocast("cpu"):
            return m.a(x).float()

    torch.manual_seed(0)
    module, X, y = Net(run, a=nn.Linear(5, 1)), torch.randn(200, 5), torch.randn(200, 1)
    whole, batched = (
        wrap(module, max_bytes=budget).train(X, y, learning_rate=1e-3, steps=range(4))
        for budget in (None, 20_000)
    )
    assert_close(batched.mse, whole.mse, 0.01)
