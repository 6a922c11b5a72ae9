"""Joining batches of different lengths, where padding them changes nothing."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import nn

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, listing
from tangentkit._base.samples import AnySamples, Samples, arrays_of
from tangentkit.torch._samples import LABELS

# The label that PyTorch's losses skip.
_IGNORE_INDEX = -100


def padded_alike(
    parts: Sequence[AnySamples],
    what: str,
    module: nn.Module,
    same_outputs: Callable[[Samples, Samples], bool],
) -> list[AnySamples]:
    """Pad each part to the largest shapes, on whichever side leaves its outputs as they were.

    A mask is no proof: the module may ignore it, or count positions from the first token.
    """
    layouts = [{key: array.shape[1:] for key, array in arrays_of(part).items()} for part in parts]
    first = layouts[0]
    if (other := next((layout for layout in layouts if layout != first), None)) is None:
        return list(parts)
    if odd := next((layout for layout in layouts if layout.keys() != first.keys()), None):
        raise InputError(
            f"{what} are made of different arrays: {listing(first)}, against {listing(odd)}. "
            "Give them all the same ones."
        )
    key = next(key for key in first if first[key] != other[key])
    found = f"{what} hold samples of shapes {first[key]} and {other[key]}"
    mask = next((key for key in first if "mask" in key), None)
    if mask is None or any(len(each[key]) != len(first[key]) for each in layouts for key in first):
        raise InputError(f"{found}. Pad them all to one shape, or give them an attention_mask.")
    shapes = {key: np.max([layout[key] for layout in layouts], axis=0) for key in first}
    fills = {LABELS: _IGNORE_INDEX, "input_ids": _pad_token(module)}

    def fitted(part: Samples) -> Samples:
        arrays = arrays_of(part)
        if all(np.array_equal(arrays[key].shape[1:], shapes[key]) for key in arrays):
            return part
        lengths = arrays[mask].sum(tuple(range(1, arrays[mask].ndim)))
        ends = np.unique(np.argsort(lengths)[[0, -1]]) if len(part) else None
        for left in (False, True):
            longer = Samples._of(
                {key: _padded(a, shapes[key], fills.get(key, 0), left) for key, a in arrays.items()}
            )
            if ends is None or same_outputs(part[ends], longer[ends]):
                return longer
        raise InputError(
            f"{found}, and more padding on either side changes the module's output in spite of "
            f"{mask}. Pad them all to one length, for example with padding='max_length'."
        )

    return [fitted(part) for part in parts]


def _padded(array: Array, shape: Array, fill: int, left: bool) -> Array:
    extras = [0, *(int(size) - own for size, own in zip(shape, array.shape[1:], strict=True))]
    margins = [(extra, 0) if left else (0, extra) for extra in extras]
    return np.pad(
        array.astype(np.int64) if fill and array.dtype.kind != "f" else array,
        margins,
        constant_values=fill,
    )


def _pad_token(module: nn.Module) -> int:
    """Hugging Face's decoders find a row's last token by this id, not by the mask."""
    configs = (getattr(layer, "config", None) for layer in module.modules())
    return next(filter(None, (getattr(config, "pad_token_id", None) for config in configs)), 0)
