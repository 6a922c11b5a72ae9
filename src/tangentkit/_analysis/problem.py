"""A model with its training inputs, and what a run on them starts from."""

from dataclasses import dataclass
from functools import cached_property
from types import MethodType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tangentkit._base.arrays import Array
from tangentkit._base.errors import (
    ApproximationWarning,
    InputError,
    LabelConflictWarning,
    ShortOfMemoryError,
    listing,
    warn,
)
from tangentkit._base.memory import fits_in_memory
from tangentkit._base.validation import (
    as_choice,
    as_columns,
    as_targets,
    column_names,
    require_column_order,
    require_sample_shape,
    shown,
)
from tangentkit._kernels.kernel import Kernel
from tangentkit._linalg.gram import Gram
from tangentkit._linalg.magnitudes import SMALLEST, require_diagonal, require_kernel_size
from tangentkit._linalg.quadrature import Measure
from tangentkit._linalg.rounding import DOUBLE, SINGLE
from tangentkit._models.architecture import Architecture
from tangentkit._models.network import Network

Model: TypeAlias = Architecture | Network | Kernel
Initial: TypeAlias = str | Network | ArrayLike

# Past this many rows times outputs, factorising the kernel between all outputs takes too long.
_MOST_STACKED_ROWS = 12_000
# The matrix, its factors and their workspace.
_STACKED_ENTRY_BYTES = 40
# Below this, the terms of a kernel in float32 are subnormal.
_FLOAT32_SMALLEST = 1e-32


@dataclass(frozen=True)
class Start:
    """The residual y − u(0) as (n, k). If `random`, u(0) is drawn from the NNGP and this is y."""

    targets: Array
    residual: Array
    flat: bool
    random: bool = False
    network: Network | None = None
    given: bool = False

    @property
    def n_outputs(self) -> int:
        return self.residual.shape[1]


@dataclass(frozen=True)
class System:
    """The matrix that drives training, with a column of `residual` for each separate copy of it.

    A real network's outputs pull on one another, so they are stacked into one column of nk.
    """

    gram: Gram
    residual: Array
    stacked: bool = False
    approximate: bool = False


