"""A dense stack: one matrix product, and then every layer on the chip, in place."""

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from tangentkit._device.settings import full_precision
from tangentkit._kernels.fused.gpu.program import input_gain, steps_of
from tangentkit._kernels.fused.gpu.rules import expectations, one_minus_cos
from tangentkit._layers.stack import Stack

_ROWS, _COLUMNS = constexpr(16), constexpr(32)
# Below this, 1 − |cos θ| has lost two digits to cancellation and is recomputed from a difference.
_CLOSE = constexpr(2**-6)


def block(layers: Stack, tangent: bool, X: torch.Tensor, Z: torch.Tensor) -> torch.Tensor:
    (n, d), m = X.shape, len(Z)
    scale = input_gain(layers, d) ** 0.5
    left = _split(X, scale)
    right = left if Z is X else _split(Z, scale)
    with full_precision(X.device):
        tile = torch.mm(left[0].T, right[0], out=X.new_empty(n, m))
    # Only the distinct rules are compiled in, so depth and scales cost no more compiling.
    steps = steps_of(layers)
    names = sorted({step.name for step in steps})
    table = X.new_tensor([(names.index(step.name), *step.numbers) for step in steps])
    rules = tuple(map(constexpr, names))
    grid = (triton.cdiv(n, _ROWS.value) * triton.cdiv(m, _COLUMNS.value),)
    loop[grid](tile, left, right, table, len(table), n, m, d, rules, tangent)
    return tile


def _split(X: torch.Tensor, scale: float) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the rows' directions, as columns, and their scaled norms."""
    largest = X.abs().amax(dim=1, keepdim=True)
    X = X / torch.where(largest == 0, 1, largest)  # Now no square overflows.
    norms = torch.linalg.vector_norm(X, dim=1, keepdim=True)
    return X.div_(norms.clamp(min=1)).T.contiguous(), scale * norms * largest


@triton.jit
def _part(term: tl.tuple, c: tensor, q: tensor, r: tensor) -> tensor:
    """Return one independent term's part of a sum's t, in a form in which nothing cancels."""
    own_c, t, own_q, own_r = term
    u, v = tl.sqrt(own_q / tl.where(q == 0, 1.0, q)), tl.sqrt(own_r / tl.where(r == 0, 1.0, r))
    return u * v * tl.where((own_c < 0) == (c < 0), t, 2 - t) + (u - v) * (u - v) * 0.5


@triton.jit
def _add(first: tl.tuple, second: tl.tuple) -> tl.tuple:
    c, q, r = first[0] + second[0], first[2] + second[2], first[3] + second[3]
    return c, _part(first, c, q, r) + _part(second, c, q, r), q, r


@triton.jit(do_not_specialize=["steps", "n", "m", "d"])
def loop(
    tile: tensor,
    left: tl.tuple,
    right: tl.tuple,
    table: tensor,
    steps: tensor,
    n: tensor,
    m: tensor,
    d: tensor,
    RULES: constexpr,
    TANGENT: constexpr,
) -> None:
    """Turn a block of cosines into the kernel. q and r are the rows' and columns' variances."""
    place, across = tl.program_id(0), tl.cdiv(m, _COLUMNS)
    i = (place // across).to(tl.int64) * _ROWS + tl.arange(0, _ROWS)[:, None]
    j = place % across * _COLUMNS + tl.arange(0, _COLUMNS)[None, :]
    cosine = tl.load(tile + i * m + j, (i < n) & (j < m), 0)
    t, zero = 1 - tl.abs(cosine), tl.zeros_like(cosine)
    if tl.min(t) < _CLOSE:
        squares, ours, theirs, k = zero, left[0], right[0], 0
        while k < d:  # With NumPy 2.4, the interpreter refuses a range that is not a constant.
            u, v = tl.load(ours + i, i < n, 0), tl.load(theirs + j, j < m, 0)
            gap = u - tl.where(cosine < 0, -v, v)
            squares, ours, theirs, k = squares + gap * gap, ours + n, theirs + m, k + 1
        t = tl.where(t < _CLOSE, squares * 0.5, t)
    a, b = tl.load(left[1] + i, i < n, 0), tl.load(right[1] + j, j < m, 0)
    c, q, r, ntk = tl.where(cosine < 0, t - 1, 1 - t) * (a * b), a * a, b * b, zero
    kept, kept_ntk = (c, t, q, r), ntk
    step = 0
    while step < steps:
        row, step = table + 5 * step, step + 1
        for index in tl.static_range(len(RULES)):
            if tl.load(row) == index:
                if RULES[index] == "keep":
                    kept, kept_ntk = (c, t, q, r), ntk
                elif RULES[index] == "add":
                    c, t, q, r = _add((c, t, q, r), kept)
                    ntk += kept_ntk
                elif RULES[index] == "affine":
                    gain, bias = tl.load(row + 1), tl.load(row + 2)
                    ntk = gain * ntk + (tl.load(row + 3) * c + tl.load(row + 4))
                    c, q, r = gain * c, gain * q, gain * r
                    if bias != 0:
                        c, t, q, r = _add((c, t, q, r), (bias, 0 * bias, bias, bias))
                else:
                    a, b = tl.sqrt(q), tl.sqrt(r)
                    numbers = tl.load(row + 1), tl.load(row + 2), tl.load(row + 3)
                    c, slopes, t = expectations(c, t, a, b, numbers, RULES[index])
                    q = expectations(q, tl.zeros_like(q), a, a, numbers, RULES[index])[0]
                    r = expectations(r, tl.zeros_like(r), b, b, numbers, RULES[index])[0]
                    ntk *= slopes
                    if RULES[index] == "erf" or RULES[index] == "gelu":
                        t = one_minus_cos(c, tl.sqrt(q), tl.sqrt(r))
    tl.store(tile + i * m + j, ntk if TANGENT else c, (i < n) & (j < m))
