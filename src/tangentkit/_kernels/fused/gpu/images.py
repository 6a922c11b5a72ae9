"""A stack for images: launching its stages, and the stores that pass between them."""

from itertools import accumulate

import torch
from torch import Tensor
from triton.language import constexpr

from tangentkit._kernels.fused.gpu import planes
from tangentkit._kernels.fused.gpu.program import Stage, input_gain, stages_of
from tangentkit._layers.stack import Stack

# A block's planes share their two images, which therefore stay in its cache.
_WARPS = 8


def block(layers: Stack, tangent: bool, X: Tensor, Z: Tensor) -> Tensor:
    stages = stages_of(layers, X.shape[1:3])
    scale = input_gain(layers, X.shape[3]) ** 0.5
    left = _features(stages, X, scale)
    right = left if Z is X else _features(stages, Z, scale)
    n, m = len(X), len(Z)
    # With an offset of −n the triangle is the whole tile. The copies are aligned alike for any n.
    rows, columns = map(torch.clone, torch.triu_indices(n, m, 0 if Z is X else -n, device=X.device))
    store = X
    for k, stage in enumerate(stages):
        sides = (rows, left[0], left[1 + k]), (columns, right[0], right[1 + k])
        store = _launch(stage, *sides, store if k else None, tangent=tangent)
    tile = X.new_empty(n, m)
    tile[rows, columns] = entries = store.flatten(1)[:, -1]
    if Z is X:
        tile[columns, rows] = entries
    return tile


def _features(stages: list[Stage], X: Tensor, scale: float) -> list[Tensor]:
    """Return the pixels, and for each stage their deviations before each of its steps.

    The loop that fills a tile records these too, so that for equal images the two agree.
    """
    pixels = (scale * X).permute(0, 3, 1, 2).contiguous()
    deviations = [X.new_empty(len(X), len(stage.steps), *stage.planes[2:]) for stage in stages]
    numbers, store = torch.arange(len(X), device=X.device), None
    nonlinear = [any(step.size == 0 for step in stage.steps) for stage in stages]
    for k, stage in enumerate(stages):
        side = numbers, pixels, deviations[k]
        if nonlinear[k]:
            _launch(stage, side, side, store, record=True)
        if any(nonlinear[k + 1 :]):
            store = _launch(stage, side, side, store)
    return [pixels, *deviations]


def _launch(
    stage: Stage,
    left: tuple[Tensor, ...],
    right: tuple[Tensor, ...],
    source: Tensor | None,
    tangent: bool = False,
    record: bool = False,
) -> Tensor:
    pairs, pixels = len(left[0]), left[1]
    down, across, _, width = stage.planes
    lanes = 1 << (width - 1).bit_length()
    shape = lanes, 32 * _WARPS // lanes
    grid = (-(-pairs * (1 if record else down * across) // shape[1]),)
    # Cells that the output does not depend on may stay unwritten.
    target = pixels.new_empty(0 if record else pairs, stage.parts, 1 + tangent, *stage.store)
    steps = tuple(
        tuple(map(constexpr, (name, size, *numbers))) for name, size, numbers in stage.steps
    )
    lags = tuple(accumulate((step.lag for step in stage.steps), initial=0))
    # A window that wraps round needs the last rows before the first.
    early = lags[-1] * any(step.name == "circular" for step in stage.steps)
    stream = steps, lags, early, pixels.shape[1], 1 + tangent, record
    layout = shape, stage.planes, stage.pool, stage.store
    planes.loop[grid](left, right, source, target, pairs, *stream, *layout, num_warps=_WARPS)
    return target.sum(dim=1).mul_(stage.gain)
