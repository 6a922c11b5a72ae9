"""What the fused GPU loops decline, and the memory that they ask for. None of it needs Triton."""

import sys

import pytest
import torch
from device.triton_cases import CONV, DEEP, MYRTLE_5, POOLED

import tangentkit as tk
from tangentkit import layers as L
from tangentkit._kernels.fused import gpu
from tangentkit._kernels.fused.gpu import choice

CUDA, IMAGE = torch.device("cuda"), (32, 32, 3)
FLAT = (L.Flatten(), L.Dense())


class OwnRelu(L.Relu):
    pass


@pytest.fixture(autouse=True)
def _no_earlier_trials():
    choice._works.cache_clear()
    yield
    choice._works.cache_clear()


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        ((L.Dense(), OwnRelu(), L.Dense()), (3,)),
        ((L.Dense(), L.Residual(L.Tanh(), L.Dense())), (3,)),
        ((L.Dense(), L.Residual(L.Residual(L.Dense()), L.Dense())), (3,)),
        ((L.Conv(), L.Residual(L.AvgPool(1), L.Conv()), *FLAT), IMAGE),
        ((L.Conv(stride=2), *FLAT), IMAGE),
        ((L.Conv(padding="valid"), *FLAT), IMAGE),
        ((L.Conv(9), *FLAT), IMAGE),
        ((L.Conv(), L.AvgPool(16), *FLAT), IMAGE),
        ((*CONV * 64, *FLAT), IMAGE),
        (POOLED, (32, 33, 3)),
    ],
)
def test_what_the_loops_do_not_know_is_declined_in_silence(layers, shape):
    assert choice.fused_entry_bytes(layers, shape, torch.float32, CUDA) is None


def test_the_cpu_and_gradients_are_declined_in_silence(monkeypatch):
    X = torch.ones(2, 3)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    assert choice.fused_block(DEEP, True, X, X) is None
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    assert choice.fused_block(DEEP, True, X, X.clone().requires_grad_()) is None


def test_without_triton_there_is_one_warning(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.delitem(sys.modules, f"{gpu.__name__}.dense", raising=False)
    monkeypatch.delattr(gpu, "dense", raising=False)
    X = torch.ones(2, 3)
    with pytest.warns(tk.TangentkitWarning, match="could not run.*triton"):
        assert choice.fused_block(DEEP, True, X, X) is None
    assert choice.fused_block(DEEP, False, X, X) is None


def test_running_out_of_memory_in_a_trial_is_raised_and_not_remembered(monkeypatch):
    def exhaust(*arguments):
        raise torch.OutOfMemoryError

    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setattr(choice, "_block", exhaust)
    for _ in range(2):
        with pytest.raises(torch.OutOfMemoryError):
            choice.fused_block(DEEP, True, torch.ones(2, 3), torch.ones(2, 3))


@pytest.mark.parametrize(
    ("layers", "numbers"),
    # Both kernels: a sum for each plane, or nine parts of each pooled pair. And then their total.
    [(POOLED, 2 * (32**2 + 1)), (MYRTLE_5, 2 * (9 + 1) * 16**4)],
    ids=["pooled", "myrtle"],
)
def test_an_entry_needs_little_more_than_its_first_store(monkeypatch, layers, numbers):
    monkeypatch.setattr(choice, "_works", choice.lru_cache(lambda *arguments: True))
    assert 0 < choice.fused_entry_bytes(layers, IMAGE, torch.float32, CUDA) - 4 * numbers <= 32
