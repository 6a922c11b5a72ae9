"""A model with its training inputs, and what a run on them starts from."""

from dataclasses import dataclass
from functools import cached_property
from types import MethodType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tangentkit._analysis.gram.dense import DenseGram, StackedGram
from tangentkit._analysis.gram.interface import Gram
from tangentkit._analysis.gram.matrix_free import MatrixFreeGram
from tangentkit._analysis.gram.workspace import Workspace, matrix_fits, precision_of
from tangentkit._analysis.ranges import require_kernel_range, require_resolved
from tangentkit._base.arrays import Array
from tangentkit._base.errors import (
    ApproximationWarning,
    InputError,
    LabelConflictWarning,
    ShortOfMemoryError,
    listing,
    warn,
)
from tangentkit._base.namespace import namespace
from tangentkit._base.samples import AnySamples, Samples, require_alike
from tangentkit._base.validation import (
    as_choice,
    as_columns,
    as_targets,
    column_names,
    require_column_order,
    shown,
)
from tangentkit._device.choice import DeviceLike, as_device
from tangentkit._kernels.kernel import Kernel
from tangentkit._kernels.magnitudes import require_label_size
from tangentkit._linalg import factorisations
from tangentkit._linalg.rounding import DOUBLE
from tangentkit._models.architecture import Architecture
from tangentkit._models.network import Network

Model: TypeAlias = Architecture | Network | Kernel
Initial: TypeAlias = str | Network | ArrayLike

# Past this many rows times outputs, factorising the kernel between all outputs takes too long.
MAX_STACKED_ROWS = 12_000
# The matrix, its factors and their workspace.
_STACKED_ENTRY_BYTES = 40
NO_INITIAL_OUTPUT = (
    'A bare Kernel has no initial output, so initial="model" has no meaning. Pass '
    'initial="zero", a Network or an array, or analyse the architecture itself.'
)


@dataclass(frozen=True)
class Start:
    """The residual y − u(0) as (n, k). If `random`, u(0) is drawn from the NNGP and this is y.

    For a `posterior`, each output is instead drawn from H itself, and observed with noise.
    """

    targets: Array
    residual: Array
    flat: bool
    random: bool = False
    network: Network | None = None
    given: bool = False
    posterior: bool = False

    @property
    def n_outputs(self) -> int:
        return self.residual.shape[1]


class System(NamedTuple):
    """The matrix that drives training, with a column of `residual` for each separate copy of it.

    A real network's outputs are coupled, so they are stacked into one column of nk.
    """

    gram: Gram
    residual: Array
    approximate: bool = False


