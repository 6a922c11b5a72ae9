"""`compare`: which model suits the data, with no training."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tangentkit._analysis.dynamics import Dynamics
from tangentkit._analysis.problem import Model, Problem, is_wrapped
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._base.memory import require_memory
from tangentkit._base.namespace import like
from tangentkit._base.progress import task as progress
from tangentkit._base.samples import read_samples, without_padding
from tangentkit._base.validation import as_alpha, as_choice, as_columns, as_positive, without_tensor
from tangentkit._comparison.names import name_models
from tangentkit._comparison.result import Comparison, Standing
from tangentkit._data.target import judge_task
from tangentkit._device.choice import DeviceLike, as_device
from tangentkit._estimators.selection import trial_rows
from tangentkit._estimators.targets import find_classes, present_cells, read_labels, read_numbers
from tangentkit._linalg import factorisations
from tangentkit._linalg.psd_matrix import PSDMatrix
from tangentkit._linalg.rounding import without_noise
from tangentkit._solvers.exact import SINGULAR_ENTRY_BYTES, solve_exactly
from tangentkit._solvers.ridges import best_ridge
from tangentkit._solvers.rows import Rows, merge_identical
from tangentkit._solvers.solver import Options, Regression

# Early steps are cheaper to forecast, so those are searched first.
_HORIZONS = (10**3, 10**6, 10**15)


def compare(
    models: Iterable[Model] | Mapping[str, Model],
    X: ArrayLike,
    y: ArrayLike,
    *,
    task: Literal["classification", "regression"] | None = None,
    alpha: float | Literal["auto"] = "auto",
    loss: float = 0.1,
    device: DeviceLike = None,
) -> Comparison:
    """Rank models by their exact leave-one-out score, and forecast how hard each is to train.

    Parameters
    ----------
    models : list, or dict from names
        Architectures, networks (wrapped modules too) or kernels. Each counts as its `ntk()`.
    X : array-like with one sample per row
        Used as it is. Identical rows are left out together.
    y : array-like of shape (n,) or (n, k)
        Classes of any type, or numbers.
    task : "classification" or "regression", optional
        By default, judged from `y`.
    alpha : float or "auto"
        The ridge. "auto" gives each model its best.
    loss : float
        The mse to count steps to, as a share of the labels' variance.
    device : str or torch.device, optional
        As in `analyze`.
    """
    named = name_models(models)
    return rank(named, X, y, lambda model: 1.0, task=task, alpha=alpha, loss=loss, device=device)


def rank(
    models: Mapping[str, Any],
    X: ArrayLike,
    y: ArrayLike,
    gain: Callable[[Any], float],
    *,
    task: str | None,
    alpha: float | str,
    loss: float,
    device: DeviceLike,
) -> Comparison:
    """Each model sees X times its `gain`."""
    ridge, loss = as_alpha(alpha), as_positive(loss, "loss")
    samples, y = _read(models, X, y)
    if loss >= 1:
        raise InputError(f"loss must be below 1, where the mse starts, but is {loss:g}.")
    labels = Labels.read(y, len(samples), task)
    rows, places = merge_identical(samples, labels.Y, np.ones(len(samples)))
    if len(rows) < 2:
        raise InputError("X has only one distinct row. Leaving one out needs at least two.")
    needed = (8 + SINGULAR_ENTRY_BYTES) * len(rows) ** 2
    (device := as_device(device)).require_float64()
    device.require_memory(needed, f"Comparing on {len(rows):,} distinct rows", "Use fewer rows.")
    options = Options(
        task=labels.task, centre=True, dtype=np.dtype(np.float64), max_bytes=needed, device=device
    )
    # Find a model that cannot take these samples before any long work is done.
    for name, model in models.items():
        try:
            Problem(model, samples).kernel.diag(samples[:1])
        except (InputError, TypeError) as error:
            raise type(error)(f"{name:.80}: {error}") from None
    standings = []
    with progress("Comparing", len(models)) as advance:
        for name, model in models.items():
            factor = gain(model)  # Token ids must stay whole numbers.
            seen = rows.X if factor == 1 else np.multiply(rows.X, factor, dtype=np.float64)
            own = Problem(model, seen, device=device)
            matrix = without_noise(own.kernel._matrix(own.X), own.epsilon)
            own.require_range(factorisations.diagonal(matrix))
            known = replace(rows, matrix=matrix)
            regression = Regression(own.kernel, None if isinstance(ridge, str) else ridge)
            measures = _score(regression, known, places, labels, options) | _train(known, loss)
            standings.append(Standing(name=name, model=model, **measures))
            advance(1)
    standings.sort(key=lambda each: (-round(each.score, 10), round(each.loo_mse, 10)))
    return Comparison(
        ranking=tuple(standings),
        metric="accuracy" if labels.task == "classification" else "r2",
        baseline=labels.baseline,
        loss=loss,
        n_samples=len(samples),
    )


def _read(models: Mapping[str, Any], X: Any, y: Any) -> tuple[Array, Any]:
    """A wrapped module can also read loaders."""
    for model in models.values():
        if is_wrapped(model):
            return model._samples(X, "X"), model._targets(y)
    return without_padding(read_samples(X, "X", accepted=("mask", "adjacency"))), without_tensor(y)


def _score(
    regression: Regression, rows: Rows, places: Array, labels: Labels, options: Options
) -> dict[str, float]:
    if (alpha := regression.alpha) is None:
        alpha = best_ridge(regression, trial_rows(rows, 1, options), options)[0]
    fit = solve_exactly(replace(regression, alpha=alpha), rows, options, options.backend)
    predictions = fit.loo[places]
    scores = labels.row_scores(predictions)
    # Copies of a row stand or fall together, so they count as one observation.
    deviations = np.bincount(places, scores - scores.mean())
    return {
        "score": float(scores.mean()),
        "standard_error": float(np.linalg.norm(deviations)) / len(scores),
        "loo_mse": float(labels.squared_errors(predictions).mean()),
        "alpha": alpha,
    }


def _train(rows: Rows, loss: float) -> dict[str, float]:
    """Training on all copies is training on weighted distinct rows, with their mean labels."""
    assert rows.matrix is not None
    roots, n = np.sqrt(rows.weights)[:, None], round(rows.weights.sum())
    scales = like(roots, rows.matrix)
    gram, Y = PSDMatrix(rows.matrix * (scales * scales.T)), roots * rows.Y
    complexity = math.inf
    if not gram.inverse.unreachable(Y).any():
        mean_diagonal = gram.diagonal.sum() / n  # It takes out the kernel's scale.
        complexity = math.sqrt(
            2 * gram.inverse.quadratic_form(Y) * mean_diagonal / (n * Y.shape[1])
        )
    return {
        "complexity": complexity,
        "steps": _steps_to_reach(gram, Y, loss * n * Y.shape[1]),
        "learning_rate": 1 / gram.lambda_max if gram.lambda_max else math.inf,
    }


@dataclass(frozen=True)
class Labels:
    """`Y` is (n, k), centred and of mean square 1. Classes have `codes`."""

    Y: Array
    codes: Array | None

    @classmethod
    def read(cls, y: Any, n_rows: int, task: str | None) -> Labels:
        if task is None:
            cells = present_cells(y, n_rows)
            column = pd.Series(cells.ravel()).infer_objects()
            task = "regression" if cells.size > len(cells) else judge_task(column, (), [])
        if as_choice(task, "task", ("classification", "regression")) == "regression":
            Y = as_columns(read_numbers(y, n_rows))
            if not np.ptp(Y, axis=0).all():
                raise InputError("y is constant, so no model can do better than another.")
            Y = Y - Y[0]
            Y /= np.abs(Y).max(axis=0)
            return cls((Y - Y.mean(axis=0)) / Y.std(axis=0), None)
        classes, codes = find_classes(read_labels(y, n_rows))
        what = f"Scoring {len(classes):,} classes"
        require_memory(96 * n_rows * len(classes), what, 'For a quantity, set task="regression".')
        Y = np.equal.outer(codes, np.arange(len(classes))) - np.bincount(codes) / n_rows
        return cls(Y / math.sqrt(np.mean(Y**2)), codes)

    @property
    def task(self) -> Literal["classification", "regression"]:
        return "regression" if self.codes is None else "classification"

    @property
    def baseline(self) -> float:
        return 0.0 if self.codes is None else float(np.bincount(self.codes).max() / len(self.Y))

    def squared_errors(self, predictions: Array) -> Array:
        return np.mean(np.square(predictions - self.Y), axis=1)

    def row_scores(self, predictions: Array) -> Array:
        """Return numbers whose mean is the accuracy, or R²."""
        if self.codes is None:
            return 1 - self.squared_errors(predictions)
        # Each column's least value is where centring put a one-hot label's zero.
        return ((predictions - self.Y.min(axis=0)).argmax(axis=1) == self.codes).astype(float)


def _steps_to_reach(gram: PSDMatrix, Y: Array, squared_error: float) -> float:
    """Return the first step, at a rate of 1 / λ_max, with no more than this left of ‖Y‖²."""
    if gram.lambda_max == 0:
        return math.inf
    remaining = Dynamics(1 / gram.lambda_max).remaining

    def first_within(horizon: int) -> int:
        measure = gram.measure(Y, partial(remaining, times=np.geomspace(1, horizon, 16)))

        def reached(step: int) -> bool:
            left = measure.integrate(partial(remaining, times=np.array([step])))
            return bool(left[0] <= squared_error)

        return bisect_left(range(horizon), True, key=reached)

    return next((step for end in _HORIZONS if (step := first_within(end)) < end), math.inf)
