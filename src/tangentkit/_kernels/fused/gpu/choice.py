"""Choosing a fused loop for a stack, once it has agreed with the general engine."""

import os
from functools import lru_cache
from itertools import product

import torch
from torch import Tensor

from tangentkit._base.errors import warn
from tangentkit._kernels.analytic import output_state
from tangentkit._kernels.fused.gpu.program import input_gain, knows, peak_cells
from tangentkit._layers.stack import Stack

# Where a correlation near 1 is worked out from covariances, either side keeps half its digits.
_TOLERANCE = {torch.float32: 2e-3, torch.float64: 1e-7}
_INDEX_BYTES = 32


def fused_block(layers: Stack, tangent: bool, X: Tensor, Z: Tensor) -> Tensor | None:
    """Return the NTK if `tangent` and otherwise the NNGP, or None to decline.

    The samples are contiguous, of shape (n, d) or (n, h, w, c). On a diagonal tile, `Z is X`.
    """
    if X.requires_grad or Z.requires_grad or not _takes(layers, X.shape[1:], X.dtype, X.device):
        return None
    return _block(layers, tangent, X, Z)


def fused_entry_bytes(
    layers: Stack, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> int | None:
    """Return the memory that each entry of a tile needs at its peak, or None to decline.

    Each sample also needs two copies of itself, and an image one number a pixel for each layer.
    """
    if not _takes(layers, shape, dtype, device):
        return None
    if len(shape) == 1:
        return dtype.itemsize
    return 2 * peak_cells(layers, shape[:2]) * dtype.itemsize + _INDEX_BYTES


def _takes(layers: Stack, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> bool:
    runs = device.type == "cuda" or os.environ.get("TRITON_INTERPRET") == "1"
    return runs and knows(layers, shape) and _works(layers, tuple(shape), dtype, device)


def _block(layers: Stack, tangent: bool, X: Tensor, Z: Tensor) -> Tensor:
    from tangentkit._kernels.fused.gpu import dense, images

    with torch.cuda.device_of(X):  # Triton launches on the current device.
        return (dense if X.ndim == 2 else images).block(layers, tangent, X, Z)


@lru_cache(maxsize=256)
def _works(layers: Stack, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> bool:
    """Compile and try the very loops that tiles will use, on two rows and two columns."""
    generator = torch.Generator().manual_seed(0)
    samples = torch.randn(3, *shape, generator=generator, device="cpu").to(device, dtype)
    samples /= (input_gain(layers, shape[-1]) * shape[-1]) ** 0.5
    X, Z = samples[:2], samples[1:]
    try:
        found = [_block(layers, tangent, X, Z) for tangent in (False, True)]
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton, its compilers and the driver have no error in common.
        reason = str(error).strip().rpartition("\n")[2]
        problem = f"could not run ({type(error).__name__}: {reason})"
    else:
        expected = _general(layers, X.double(), Z.double())
        allowed = _TOLERANCE[dtype] * expected.abs().amax(dim=(1, 2), keepdim=True)
        if ((torch.stack(found) - expected).abs() <= allowed + torch.finfo(dtype).tiny).all():
            return True
        problem = "gave wrong values in a trial"
    warn(
        f"The fused GPU loops {problem}, so this kernel is computed a much slower way. They need "
        "Triton 3.6 or later, which comes with PyTorch's CUDA builds for Linux."
    )
    return False


def _general(layers: Stack, X: Tensor, Z: Tensor) -> Tensor:
    """Return both kernels. One entry of a pooled kernel can take hundreds of megabytes."""
    kernels = X.new_empty(2, len(X), len(Z))
    for i, j in product(range(len(X)), range(len(Z))):
        state = output_state(layers, X[i, None], Z[j, None])
        kernels[:, i, j] = torch.cat([state.nngp.cross[0], state.ntk[0]])
    return kernels
