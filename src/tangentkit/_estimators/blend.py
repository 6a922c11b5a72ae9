"""A fitted predictor: a weighted mean of kernel ridge regressions on the same rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tangentkit._base.arrays import Array, spans
from tangentkit._base.duplicates import row_keys
from tangentkit._base.errors import InputError
from tangentkit._base.namespace import times
from tangentkit._base.samples import AnySamples, Samples, arrays_of, require_alike, row_size
from tangentkit._device.host import HOST, Device
from tangentkit._estimators.duplicates import RowEffects
from tangentkit._estimators.state import State, array_entry, entry, require
from tangentkit._estimators.views import View
from tangentkit._kernels.kernel import Kernel
from tangentkit._kernels.tiles import RowOverflowError, prepared_row_bytes
from tangentkit._models.architecture import Architecture
from tangentkit._solvers.budget import usable_bytes
from tangentkit._solvers.solver import Regression

# Larger blocks of the kernel are no faster.
MAX_BLOCK_ROWS, MIN_BLOCK_ROWS = 4096, 16


@dataclass(frozen=True, eq=False)
class Candidate:
    """A network's "ntk" or "nngp" kernel, on a view of the columns or on the rows as they are."""

    model: Architecture
    kernel: str
    view: View | None = field(repr=False)

    @property
    def view_name(self) -> str:
        return "as given" if self.view is None else self.view.name

    def function(self, device: Device) -> Kernel:
        return self.model._kernel_on(self.kernel, device)

    def regression(self, alpha: float | None, device: Device) -> Regression:
        return Regression(self.function(device), alpha, self.features)

    def features(self, X: AnySamples) -> AnySamples:
        if self.view is not None:
            return self.view(X)
        # A table may have no usable column, and then every row is the origin.
        return X if row_size(X) else np.zeros((len(X), 1))


@dataclass(frozen=True, eq=False)
class Member(Candidate):
    """A solved candidate, which gives `share` of the blend's prediction."""

    alpha: float
    share: float
    coefficients: Array = field(repr=False)
    intercept: Array = field(repr=False)

    def predict(
        self, X: AnySamples, known: AnySamples, budget: float, first_row: int, device: Device
    ) -> Array:
        """Cut the kernel both ways, so that neither side's rows are prepared often."""
        kernel = self.function(device)
        row = kernel._samples(self.features(known[:1]), "X")
        row_bytes = 8 * row_size(row) + 2 * prepared_row_bytes(kernel, row, np.dtype(np.float64))
        # Half of the budget is for the block and the threads' tiles, and half for the rows.
        side = min(math.sqrt(budget / 64), budget / (4 * row_bytes), MAX_BLOCK_ROWS)
        size = max(int(side), MIN_BLOCK_ROWS)
        outputs = np.tile(self.intercept, (len(X), 1))
        for rows in spans(len(X), size):
            features = self.features(X[rows])
            for others in spans(len(known), size):
                against, coefficients = self.features(known[others]), self.coefficients[others]
                try:
                    outputs[rows] += times(kernel._matrix(features, against), coefficients)
                except RowOverflowError as error:
                    row = first_row + rows.start + error.row
                    raise error.at(row if error.name == "X" else None) from None
        return outputs

    def to_state(self) -> State:
        return vars(self) | {"view": self.view and self.view.to_state()}

    @classmethod
    def from_state(cls, state: State, X: AnySamples) -> Member:
        kernel, view = entry(state, "kernel", str), entry(state, "view", dict | None)
        alpha, share = (entry(state, key, int | float) for key in ("alpha", "share"))
        require(kernel in ("ntk", "nngp"), "kernel")
        require(0 <= alpha < math.inf, "alpha")
        require(0 < share <= 1, "share")
        intercept = array_entry(state, "intercept")
        require(intercept.ndim == 1 and intercept.size, "intercept")
        return cls(
            entry(state, "model", Architecture),
            kernel,
            None if view is None else View.from_state(view, X.shape[1:]),
            float(alpha),
            float(share),
            array_entry(state, "coefficients", (len(X), len(intercept))),
            intercept,
        )


@dataclass(frozen=True, eq=False)
class Blend:
    """The distinct training rows, or Nyström's centres, and the members by falling share."""

    X: AnySamples = field(repr=False)
    members: tuple[Member, ...]
    effects: RowEffects | None = field(default=None, repr=False)

    def predict(
        self,
        X: AnySamples,
        max_bytes: float | None = None,
        first_row: int = 0,
        device: Device = HOST,
    ) -> Array:
        """Return (m, k) predictions. Messages number the rows from `first_row`."""
        require_alike(X, "X", self.X, "the training data")
        budget = usable_bytes(max_bytes, device)
        predictions = np.zeros((len(X), len(self.members[0].intercept)))
        for member in self.members:
            with np.errstate(over="ignore", invalid="ignore"):
                predictions += member.share * member.predict(X, self.X, budget, first_row, device)
        if not (finite := np.isfinite(predictions).all(axis=1)).all():
            raise InputError(
                f"The prediction for row {first_row + np.argmin(finite)} of X overflows. Check "
                "that row for values far beyond those in training, or scale y down."
            )
        if self.effects:
            self.effects.adjust(predictions, self.locate(X))
        return predictions

    def locate(self, X: Array) -> Array:
        """Return the place of each encoded row among the distinct training rows, or -1."""
        keys = row_keys(X.astype(self.X.dtype, copy=False))
        places = np.minimum(np.searchsorted(self._keys, keys), len(self.X) - 1)
        return np.where(self._keys[places] == keys, places, -1)

    @cached_property
    def _keys(self) -> Array:
        return row_keys(self.X)  # Merging the rows left them in this order.

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_keys"}

    def to_state(self) -> State:
        X = arrays_of(self.X) if isinstance(self.X, Samples) else self.X
        state = {"X": X, "members": [member.to_state() for member in self.members]}
        return state | ({"recall": self.effects.to_state()} if self.effects else {})

    @classmethod
    def from_state(cls, state: State) -> Blend:
        X = entry(state, "X", np.ndarray | dict)
        X = Samples(**X) if isinstance(X, dict) else array_entry(state, "X")
        require(len(X.shape) >= 2 and len(X), "X")
        members = tuple(Member.from_state(part, X) for part in entry(state, "members", list))
        require(len({len(member.intercept) for member in members}) == 1, "members")
        require(math.isclose(sum(member.share for member in members), 1), "shares")
        if "recall" not in state:
            return cls(X, members)
        shape = members[0].coefficients.shape
        return cls(X, members, RowEffects.from_state(state["recall"], shape))
