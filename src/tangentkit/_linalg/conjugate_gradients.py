"""Preconditioned conjugate gradients, on many right-hand sides at once.

One product serves every column. The answer is a running blend of the iterates with the least
residual (Zhou and Walker's smoothing), so it never gets worse, even where the matrix is singular
and the iterates themselves run away.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.blas import serial_blas
from tangentkit._base.namespace import AnyArray, namespace, to_numpy
from tangentkit._device.choice import device_of

Map: TypeAlias = Callable[[AnyArray], AnyArray]

# Arrays the size of the right-hand side that a solve holds at once, its temporaries included.
VECTORS = 16
MAX_ITERATIONS = 1000
# A column has stalled if its residual keeps this fraction of its size over this many iterations.
_STALLED_RATIO, _STALLED_ITERATIONS = 0.99, 40
# Rounding parts the running residual from the true one, so aim a little below the tolerance.
_MARGIN = 0.9
# A mix of unit directions with less curvature than this is mostly rounding.
_REPEATED = 1e-10


class Solve:
    """Solves A x = b a product at a time: multiply `request()` by A, and `receive` the result.

    Once `done`, `residual` is the true b − A x. Rows listed in `held_out` are outside the system:
    `precondition` must zero them, and their residual is carried along without being counted.
    If `block`, each column also moves along the others' directions (block conjugate gradients),
    which saves iterations but needs products in float64 and an A that is far from singular.
    Vectors stay on the device of `targets`. Only a few numbers for each column leave it.
    """

    def __init__(
        self,
        targets: AnyArray,
        tol: float,
        precondition: Map | None = None,
        max_iterations: int | None = None,
        held_out: Array | None = None,
        *,
        block: bool = False,
    ) -> None:
        self._block, self._put = block, device_of(targets).put
        self.tol: float | Array = tol
        self._targets, self._precondition = targets, precondition or _copy
        self._max_iterations = MAX_ITERATIONS if max_iterations is None else max_iterations
        self._counted = self._put(np.ones(len(targets)))
        if held_out is not None:
            self._counted[held_out] = 0
        self._sizes = self._norms(targets)
        self.iterations = 0
        self.solution, self.residual = _zeros(targets), _copy(targets)
        self._checked, self._checked_residual = _copy(self.solution), _copy(self.residual)
        self._open = self.relative_residuals > tol
        self._resumed = False
        self._restart()

    @property
    def done(self) -> bool:
        return not self._open.any()

    @property
    def exhausted(self) -> bool:
        return self.iterations >= self._max_iterations

    @property
    def relative_residuals(self) -> Array:
        return self.relative(self._norms(self.residual))

    def relative(self, norms: Array) -> Array:
        """Return one norm for each column, as a fraction of that of its right-hand side."""
        return _ratio(norms, self._sizes)

    def request(self) -> AnyArray:
        if self.exhausted:
            self._running[:] = False
        if self._running.any():
            return self._direction[:, self._running]
        return self.solution[:, self._open]

    def receive(self, product: AnyArray) -> None:
        if self._running.any():
            with serial_blas():  # Its threads would spin on into the next product.
                self._step(product)
        else:
            self._check(product)

    def resume(self, solution: Array, iterations: int) -> None:
        """Start from an earlier solution. Nothing is taken on trust: its residual comes first."""
        self.solution, self.iterations = self._put(solution, copy=True), iterations
        self._running[:] = False
        self._resumed = True

    def _restart(self) -> None:
        self._iterate, self._iterate_residual = _copy(self.solution), _copy(self.residual)
        self._direction = self._precondition(self.residual)
        self._running = self._open.copy()
        self._milestone = np.full(len(self._open), np.inf)

    def _step(self, running_product: AnyArray) -> None:
        product = _zeros(self.residual)
        product[:, self._running] = running_product
        self._running &= _dots(self._direction, product) > 0
        mixing = self._mixing(product)
        lengths = self._mixed(mixing, self._direction.T @ self._iterate_residual)
        self._iterate += self._direction @ lengths
        self._iterate_residual -= product @ lengths
        self._smooth()
        self.iterations += 1

        reached = self.relative_residuals
        self._running &= reached > _MARGIN * self.tol
        if self.iterations % _STALLED_ITERATIONS == 0:
            self._running &= reached < _STALLED_RATIO * self._milestone
            self._milestone = reached
        if self._running.any():
            # Making it conjugate to the last directions outright bears a rounded preconditioner.
            preconditioned = self._precondition(self._iterate_residual)
            overlaps = self._mixed(mixing, product.T @ preconditioned)
            self._direction = preconditioned - self._direction @ overlaps

    def _mixed(self, mixing: Array, overlaps: AnyArray) -> AnyArray:
        """Return how far each running column moves along the directions (rows) that it may."""
        allowed = (np.eye(len(self._open), dtype=bool) | self._block) & self._running
        return self._put(mixing @ to_numpy(overlaps) * allowed)

    def _mixing(self, product: AnyArray) -> Array:
        """Return the inverse of A between the running directions, bar those that repeat others."""
        scales = np.sqrt(_ratio(1.0 * self._running, _dots(self._direction, product)))
        if not self._block:
            return np.diag(scales**2)
        between = scales[:, None] * to_numpy(self._direction.T @ product) * scales
        values, vectors = np.linalg.eigh(between)
        vectors = scales[:, None] * vectors
        return np.asarray(vectors * _ratio(1.0 * (values > _REPEATED), values) @ vectors.T)

    def _smooth(self) -> None:
        change = self._iterate_residual - self.residual
        counted = self._counted[:, None] * change
        step = np.clip(_ratio(-_dots(self.residual, counted), _dots(change, counted)), 0, 1)
        step = self._put(step * self._running)
        self.residual += step * change
        self.solution += step * (self._iterate - self.solution)

    def _check(self, product: AnyArray) -> None:
        """Take the true residual, and go on from it for as long as that pays."""
        running = _copy(self.residual)
        self.residual[:, self._open] = self._targets[:, self._open] - product
        before, now = self._norms(self._checked_residual), self._norms(self.residual)
        # Far along a null space the product is mostly rounding, and may beat x = 0 by luck.
        # Rounding counts twice: in this product, and again in the predictions.
        rounding = 0 if self._resumed else self._norms(self.residual - running)
        better = (now < before) & (now + 2 * rounding < self._sizes)
        self._checked[:, better] = self.solution[:, better]
        self._checked_residual[:, better] = self.residual[:, better]
        self.solution, self.residual = _copy(self._checked), _copy(self._checked_residual)
        self._open &= (self.relative_residuals > self.tol) & ((now < before / 2) | self._resumed)
        self._open &= not self.exhausted
        self._resumed = False
        if not self.done:
            self._restart()

    def _norms(self, vectors: AnyArray) -> Array:
        squares = namespace(vectors).einsum("i,ij,ij->j", self._counted, vectors, vectors)
        return np.sqrt(to_numpy(squares))


def conjugate_gradients(
    multiply: Map,
    targets: AnyArray,
    tol: float,
    precondition: Map | None = None,
    max_iterations: int | None = None,
) -> Solve:
    """Solve for (n, k) `targets`. See the result's `solution` and `relative_residuals`."""
    solve = Solve(targets, tol, precondition, max_iterations)
    while not solve.done:
        solve.receive(multiply(solve.request()))
    return solve


def _copy(vectors: AnyArray) -> AnyArray:
    return device_of(vectors).put(vectors, np.float64, copy=True)


def _zeros(vectors: AnyArray) -> AnyArray:
    return device_of(vectors).zeros(vectors.shape)


def _dots(left: AnyArray, right: AnyArray) -> Array:
    return to_numpy(namespace(left).einsum("ij,ij->j", left, right))


def _ratio(top: Array, bottom: Array) -> Array:
    return np.asarray(np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0))
