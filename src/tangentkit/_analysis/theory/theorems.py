"""What the paper's theorems demand and promise for given data."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from tangentkit._analysis.complexity import measure_complexity
from tangentkit._analysis.dynamics import Dynamics
from tangentkit._analysis.forecast import training_curve
from tangentkit._analysis.problem import Initial, Problem, Start
from tangentkit._analysis.theory.bounds import as_failure_probability, theorem_width
from tangentkit._analysis.theory.hypotheses import parallel_rows
from tangentkit._base.arrays import root_mean_square
from tangentkit._base.errors import InputError, listing, warn_if_unstable
from tangentkit._base.results import Result
from tangentkit._base.validation import as_count, as_positive, as_steps
from tangentkit._models.network import Network
from tangentkit._models.presets import TwoLayer

# Rows that were scaled in float32 still count as being of unit length.
_ROUNDING = 1e-5


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Terms(Result):
    """The right side of one equation. A term that the equation lacks is 0.

    The hidden constants are assumed, so the sum is not a bound.

    Attributes
    ----------
    leading : float
        The forecast √mse in eq. 6 and 10, and the complexity in eq. 7 and 11.
    initial, width, sampling : float
        The allowances for ignoring u(0), for a finite width and for a finite sample.
    """

    leading: float
    initial: float = 0.0
    width: float = 0.0
    sampling: float = 0.0

    @property
    def total(self) -> float:
        """The sum of the terms."""
        return self.leading + self.initial + self.width + self.sampling


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Theory(Result):
    """The theorems' quantities, with each hidden constant set to an assumed value c.

    Attributes
    ----------
    theorem_width, theorem_learning_rate : float
        Theorem 2.1's demands: c · max(n⁶ / (λ₀⁴ κ² δ³), n² log(n / δ) / λ₀²), and c λ₀ / n².
    theorem_steps : float
        The steps that eq. 7 and 11 demand at the learning rate in use, c log(n / δ) / (η λ₀).
    eq6, eq10 : Terms
        The training error, without and with u(0) (Corollary 2.1 and Theorem 2.3).
    eq7, eq11 : Terms
        The test loss, without and with u(0) (Corollary 2.2 and Theorem 2.4).
    kappa_limit_eq6, kappa_limit_eq7 : float
        The κ at which that equation's `initial` term reaches 1: δ / c, and λ₀ δ / (c √n). The
        paper's remarks need κ to be far smaller.
    assumptions : tuple of str
        A sentence for each hidden constant, followed by those of `broken`.
    broken : tuple of str
        A sentence for each hypothesis that the data or the network breaks.
    """

    theorem_width: float
    theorem_learning_rate: float
    theorem_steps: float
    eq6: Terms
    eq7: Terms
    eq10: Terms
    eq11: Terms
    kappa_limit_eq6: float
    kappa_limit_eq7: float
    assumptions: tuple[str, ...] = field(repr=False)
    broken: tuple[str, ...]


def evaluate_theory(
    problem: Problem,
    y: ArrayLike,
    width: int | None,
    delta: float,
    constant: float,
    learning_rate: float | None,
    step: int,
    initial: Initial,
) -> Theory:
    model, m = _two_layer(problem), _width(problem, width, initial)
    delta, c = as_failure_probability(delta), as_positive(constant, "constant")
    step = as_count(step, "step", minimum=0)
    plain, start = problem.start(y, "zero"), problem.start(y, initial)
    if start.n_outputs > 1:
        raise InputError(
            f"The theorems are about one output, but y has {start.n_outputs} columns. Pass one."
        )
    if isinstance(problem.model, Network):  # The theorems use H*, not the network's own kernel.
        problem = Problem(model, problem.X, device=problem.device)
    n, kappa, lambda_min = problem.n, model.init_std, problem.gram.lambda_min
    max_rate, min_width = c * lambda_min / n**2, c * theorem_width(n, lambda_min, kappa, delta)
    rate = max_rate
    if learning_rate is not None:
        rate = as_positive(learning_rate, "learning_rate")
        warn_if_unstable(rate, problem.gram.lambda_max)

    inverse = 1 / lambda_min if lambda_min else math.inf
    finite_width = c * n**3 / math.sqrt(m) * inverse * inverse / delta / delta
    sampling = c * math.sqrt(max(math.log(n * inverse / delta), 0) / n)
    broken = (*_broken_by_data(problem, plain, c), *_broken_by_model(model, m, min_width))
    if rate > max_rate:
        broken += (f"The learning rate {rate:.3g} is above Theorem 2.1's {max_rate:.3g}.",)
    return Theory(
        theorem_width=min_width,
        theorem_learning_rate=max_rate,
        theorem_steps=c * math.log(n / delta) * inverse / rate if rate else math.inf,
        eq6=Terms(
            leading=_training_error(problem, plain, rate, step),
            initial=c * kappa / delta,
            width=finite_width / kappa,
        ),
        eq7=Terms(
            leading=measure_complexity(problem, plain).value,
            initial=c * math.sqrt(n) * kappa * inverse / delta,
            sampling=sampling,
        ),
        eq10=Terms(leading=_training_error(problem, start, rate, step), width=finite_width),
        eq11=Terms(leading=c * measure_complexity(problem, start).value, sampling=sampling),
        kappa_limit_eq6=delta / c,
        kappa_limit_eq7=lambda_min * delta / (c * math.sqrt(n)),
        assumptions=(*_hidden_constants(c, kappa), *broken),
        broken=broken,
    )


def _two_layer(problem: Problem) -> TwoLayer:
    model = problem.model
    architecture = getattr(model, "architecture", model)
    if not isinstance(architecture, TwoLayer):
        raise InputError(
            f"The theorems are about tk.TwoLayer and its networks, but the model is {model!r}. "
            "Analyse tk.TwoLayer(), or use forecast, complexity and regime."
        )
    return architecture


def _width(problem: Problem, width: int | None, initial: Initial) -> int:
    if width is not None:
        return as_count(width, "width")
    for network in (initial, problem.model):
        if isinstance(network, Network):
            return network.width
    raise InputError("width is needed, since there is no network to take it from. Pass width=...")


def _training_error(problem: Problem, start: Start, rate: float, step: int) -> float:
    # With λ₀ = 0 the theorem's rate is 0, and the network stays where it started.
    steps = as_steps([step if rate else 0], "step")
    curve = training_curve(problem, start, Dynamics(rate or 1.0), steps)
    return math.sqrt(curve["mse"][0])


def _hidden_constants(c: float, kappa: float) -> Iterator[str]:
    for place in (
        "Theorem 2.1's width, Ω(max(n⁶ / (λ₀⁴ κ² δ³), n² log(n / δ) / λ₀²))",
        "Theorem 2.1's learning rate, O(λ₀ / n²)",
        "Theorem 2.1's labels, ‖y‖ = O(√n)",
        "the steps for eq. 7 and 11, Ω(log(n / δ) / (η λ₀))",
        "eq. 6's error, O(κ / δ + n³ / (√m λ₀² κ δ²))",
        "eq. 7's initial term, O(√n κ / (λ₀ δ))",
        "eq. 10's error, O(n³ / (√m λ₀² δ²))",
        "eq. 11's leading term, O(complexity)",
        "the sampling term of eq. 7 and 11, O(√(log(n / (λ₀ δ)) / n))",
    ):
        yield f"The constant hidden in {place}, is taken to be {c:g}."
    yield f"Eq. 10 and 11 assume κ = Θ(1), and κ = {kappa:g} is taken to meet that."
    yield (
        "Eq. 7 and 11 also assume independent rows, and a width above a polynomial that the paper "
        "does not give. Neither is checked."
    )


def _broken_by_data(problem: Problem, start: Start, c: float) -> Iterator[str]:
    # This kernel's diagonal is half of the squared lengths.
    lengths = np.sqrt(2 * problem.gram.diagonal)
    if count := np.count_nonzero(np.abs(lengths - 1) > _ROUNDING):
        yield (
            f"{count:,} row(s) are not of unit length: the lengths run from {lengths.min():.6g} "
            f"to {lengths.max():.6g}."
        )
    if problem.gram.lambda_min == 0:
        found = parallel_rows(problem.X)
        pairs = listing(f"({first}, {second})" for first, second in found.pairs)
        parallel = f" The rows {pairs} are parallel." if pairs else ""
        zero = f" Row(s) {listing(found.zero_rows)} are zero." if len(found.zero_rows) else ""
        yield f"λ₀ is 0, where the theorems need it positive.{parallel}{zero}"
    if (size := root_mean_square(start.targets)) > c * (1 + _ROUNDING):
        yield f"‖y‖ / √n is {size:.3g}, above the assumed {c:g}."


def _broken_by_model(model: TwoLayer, width: int, min_width: float) -> Iterator[str]:
    if width < min_width:
        yield f"The width {width:,} is below Theorem 2.1's {min_width:.3g}."
    if model.zero_output:
        yield "zero_output ties two copies together, where the theorems draw every neuron afresh."
