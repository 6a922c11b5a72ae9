import numpy as np
import pytest

from tangentkit._kernels.fused.products import multiply_both_sides


@pytest.mark.parametrize(("dtype", "counts"), [("float64", (1, 2, 10, 26)), ("float32", (9, 25))])
def test_both_products_match_numpy_at_every_edge(dtype, counts):
    rng = np.random.default_rng(0)
    for count in counts:
        for width in (*range(1, 50), 500):
            height = rng.integers(1, 20)
            shapes = (height, width), (count, height), (count, width)
            # Small whole numbers make every order of summing exact.
            tile, left, right = (rng.integers(-9, 10, shape).astype(dtype) for shape in shapes)
            down, across = multiply_both_sides(tile, left, right)
            np.testing.assert_array_equal(down, left @ tile)
            np.testing.assert_array_equal(across, right @ tile.T)


def test_a_strided_tile_is_read_as_it_is_laid_out():
    tile = np.arange(1600.0).reshape(40, 40)[:, :20]
    down, across = multiply_both_sides(tile, np.ones((2, 40)), np.ones((2, 20)))
    np.testing.assert_array_equal(down[0], tile.sum(axis=0))
    np.testing.assert_array_equal(across[0], tile.sum(axis=1))
