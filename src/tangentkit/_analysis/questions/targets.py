"""Reading y as classes or as numbers, and judging outputs against it."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from tangentkit._analysis.problem import Problem
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, listing, warn
from tangentkit._base.memory import require_memory
from tangentkit._base.validation import as_choice, as_columns, as_targets, without_tensor

Task: TypeAlias = Literal["classification", "regression"]

# The kinds of y that mean classes, as pandas names them.
TEXT = ("string", "bytes")
DISCRETE = (*TEXT, "integer", "boolean")
# scikit-learn's rule: past this many rows, classes that are mostly single look like a quantity.
_FEW_ROWS = 20


@dataclass(frozen=True)
class Targets:
    """`Y` is (n, k): the numbers, or else one-hot rows for the sorted `classes`."""

    Y: Array
    flat: bool = False
    classes: Array | None = None

    @property
    def task(self) -> Task:
        return "regression" if self.classes is None else "classification"

    def shaped(self, values: Array) -> Array:
        """Drop the last axis, which is the outputs', if y had none."""
        return values[..., 0] if self.flat else values

    def squared_errors(self, outputs: Array) -> Array:
        return np.mean((outputs - self.Y) ** 2, axis=1)

    def errors(self, outputs: Array) -> Array:
        """Return each row's squared error, or for classes whether it is wrong."""
        if self.classes is None:
            return self.squared_errors(outputs)
        return 1.0 * (outputs.argmax(axis=1) != self.Y.argmax(axis=1))


def read_targets(
    problem: Problem, y: Any, task: str | None, class_kinds: tuple[str, ...] = DISCRETE
) -> Targets:
    import pandas as pd  # Slow to import, and the other analyses do without.

    from tangentkit._data.target import code_labels

    n, y = problem.n, without_tensor(problem.network._targets(y) if problem.network else y)
    # NumPy would turn a NaN in a list of text into the word.
    cells = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    if task is None:
        kind = pd.api.types.infer_dtype(cells) if cells.ndim == 1 else None
        has_classes = kind in class_kinds
        if kind == "integer" and not has_classes and problem.n_outputs > 1:
            warn('y is read as a quantity. For class numbers, pass task="classification".')
    else:
        has_classes = as_choice(task, "task", ("classification", "regression")) != "regression"
    if not has_classes:
        numbers = as_targets(y, "y", n)
        return Targets(as_columns(numbers), flat=numbers.ndim == 1)
    if cells.shape != (n,):
        raise InputError(
            f"y must hold one class for each of the {n:,} rows of X, but its shape is "
            f"{cells.shape}.{' For one-hot rows, pass y.argmax(axis=1).' * (cells.ndim == 2)}"
        )
    if len(missing := np.flatnonzero(pd.isna(cells))):
        raise InputError(f"y is missing at row(s) {listing(missing, 5)}. Drop or label them.")
    classes, codes = code_labels(np.asarray(y))
    k, for_numbers = len(classes), 'For a quantity, pass task="regression".'
    if k == 1:
        raise InputError(f"y has only one class, {classes.tolist()[0]!r}. Give at least two.")
    if task is None and _FEW_ROWS < n < 2 * k:
        warn(f"y is read as {k:,} classes, in only {n:,} rows. {for_numbers}")
    require_memory(64 * n * k, f"Scoring {k:,} classes", for_numbers)
    return Targets(1.0 * (codes[:, None] == np.arange(k)), classes=classes)
