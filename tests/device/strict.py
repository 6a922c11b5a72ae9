"""Making PyTorch's CPU as strict as a GPU, which NumPy cannot read and which is no default."""

from contextlib import contextmanager

import pytest
import torch

each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


@contextmanager
def strictly():
    """Yield the sizes of the tensors that come back to NumPy."""
    sizes, to_numpy = [], torch.Tensor.numpy

    def counted(tensor, **options):
        sizes.append(tensor.numel())
        return to_numpy(tensor, **options)

    # A tensor that is made without a device is then a meta one, which mixes with no other.
    with pytest.MonkeyPatch.context() as patch, torch.device("meta"):
        patch.setattr(torch.Tensor, "numpy", counted)
        patch.setattr(
            torch.Tensor, "__array__", lambda *_, **__: pytest.fail("NumPy read a tensor")
        )
        yield sizes
