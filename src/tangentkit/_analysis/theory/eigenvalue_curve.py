"""The smallest eigenvalue against the number of rows (Figure 1)."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from tangentkit._analysis.problem import Model, Problem
from tangentkit._base.arrays import Array, directions
from tangentkit._base.errors import InputError
from tangentkit._base.memory import fits_in_memory
from tangentkit._base.progress import task
from tangentkit._base.results import Result, axes_or_new
from tangentkit._base.samples import AnySamples
from tangentkit._base.validation import as_count, as_flag, as_generator, as_row_counts
from tangentkit._kernels.kernel import Kernel
from tangentkit._linalg.psd_matrix import PSDMatrix
from tangentkit._models.presets import TwoLayer

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SIZES = 10, 20, 50, 100, 200, 500, 1000
MAX_SHARED_BYTES = 2**30


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LambdaMinCurve(Result):
    """λ₀ of random samples of each size.

    Attributes
    ----------
    sizes : ndarray
    mean, min, max : ndarray
        Over the draws, at each size.
    values : ndarray of shape (draws, len(sizes))
    """

    sizes: Array
    mean: Array
    min: Array
    max: Array
    values: Array = field(repr=False)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the mean inside the band from the minimum to the maximum."""
        ax = axes_or_new(ax)
        order = np.argsort(self.sizes)
        sizes = self.sizes[order]
        (line,) = ax.plot(sizes, self.mean[order], marker="o", markersize=4)
        ax.fill_between(
            sizes, self.min[order], self.max[order], color=line.get_color(), alpha=0.15, lw=0
        )
        ax.set(xscale="log", xlabel="rows, n", ylabel="smallest eigenvalue, λ₀")
        return ax


def lambda_min_curve(
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    sizes: Iterable[int] | None = None,
    draws: int = 500,
    model: Model = TwoLayer(),  # noqa: B008  It is frozen.
    unit_rows: bool = False,
    random_state: Any = None,
) -> LambdaMinCurve:
    """Measure λ₀ on random samples of the rows, as in the paper's Figure 1.

    Draws are independent. Within one, each sample extends the smaller ones, so that one kernel
    matrix serves every size.

    Parameters
    ----------
    X : array-like with one sample per row
    y : array-like of shape (n,), optional
        Classes, as numbers or text. In each sample their counts then differ by at most one.
    sizes : sequence of int, optional
        By default 10, 20, 50 and so on to 1,000, as far as the rows allow.
    draws : int
    model : Architecture, Network or Kernel
    unit_rows : bool
        Scale each row to unit length first, as the paper does.
    random_state : int, NumPy generator or None
    """
    problem = Problem(model, X)
    classes = _class_members(y, problem.n)
    counts = _sample_sizes(sizes, classes)
    values = np.empty((as_count(draws, "draws"), len(counts)))
    rng, largest = as_generator(random_state), int(counts.max())
    unit_rows = as_flag(unit_rows, "unit_rows")
    matrix_of = _matrices(problem.kernel, problem.X, unit_rows, len(values) * largest**2)
    with task("Draws", len(values)) as advance:
        for draw in values:
            matrix = matrix_of(order := _balanced_order(classes, largest, rng))
            problem.require_range(np.diagonal(matrix), order)
            draw[:] = [PSDMatrix(matrix[:n, :n]).lambda_min for n in counts]
            advance(1)
    return LambdaMinCurve(
        sizes=counts,
        mean=values.mean(axis=0),
        min=values.min(axis=0),
        max=values.max(axis=0),
        values=values,
    )


def _matrices(
    kernel: Kernel, samples: AnySamples, unit_rows: bool, entries_needed: int
) -> Callable[[Array], Array]:
    """Return the kernel matrix of any rows: cut from that of them all, if that is less work."""

    def matrix_of(rows: AnySamples) -> Array:
        return kernel(directions(np.asarray(rows)) if unit_rows else rows)

    n = len(samples)
    shared_bytes = 8 * (n * n + math.prod(samples.shape))
    affordable = shared_bytes <= MAX_SHARED_BYTES and fits_in_memory(2 * shared_bytes)
    if affordable and n * n <= entries_needed:
        whole = matrix_of(samples)
        return lambda rows: whole[np.ix_(rows, rows)]
    return lambda rows: matrix_of(samples[rows])


def _class_members(y: ArrayLike | None, n_rows: int) -> list[Array]:
    if y is None:
        return [np.arange(n_rows)]
    labels = np.asarray(y)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise InputError(
            f"y must give one class for each of the {n_rows} rows of X, but its shape is "
            f"{labels.shape}."
        )
    members: dict[object, list[int]] = {}
    for row, label in enumerate(labels.ravel().tolist()):
        if label is None or type(label).__name__ == "NAType" or label != label:
            raise InputError(f"y has no class at row {row}. Fill it or drop the row.")
        if isinstance(label, float) and not label.is_integer():
            raise InputError(
                f"y must hold classes, but y[{row}] is {label}. Leave out a continuous target."
            )
        members.setdefault(label, []).append(row)
    return [np.array(rows) for rows in members.values()]


def _sample_sizes(sizes: Iterable[int] | None, classes: list[Array]) -> Array:
    smallest = min(map(len, classes))
    most = smallest * len(classes)
    if sizes is None:
        return np.unique(np.minimum(_SIZES, most))
    counts = as_row_counts(sizes)
    if counts.max() > most:
        reason = f"X has only {most:,} rows. Use smaller sizes"
        if len(classes) > 1:
            reason = (
                f"the smallest of the {len(classes):,} classes has {smallest:,} row(s), so a "
                f"balanced sample has at most {most:,}. Use smaller sizes, or leave out y"
            )
        raise InputError(f"sizes reaches {counts.max():,}, but {reason}.")
    return counts


def _balanced_order(classes: list[Array], size: int, rng: np.random.Generator) -> Array:
    """Draw rows in rounds of one from each class, so that every leading part is balanced."""
    rounds = -(-size // len(classes))
    table = np.column_stack([rng.choice(rows, rounds, replace=False) for rows in classes])
    return rng.permuted(table, axis=1).ravel()[:size]
