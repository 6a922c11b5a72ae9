"""One description, from which the kernels and the real networks all come."""

import numbers
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from tangentkit._base.memory import require_memory
from tangentkit._base.validation import as_count, as_generator, shown
from tangentkit._device.choice import DeviceLike, as_device
from tangentkit._device.host import Device
from tangentkit._kernels.fused.choice import kernel_of
from tangentkit._kernels.kernel import Kernel
from tangentkit._layers.dropout import has_dropout
from tangentkit._layers.layer import Frozen
from tangentkit._layers.stack import Stack
from tangentkit._models.network import Network
from tangentkit._models.stack_network import StackNetwork, draw_copies, weight_specs


class Architecture(Frozen, ABC):
    """A family of networks that differ only in their width and their random initialisation."""

    zero_output: bool
    _saved_name: ClassVar[str]  # As for a layer.

    def ntk(self, device: DeviceLike = None) -> Kernel:
        """Return the neural tangent kernel at infinite width.

        With a `device` such as "cuda", PyTorch works it out there. Results are NumPy arrays.
        """
        return kernel_of(self._layers(), True, f"{self!r}.ntk()", as_device(device))

    def nngp(self, device: DeviceLike = None) -> Kernel:
        """Return the covariance of the initial output (of one copy, under `zero_output`)."""
        return kernel_of(self._layers(), False, f"{self!r}.nngp()", as_device(device))

    def build(
        self,
        input_shape: int | Sequence[int],
        width: int,
        n_outputs: int = 1,
        random_state: Any = None,
        *,
        device: DeviceLike = None,
    ) -> Network:
        """Draw one real network.

        Parameters
        ----------
        input_shape : tuple of int, or int
            The shape of one sample, `X.shape[1:]`.
        width : int
            Neurons or channels in each hidden layer that has no `width` of its own.
        n_outputs : int
        random_state : int, NumPy generator or None
        device : str or torch.device, optional
            Where the weights are kept and trained. A seed draws the same ones on any device.
        """
        sizes: Any = (input_shape,) if isinstance(input_shape, numbers.Number) else input_shape
        if not hasattr(sizes, "__len__") or len(sizes) == 0:
            raise TypeError(
                "input_shape must be the shape of one sample, X.shape[1:], but is "
                f"{shown(input_shape)}."
            )
        shape = tuple(as_count(size, "Each size in input_shape") for size in sizes)
        width, n_outputs = as_count(width, "width"), as_count(n_outputs, "n_outputs")
        rng = _weight_stream(random_state)
        specs = weight_specs(self._layers(), shape, width, n_outputs)
        n_weights = sum(spec.fan_in * spec.fan_out for spec in specs)
        require_memory(8 * n_weights, f"A network of width {width:,}", "Use a smaller width.")
        copies = draw_copies(specs, self.zero_output, rng)
        seed = int(rng.integers(2**63)) if has_dropout(self._layers()) else None
        network = StackNetwork(self, shape, width, n_outputs, copies, _dropout_seed=seed)
        return network._on(as_device(device))

    def _kernel_on(self, kind: str, device: Device) -> Kernel:
        """A user's subclass may override `ntk` or `nngp` with no `device`."""
        kernel: Kernel = getattr(self, kind)()
        return kernel if device.is_host else kernel._on(device)

    @abstractmethod
    def _layers(self) -> Stack: ...


def _weight_stream(random_state: Any) -> np.random.Generator:
    rng = as_generator(random_state)
    if isinstance(random_state, numbers.Integral):
        # People seed their data with the same number, and the first weights would then be its rows.
        return np.random.default_rng(rng.integers(2**63))
    return rng