class Problem:
    """Holds whatever is costly and does not depend on the labels."""

    def __init__(
        self, model: Model, X: ArrayLike, max_bytes: float | None = None, *, copy: bool = True
    ) -> None:
        if not isinstance(model, Architecture | Network | Kernel):
            uncalled = isinstance(model, type | MethodType)
            hint = f" Call it: {model.__name__}()." if uncalled else ""
            if isinstance(X, Architecture | Network | Kernel):
                hint = " Give the model first, and X second."
            if hasattr(model, "state_dict") and not hint:
                hint = " Pass a PyTorch module through tangentkit.torch.wrap first."
            raise TypeError(
                "model must be an Architecture such as tk.MLP(), a Network or a Kernel, "
                f"but is {shown(model)}.{hint}"
            )
        self.model, self.max_bytes = model, max_bytes
        self.kernel = model if isinstance(model, Kernel) else model.ntk()
        network = getattr(model, "network", model)  # An empirical kernel has one too.
        self.network = network if isinstance(network, Network) else None
        self.X = self._samples(X, "X")
        if copy:
            self.copy_rows()
        self.n = len(self.X)
        self._columns = column_names(X)
        if self.n == 0:
            raise InputError(f"X has no rows: its shape is {self.X.shape}.")

    def copy_rows(self) -> None:
        """The work is lazy, so the caller's later changes to X must not reach it."""
        self.X = self.X.copy()

    @cached_property
    def gram(self) -> Gram:
        try:
            if (stacked := vars(self).get("stacked_gram")) is None:
                return self._checked_gram(self.kernel(self.X))
            blocks = stacked.matrix.reshape(2 * (self.n, self.n_outputs))
            return self._checked_gram(np.einsum("iaja->ij", blocks) / self.n_outputs)
        except ShortOfMemoryError as error:
            raise ShortOfMemoryError(
                error.shortfall,
                "Analyse a sample of the rows, or give analyze a max_bytes within which it works "
                "without the matrix.",
            ) from None

    def _checked_gram(self, matrix: Array) -> Gram:
        self.require_range(np.diagonal(matrix))
        return Gram(matrix, self.epsilon)

    def require_range(self, diagonal: Array, rows: Array | slice = slice(None)) -> None:
        """Refuse a kernel that has lost its digits, or whose sums or inverse would overflow."""
        if self.network is None:
            require_diagonal(diagonal, self.X[rows], each_row=True)
        # A real network's units may be dead or saturated, for some rows or for all.
        elif diagonal.any() or 0 < max(self.X.max(), -float(self.X.min())) < _FLOAT32_SMALLEST**0.5:
            least = SMALLEST if self.epsilon < SINGLE else _FLOAT32_SMALLEST
            require_kernel_size(diagonal.max(), least)

    @property
    def epsilon(self) -> float:
        return self.network._epsilon if self.network else DOUBLE

    @cached_property
    def n_outputs(self) -> int:
        """How many outputs pull on one another. Those of an infinitely wide network do not."""
        return self.model._outputs(self.X[:1]).shape[1] if isinstance(self.model, Network) else 1

    @cached_property
    def stacked_gram(self) -> Gram | None:
        """The kernel between all rows and outputs, if there are several outputs and it fits."""
        size = self.n * self.n_outputs
        if not (self.network and self.n < size <= _MOST_STACKED_ROWS):
            return None
        needed, budget = _STACKED_ENTRY_BYTES * size**2, self.network._max_bytes
        fits = fits_in_memory(2 * needed) if budget is None else needed <= budget
        fits &= needed <= (self.max_bytes or needed)
        return self._checked_gram(self.stacked_kernel(self.X)) if fits else None

    def stacked_kernel(self, X: Array) -> Array:
        """Return the (mk, nk) kernel between these rows and the training rows."""
        assert isinstance(self.model, Network)
        tensor = self.model.ntk_tensor(X, None if X is self.X else self.X)
        matrix = np.ascontiguousarray(tensor.swapaxes(1, 2), np.float64)
        return matrix.reshape(-1, self.n * self.n_outputs)

    @cached_property
    def stiffness(self) -> float:
        """The eigenvalue that limits the rate: with k outputs, up to k times that of `gram`."""
        if self.n_outputs == 1:
            return self.gram.lambda_max
        if (stacked := vars(self).get("stacked_gram")) is not None:
            return float(stacked.lambda_max)
        assert isinstance(self.model, Network)
        return self.model._largest_eigenvalue(self.X)

    def system(self, start: Start) -> System:
        if not 1 < start.n_outputs == self.n_outputs:
            return System(self.gram, start.residual)
        if self.stacked_gram is not None:
            return System(self.stacked_gram, start.residual.reshape(-1, 1), stacked=True)
        self.warn_of_independence()
        return System(self.gram, start.residual, approximate=True)

    def warn_of_independence(self) -> None:
        warn(
            f"The full kernel of {self.n:,} rows × {self.n_outputs:,} outputs is too large, so "
            "this result is approximate: it treats the outputs as independent, each with their "
            "mean kernel. Analyse fewer rows for an exact one.",
            ApproximationWarning,
        )

    @property
    def nngp(self) -> Kernel:
        assert isinstance(self.model, Architecture)
        return self.model.nngp()

    @cached_property
    def covariance(self) -> Array:
        """K, the covariance of u(0)."""
        return self.nngp(self.X)

    @cached_property
    def initial_measure(self) -> Measure:
        """How one output's random u(0) spreads over the spectrum, in expectation."""
        return self.gram.exact_trace_measure(self.covariance)

    @cached_property
    def initial_cost(self) -> float:
        """tr(H⁺K), the squared distance that the weights move to undo one output's u(0)."""
        return self.gram.inverse.trace_with(self.covariance)

    def subset(self, rows: Array | slice) -> "Problem":
        """Return the problem on some rows, with its matrices cut from those already formed."""
        part, places = Problem(self.model, self.X[rows], self.max_bytes), np.arange(self.n)[rows]
        if "gram" in vars(self):
            part.gram = Gram(self.gram.matrix[np.ix_(places, places)], self.epsilon)
        if "covariance" in vars(self):
            part.covariance = self.covariance[np.ix_(places, places)]
        return part

    def _samples(self, X: ArrayLike, name: str) -> Array:
        """A kernel may add an axis of channels, but a network expects the shape that was given."""
        if self.network:
            return self.network._samples(X, name, allow_empty=True)
        return self.kernel._samples(X, name).reshape(np.shape(X))

    def test_samples(self, X_test: ArrayLike) -> Array:
        tests = self._samples(X_test, "X_test")
        require_sample_shape(tests, "X_test", self.X.shape[1:], "X")
        require_column_order(X_test, "X_test", self._columns)
        return tests

    def with_test_samples(self, X_test: ArrayLike, name: str) -> tuple[Array, Array]:
        """Return the training rows and these others, in one shape."""
        tests = self._samples(X_test, name)
        require_column_order(X_test, name, self._columns)
        if self.network:
            return self.network._aligned(self.X, tests, name)
        require_sample_shape(tests, name, self.X.shape[1:], "X")
        return self.X, tests

    def start(self, y: ArrayLike, initial: Any) -> Start:
        shaped = as_targets(self.network._targets(y) if self.network else y, "y", self.n)
        targets, flat = as_columns(shaped), shaped.ndim == 1
        if isinstance(initial, str):
            if as_choice(initial, "initial", ("model", "zero")) == "zero":
                return Start(targets, targets, flat)
            if isinstance(self.model, Architecture):
                return Start(targets, targets, flat, random=not self.model.zero_output)
            if isinstance(self.model, Kernel):
                raise InputError(
                    'A bare Kernel has no initial output, so initial="model" has no meaning. Pass '
                    'initial="zero", a Network or an array, or analyse the architecture itself.'
                )
            initial = self.model
        if isinstance(initial, Network):
            outputs = as_columns(initial.predict(self.X))
            initial._require_outputs(targets.shape[1])
            return Start(targets, targets - outputs, flat, network=initial)
        if initial is None or isinstance(initial, Architecture | Kernel) or np.isscalar(initial):
            raise TypeError(
                'initial must be "model", "zero", a Network or an array shaped like y, '
                f"but is {initial!r}."
            )
        outputs = initial_outputs(initial, "initial", self.n, "X", targets.shape[1])
        return Start(targets, targets - outputs, flat, given=True)

    def conflicts(self, system: System) -> tuple[Array, float]:
        """Return the rows that training cannot fit, and the floor that they put under the mse."""
        left_over = system.gram.inverse.unreachable(system.residual).reshape(self.n, -1)
        return np.flatnonzero(left_over.any(axis=1)), float(np.mean(left_over**2))

    def warn_of_conflicts(self, rows: Array, floor: float, consequence: str) -> None:
        if len(rows):
            hint = ""
            if self.epsilon > DOUBLE:
                hint = (
                    " Or the module's precision is too low to tell them apart: try module.double()."
                )
            warn(
                f"The labels of row(s) {listing(rows)} conflict: the kernel cannot fit them, as "
                "happens with duplicate rows whose labels differ and with rows of zeros. The mse "
                f"cannot fall below {floor:.3g}, and {consequence}.{hint}",
                LabelConflictWarning,
            )


def is_wrapped(model: Any) -> bool:
    """Whether this is a user's own network, which has no architecture behind it."""
    return isinstance(model, Network) and not hasattr(model, "architecture")


def initial_outputs(value: Any, name: str, n_rows: int, rows_of: str, n_outputs: int) -> Array:
    outputs = as_columns(as_targets(value, name, n_rows, rows_of))
    if outputs.shape[1] != n_outputs:
        raise InputError(
            f"{name} has {outputs.shape[1]} column(s) but y has {n_outputs}. They must be equal."
        )
    return outputs
