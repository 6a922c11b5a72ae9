"""The kinds of rule that turn measurements into a verdict.

Each takes one value for each trial. The thresholds are the same for every claim.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from tangentkit._base.arrays import Array
from tangentkit._report.wording import about

HOLDS, LOOSE, FAILS, UNTESTABLE = "holds", "loose", "fails", "untestable"

# The failure probability that the claims are allowed.
DELTA = 0.1
_LOOSE_FACTOR = 2.0
# Slopes on log-log axes: one that vanishes is steeper than half of the usual 1/√width.
_VANISHING_SLOPE = -0.2
_GROWING_SLOPE = 0.25
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Ruling:
    """A verdict, the rule that gave it, what was found, and the figures behind that."""

    verdict: str
    rule: str
    found: str
    figures: dict[str, float] = field(default_factory=dict)

    def noting(self, sentence: str, **figures: float) -> "Ruling":
        """Add to what was found, leaving the verdict alone."""
        return replace(self, found=f"{self.found} {sentence}", figures=self.figures | figures)


def upper_bound(what: str, measured: ArrayLike, bound: ArrayLike) -> Ruling:
    """Judge an inequality whose constants are all given."""
    ratios = _numbers(measured) / _numbers(bound)
    broken, largest = float(np.mean(ratios > 1 + _ROUNDING)), float(ratios.max())
    typical = float(np.median(ratios))
    verdict = FAILS if broken > DELTA else LOOSE if typical <= 1 / _LOOSE_FACTOR else HOLDS
    return Ruling(
        verdict,
        f"It fails if {what} passes the bound in more than {DELTA:.0%} of the trials, and is loose "
        "if the median is at most half of the bound.",
        f"The bound is broken in {broken:.0%} of {ratios.size} trials. As a multiple of it, {what} "
        f"has a median of {about(typical)} and reaches {about(largest)}.",
        {"share_broken": broken, "median_ratio": typical, "largest_ratio": largest},
    )


def order_bound(
    what: str, measured: ArrayLike, bound: ArrayLike, along: str, sweep: ArrayLike
) -> Ruling:
    """Judge a bound with a hidden constant, in the limit where `sweep` grows.

    No single trial can break it. It is broken when the constant that it needs keeps growing,
    however small that starts: a generous factor such as 1/δ must not put failure out of reach.
    """
    points, ratios = _medians(sweep, _numbers(measured) / _numbers(bound))
    slope, last = _slope(points[-3:], ratios[-3:]), float(ratios[-1])
    if slope > _GROWING_SLOPE and last > _LOOSE_FACTOR * min(ratios[0], 1):
        verdict = FAILS
    else:
        verdict = LOOSE if ratios.max() <= 1 / _LOOSE_FACTOR else HOLDS
    return Ruling(
        verdict,
        f"With the hidden constant set to 1, divide {what} by the bound. It fails if the median "
        f"ends above 2 or above twice its first value, and is still growing with {along} (a "
        f"log-log slope above {_GROWING_SLOPE} over the last three points). Otherwise it is loose "
        "if the median never passes a half.",
        f"As {along} goes from {points[0]:.6g} to {points[-1]:.6g}, {what} goes from "
        f"{about(ratios[0])} to {about(last)} times the claimed bound (with its constant set to "
        f"1), at a final slope of {slope:.2f}.",
        {"first_ratio": float(ratios[0]), "last_ratio": last, "slope": slope},
    )


def vanishes(what: str, measured: ArrayLike, along: str, sweep: ArrayLike) -> Ruling:
    """Judge a claim that an error tends to zero as `sweep` grows."""
    points, errors = _medians(sweep, measured)
    slope = _slope(points, errors)
    return Ruling(
        HOLDS if slope <= _VANISHING_SLOPE else FAILS,
        f"It holds if the median of {what} falls with {along}, at a log-log slope of "
        f"{_VANISHING_SLOPE} or steeper. Otherwise it fails.",
        f"As {along} goes from {points[0]:.6g} to {points[-1]:.6g}, {what} goes from "
        f"{about(errors[0])} to {about(errors[-1])}, a slope of {slope:.2f}.",
        {"first": float(errors[0]), "last": float(errors[-1]), "slope": slope},
    )


def persists(what: str, measured: ArrayLike, along: str, sweep: ArrayLike) -> Ruling:
    """Judge a claim that an error does not tend to zero as `sweep` grows."""
    denied = vanishes(what, measured, along, sweep)
    return Ruling(
        FAILS if denied.verdict == HOLDS else HOLDS,
        f"It gets the opposite verdict to the claim that it denies, whose rule is: {denied.rule}",
        denied.found,
        denied.figures,
    )


def equals(
    what: str,
    measured: ArrayLike,
    predicted: ArrayLike,
    tolerance: float = 0.1,
    *,
    formula: str = "the formula",
) -> Ruling:
    """Judge a formula for a quantity, or for its expectation."""
    ratio = float(np.mean(_numbers(measured) / _numbers(predicted)))
    return Ruling(
        HOLDS if abs(ratio - 1) <= tolerance else FAILS,
        f"It holds if {what} is on average within {tolerance:.0%} of {formula}. Otherwise it "
        "fails.",
        f"On average, {what} is {ratio:.3g} times {formula}.",
        {"mean_ratio": ratio},
    )


def happens(what: str, happened: ArrayLike, cases: str = "trials") -> Ruling:
    """Judge a claim that an event has a probability of at least 1 − δ."""
    events = _numbers(happened) > 0
    share = float(events.mean())
    return Ruling(
        HOLDS if share >= 1 - DELTA - _ROUNDING else FAILS,
        f"It holds if {what} in at least {1 - DELTA:.0%} of the {cases}. Otherwise it fails.",
        f"In {events.sum()} of {events.size} {cases}, {what}.",
        {"share": share},
    )


def both(first: Ruling, second: Ruling) -> Ruling:
    """Judge a claim of two bounds by the one that comes nearer to failing."""
    decisive = max(first, second, key=lambda ruling: (LOOSE, HOLDS, FAILS).index(ruling.verdict))
    rule = f"It fails if either bound does, and is loose if both are. {first.rule} {second.rule}"
    return replace(decisive, rule=rule, found=f"{first.found} {second.found}")


def within_reach(what: str, needed: float, reached: float, otherwise: Ruling) -> Ruling:
    """Withhold a ruling whose trials fall short of what the claim assumes."""
    if needed <= reached:
        return otherwise
    return Ruling(
        UNTESTABLE,
        f"It is untestable if the trials cannot reach the {what} that it assumes.",
        f"With every hidden constant set to 1, it assumes a {what} of {needed:.1e}, and the trials "
        f"reach {reached:,.0f}. Within that reach: {otherwise.found}",
        otherwise.figures | {"needed": needed, "reached": reached},
    )


def _numbers(values: ArrayLike) -> Array:
    array = np.atleast_1d(np.asarray(values, dtype=np.float64))
    if array.size == 0 or np.isnan(array).any():
        raise ValueError("A rule needs a number from every trial.")
    return array


def _medians(sweep: ArrayLike, values: ArrayLike) -> tuple[Array, Array]:
    places, numbers = _numbers(sweep), _numbers(values)
    points = np.unique(places)
    if len(points) < 3:
        raise ValueError("A trend needs at least three points.")
    return points, np.array([np.median(numbers[places == point]) for point in points])


def _slope(points: Array, values: Array) -> float:
    logs = np.log(np.clip(values, 1e-300, 1e300))
    return float(np.polyfit(np.log(points), logs, 1)[0])
