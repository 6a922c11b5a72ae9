"""The loop that takes planes of pixel pairs through one stage, on the chip.

A plane pairs each pixel (i, j) of one image with (i + dy, j + dx) of the other, taken round the
edges so that no lane is idle. Its rows stream through the steps, each a tensor over (columns,
planes) with one entry a thread, and a window holds back the few that it still needs. So a neighbour
above is a register and one beside is a shuffle. As one tensor, a plane would go through shared
memory several times a layer.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from tangentkit._kernels.fused.gpu.rules import expectations, one_minus_cos


@triton.jit
def _reaches(
    i: tensor, i2: tensor, k: constexpr, N: constexpr, NAME: constexpr, SIZE: constexpr
) -> tensor:
    """Whether the window at the pair (i, i2), on an axis of length N, has the pair k further on."""
    if NAME == "pool":
        reaches = (i % SIZE + k < SIZE) & (i2 % SIZE + k < SIZE)
    elif NAME == "circular":
        reaches = i2 >= 0
    else:
        reaches = (i >= -k) & (i2 >= -k) if k < 0 else (i < N - k) & (i2 < N - k)
    return reaches


@triton.jit
def _window_sum(
    row: tensor, held: tl.tuple, at: tl.tuple, H: constexpr, W: constexpr, NAME: constexpr
) -> tl.tuple:
    """Take in a window's last row. Return the window's sum, and the rows to hold."""
    SIZE: constexpr = len(held)
    FIRST: constexpr = 0 if NAME == "pool" else -((SIZE - 1) // 2)
    i, i2, j, j2 = at
    total = row
    for k in tl.static_range(FIRST, FIRST + SIZE):
        if k != 0:
            beside = tl.gather(row, tl.broadcast_to((j + k % W) % W, row.shape), 0)
            total = tl.where(_reaches(j, j2, k, W, NAME, SIZE), total + beside, total)
    held = held[1:] + (total,)
    total = held[-FIRST]
    for k in tl.static_range(FIRST, FIRST + SIZE):
        if k != 0:
            total = tl.where(_reaches(i, i2, k, H, NAME, SIZE), total + held[k - FIRST], total)
    return total, held


@triton.jit
def _pooled(i: tensor, i2: tensor, SIZE: constexpr, N: constexpr, COUNT: constexpr) -> tl.tuple:
    """Return a pair's part and plane in the store, and whether it starts a sum that is needed."""
    plane = (i2 // SIZE - i // SIZE + COUNT // 2 + N) % N
    first = (i % SIZE == 0) | (i2 % SIZE == 0)
    needed = first & (i < N * SIZE) & (i2 < N * SIZE) & (plane < COUNT)
    return i2 % SIZE - i % SIZE + (SIZE - 1), plane, needed


@triton.jit(do_not_specialize=["pairs"])
def loop(
    left: tl.tuple,
    right: tl.tuple,
    source: tensor,
    target: tensor,
    pairs: tensor,
    STEPS: constexpr,
    LAGS: constexpr,
    EARLY: constexpr,
    CHANNELS: constexpr,
    KERNELS: constexpr,
    RECORD: constexpr,
    BLOCK: constexpr,
    PLANES: constexpr,
    POOL: constexpr,
    STORE: constexpr,
) -> None:
    """`left` and `right` hold the pairs' image numbers, the pixels, and the pixels' deviations.

    `source` is None in the first stage, and later has the shape (pairs, KERNELS, *PLANES), where
    PLANES counts dy, dx, rows and columns. `target` has the shape (pairs, parts, KERNELS, *STORE).
    The stream starts EARLY rows before the first, and step s puts out a row LAGS[s + 1] rows late.
    With RECORD the pairs are images with themselves, and only their deviations are written.
    """
    H: constexpr = PLANES[2]
    W: constexpr = PLANES[3]
    COUNT: constexpr = PLANES[0] * PLANES[1]
    EACH: constexpr = 1 if RECORD else COUNT
    # Spare lanes repeat the last column or pair, and so need no masks.
    lane = tl.arange(0, BLOCK[0])[:, None]
    number = tl.program_id(0).to(tl.int64) * BLOCK[1] + tl.arange(0, BLOCK[1])[None, :]
    pair = tl.minimum(number // EACH, pairs - 1)
    plane = (number % EACH).to(tl.int32) + RECORD * (PLANES[0] // 2 * PLANES[1] + PLANES[1] // 2)
    dy = plane // PLANES[1] + (H - PLANES[0] // 2)
    j = tl.minimum(lane, W - 1)
    j2 = (j + plane % PLANES[1] + (W - PLANES[1] // 2)) % W
    x, z = tl.load(left[0] + pair) * (H * W), tl.load(right[0] + pair) * (H * W)
    ours, theirs = left[2] + x * len(STEPS) + j, right[2] + z * len(STEPS) + j2

    zero = tl.zeros(BLOCK, target.dtype.element_ty)
    held, held_ntk, total, total_ntk = (), (), zero, zero
    for s in tl.static_range(len(STEPS)):
        zeros = (zero,)
        for _ in tl.static_range(1, STEPS[s][1]):
            zeros += (zero,)
        held, held_ntk = held + (zeros,), held_ntk + (zeros,)

    for time in range(EARLY + H + LAGS[-1]):
        i = (time + -EARLY % H) % H
        i2, c, ntk = (i + dy) % H, zero, zero
        if source is None:
            u, v = left[1] + x * CHANNELS + j + i * W, right[1] + z * CHANNELS + j2 + i2 * W
            for channel in range(CHANNELS):
                c += tl.load(u + channel * (H * W)) * tl.load(v + channel * (H * W))
        else:
            start = source + (pair * KERNELS * COUNT + plane) * (H * W) + j + i * W
            c, ntk = tl.load(start), tl.load(start + (KERNELS - 1) * COUNT * H * W)

        now, now_ntk, due = (), (), time >= EARLY
        for s in tl.static_range(len(STEPS)):
            i = (time + -(EARLY + LAGS[s + 1]) % H) % H
            i2, due = (i + dy) % H, time - (EARLY + LAGS[s + 1]) == i
            rows, rows_ntk = held[s], held_ntk[s]
            numbers = [tl.full((), value, zero.dtype) for value in STEPS[s][2:]]
            if STEPS[s][0] == "keep":
                kept, kept_ntk = c, ntk
            elif STEPS[s][0] == "add":
                rows, rows_ntk = rows[1:] + (kept,), rows_ntk[1:] + (kept_ntk,)
                c, ntk = c + rows[0], ntk + rows_ntk[0]
            elif STEPS[s][1] > 0:
                c, rows = _window_sum(c, rows, (i, i2, j, j2), H, W, STEPS[s][0])
                ntk, rows_ntk = _window_sum(ntk, rows_ntk, (i, i2, j, j2), H, W, STEPS[s][0])
                ntk = numbers[0] * ntk + (numbers[2] * c + numbers[3])
                c = numbers[0] * c + numbers[1]
            else:
                if RECORD:
                    a = tl.sqrt(tl.abs(c))
                    b = a
                    tl.store(ours + i * W + s * H * W, a, due)
                else:
                    a, b = tl.load(ours + i * W + s * H * W), tl.load(theirs + i2 * W + s * H * W)
                c, slopes, _t = expectations(c, one_minus_cos(c, a, b), a, b, numbers, STEPS[s][0])
                ntk *= slopes
            now, now_ntk = now + (rows,), now_ntk + (rows_ntk,)
        held, held_ntk = now, now_ntk

        if POOL == 0:
            total, total_ntk = (
                tl.where(due, total + c, total),
                tl.where(due, total_ntk + ntk, total_ntk),
            )
        elif not RECORD:
            # Each offset that reaches a cell has a part of its own. Atomic sums would vary by run.
            part_y, plane_y, down = _pooled(i, i2, POOL, STORE[2], STORE[0])
            part_x, plane_x, across = _pooled(j, j2, POOL, STORE[3], STORE[1])
            parts, cells = 2 * POOL - 1, STORE[0] * STORE[1] * STORE[2] * STORE[3]
            end = target + (pair * parts * parts + part_x) * KERNELS * cells
            end += plane_x * STORE[2] * STORE[3] + j // POOL
            end += (
                part_y * parts * KERNELS * cells
                + (plane_y * STORE[1] * STORE[2] + i // POOL) * STORE[3]
            )
            for k in tl.static_range(KERNELS):
                tl.store(end + k * cells, ntk if k == 1 else c, due & down & across)

    for k in tl.static_range(KERNELS if POOL == 0 and not RECORD else 0):
        sums = tl.sum(tl.where(lane < W, total_ntk if k == 1 else total, 0.0), 0, keep_dims=True)
        tl.store(target + (pair * COUNT + plane) * KERNELS + k, sums)
