"""A window that slides along one axis of positions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tangentkit._base.namespace import AnyArray, namespace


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
        padded = _zeros(parts[0], axis, self._padded_length(length))
        for place, part in enumerate(parts):
            padded[_along([axis], self._stops(place, length))] += part
        return self._unpad(padded, axis, length)

    def output_mask(self, mask: AnyArray, axis: int) -> AnyArray:
        """An output is real if the sample, cut to its length, would have it too."""
        return math.prod(self.gather(mask, axis)) if self.padding == "valid" else mask

    def _padded_length(self, length: int) -> int:
        return length + sum(self.margins(length))

    def _unpad(self, padded: AnyArray, axis: int, length: int) -> AnyArray:
        before, after = self.margins(length)
        if self.padding == "circular":
            for index in (*range(before), *range(before + length, before + length + after)):
                wrapped = before + (index - before) % length
                padded[_along([axis], wrapped)] += padded[_along([axis], index)]
        return padded[_along([axis], slice(before, before + length))]

    def _stops(self, place: int, length: int) -> slice:
        return slice(place, place + (self.output_length(length) - 1) * self.stride + 1, self.stride)


class TransposedWindow(Window):
    """A window of stride 1, over inputs that are set `stride` apart with zeros between."""

    def output_length(self, length: int) -> int:
        return length * self.stride + self._overhang * (self.padding == "valid")

    def margins(self, length: int) -> tuple[int, int]:
        dropped = 0 if self.padding == "valid" else self._overhang // 2
        return self.size - 1 - dropped, self.output_length(0) + dropped

    def pad(self, x: AnyArray, axis: int) -> AnyArray:
        xp = namespace(x)
        shape = *x.shape[:axis], x.shape[axis] * self.stride, *x.shape[axis + 1 :]
        spread = xp.stack([x, *[xp.zeros_like(x)] * (self.stride - 1)], axis=axis + 1)
        return super().pad(xp.reshape(spread, shape), axis)

    def output_mask(self, mask: AnyArray, axis: int) -> AnyArray:
        xp, extra = namespace(mask), self.output_length(0)
        places = xp.arange(self.output_length(mask.shape[axis]), device=mask.device)
        return xp.take(mask, xp.clip(places - extra, 0, None) // self.stride, axis=axis)

    @property
    def _overhang(self) -> int:
        return max(self.size - self.stride, 0)

    def _padded_length(self, length: int) -> int:
        return self.output_length(length) + self.size - 1

    def _unpad(self, padded: AnyArray, axis: int, length: int) -> AnyArray:
        spread = super()._unpad(padded, axis, length * self.stride)
        return spread[_along([axis], slice(None, None, self.stride))]

    def _stops(self, place: int, length: int) -> slice:
        return slice(place, place + self.output_length(length))


def _along(axes: Sequence[int], index: slice | int) -> tuple[slice | int, ...]:
    return tuple(index if axis in axes else slice(None) for axis in range(max(axes) + 1))


def _zeros(x: AnyArray, axis: int, length: int) -> AnyArray:
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    return namespace(x).zeros(shape, dtype=x.dtype, device=x.device)
