"""A window that slides along the axes of an image."""

from collections.abc import Sequence
from dataclasses import dataclass

from tangentkit._base.errors import InputError
from tangentkit._base.namespace import AnyArray, namespace
from tangentkit._base.validation import as_count, shown

_MAX_PIXELS = 10_000


def as_pixels(value: object, name: str) -> int:
    if (pixels := as_count(value, name)) > _MAX_PIXELS:
        raise InputError(f"{name} is {shown(pixels)} pixels; the limit is {_MAX_PIXELS:,}.")
    return pixels


@dataclass(frozen=True)
class Window:
    """`padding` is "valid", "same" or "circular". An odd extra pixel of it goes at the end."""

    size: int
    stride: int
    padding: str

    def output_length(self, length: int) -> int:
        if self.padding == "valid":
            return (length - self.size) // self.stride + 1
        return -(-length // self.stride)

    def margins(self, length: int) -> tuple[int, int]:
        """Return how many pixels are added before and after an axis."""
        if self.padding == "valid":
            return 0, 0
        total = max((self.output_length(length) - 1) * self.stride + self.size - length, 0)
        return total // 2, total - total // 2

    def pad(self, x: AnyArray, axis: int) -> AnyArray:
        xp, length = namespace(x), x.shape[axis]
        before, after = self.margins(length)
        if before == after == 0:
            return x
        if self.padding == "circular":
            places = xp.arange(-before, length + after, device=x.device) % length
            return xp.take(x, places, axis=axis)
        return xp.concat([_zeros(x, axis, before), x, _zeros(x, axis, after)], axis=axis)

    def gather(self, x: AnyArray, *axes: int) -> list[AnyArray]:
        """Return what lies under each place in the window, as it slides along `axes` in step."""
        length = x.shape[axes[0]]
        for axis in axes:
            x = self.pad(x, axis)
        return [x[_along(axes, self._stops(place, length))] for place in range(self.size)]

    def scatter(self, parts: Sequence[AnyArray], axis: int, length: int) -> AnyArray:
        """Apply the transpose of `gather`, for an axis of that `length`."""
        before, after = self.margins(length)
        padded = _zeros(parts[0], axis, before + length + after)
        for place, part in enumerate(parts):
            padded[_along([axis], self._stops(place, length))] += part
        if self.padding == "circular":
            for index in (*range(before), *range(before + length, before + length + after)):
                wrapped = before + (index - before) % length
                padded[_along([axis], wrapped)] += padded[_along([axis], index)]
        return padded[_along([axis], slice(before, before + length))]

    def patches(self, images: AnyArray) -> AnyArray:
        """Put each window's pixels side by side, with their channels varying fastest."""
        for axis in reversed(range(1, images.ndim - 1)):
            images = namespace(images).concat(self.gather(images, axis), axis=-1)
        return images

    def unpatch(self, patches: AnyArray, shape: tuple[int, ...]) -> AnyArray:
        """Apply the transpose of `patches`, for images of that `shape`."""
        for axis in range(1, len(shape) - 1):
            step = patches.shape[-1] // self.size
            parts = [patches[..., k * step : (k + 1) * step] for k in range(self.size)]
            patches = self.scatter(parts, axis, shape[axis])
        return patches

    def _stops(self, place: int, length: int) -> slice:
        return slice(place, place + (self.output_length(length) - 1) * self.stride + 1, self.stride)


def _along(axes: Sequence[int], index: slice | int) -> tuple[slice | int, ...]:
    return tuple(index if axis in axes else slice(None) for axis in range(max(axes) + 1))


def _zeros(x: AnyArray, axis: int, length: int) -> AnyArray:
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    return namespace(x).zeros(shape, dtype=x.dtype, device=x.device)
