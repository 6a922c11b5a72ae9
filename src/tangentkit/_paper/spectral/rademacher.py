"""Rademacher complexity: what it bounds (Theorem A.4), and what bounds it (Lemma A.13)."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tangentkit._analysis.theory.bounds import rademacher_bound
from tangentkit._base.arrays import Array
from tangentkit._models.presets import TwoLayer
from tangentkit._paper import rules
from tangentkit._paper.experiment import Claim, Experiment, Trials
from tangentkit._paper.images import Images, on_sphere
from tangentkit._paper.plots import band
from tangentkit._paper.run_config import Row, RunConfig
from tangentkit._report.drawing import GREY

_NETWORKS, _NETWORK_WIDTH, _POPULATION, _SIGN_DRAWS = 100, 16, 1000, 200
_SAMPLE_SIZES = 30, 100, 300, 1000
_ROWS, _DIMENSION, _MOVEMENT, _ASCENT_STEPS = 20, 10, 1.0, 2


def gap_trial(images: Images, seed: int) -> list[Row]:
    """A finite class and a finite population make the supremum and the true loss exact."""
    rng = np.random.default_rng(seed)
    X, y = images.two_classes(min(_POPULATION, images.max_rows), rng)
    networks = (
        TwoLayer().build(X.shape[1:], _NETWORK_WIDTH, random_state=rng) for _ in range(_NETWORKS)
    )
    outputs = np.array([network.predict(X) for network in networks])
    losses = np.minimum(np.abs(outputs - y), 1)
    rows: list[Row] = []
    for n in _SAMPLE_SIZES:
        sample = rng.integers(len(X), size=n)
        signs = rng.choice([-1.0, 1.0], (n, _SIGN_DRAWS))
        complexity = (outputs[:, sample] @ signs).max(axis=0).mean() / n
        rows.append(
            {
                "n": n,
                "gap": (losses.mean(axis=1) - losses[:, sample].mean(axis=1)).max(),
                "complexity": complexity,
                "bound": 2 * complexity + 3 * math.sqrt(math.log(2 / rules.DELTA) / (2 * n)),
            }
        )
    return rows


def _measure_gap(config: RunConfig) -> Trials:
    images = config.images[0]
    return Trials(
        f"The class is {_NETWORKS} random two-layer networks of width {_NETWORK_WIDTH}, and the "
        f"loss is min(|f − y|, 1). Samples are drawn with replacement from up to {_POPULATION:,} "
        f"rows of two classes of {images.name}, so the true loss and the supremum are exact.",
        config.sweep(gap_trial, images=[images], seed=range(config.pick(5, 10))),
    )


def judge_gap(table: pd.DataFrame) -> dict[str, rules.Ruling]:
    return {"theorem-a.4": rules.upper_bound("the largest gap", table["gap"], table["bound"])}


def _draw_gap(table: pd.DataFrame, ax: Axes) -> None:
    band(ax, table, "n", "bound", "bound", color=GREY, linestyle="--")
    band(ax, table, "n", "gap", "largest gap in the class")
    ax.set(xscale="log", yscale="log", xlabel="sample size, n", ylabel="true loss − sample loss")
    ax.legend()


def largest_gain(X: Array, weights: Array, outer: Array, signs: Array, radius: float) -> float:
    """Search the lemma's class for the most that Σ εᵢ f(xᵢ) can rise. It may fall short."""
    start = weights @ X.T
    signals, totals = start, [outer @ np.maximum(start, 0) @ signs]
    for _ in range(_ASCENT_STEPS):
        move = outer[:, None] * ((signals >= 0) @ (signs[:, None] * X))
        move *= _MOVEMENT / np.linalg.norm(move)
        move /= np.maximum(np.linalg.norm(move, axis=1, keepdims=True) / radius, 1)
        signals = start + move @ X.T
        totals.append(outer @ np.maximum(signals, 0) @ signs)
    return float(max(totals) - totals[0])


