"""Fashion-MNIST with unit rows, MLP(hidden_layers=3), alpha=0.01 and float32 "cg" to tol=1e-3."""

import numpy as np
from harness import Row, best_times, seconds
from large_fits import fit_in_fresh_process, images

from tangentkit._base.arrays import spans


def measure(options):
    folder = options.fashion_mnist
    run = fit_in_fresh_process(folder, 60_000, 9e9)
    X = images(folder, 60_000, "float32")[0]
    (products,) = best_times(lambda: _multiply_one_triangle(X), repeats=1)
    detail = f"float32, max_bytes=9e9; {run['iterations']} iterations"
    accuracy = 100 * run["accuracy"]
    yield Row("Test accuracy on 60,000 images", accuracy, "%", 90.85, detail=detail, digits=4)
    yield Row("Its peak memory", run["peak"] / 1e9, " GB", at_most=10, detail="the whole process")
    what = "Its time, over that of the products for one triangle of X Xᵀ"
    yield Row(
        what, run["time"] / products, "×", at_most=5, detail=seconds(run["time"], products), goal=3
    )


def _multiply_one_triangle(X):
    blocks = [X[rows] for rows in spans(len(X), 2000)]
    tile = np.empty((len(blocks[0]),) * 2, X.dtype)
    for i, left in enumerate(blocks):
        for right in blocks[i:]:
            np.matmul(left, right.T, out=tile)
