"""Layers that reduce or remove an image's positions."""

import math
from dataclasses import dataclass, replace

from tangentkit._base.namespace import AnyArray, namespace
from tangentkit._layers.layer import Layer, Spec
from tangentkit._layers.state import KernelState
from tangentkit._layers.tape import Linearized, Tape
from tangentkit._layers.windows import Window, as_pixels


@dataclass(frozen=True)
class AvgPool(Layer):
    """The mean of each `size` × `size` block. Rows and columns that are left over are dropped."""

    size: int

    _saved_name = "avg-pool"
    _reads_positions = _mixes_positions = True

    def __post_init__(self) -> None:
        self._store(size=as_pixels(self.size, "AvgPool's size"))

    @property
    def _window(self) -> Window:
        return Window(self.size, self.size, "valid")

    def _output_spec(self, spec: Spec) -> Spec:
        spec.require_image(self.size)
        return replace(spec, positions=tuple(map(self._window.output_length, spec.positions)))

    def _kernel(self, state: KernelState) -> KernelState:
        return state.map(lambda kernel: self._pool(kernel, range(2, kernel.ndim)))

    def _apply(self, x: AnyArray, tape: Tape) -> Linearized:
        shape, axes = x.shape, range(1, x.ndim - 1)

        def vjp(cotangent: AnyArray) -> AnyArray:
            for axis in axes:
                parts = [cotangent / self.size] * self.size
                cotangent = self._window.scatter(parts, axis, shape[axis])
            return cotangent

        return Linearized(self._pool(x, axes), vjp, lambda tangent: self._pool(tangent, axes))

    def _pool(self, x: AnyArray, axes: range) -> AnyArray:
        for axis in axes:
            x = sum(self._window.gather(x, axis)) / self.size
        return x


@dataclass(frozen=True)
class GlobalAvgPool(Layer):
    """The mean of each channel over the whole image."""

    _saved_name = "global-avg-pool"
    _reads_positions = _mixes_positions = True

    def _output_spec(self, spec: Spec) -> Spec:
        spec.require_image()
        return replace(spec, positions=(), flattened_by=spec.reader)

    def _kernel(self, state: KernelState) -> KernelState:
        xp = namespace(state.ntk)
        return state.map(lambda kernel: xp.mean(kernel, axis=tuple(range(2, kernel.ndim))))

    def _apply(self, x: AnyArray, tape: Tape) -> Linearized:
        xp, shape, axes = namespace(x), x.shape, tuple(range(1, x.ndim - 1))

        def vjp(cotangent: AnyArray) -> AnyArray:
            each = xp.reshape(cotangent, (shape[0], *(1 for _ in axes), shape[-1]))
            return xp.broadcast_to(each / math.prod(shape[1:-1]), shape)

        return Linearized(xp.mean(x, axis=axes), vjp, lambda tangent: xp.mean(tangent, axis=axes))


@dataclass(frozen=True)
class Flatten(Layer):
    """Every pixel's channels, as one vector."""

    _saved_name = "flatten"

    def _output_spec(self, spec: Spec) -> Spec:
        if spec.flattened_by:
            return spec
        output = f"the output of {spec.reader}"
        return replace(
            spec,
            positions=(),
            channels=spec.channels * math.prod(spec.positions),
            not_gaussian=output,
            not_wide=output,
            flattened_by=spec.reader,
            independent=False,
        )

    def _kernel(self, state: KernelState) -> KernelState:
        if state.nngp.rank == 0:
            return state
        # The next layer gives each position weights of its own, so it meets only itself.
        xp = namespace(state.ntk)
        return state.map(lambda kernel: xp.mean(state.nngp.same_positions(kernel), axis=-1))

    def _apply(self, x: AnyArray, tape: Tape) -> Linearized:
        xp, shape, flat = namespace(x), x.shape, (x.shape[0], math.prod(x.shape[1:]))
        return Linearized(
            xp.reshape(x, flat),
            lambda cotangent: xp.reshape(cotangent, shape),
            lambda tangent: xp.reshape(tangent, flat),
        )
