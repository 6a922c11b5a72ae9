"""The gradient of a convolutional kernel by the images, through the fused loops."""

import math
from itertools import product

import numpy as np

from tangentkit._base.arrays import Array, spans
from tangentkit._base.blas import allowed_threads
from tangentkit._base.memory import require_memory
from tangentkit._base.threads import parallel_map, stop_if_abandoned
from tangentkit._kernels.fused.conv.kernel import ConvKernel
from tangentkit._kernels.fused.conv.lanes import LANES, empty_cells
from tangentkit._kernels.fused.conv.loops import pack
from tangentkit._kernels.fused.conv.operations import Kind
from tangentkit._kernels.fused.conv.program import Call, Program
from tangentkit._kernels.fused.conv.reverse import add_lanes, run_backwards
from tangentkit._kernels.fused.conv.workspace import Workspace, pairs_of, strips_of, workspace_bytes
from tangentkit._kernels.kernel import Kernel
from tangentkit._layers import stack
from tangentkit._layers.activations import Activation, Rectifier
from tangentkit._layers.norm import LayerNorm

# What the features of a block of images may take.
_BLOCK_BYTES = 2**22


def is_reversible(kernel: Kernel) -> bool:
    if not isinstance(kernel, ConvKernel) or kernel._first_pools:
        return False
    nonlinear = (x for x in stack.walk(kernel.layers) if isinstance(x, Activation | LayerNorm))
    return all(isinstance(layer, Rectifier) for layer in nonlinear)


def image_gradients(kernel: ConvKernel, X: Array, Z: Array | None, weights: Array) -> list[Array]:
    """Return the gradients of Σ `weights` ∘ K(X, Z) by X and by Z, or by X alone."""
    program, float64 = kernel._program(X), np.dtype(np.float64)
    require_memory(
        allowed_threads() * (2 * workspace_bytes(program, True) + 8 * LANES * _tape_cells(program)),
        "The gradient of this kernel",
        "Use smaller images, fewer threads, or a stride in place of the first AvgPool.",
    )
    if Z is None:
        weights = np.triu(weights + weights.T) - np.diag(weights.diagonal())
    sides = [X] if Z is None else [X, Z]
    totals = [np.zeros(side.shape) for side in sides]
    size = max(_BLOCK_BYTES // (8 * program.feature_count), LANES)
    workspaces = [_Reversing(program, kernel.tangent) for _ in range(allowed_threads())]
    own = _Reversing(kernel._program(X, variances=True), kernel.tangent)
    for down, across in product(spans(len(X), size), spans(len(sides[-1]), size)):
        if Z is None and down.start > across.start:
            continue
        images = (
            kernel._prepare(X[down], float64)[0],
            kernel._prepare(sides[-1][across], float64)[0],
        )
        sums = _block(workspaces, images, weights[down, across], Z is None and down == across)
        parts = map(own.to_pixels, images, sums)
        for total, part in zip((totals[0][down], totals[-1][across]), parts, strict=True):
            total += part[:, : math.prod(X.shape[1:])].reshape(total.shape)
    return totals


def _tape_cells(program: Program) -> int:
    return 2 * program.plane_size * int(np.sum(program.instructions.kind == Kind.RELU))


class _Reversing(Workspace):
    """Gradients by an image's features come from its pairs, and then pass on to its pixels."""

    def __init__(self, program: Program, tangent: bool) -> None:
        super().__init__(program, tangent=True)
        self._cotangents = empty_cells(program.state_size), empty_cells(program.state_size)
        self._sums = empty_cells(program.feature_count), empty_cells(program.feature_count)
        self._tape, self._seeded = empty_cells(_tape_cells(program)), self._cotangents[tangent]
        for cells in (*self._cotangents, *self._sums):
            cells[...] = 0

    def by_features(self, images: tuple[Array, ...], *strips: Array) -> list[Array]:
        """`strips` are those of the pairs' rows, columns and weights."""
        totals = [np.zeros(side.shape) for side in images]
        for *chosen, weights in zip(*strips, strict=True):
            for side, numbers, cells in zip(images, chosen, self._images, strict=True):
                pack(side, numbers, cells)
            self._seeded[self._program.stored - 1] = weights
            self._reverse(self._program.calls, self._images, self._sums, record=False)
            for cells, numbers, total in zip(self._sums, chosen, totals, strict=True):
                add_lanes(cells, numbers, total)
        return totals

    def to_pixels(self, features: Array, totals: Array) -> Array:
        """Pass the gradients by the deviations on, in place. It needs `variance_program`."""
        cells, sums = self._images[0], self._sums[0]
        for rows in spans(len(features), LANES):
            pack(features, np.resize(np.arange(rows.start, rows.stop), LANES), cells)
            sums[:, : len(totals[rows])] = totals[rows].T
            self._reverse(self._program.calls, (cells, cells), (sums, sums), record=True)
            totals[rows], sums[...] = sums.T[: len(totals[rows])], 0
        return totals

    def _reverse(
        self,
        calls: list[Call],
        images: tuple[Array, Array],
        sums: tuple[Array, Array],
        record: bool,
    ) -> None:
        program, state = self._program, (self._covariance, self._tangent)
        self._run(calls, images, record=False)
        forwards = program.instructions, program.rows + program.columns, images, self._spread, state
        backwards = record, self._cotangents, self._tape, sums
        for call in reversed(calls):
            stop_if_abandoned()
            run_backwards(call.schedule, *forwards, program.scratch, *backwards)
        for cells in self._cotangents:
            cells[: program.stored] = 0


def _block(
    workspaces: list[_Reversing], images: tuple[Array, Array], weights: Array, triangle: bool
) -> list[Array]:
    rows, columns = pairs_of(weights.shape, triangle=triangle)
    seeds = np.pad(weights[rows, columns], (0, -len(rows) % LANES)).reshape(-1, LANES)
    strips = (
        np.array_split(each, len(workspaces))
        for each in (strips_of(rows), strips_of(columns), seeds)
    )
    jobs = list(zip(workspaces, *strips, strict=True))
    parts = parallel_map(lambda job: job[0].by_features(images, *job[1:]), jobs)
    return [np.sum(each, axis=0) for each in zip(*parts, strict=True)]
