"""Convolutions."""

from dataclasses import dataclass, replace

from tangentkit._base.namespace import AnyArray
from tangentkit._base.validation import as_choice
from tangentkit._layers.dense import Affine
from tangentkit._layers.layer import Spec
from tangentkit._layers.state import KernelState
from tangentkit._layers.windows import Window, as_pixels


@dataclass(frozen=True)
class Conv(Affine):
    """A `Dense` layer on each `size` × `size` patch of an image, `stride` pixels apart.

    `padding` is "same" (zeros), "circular" (wrapped around) or "valid" (none). The fan-in counts
    the whole patch, padding included. The number of channels is set by `build`.
    """

    size: int = 3
    stride: int = 1
    padding: str = "same"
    weight_std: float = 1.0
    bias_std: float = 0.0

    _saved_name = "conv"
    _reads_positions = True

    def __post_init__(self) -> None:
        self._store(
            size=as_pixels(self.size, "Conv's size"),
            stride=as_pixels(self.stride, "Conv's stride"),
            padding=as_choice(self.padding, "Conv's padding", ("same", "valid", "circular")),
        )
        self._check_scales()

    @property
    def _window(self) -> Window:
        return Window(self.size, self.stride, self.padding)

    def _output_spec(self, spec: Spec) -> Spec:
        spec.require_image(self.size if self.padding == "valid" else 1)
        positions = tuple(map(self._window.output_length, spec.positions))
        return replace(super()._output_spec(spec), positions=positions)

    def _kernel(self, state: KernelState) -> KernelState:
        rank, paired = state.nngp.rank, state.nngp.paired

        # Each place in the window has weights of its own, so it meets only the same place.
        def window_mean(kernel: AnyArray) -> AnyArray:
            for axis in range(2, 2 + rank):
                axes = (axis, axis + rank) if paired else (axis,)
                kernel = sum(self._window.gather(kernel, *axes)) / self.size
            return kernel

        return super()._kernel(state.map(window_mean))
