"""Refusing a mask under which a sample would not have the kernel of itself cut to its length."""

from dataclasses import replace
from typing import Any

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._layers import stack
from tangentkit._layers.layer import Spec, by
from tangentkit._layers.stack import Stack


def check_mask(layers: Stack, inputs: Spec, mask: Array, name: str) -> None:
    if mask.shape[1:] != inputs.positions:
        raise InputError(
            f"The mask of {name} has shape {mask.shape}, but the model reads each sample as "
            f"{by(inputs.positions)} positions. For samples of shape (length, channels), give "
            "Sequential spatial_axes=1."
        )
    axes = range(1, mask.ndim)
    counts = mask.sum(axis=tuple(axes))
    if not counts.all():
        raise InputError(
            f"Every position is masked in row {np.argmin(counts)} of {name}. A mask is True "
            "where a position is real. Drop the empty samples."
        )
    aligned_by = ""
    for layer, spec in stack.walk_specs(layers, stack.specs(layers, inputs)):
        if spec.positions and layer._masking == "none":
            raise InputError(
                f"{name} has a mask, but what {spec.reader}, gives would depend on the padding. "
                'Use "valid" windows or "same" ones of stride 1, and a global pool for Flatten().'
            )
        aligned_by = aligned_by or (spec.reader if layer._masking == "aligned" else "")
    if not aligned_by:
        return
    # Along each axis, how far the real positions reach. Aligned ones fill all of that box.
    used: list[Any] = [
        mask.any(axis=tuple(other for other in axes if other != axis)) for axis in axes
    ]
    lengths = np.column_stack([each.shape[1] - each[:, ::-1].argmax(axis=1) for each in used])
    if len(rows := np.flatnonzero(lengths.prod(axis=1) != counts)):
        raise InputError(
            f"Row {rows[0]} of {name} has padding before or between its real positions, which "
            f"{aligned_by}, would notice. Put the padding last."
        )
    for cut, row in zip(*np.unique(lengths, axis=0, return_index=True), strict=True):
        source = f"The real positions in row {row} of {name}"
        stack.specs(layers, replace(inputs, positions=tuple(cut.tolist()), source=source))
