"""What a real network provides, so that its kernel and its training are each written once."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.namespace import AnyArray
from tangentkit._base.samples import require_alike
from tangentkit._device.host import HOST, Device
from tangentkit._kernels.empirical.factors import Factors, Outer, Whole, joined
from tangentkit._linalg.rounding import DOUBLE

Result = TypeVar("Result")
# From an (n, k) cotangent of the outputs to the gradient of each trainable parameter.
Pullback: TypeAlias = Callable[[Array], Iterable[AnyArray]]

# In multiply-adds of a matrix product, about what it costs to write an entry and read it back.
_ENTRY_COST = 25
# An entry of a whole Jacobian costs more: it goes to fresh memory, far outside the cache.
_JACOBIAN_ENTRY_COST = 150
# The same for each byte that a forward pass keeps.
_WORK_PER_BYTE = 25


class LinearUse(NamedTuple):
    """One use of a parameter as a linear map, on one row."""

    positions: int
    fan_in: int
    fan_out: int
    looks_up: bool = False  # Whether its inputs are ids that stand for one-hot rows.


@dataclass(eq=False)
class Gradients(ABC):
    """Works out each row's gradients, and says how much memory that takes."""

    n_outputs: int
    sizes: Mapping[str, int]  # Of each trainable parameter.
    uses: Mapping[str, Sequence[LinearUse]]  # For those whose every use is a linear map.
    pass_bytes: int  # What one row's forward pass keeps.
    prototype: AnyArray  # An array of the factors' library, dtype and device.
    factored: set[str] = field(default_factory=set)
    # Combinations of the outputs, one a row, that are differentiated in their place.
    directions: Array | None = None

    @abstractmethod
    def __call__(self, X: Array, outputs: slice) -> Factors: ...

    def along(self, directions: Array) -> None:
        self.directions, self.n_outputs = directions, len(directions)

    def by_name(self, arrays: Sequence[AnyArray]) -> dict[str, AnyArray]:
        """Lay out arrays that are shaped like the network's parameters as its gradients are."""
        return dict(zip(self.sizes, arrays, strict=True))

    def choose_factors(self, partners: int, every_pair: bool = False) -> None:
        """Keep a weight in factors if that is cheaper, when each row meets `partners` others."""
        costs = self._costs(partners, self.n_outputs, every_pair)
        self.factored = {name for name, (whole, factored) in costs.items() if factored <= whole}

    def deferrable(self) -> set[str]:
        """Return weights that were chosen whole, but that may be had as much smaller factors."""
        return set()

    def pass_work(self) -> float:
        """Return about how many multiply-adds one row's forward pass takes."""
        uses = [use for each in self.uses.values() for use in each if not use.looks_up]
        # Frozen layers show only in the memory that they take.
        known = sum(use.positions * use.fan_in * use.fan_out for use in uses)
        return max(known, _WORK_PER_BYTE * self.pass_bytes)

    def kernel_work(self, n: int, k: int, every_pair: bool) -> float:
        """Return about how many multiply-adds the kernel of n rows and `k` outputs takes."""
        products = sum(map(min, self._costs(n // 2 + 1, k, every_pair).values()))
        return n * ((1 + k) * self.pass_work() + products)

    def _costs(self, partners: int, k: int, every_pair: bool) -> dict[str, tuple[float, float]]:
        """Return the work for one row with each parameter whole, and with it in factors."""
        pairs, costs = k * k if every_pair else k, {}
        for name, size in self.sizes.items():
            whole, factored = partners * pairs * size, math.inf
            if uses := self.uses.get(name):
                positions, (_, fan_in, fan_out, _) = sum(use.positions for use in uses), uses[0]
                whole += k * (positions * fan_in * fan_out + _JACOBIAN_ENTRY_COST * size)
                if len({use.looks_up for use in uses}) == 1:
                    each = fan_in + pairs * fan_out + 2 * _ENTRY_COST * (pairs if every_pair else 1)
                    factored = partners * positions**2 * each
            costs[name] = float(whole), factored
        return costs

    def kept_bytes(self, k: int) -> int:
        """Return the size of one row's factors, for `k` of the outputs."""
        whole = sum(size for name, size in self.sizes.items() if name not in self.factored)
        return self.prototype.itemsize * (k * whole + self._entries(self.factored, k))

    def working_bytes(self, k: int) -> int:
        """Return the most that it takes to work out one row's factors."""
        factors = self.prototype.itemsize * self._entries(self.uses, k) + self.kept_bytes(k)
        return (2 + k) * self.pass_bytes + 2 * factors

    def fixed_bytes(self) -> int:
        """Return what a pass takes however few its rows."""
        return 0

    def parameter_bytes(self) -> int:
        return self.prototype.itemsize * sum(self.sizes.values())

    def max_positions(self) -> int:
        each = (sum(use.positions for use in self.uses[name]) for name in self.factored)
        return max(each, default=1)

    def _gathered(self, found: Iterable[tuple[str, Outer]]) -> Factors:
        """Join the uses of each parameter, in the form that was chosen for it."""
        wholes: Factors = {}
        uses: dict[str, list[Outer]] = {}
        for name, use in found:
            if name in self.factored:
                uses.setdefault(name, []).append(use)
            elif name in wholes:
                wholes[name].gradients[...] += use.whole()
            else:
                wholes[name] = Whole(use.whole())
        return wholes | {name: joined(each) for name, each in uses.items()}

    def _entries(self, names: Iterable[str], k: int) -> int:
        uses = (use for name in names for use in self.uses[name])
        return sum(use.positions * (use.fan_in + use.looks_up + k * use.fan_out) for use in uses)


class Differentiable(ABC):
    """A function of samples and parameters. Its outputs and their tangents are (n, k) in NumPy."""

    _epsilon = DOUBLE  # The relative precision of its arithmetic.
    _device: Device = HOST  # Where its kernel matrices are factorised.
    _max_bytes: float | None = None
    _projection: int | None = None  # The size of the sketch that stands for its gradients.

    @abstractmethod
    def _samples(self, X: Any, name: str, *, allow_empty: bool = False) -> Array: ...

    @abstractmethod
    def _on(self, device: Device) -> Self:
        """Return the same network on that device."""

    @abstractmethod
    def _parameters(self) -> list[AnyArray]:
        """Return the trainable parameters themselves, not copies."""

    @abstractmethod
    def _batches(self, X: Array) -> list[slice]:
        """Cut the rows so that a forward and a backward pass stay within the budget."""

    @abstractmethod
    def _vjp(self, X: Array) -> tuple[Array, Pullback]:
        """Return one batch's outputs, and a function for one product with Jᵀ."""

    @abstractmethod
    def _jvp(self, X: Array, tangents: Sequence[AnyArray]) -> Array:
        """Return J times a tangent for each parameter, for one batch."""

    @abstractmethod
    def _with_gradients(
        self, X: Array, job: Callable[[Gradients], Result], every_pair: bool = False
    ) -> Result:
        """Run `job` on the gradients of samples like `X`. It may be run more than once.

        Unless `every_pair`, they need only give the right mean kernel over the outputs.
        """

    @abstractmethod
    def _require_finite(self, values: Array, what: str, name: str = "X") -> Array:
        """Return the "output" or "kernel" of some rows, or say why it is not finite."""

    def _aligned(self, X: Array, Z: Array, name: str) -> tuple[Array, Array]:
        """Return two checked sets of samples in one shape, or refuse `Z`."""
        require_alike(Z, name, X, "X")
        return X, Z

    def _running(self) -> AbstractContextManager[Any]:
        """Hold this around `_vjp`, `_jvp` and the use of what they return."""
        return nullcontext()

    def _budget(self) -> float:
        return self._device.free_bytes() / 2 if self._max_bytes is None else self._max_bytes

    def _apply(self, X: Array) -> Array:
        with self._running():
            parts = [self._vjp(X[rows])[0] for rows in self._batches(X) or [slice(0)]]
        return np.concatenate(parts)

    def _summed_vjp(self, X: Array, cotangent: Array) -> list[AnyArray]:
        """Return Jᵀ `cotangent` over all the batches."""
        totals: list[AnyArray] = []
        for rows in self._batches(X):
            parts = self._vjp(X[rows])[1](cotangent[rows])
            totals = [a + b for a, b in zip(totals, parts, strict=True)] if totals else list(parts)
        return totals
