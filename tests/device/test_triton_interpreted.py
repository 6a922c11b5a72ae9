"""The fused GPU loops in Triton's interpreter, which must be chosen before Triton is imported."""

import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch
from device import triton_cases as cases
from device.triton_cases import CONV, POOL, error, samples

import tangentkit as tk
from tangentkit import layers as L

pytest.importorskip("triton")

FLAT = (L.Flatten(), L.Dense())
STACKS = {
    "deep": (cases.DEEP, (5,)),
    "two-layer": (tk.TwoLayer(init_std=0.3)._layers(), (5,)),
    "every-dense-rule": (cases.EVERY_DENSE_RULE, (3,)),
    "every-image-rule": (cases.EVERY_IMAGE_RULE, (3, 5, 2)),
    "myrtle": ((*CONV * 2, POOL, *CONV, POOL, *FLAT), (4, 4, 3)),
    # Only offsets near 0 are worked out, and they wrap round an edge that lost a pixel.
    "few-offsets": ((L.Conv(), POOL, L.Conv(padding="circular"), L.Abs(), *FLAT), (2, 9, 1)),
    "odd-pool": ((L.AvgPool(3), *CONV, L.GlobalAvgPool(), L.Dense()), (7, 6, 1)),
}


@pytest.fixture(scope="module")
def interpret():
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, cases.start_interpreter) as pool:
        yield lambda job, *arguments: pool.submit(job, *arguments).result()


@pytest.mark.parametrize("name", STACKS)
def test_a_diagonal_tile_matches_the_cpu(interpret, name):
    layers, shape = STACKS[name]
    X = samples(4, shape)
    found = interpret(cases.unchecked_block, layers, True, X, X, torch.float64, 512)
    assert error(found, layers, True, X, X) < 1e-10


@pytest.mark.parametrize(
    ("layers", "shape", "n", "m"),
    [(cases.DEEP[:5], (4,), 19, 35), ((*CONV, POOL, *FLAT), (2, 3, 2), 3, 4)],
    ids=["dense", "images"],
)
@pytest.mark.parametrize("tangent", [False, True], ids=["nngp", "ntk"])
def test_a_tile_of_several_blocks_matches_the_cpu_in_float32(
    interpret, layers, shape, n, m, tangent
):
    X, Z = samples(n, shape), samples(m, shape)
    Z[-1] = X[0]
    found = interpret(cases.unchecked_block, layers, tangent, X, Z, torch.float32, 8)
    assert found.dtype == np.float32
    assert error(found, layers, tangent, X, Z) < 1e-6


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.float64, 1e-13)])
def test_close_and_opposite_rows_keep_their_digits(interpret, dtype, tolerance):
    row, direction = np.random.default_rng(0).standard_normal((2, 6))
    X = row + np.logspace(-12, -1, 8)[:, None] * direction
    X = torch.tensor(np.concatenate([X, -X]), dtype=dtype).double().numpy()
    found = interpret(cases.unchecked_block, cases.DEEP, True, X, X, dtype, 8)
    assert error(found, cases.DEEP, True, X, X) < tolerance


def test_a_loop_that_passes_its_trial_is_used(interpret):
    layers, X = cases.DEEP[:3], samples(4, (3,))
    (nngp, ntk), size, messages = interpret(cases.first_uses, layers, X, math.pi)
    assert (size, messages) == (8, [])
    assert max(error(nngp, layers, False, X, X), error(ntk, layers, True, X, X)) < 1e-10


@pytest.mark.parametrize(
    ("layers", "shape"),
    [(cases.DEEP[:3], (3,)), ((*CONV, *FLAT), (1, 2, 1))],
    ids=["dense", "images"],
)
@pytest.mark.parametrize(
    ("pi", "problem"), [(3.1415, "gave wrong values"), (None, "could not run")]
)
def test_a_wrong_or_broken_loop_is_declined_with_one_warning(interpret, layers, shape, pi, problem):
    tiles, size, (message,) = interpret(cases.first_uses, layers, samples(3, shape), pi)
    assert (tiles, size) == ([None, None], None)
    assert problem in message
