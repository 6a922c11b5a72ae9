"""Layers that reduce or remove positions."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from tangentkit._base.namespace import AnyArray, namespace, nonzero_or_one
from tangentkit._base.validation import as_flag
from tangentkit._layers.layer import Layer, Spec, optional
from tangentkit._layers.sliding import Sizes, Sliding
from tangentkit._layers.state import KernelState
from tangentkit._layers.tape import Linearized, Tape


class Pool(Layer):
    """Sums over positions, which it may then divide by how many they were."""

    _reads_positions = _mixes_positions = True
    _averages: ClassVar[bool]

    def _sum(self, x: AnyArray, first: int, rank: int) -> AnyArray:
        """Pool over the `rank` axes from `first` on."""
        raise NotImplementedError

    def _spread(self, cotangent: AnyArray, shape: tuple[int, ...]) -> AnyArray:
        """Apply the transpose of `_sum`, for samples of that shape."""
        raise NotImplementedError

    def _counted(self, mask: AnyArray) -> AnyArray:
        """Return what each of a sample's sums is divided by."""
        return self._sum(mask, 1, mask.ndim - 1)

    def _kernel(self, state: KernelState) -> KernelState:
        rank, positions = state.nngp.rank, state.nngp.positions
        sums = state.map(lambda kernel: self._sum(self._sum(kernel, 2 + rank, rank), 2, rank))
        if not self._averages:
            return sums
        left, right = state.masks or (
            _ones(own, (math.prod(own.shape[:2]), *positions))
            for own in (state.nngp.left, state.nngp.right)
        )
        return sums.weighted((self._factors(left), self._factors(right)))

    def _apply(self, x: AnyArray, tape: Tape) -> Linearized:
        shape, factors = x.shape, 1.0
        if self._averages:
            mask = _ones(x, (1, *shape[1:-1])) if tape.mask is None else tape.mask
            factors = self._factors(mask)[..., None]

        def pool(x: AnyArray) -> AnyArray:
            return self._sum(x, 1, len(shape) - 2) * factors

        return Linearized(pool(x), lambda cotangent: self._spread(cotangent * factors, shape), pool)

    def _factors(self, mask: AnyArray) -> AnyArray:
        return 1 / nonzero_or_one(self._counted(mask))


def _ones(model: AnyArray, shape: tuple[int, ...]) -> AnyArray:
    return namespace(model).ones(shape, dtype=model.dtype, device=model.device)


@dataclass(frozen=True, repr=False)
class WindowPool(Sliding, Pool):
    size: Sizes
    stride: Sizes | None = optional(None, kw_only=False)
    padding: str = optional("valid", kw_only=False)

    def __post_init__(self) -> None:
        self._check_window()

    def _output_spec(self, spec: Spec) -> Spec:
        return self._slid(spec)

    def _sum(self, x: AnyArray, first: int, rank: int) -> AnyArray:
        for axis, window in enumerate(self._windows(rank), first):
            x = sum(window.gather(x, axis))
        return x

    def _spread(self, cotangent: AnyArray, shape: tuple[int, ...]) -> AnyArray:
        for axis, window in enumerate(self._windows(len(shape) - 2), 1):
            cotangent = window.scatter([cotangent] * window.size, axis, shape[axis])
        return cotangent


@dataclass(frozen=True, repr=False)
class AvgPool(WindowPool):
    """The mean of each window of positions.

    Parameters
    ----------
    size, stride : int, or one for each axis
        The stride is the size unless it is given.
    padding : "valid", "same" or "circular"
        As for `Conv`. Under "valid", positions that are left over are dropped.
    count_padding : bool
        Divide by the whole window. Otherwise divide by its real positions.
    """

    count_padding: bool = optional(True, kw_only=False)

    _saved_name = "avg-pool"
    _averages = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(count_padding=as_flag(self.count_padding, "AvgPool's count_padding"))

    def _counted(self, mask: AnyArray) -> AnyArray:
        counts, windows = super()._counted(mask), self._windows(mask.ndim - 1)
        return 0 * counts + math.prod(w.size for w in windows) if self.count_padding else counts


@dataclass(frozen=True, repr=False)
class SumPool(WindowPool):
    """The sum of each window of positions, which are placed as for `AvgPool`."""

    _saved_name = "sum-pool"
    _averages = False


class GlobalPool(Pool):
    def _output_spec(self, spec: Spec) -> Spec:
        spec.require_positions()
        return replace(spec, positions=(), flattened_by=spec.reader)

    def _output_mask(self, mask: AnyArray) -> None:
        return None

    def _sum(self, x: AnyArray, first: int, rank: int) -> AnyArray:
        return namespace(x).sum(x, axis=tuple(range(first, first + rank)))

    def _spread(self, cotangent: AnyArray, shape: tuple[int, ...]) -> AnyArray:
        xp, ones = namespace(cotangent), (1,) * (len(shape) - 2)
        return xp.broadcast_to(xp.reshape(cotangent, (shape[0], *ones, shape[-1])), shape)


@dataclass(frozen=True)
class GlobalAvgPool(GlobalPool):
    """The mean of each channel over all the real positions."""

    _saved_name = "global-avg-pool"
    _averages = True


@dataclass(frozen=True)
class GlobalSumPool(GlobalPool):
    """The sum of each channel over all the real positions."""

    _saved_name = "global-sum-pool"
    _averages = False


@dataclass(frozen=True)
class Flatten(Layer):
    """Every position's channels, as one vector."""

    _saved_name = "flatten"

    @property
    def _masking(self) -> Literal["none"]:
        return "none"

    def _output_spec(self, spec: Spec) -> Spec:
        if spec.flattened_by:
            return spec
        return replace(
            spec,
            positions=(),
            channels=spec.channels * math.prod(spec.positions),
            not_gaussian=spec.output,
            not_wide=spec.output,
            flattened_by=spec.reader,
            independent=False,
            mean="unknown",
        )

    def _kernel(self, state: KernelState) -> KernelState:
        if state.nngp.rank == 0:
            return state
        # The next layer gives each position weights of its own, so it meets only itself.
        xp, nngp = namespace(state.ntk), state.nngp
        state = replace(state, channels=state.channels * math.prod(nngp.positions), means=None)
        return state.map(lambda kernel: xp.mean(nngp.same_positions(kernel), axis=-1))

    def _apply(self, x: AnyArray, tape: Tape) -> Linearized:
        xp, shape, flat = namespace(x), x.shape, (x.shape[0], math.prod(x.shape[1:]))
        return Linearized(
            xp.reshape(x, flat),
            lambda cotangent: xp.reshape(cotangent, shape),
            lambda tangent: xp.reshape(tangent, flat),
        )