class Problem:
    """Holds whatever is costly and does not depend on the labels.

    `gram` is always the whole matrix. `H` is that too, unless the problem is allowed to be
    matrix-free and the matrix does not fit: it then has a `workspace`.
    """

    def __init__(
        self,
        model: Model,
        X: ArrayLike | Samples,
        max_bytes: float | None = None,
        *,
        allow_matrix_free: bool = False,
        device: DeviceLike = None,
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
        self.given_model, self.device = model, as_device(device)
        if not (self.device.is_host or isinstance(model, Architecture)):
            model = model._on(self.device)
        self.model, self.max_bytes = model, max_bytes
        if isinstance(model, Architecture):
            self.kernel = model._kernel_on("ntk", self.device)
        else:
            self.kernel = model if isinstance(model, Kernel) else model.ntk()
        self.device = self.kernel._device
        self.device.require_float64()
        network = getattr(model, "network", model)  # An empirical kernel has one too.
        self.network = network if isinstance(network, Network) else None
        self.nngp = (
            model._kernel_on("nngp", self.device) if isinstance(model, Architecture) else None
        )
        samples, self._columns = self._samples(X, "X"), column_names(X)
        self.n = len(samples)
        if self.n == 0:
            raise InputError(f"X has no rows: its shape is {samples.shape}.")
        self.workspace = None
        if allow_matrix_free and not matrix_fits(samples, max_bytes, self.device):
            self.workspace = Workspace(
                self.kernel, self.nngp, samples, max_bytes, self.network, is_wrapped(self.network)
            )
        # The work is lazy, so the caller's later changes to X must not reach it.
        self.X: AnySamples = self.workspace.X if self.workspace else samples.copy()

    @property
    def H(self) -> Gram:
        return MatrixFreeGram(space, space.vectors) if (space := self.workspace) else self.gram

    @cached_property
    def gram(self) -> DenseGram:
        try:
            if (stacked := vars(self).get("stacked_gram")) is None:
                matrix = self.kernel._matrix(self.X)
            else:
                blocks = stacked.matrix.reshape(2 * (self.n, self.n_outputs))
                matrix = namespace(blocks).einsum("iaja->ij", blocks) / self.n_outputs
        except ShortOfMemoryError as error:
            raise ShortOfMemoryError(
                error.shortfall,
                "Analyse a sample of the rows, or give analyze a max_bytes within which it works "
                "without the matrix.",
            ) from None
        self.require_range(factorisations.diagonal(matrix))
        return DenseGram(matrix, self.epsilon, self.kernel, self.nngp, self.X, self.max_bytes)

    def require_range(self, diagonal: Array, rows: Array | slice = slice(None)) -> None:
        require_kernel_range(diagonal, self.X[rows], self.network)

    def require_matrix(self, what: str, why: str) -> "Problem":
        """Return the problem, for a question that products cannot answer."""
        if self.workspace:
            raise self.workspace.refusal(what, why)
        return self

    @property
    def epsilon(self) -> float:
        return precision_of(self.network or self.kernel)

    @cached_property
    def n_outputs(self) -> int:
        """How many outputs are coupled in training. Those of an infinitely wide network are not."""
        return self.model._outputs(self.X[:1]).shape[1] if isinstance(self.model, Network) else 1

    @cached_property
    def stacked_gram(self) -> StackedGram | None:
        """The kernel between all rows and outputs, if there are several outputs and it fits."""
        size = self.n * self.n_outputs
        if self.workspace or not (self.network and self.n < size <= MAX_STACKED_ROWS):
            return None
        needed, budget = _STACKED_ENTRY_BYTES * size**2, self.network._max_bytes
        fits = self.device.fits(2 * needed) if budget is None else needed <= budget
        if not fits or needed > (self.max_bytes or needed):
            return None
        gram = StackedGram(self.network, self.X, self.max_bytes)
        self.require_range(gram.diagonal)
        return gram

    @cached_property
    def coupled_lambda_max(self) -> float:
        """The eigenvalue that limits the rate: with k outputs, up to k times that of `H`.

        It is on the safe side of any error.
        """
        if self.n_outputs == 1:
            return self.H.largest_eigenvalue().upper
        assert self.network
        if self.workspace:
            self.workspace.require_same_rows()
        elif (
            "stacked_gram" in vars(self) or self.network._forming_is_quicker(self.X)
        ) and self.stacked_gram:
            return float(self.stacked_gram.lambda_max)
        network = (self.workspace or self).network
        assert network
        return network._largest_eigenvalue(self.X)

    def system(self, start: Start, what: str = "the analysis", held: int = 0) -> System:
        """`what` names the question, which needs room for `held` more columns than y has."""
        coupled = self._is_coupled(start)
        if coupled and self.stacked_gram is not None:
            return System(self.stacked_gram, start.residual.reshape(-1, 1))
        space, columns = self.workspace, start.n_outputs + held
        H = MatrixFreeGram(space, space.free_vectors(columns, what)) if space else self.gram
        if coupled:
            warn(
                f"The full kernel of {self.n:,} rows × {self.n_outputs:,} outputs is too large, so "
                "this result is approximate: it treats the outputs as independent, each with their "
                "mean kernel. Analyse fewer rows for an exact one.",
                ApproximationWarning,
            )
        return System(H, start.residual, approximate=coupled)

    def require_answerable(self, start: Start, power: int, time: float | None = None) -> None:
        """Check a question that takes the labels to this `power`, and trains until `time`."""
        if self.workspace:
            self.workspace.require_same_rows()
        H = (self._is_coupled(start) and self.stacked_gram) or self.H
        require_label_size(start.residual, H.diagonal, power)
        if time is not None and not H.resolves_short_rows:
            require_resolved(H.diagonal, time)

    def _is_coupled(self, start: Start) -> bool:
        return not start.posterior and 1 < start.n_outputs == self.n_outputs

    def subset(self, rows: Array | slice) -> "Problem":
        """Return the problem on some rows, with its matrices cut from those already formed."""
        matrix_free = self.workspace is not None
        part = Problem(
            self.model,
            self.X[rows],
            self.max_bytes,
            allow_matrix_free=matrix_free,
            device=self.device,
        )
        if "gram" in vars(self):
            part.gram = self.gram.subset(rows)
            part.X = part.gram.X  # One copy serves both.
        return part

    def _samples(self, X: Any, name: str) -> AnySamples:
        """A kernel may add an axis of channels, but a network expects the shape that was given."""
        if self.network:
            return self.network._samples(X, name, allow_empty=True)
        samples = self.kernel._samples(X, name)
        if isinstance(samples, Samples) or len(shape := np.shape(X)) == 1:  # Row numbers are flat.
            return samples
        return samples.reshape(shape)

    def test_samples(self, X_test: ArrayLike | Samples) -> AnySamples:
        return self.with_test_samples(X_test, "X_test")[1]

    def with_test_samples(self, X_test: Any, name: str) -> tuple[AnySamples, AnySamples]:
        """Return the training rows and these others, padded alike if the network allows that."""
        tests = self._samples(X_test, name)
        if not self.network:
            require_alike(tests, name, self.X, "X")
        require_column_order(X_test, name, self._columns)
        return self.network._aligned(self.X, tests, name) if self.network else (self.X, tests)

    def start(self, y: ArrayLike, initial: Any) -> Start:
        shaped = as_targets(self.network._targets(y) if self.network else y, "y", self.n)
        targets, flat = as_columns(shaped), shaped.ndim == 1
        if isinstance(initial, str):
            if as_choice(initial, "initial", ("model", "zero")) == "zero":
                return Start(targets, targets, flat)
            if isinstance(self.model, Architecture):
                return Start(targets, targets, flat, random=not self.model.zero_output)
            if isinstance(self.model, Kernel):
                raise InputError(NO_INITIAL_OUTPUT)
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

    def warn_of_conflicts(self, rows: Array, floor: float, consequence: str) -> None:
        if len(rows):
            hint = ""
            if self.network and self.epsilon > DOUBLE:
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
