"""Whether a network of a given width stays close to its kernel."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import astuple, dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from tangentkit._analysis.laziness.result import Laziness
from tangentkit._analysis.problem import Problem
from tangentkit._analysis.regime.probes import Facts, Reading, Schedule, facts_of, read_probes
from tangentkit._analysis.regime.rule import (
    Drivers,
    Numbers,
    Rule,
    cautious_gap,
    expected_drift,
    expected_gap,
    moving_margin,
)
from tangentkit._analysis.theory.bounds import theorem_width
from tangentkit._base.arrays import Array, root_mean_square
from tangentkit._base.errors import InputError
from tangentkit._base.pickling import State
from tangentkit._base.progress import task
from tangentkit._base.results import Result, axes_or_new
from tangentkit._base.samples import arrays_of
from tangentkit._base.validation import as_count, as_steps
from tangentkit._kernels.kernel import Kernel
from tangentkit._layers.dense import affine_layers, own_widths
from tangentkit._models.architecture import Architecture
from tangentkit._models.network import Network

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A network is borderline up to this expected gap, in tolerances.
BORDERLINE = 2.0
# A network with fewer neurons than this for each hidden layer is nothing like its limit.
MIN_NEURONS = 16
MAX_WIDTH = 1e100
_COLOURS = {"rough sample": "#e3dcef", "borderline": "#fbf1c7", "kernel": "#c9e3f2"}
_MOVING_COLOUR = "#f6d5bd"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Regime(Result):
    """Whether to believe the kernel at a given width. These are calibrated estimates, not bounds.

    Attributes
    ----------
    verdict : str
        "kernel" from `recommended_width` up. Below it, "borderline" while `prediction_gap` is at
        most twice the tolerance, and then "feature-learning".
    recommended_width : int
        A width that keeps within the tolerance in at least nine problems in ten.
    theorem_width : float
        What Theorem 2.1 demands, with δ = 0.1 and its hidden constant set to 1. It is infinite if
        the kernel is singular. The theorem is for `TwoLayer`; for other networks this is its
        formula with their own λ_min at κ = 1, for comparison only.
    prediction_gap : float
        The typical root-mean-square gap between real and forecast predictions on unseen rows at
        `width`, over the root mean square of y.
    kernel_drift : float
        The typical ‖H − H(0)‖ / ‖H(0)‖ after training at `width`.
    width : int
    kappa, tolerance : float
    steps : int or None
        None stands for training to the end.
    laziness : Laziness or None
        For a wrapped module, the training run on which it was judged. Its gap and drift are then
        measured, and the three widths and `kappa` are None.
    """

    verdict: str
    recommended_width: int | None
    theorem_width: float | None
    prediction_gap: float
    kernel_drift: float
    width: int | None
    kappa: float | None
    tolerance: float
    steps: int | None
    laziness: Laziness | None = field(default=None, repr=False)
    _rule: Rule | None = field(repr=False)

    def _pack(self, attributes: State) -> State:
        if (rule := attributes["_rule"]) is not None:
            parts = {name: vars(getattr(rule, name)) for name in ("facts", "labels", "initial")}
            rule = vars(rule) | parts
        return attributes | {"_rule": rule}

    def _unpack(self, state: State) -> None:
        if (rule := state["_rule"]) is not None:
            labels, initial = Reading(**rule["labels"]), Reading(**rule["initial"])
            rule = Rule(Facts(**rule["facts"]), labels, initial, rule["label_size"])
        super()._unpack(state | {"_rule": rule})

    @property
    def cause(self) -> str | None:
        """Why the verdict is not "kernel": "rough-sample", "moving-kernel", or else None.

        A rough sample is a kernel that moves little, but was drawn far from the infinite one.
        """
        if self.verdict == "kernel":
            return None
        if self._rule is None or self.width is None:  # A module is judged by its own kernel.
            return "moving-kernel"
        with np.errstate(all="ignore"):
            margin = moving_margin(self._rule.drivers(), float(min(self.width, MAX_WIDTH)))
        return "moving-kernel" if margin > 0 else "rough-sample"

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the verdict against κ and the width, and mark this network, or else `laziness`.

        Where it is "feature-learning", the map names the `cause` instead.
        """
        if self.laziness is not None:
            return self.laziness.plot(ax)
        assert self._rule is not None
        assert self.kappa is not None
        assert self.width is not None
        assert self.recommended_width is not None
        ax = axes_or_new(ax)
        kappas = np.geomspace(min(self.kappa, 1) / 30, max(self.kappa, 1) * 10, 200)
        nearly, enough = _boundaries(self._rule, self.tolerance, kappas / self.kappa)
        low = max(min(self.width, nearly.min()) / 10, 0.5)
        high = max(self.width * 10.0, self.recommended_width * 100.0)  # An int can pass 64 bits.
        edges = np.clip(
            [np.zeros_like(kappas), nearly, enough, np.full_like(kappas, high)], low, high
        )
        for index, (verdict, colour) in reversed(list(enumerate(_COLOURS.items()))):
            band = edges[index : index + 2]
            ax.fill_between(kappas, *band, color=colour, lw=0, label=verdict, zorder=index / 5)
        widths = np.geomspace(low, high, 200)
        with np.errstate(all="ignore"):
            margin = moving_margin(self._rule.drivers(kappas / self.kappa), widths[:, None])
        # Over the rough samples, and under the other two bands. A contour has no legend entry.
        ax.contourf(kappas, widths, margin, [0, MAX_WIDTH], colors=_MOVING_COLOUR, zorder=0.1)
        ax.fill_between([], [], color=_MOVING_COLOUR, lw=0, label="moving kernel")
        ax.plot(kappas, enough, color="#0072b2", label="recommended width")
        ax.plot(self.kappa, self.width, "o", color="#1f2933", label="this network")
        ax.set(xscale="log", yscale="log", xlim=kappas[[0, -1]], ylim=(low, high))
        ax.set(xlabel="κ", ylabel="width")
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
        return ax