def class_trial(width: int, draws: int, seed: int) -> Row:
    rng = np.random.default_rng(seed)
    X, patterns = on_sphere(_ROWS, _DIMENSION, rng), rng.choice([-1.0, 1.0], (draws, _ROWS))
    weights = rng.standard_normal((width, _DIMENSION))
    outer = rng.choice([-1.0, 1.0], width) / math.sqrt(width)
    radius = 2 * _MOVEMENT / math.sqrt(width)
    # Σ εᵢ f(xᵢ) has a mean of zero at the start, so leaving it out removes only noise.
    gains = [largest_gain(X, weights, outer, signs, radius) for signs in patterns]
    return {
        "complexity": np.mean(gains) / _ROWS,
        "leading": _MOVEMENT / math.sqrt(2 * _ROWS),
        "bound": rademacher_bound(
            _ROWS, width=width, weight_movement=_MOVEMENT, neuron_movement=radius, delta=rules.DELTA
        ),
    }


def _measure_class(config: RunConfig) -> Trials:
    draws, seeds = config.pick((12, 3), (30, 5))
    return Trials(
        f"Real two-layer networks with κ = 1, B = {_MOVEMENT:g} and R = 2B/√width, on {_ROWS} "
        f"points of the sphere in {_DIMENSION} dimensions. For each of {draws} sign patterns, "
        "gradient ascent searches the class. It may miss the supremum, so the estimate errs low.",
        config.sweep(
            class_trial, width=[4**k for k in range(4, 9)], draws=[draws], seed=range(seeds)
        ),
    )


def judge_class(table: pd.DataFrame) -> dict[str, rules.Ruling]:
    what = "the Rademacher complexity"
    ruling = everywhere = rules.upper_bound(what, table["complexity"], table["bound"])
    if everywhere.verdict != rules.FAILS:
        # Any width can break the bound, but the paper needs it to be sharp only for wide networks.
        widest = table[table["width"] == table["width"].max()]
        share = float((widest["complexity"] / widest["leading"]).mean())
        ruling = rules.upper_bound(
            f"{what} at the largest width", widest["complexity"], widest["bound"]
        ).noting(
            f"There it is {share:.2f} times the leading term, B/√(2n). Over all the widths: "
            f"{everywhere.found}",
            share_of_leading_term=share,
        )
        also = "It also fails if that share of the trials at all the widths pass the bound."
        ruling = replace(ruling, rule=f"{ruling.rule} {also}")
    return {"lemma-a.13": ruling}


def _draw_class(table: pd.DataFrame, ax: Axes) -> None:
    band(ax, table, "width", "bound", "bound", color=GREY, linestyle="--")
    band(ax, table, "width", "complexity", "found by search")
    band(ax, table, "width", "leading", "leading term, B/√(2n)", linestyle=":", marker="")
    ax.set(xscale="log", xlabel="width", ylabel="Rademacher complexity", ylim=(0, None))
    ax.legend()


GAP = Experiment(
    name="generalisation-gap",
    title="The generalisation gap of a class of networks",
    claims=(
        Claim(
            id="theorem-a.4",
            says="For an α-Lipschitz loss between 0 and β, no function in a class has a true loss "
            "more than 2α·Rad + 3β √(log(2/δ) / 2n) above its sample loss, where Rad is the "
            "class's Rademacher complexity.",
            use="The bound as it stands, with the sample loss as a mean: eq. 105 lacks its 1/n.",
        ),
    ),
    measure=_measure_gap,
    judge=judge_gap,
    draw=_draw_gap,
    varied={"n": "n"},
    shown={"gap": "largest gap", "complexity": "Rademacher complexity", "bound": "bound"},
)

NEARBY_NETWORKS = Experiment(
    name="nearby-networks",
    title="The Rademacher complexity of networks near their start",
    claims=(
        Claim(
            id="lemma-a.13",
            says="Networks whose weights move at most B in all, and R for each neuron, have a "
            "Rademacher complexity of at most B/√(2n) · (1 + ∜(2 log(2/δ) / m)) + 2R²√m/κ + "
            "R √(2 log(2/δ)).",
            use="tk.rademacher_bound.",
        ),
    ),
    measure=_measure_class,
    judge=judge_class,
    draw=_draw_class,
    varied={"width": "width"},
    shown={"complexity": "Rademacher complexity", "leading": "leading term", "bound": "bound"},
)
