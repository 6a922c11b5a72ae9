"""Convolutions."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from tangentkit._base.namespace import AnyArray, namespace
from tangentkit._layers.dense import Affine
from tangentkit._layers.layer import Spec, optional
from tangentkit._layers.sliding import Sizes, Sliding
from tangentkit._layers.state import KernelState
from tangentkit._layers.tape import Linearized, Tape, chained
from tangentkit._layers.weights import WeightSpec
from tangentkit._layers.windows import TransposedWindow


@dataclass(frozen=True, repr=False)
class Convolution(Sliding, Affine):
    size: Sizes = 3
    stride: Sizes = 1
    padding: str = "same"
    weight_std: float = 1.0
    bias_std: float = 0.0
    width: int | None = optional(None)
    parameterization: str = optional("ntk")

    def __post_init__(self) -> None:
        self._check_window()
        self._check_scales()

    def _taps(self, rank: int) -> int:
        return math.prod(window.size for window in self._windows(rank))

    def _output_spec(self, spec: Spec) -> Spec:
        return super()._output_spec(self._slid(spec))

    def _kernel(self, state: KernelState) -> KernelState:
        rank, paired = state.nngp.rank, state.nngp.paired

        # Each place in the window has weights of its own, so it meets only the same place.
        def window_mean(kernel: AnyArray) -> AnyArray:
            for axis, window in enumerate(self._windows(rank), 2):
                axes = (axis, axis + rank) if paired else (axis,)
                kernel = sum(window.gather(kernel, *axes)) / window.size
            return kernel

        return super()._kernel(state.map(window_mean))

    def _apply(self, x: AnyArray, tape: Tape) -> Linearized:
        xp, shape, windows = namespace(x), x.shape, list(enumerate(self._windows(x.ndim - 2), 1))

        def patches(x: AnyArray) -> AnyArray:  # Side by side, with the channels varying fastest.
            for axis, window in reversed(windows):
                x = xp.concat(window.gather(x, axis), axis=-1)
            return x

        def unpatch(x: AnyArray) -> AnyArray:
            for axis, window in windows:
                step = x.shape[-1] // window.size
                parts = [x[..., k * step : (k + 1) * step] for k in range(window.size)]
                x = window.scatter(parts, axis, shape[axis])
            return x

        return chained([Linearized(None, unpatch, patches), self._on_patches(patches(x), tape)])

    def _on_patches(self, patches: AnyArray, tape: Tape) -> Linearized:
        return tape.affine(patches)


@dataclass(frozen=True, repr=False)
class Conv(Convolution):
    """A `Dense` layer on each patch of positions. The fan-in counts a patch's padding too.

    Parameters
    ----------
    size, stride : int, or one for each axis
    padding : "same" (zeros), "circular" (wrapped around) or "valid" (none)
        The first two give ⌈length / stride⌉ outputs.
    weight_std, bias_std, width, parameterization
        As for `Dense`. The width is the number of channels.
    """

    _saved_name = "conv"


@dataclass(frozen=True, repr=False)
class ConvTranspose(Convolution):
    """The transpose of a `Conv`: input i reaches the `size` outputs from i · `stride` on.

    With "valid" padding it keeps them all. Otherwise it keeps the middle length · `stride`.
    """

    _saved_name = "conv-transpose"
    _window_kind = TransposedWindow

    @property
    def _masking(self) -> Literal["aligned", "none"]:
        return "none" if self.padding == "circular" else "aligned"


@dataclass(frozen=True, repr=False)
class ConvLocal(Convolution):
    """A `Conv` with other weights and biases at each position."""

    _saved_name = "conv-local"

    @property
    def _masking(self) -> Literal["aligned", "none"]:
        return "none" if super()._masking == "none" else "aligned"

    def _kernel(self, state: KernelState) -> KernelState:
        state = super()._kernel(state)
        identity = state.nngp.identity()
        return state.map(lambda kernel: kernel * identity)

    def _init(self, spec: Spec) -> list[WeightSpec]:
        (shared,) = super()._init(spec)
        return [replace(shared, positions=1)] * shared.positions

    def _on_patches(self, patches: AnyArray, tape: Tape) -> Linearized:
        xp, shape = namespace(patches), patches.shape[:-1]

        def split(x: AnyArray) -> list[AnyArray]:
            flat = xp.reshape(x, (shape[0], math.prod(shape[1:]), x.shape[-1]))
            return list(xp.moveaxis(flat, 1, 0))

        def join(parts: list[AnyArray]) -> AnyArray:
            return xp.reshape(xp.stack(parts, axis=1), (*shape, parts[0].shape[-1]))

        values, vjps, jvps = zip(*map(tape.affine, split(patches)), strict=True)
        return Linearized(
            join(list(values)),
            lambda x: join([f(part) for f, part in zip(vjps, split(x), strict=True)]),
            lambda x: join([f(part) for f, part in zip(jvps, split(x), strict=True)]),
        )
