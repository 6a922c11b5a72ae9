"""The tangent kernel of your own PyTorch module."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "tangentkit.torch needs PyTorch. Install it with `pip install torch`, or with "
        '`pip install ".[torch]"` in the project\'s folder.',
        name="torch",
    ) from error

from tangentkit.torch._export import export
from tangentkit.torch._kernel_module import KernelModule
from tangentkit.torch._monitor import Monitor, check_laziness, lightning_callback
from tangentkit.torch._network import TorchNetwork, wrap

__all__ = [
    "KernelModule",
    "Monitor",
    "TorchNetwork",
    "check_laziness",
    "export",
    "lightning_callback",
    "wrap",
]
