"""What convolutions and pools share: a window along each axis of positions."""

from dataclasses import replace
from typing import ClassVar, Literal, TypeAlias

from tangentkit._base.errors import InputError
from tangentkit._base.namespace import AnyArray
from tangentkit._base.validation import as_choice, as_count, shown
from tangentkit._layers.layer import Layer, Spec
from tangentkit._layers.windows import Window

# One number for all the axes, or one for each.
Sizes: TypeAlias = int | tuple[int, ...]

_MAX_SIZE = 10_000


class Sliding(Layer):
    size: Sizes
    stride: Sizes | None  # None: the size.
    padding: str

    _window_kind: ClassVar[type[Window]] = Window
    _reads_positions = True

    def _check_window(self) -> None:
        kind = type(self).__name__
        self._store(
            size=_as_sizes(self.size, f"{kind}'s size"),
            stride=None if self.stride is None else _as_sizes(self.stride, f"{kind}'s stride"),
            padding=as_choice(self.padding, f"{kind}'s padding", ("same", "valid", "circular")),
        )

    def _windows(self, rank: int) -> list[Window]:
        given = self.size, self.stride or self.size
        sizes, strides = (each if isinstance(each, tuple) else (each,) * rank for each in given)
        return [self._window_kind(*pair, self.padding) for pair in zip(sizes, strides, strict=True)]

    @property
    def _masking(self) -> Literal["any", "aligned", "none"]:
        if self.padding == "valid":
            return "aligned"
        # Padding that wraps round, or that is shared out between the ends, moves with the length.
        strides = self.stride or self.size
        unstrided = strides == 1 or (isinstance(strides, tuple) and max(strides) == 1)
        return "any" if self.padding == "same" and unstrided else "none"

    def _slid(self, spec: Spec) -> Spec:
        """Return the spec with the outputs' positions."""
        spec.require_positions()
        rank = len(spec.positions)
        if any(isinstance(each, tuple) and len(each) != rank for each in (self.size, self.stride)):
            raise InputError(
                f"{spec.reader}, needs one size and stride, or one for each of the samples' {rank} "
                "axes of positions. Sequential's spatial_axes sets how many there are."
            )
        windows = self._windows(rank)
        positions = tuple(w.output_length(n) for w, n in zip(windows, spec.positions, strict=True))
        if min(positions) < 1:
            spec.require_positions([window.size for window in windows])
        resized_by = spec.resized_by or (spec.reader if positions != spec.positions else "")
        return replace(spec, positions=positions, resized_by=resized_by)

    def _output_mask(self, mask: AnyArray) -> AnyArray:
        for axis, window in enumerate(self._windows(mask.ndim - 1), 1):
            mask = window.output_mask(mask, axis)
        return mask


def _as_sizes(value: object, name: str) -> Sizes:
    if isinstance(value, list | tuple) and value:
        return tuple(_as_size(each, name) for each in value)
    return _as_size(value, name)


def _as_size(value: object, name: str) -> int:
    if (size := as_count(value, name)) > _MAX_SIZE:
        raise InputError(f"{name} is {shown(size)} pixels; the limit is {_MAX_SIZE:,}.")
    return size
