"""Gradients that are rescaled for Adam, or sketched to save memory."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.namespace import AnyArray, like, namespace
from tangentkit._kernels.empirical.factors import Factors, Outer, Whole
from tangentkit._kernels.empirical.gradients import Differentiable, Gradients, Result

Adapter: TypeAlias = Callable[[Gradients], Gradients]

# Each block of a sketch takes its random signs from its own place among this many.
_SIGN_PLACES = 2**18
_BALANCING_ROUNDS = 4


def with_kernel_gradients(
    network: Differentiable,
    X: Array,
    job: Callable[[Gradients], Result],
    every_pair: bool = False,
    adapt: Adapter | None = None,
) -> Result:
    """Run `job` on the gradients that make up a kernel: adapted, then sketched if so asked."""

    def adapted(gradients: Gradients) -> Result:
        gradients = gradients if adapt is None else adapt(gradients)
        size = network._projection
        return job(gradients if size is None else Sketched(gradients, size))

    return network._with_gradients(X, adapted, every_pair or adapt is not None)


class Preconditioned(Gradients):
    """J / √s for an s for each weight, whose kernel is J D Jᵀ with D = 1 / s.

    A weight that is kept in factors takes a D of rank one in its place, fitted to the gradients'
    mean `squares`.
    """

    def __init__(
        self, inner: Gradients, divisors: Sequence[AnyArray], squares: Sequence[AnyArray]
    ) -> None:
        super().__init__(
            inner.n_outputs, inner.sizes, inner.uses, inner.pass_bytes, inner.prototype
        )
        self._inner, self._divisors = inner, inner.by_name(divisors)
        self._squares = inner.by_name(squares)
        self._scales: dict[str, tuple[AnyArray, ...]] = {}

    def choose_factors(self, partners: int, every_pair: bool = False) -> None:
        self._inner.choose_factors(partners, every_pair)
        self.factored, self._scales = self._inner.factored, {}
        for name, divisors in self._divisors.items():
            table = like(divisors, self.prototype).reshape(
                len(divisors) if divisors.ndim else 1, -1
            )
            if name in self.factored:
                squares = like(self._squares[name], table)
                self._scales[name] = _rank_one_roots(table, squares.reshape(table.shape))
            else:
                self._scales[name] = (table.reshape(-1) ** -0.5,)

    def working_bytes(self, k: int) -> int:
        return self._inner.working_bytes(k) + self.kept_bytes(k)

    def fixed_bytes(self) -> int:
        return self._inner.fixed_bytes() + self.parameter_bytes()

    def __call__(self, X: Array, outputs: slice) -> Factors:
        factors = self._inner(X, outputs)
        for name, factor in factors.items():
            if isinstance(factor, Outer):
                factors[name] = factor.scaled(*self._scales[name])
            else:
                factors[name] = Whole(factor.gradients * self._scales[name][0])
        return factors


def _rank_one_roots(divisors: AnyArray, squares: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Return the roots of u and w, where u wᵀ stands for one over the `divisors`.

    Each row and each column keeps its part of the kernel: its sum of `squares` times D.
    """
    unit = divisors.max()
    squares = squares / (squares.max() or 1.0) + 1e-25  # Nothing may sum to zero.
    parts, w = squares * (unit / divisors), namespace(squares).ones_like(squares[0])
    by_row, by_column = parts.sum(1), parts.sum(0)
    for _ in range(_BALANCING_ROUNDS):
        u = by_row / (squares @ w)
        w = by_column / (u @ squares)
    return (u / unit) ** 0.5, w**0.5


class Sketched(Gradients):
    """A count sketch of all the gradients together, in `size` numbers for each row and output.

    The weights are cut into blocks of that size. Each gets random signs and a random rotation, and
    the blocks are added up. So two weights meet with a chance of at most 1 / size.
    """

    def __init__(self, inner: Gradients, size: int) -> None:
        super().__init__(inner.n_outputs, {"": size}, {}, inner.pass_bytes, inner.prototype)
        self._inner, self._size = inner, size
        inner.choose_factors(1)
        rng = np.random.default_rng(0)
        self._signs = like(rng.choice([-1.0, 1.0], _SIGN_PLACES + size), inner.prototype)
        self._draws = {
            name: rng.integers([_SIGN_PLACES, size], size=(-(-count // size), 2)).tolist()
            for name, count in inner.sizes.items()
        }

    def working_bytes(self, k: int) -> int:
        # One parameter's gradients are whole at a time.
        whole = self.prototype.itemsize * k * max(self._inner.sizes.values())
        return self._inner.working_bytes(k) + whole + 4 * self.kept_bytes(k)

    def fixed_bytes(self) -> int:
        return self._inner.fixed_bytes()

    def __call__(self, X: Array, outputs: slice) -> Factors:
        factors, size, model = self._inner(X, outputs), self._size, self.prototype
        shape = len(X), outputs.stop - outputs.start, 2 * size
        sums = namespace(model).zeros(shape, dtype=model.dtype, device=model.device)
        for name, draws in self._draws.items():
            whole = factors.pop(name).whole()
            for index, (place, shift) in enumerate(draws):
                block = whole[..., index * size : (index + 1) * size]
                length = block.shape[-1]
                sums[..., shift : shift + length] += block * self._signs[place : place + length]
        return {"": Whole(sums[..., :size] + sums[..., size:])}


def sketch_error(size: int) -> float:
    """Bound an entry's standard deviation, over the root of its two diagonal entries."""
    return math.sqrt(2 / size)
