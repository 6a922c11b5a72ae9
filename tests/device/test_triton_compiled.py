"""The fused GPU loops, compiled for cards that need not be here, and run on one that is."""

import re
import subprocess
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from device import triton_cases as cases

import tangentkit as tk
from tangentkit._kernels.fused.gpu import choice

triton = pytest.importorskip("triton")

IMAGE = (32, 32, 3)
STACKS = {
    "every-dense-rule": (cases.EVERY_DENSE_RULE, (784,)),
    "every-image-rule": (cases.EVERY_IMAGE_RULE, IMAGE),
    "pooled": (cases.POOLED, IMAGE),
    "myrtle-10": (cases.MYRTLE_10, IMAGE),
}
ON_A_GPU = STACKS | {
    "deep": (cases.DEEP, (784,)),
    "flattened": (tk.ConvNet(conv_layers=3)._layers(), IMAGE),
    "myrtle-5": (cases.MYRTLE_5, IMAGE),
    "myrtle-10-on-digits": (cases.MYRTLE_10, (28, 28, 1)),
}


@pytest.fixture
def compile_for(monkeypatch, tmp_path):
    """Return a function that compiles, and does not launch, all that a tile would."""
    from triton.backends.compiler import GPUTarget

    from tangentkit._kernels.fused.gpu import dense, planes

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernels = []
    for module in (dense, planes):

        def compile_only(*arguments, loop=module.loop, **options):
            kernels.append(loop.warmup(*arguments, grid=(1,), **options))

        monkeypatch.setattr(module, "loop", defaultdict(lambda launch=compile_only: launch))

    def compile_tile(capability, name, dtype):
        driver = SimpleNamespace(
            get_current_device=lambda: f"sm_{capability}",
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
        monkeypatch.setattr(triton.runtime.jit, "driver", SimpleNamespace(active=driver))
        layers, shape = STACKS[name]
        X = torch.ones(2, *shape, dtype=dtype)
        choice._block(layers, True, X, X)
        assert kernels
        return kernels

    return compile_tile


@pytest.mark.parametrize("name", STACKS)
@pytest.mark.parametrize("capability", [80, 90])
def test_float32_loops_spill_no_registers(compile_for, tmp_path, capability, name):
    for kernel in compile_for(capability, name, torch.float32):
        (tmp_path / "loop.cubin").write_bytes(kernel.asm["cubin"])
        command = triton.knobs.nvidia.cuobjdump.path, "-res-usage", tmp_path / "loop.cubin"
        assert re.findall(r"STACK:(\d+)", subprocess.check_output(command, text=True)) == ["0"]


@pytest.mark.parametrize("name", ["every-dense-rule", "every-image-rule"])
def test_float64_loops_round_no_constant_to_float32(compile_for, name):
    for kernel in compile_for(90, name, torch.float64):
        assert not re.search(r"[ x]f32\b", kernel.asm["ttir"])
        found = re.findall(r"constant (?:dense<)?(-?\d+\.[\deE+-]+)", kernel.asm["ttir"])
        # One that float32 holds exactly was rounded, unless it has only a few binary digits.
        digits = np.frexp(np.array(found, float))[0]
        rounded = (digits * 2**24 % 1 == 0) & (digits * 2**12 % 1 != 0)
        assert len(found) > 0
        assert np.array(found)[rounded].tolist() == []


@pytest.mark.gpu
@pytest.mark.parametrize("name", ON_A_GPU)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-10)])
@pytest.mark.parametrize("tangent", [False, True], ids=["nngp", "ntk"])
def test_tiles_on_a_gpu_match_the_cpu(name, dtype, tolerance, tangent):
    layers, shape = ON_A_GPU[name]
    X, Z = (cases.samples(n if shape[1:] else 30 * n, shape) for n in (4, 5))
    left, right = (torch.tensor(each, dtype=dtype, device="cuda") for each in (X, Z))
    for columns, on_device in ((X, left), (Z, right)):
        tile = choice.fused_block(layers, tangent, left, on_device)
        assert cases.error(tile.cpu().numpy(), layers, tangent, X, columns) < tolerance
        assert torch.equal(tile, choice.fused_block(layers, tangent, left, on_device))


@pytest.mark.gpu
def test_a_tile_on_a_gpu_takes_the_memory_that_was_promised():
    X, Z = torch.randn(2, 16, *IMAGE, device="cuda")
    promised = len(X) * len(Z) * choice.fused_entry_bytes(cases.MYRTLE_5, IMAGE, X.dtype, X.device)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    choice.fused_block(cases.MYRTLE_5, True, X, Z)
    assert torch.cuda.max_memory_allocated() - before == pytest.approx(promised, rel=0.05)
