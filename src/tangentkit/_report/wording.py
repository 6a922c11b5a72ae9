"""Numbers and phrases that several pages share."""

import math
from decimal import ROUND_DOWN, Context
from typing import TypeAlias

# A short answer, then the figures behind it.
Finding: TypeAlias = tuple[str, str]


def about(number: float) -> str:
    """Round to two digits."""
    return f"{float(f'{number:.2g}'):,.0f}" if 10 <= number < 1e12 else f"{number:.2g}"


def safe_limit(limit: float) -> str:
    """Round 2/λ_max down, so that every rate below the printed one is stable."""
    return f"{float(Context(prec=3, rounding=ROUND_DOWN).create_decimal(limit)):.3g}"


def score_text(metric: str, score: float) -> str:
    if math.isnan(score):
        return "undefined"
    style = ".1%" if metric == "accuracy" else "z.3f" if score > -10 else ".3g"
    return f"{score:{style}}".replace("-", "−")


def cause_text(sampling: float, movement: float) -> str:
    """Name the larger part of a real run's gap from the infinite kernel's forecast.

    `sampling` is from that forecast to the one by the network's own kernel, and `movement` is from
    there to the run.
    """
    if not math.isfinite(sampling + movement):
        return ""
    if sampling > movement:
        return " So the gap is mostly that of a rough sample, and not of a moving kernel."
    return " So the gap is mostly that of a moving kernel, and not of a rough sample."


def guess_text(metric: str, baseline: float) -> str:
    guess = "the commonest class" if metric == "accuracy" else "the mean"
    return f"Always guessing {guess} scores {score_text(metric, baseline)}."
