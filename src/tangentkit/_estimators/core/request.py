"""What the estimators ask of the core."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from tangentkit._analysis.cost import is_costly
from tangentkit._base.arrays import Array
from tangentkit._estimators.solvers import Solver
from tangentkit._models.architecture import Architecture
from tangentkit._solvers.backend import Backend


@dataclass(frozen=True)
class Columns:
    """For each output of a table's encoder, the column it came from and whether it is a measure."""

    sources: Array
    is_continuous: Array


@dataclass(frozen=True, kw_only=True)
class Request:
    """None for `model` or `alpha` has it chosen. X is used as given with a model or no `columns`.

    With no model, kernel="ntk" considers both kinds. `centre` fits an intercept. Targets are
    one-hot for classification. None for `solver` chooses between the exact one and iterating.
    """

    model: Architecture | None
    kernel: str
    alpha: float | None
    task: Literal["classification", "regression"]
    centre: bool
    columns: Columns | None
    dtype: np.dtype[Any]
    max_bytes: float | None
    solver: Solver | None = None
    tol: float | None = None
    seed: int = 0

    @property
    def tolerance(self) -> float:
        return self.tol or (1e-6 if self.dtype == np.float64 else 1e-3)

    @cached_property
    def backend(self) -> Backend:
        return Backend() if self.solver is None else self.solver._backend()

    @property
    def is_costly(self) -> bool:
        return self.model is not None and is_costly(self.model)