def judge_regime(
    problem: Problem,
    y: ArrayLike,
    width: int | None,
    tolerance: float,
    steps: int | None,
    learning_rate: float | None,
) -> Regime:
    problem, width = _at_infinite_width(problem, y, width)
    rule = _measure_rule(problem, y, _schedule(problem, steps, learning_rate))
    nearly, needed = map(float, _boundaries(rule, tolerance, 1.0))
    if needed >= MAX_WIDTH:
        raise InputError(
            f"The width needed for tolerance={tolerance:g} overflows with {problem.model!r}. Raise "
            "the tolerance, or bring the network's scale closer to that of y."
        )
    verdict = "kernel" if width >= needed else "borderline"
    if width < nearly:
        verdict = "feature-learning"
    facts, drivers, neurons = rule.facts, rule.drivers(), float(min(width, MAX_WIDTH))
    lambda_min = problem.gram.lambda_min / facts.output_scale / facts.output_scale
    return Regime(
        verdict=verdict,
        recommended_width=math.ceil(needed),
        theorem_width=theorem_width(problem.n, lambda_min, facts.kappa),
        prediction_gap=float(expected_gap(drivers, neurons)),
        kernel_drift=float(expected_drift(drivers, neurons)),
        width=width,
        kappa=facts.kappa,
        tolerance=tolerance,
        steps=None if steps is None else int(steps),
        _rule=rule,
    )


def _measure_rule(problem: Problem, y: ArrayLike, schedule: Schedule | None) -> Rule:
    assert isinstance(problem.model, Architecture)
    start, facts = problem.start(y, "zero"), facts_of(problem.model)
    if schedule is None:
        rows, floor, _ = problem.gram.conflicts(start.residual)
        problem.warn_of_conflicts(rows, floor, "they are averaged")
    with task("Judging the width"), np.errstate(all="ignore"):
        labels, initial = read_probes(problem.gram, facts, start.targets, schedule)
        rule = Rule(facts, labels, initial, np.float64(root_mean_square(start.targets) or 1.0))
        underflowed = problem.gram.lambda_max == 0 and arrays_of(problem.X)["X"].any()
        if np.isfinite(astuple(rule.drivers())).all() and not underflowed:
            return rule
    raise InputError(
        f"The width needed overflows with {problem.model!r}. Bring the scales of the network, X "
        "and y closer to 1."
    )


def _at_infinite_width(problem: Problem, y: ArrayLike, width: int | None) -> tuple[Problem, int]:
    """A network is judged as one draw of its architecture, since a wider one is another draw."""
    model = problem.model
    if isinstance(model, Kernel):
        raise InputError("A bare Kernel has no width. Analyse the architecture instead.")
    if isinstance(model, Network):
        model._require_outputs(problem.start(y, "zero").n_outputs)
        problem = Problem(model.architecture, problem.X, device=problem.device)
        width = model.width if width is None else width
    if width is None:
        raise TypeError("An architecture has no width of its own. Give one, as in width=4096.")
    assert isinstance(problem.model, Architecture)
    # The narrowest layer stands for the network, and a wider one has all of them in proportion.
    layers, width = problem.model._layers(), as_count(width, "width")
    own = own_widths(layers)
    return problem, min(own if 0 < len(own) == len(affine_layers(layers)) - 1 else [*own, width])


def _schedule(problem: Problem, steps: int | None, learning_rate: float | None) -> Schedule | None:
    lambda_max = problem.gram.lambda_max
    relative_rate = 1.0 if learning_rate is None else learning_rate * lambda_max
    if relative_rate >= 2:
        raise InputError(
            f"learning_rate={learning_rate:g} is past the limit 2/λ_max = {2 / lambda_max:.6g}, so "
            "no width follows the forecast. Lower it, or leave it out for 1/λ_max."
        )
    if steps is None:
        return None
    return Schedule(int(as_steps([as_count(steps, "steps", minimum=0)])[0]), relative_rate)


def _boundaries(rule: Rule, tolerance: float, factor: Numbers) -> tuple[Array, Array]:
    """Return the least widths that are "borderline" and "kernel", with κ times `factor`."""
    with np.errstate(all="ignore"):
        drivers = rule.drivers(factor)
        nearly = _min_width(expected_gap, drivers, tolerance * BORDERLINE)
        enough = _min_width(cautious_gap, drivers, tolerance)
    min_width = np.where(drivers.movement > 0, MIN_NEURONS * rule.facts.hidden_layers, 0)
    return nearly, np.maximum(enough, min_width)


def _min_width(gap: Callable[[Drivers, Array], Array], drivers: Drivers, max_gap: float) -> Array:
    """Bisect on the logarithm of the width."""
    low = np.zeros(np.shape(drivers.noise))
    high = low + math.log(2 * MAX_WIDTH)
    for _ in range(60):
        middle = (low + high) / 2
        enough = gap(drivers, np.exp(middle)) <= max_gap
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return np.asarray(np.exp(low))
