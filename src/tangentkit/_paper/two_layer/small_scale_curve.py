"""Corollary 2.1: the training curve without u(0), as κ falls."""

import pandas as pd
from matplotlib.axes import Axes

from tangentkit._paper import rules
from tangentkit._paper.experiment import Claim, Experiment, Trials
from tangentkit._paper.images import Images
from tangentkit._paper.plots import band
from tangentkit._paper.run_config import Row, RunConfig
from tangentkit._paper.two_layer.curve import gaps
from tangentkit._paper.two_layer.runs import SEEDS, draw_sample, train, widths
from tangentkit._report.drawing import INK

_WIDTH_AT_ONE = 256


def small_curve_trial(images: Images, width: int, seed: int) -> Row:
    sample, kappa = draw_sample(images), (_WIDTH_AT_ONE / width) ** 0.25
    return {
        "kappa": kappa,
        "n": len(sample.X),
        "lambda_min": sample.analysis.lambda_min,
        "learning_rate": sample.learning_rate,
        **gaps(train(sample, width, seed, kappa)),
    }


def measure(config: RunConfig) -> Trials:
    images = config.images[0]
    sample = draw_sample(images)
    return Trials(
        f"The network of eq. 3 trains on {sample.description}, for {sample.steps:,} steps at η = "
        f"1/λ_max. As κ falls from 1, the width grows as {_WIDTH_AT_ONE}/κ⁴. Both of eq. 6's "
        "error terms are then proportional to κ, so the gap must fall with κ whatever their "
        "constants are. The bound is taken as κ/δ.",
        config.sweep(small_curve_trial, images=[images], width=widths(config), seed=range(SEEDS)),
    )


def judge(table: pd.DataFrame) -> dict[str, rules.Ruling]:
    gap, kappa = table["original_gap"], table["kappa"]
    ruling = rules.order_bound(
        "the largest gap to eq. 6", gap, kappa / rules.DELTA, "1/κ", 1 / kappa
    )
    trend = rules.vanishes("the gap itself", gap, "1/κ", 1 / kappa)
    return {"corollary-2.1": ruling.noting(trend.found)}


def draw(table: pd.DataFrame, ax: Axes) -> None:
    table = table.assign(bound=table["kappa"] / rules.DELTA)
    band(ax, table, "kappa", "bound", "κ/δ", color=INK, linestyle="--", marker="")
    band(ax, table, "kappa", "original_gap", "gap to eq. 6")
    ax.set(xscale="log", yscale="log", ylabel="largest gap over the steps")
    ax.set(xlabel=f"initial scale κ, with width {_WIDTH_AT_ONE}/κ⁴")
    ax.set_xticks(table["kappa"].unique().round(2))
    ax.set_title("Forecast without u(0) against real training error")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))


EXPERIMENT = Experiment(
    name="small-scale-curve",
    title="Does a small κ make up for leaving out u(0)?",
    claims=(
        Claim(
            id="corollary-2.1",
            says="Under Theorem 2.1's conditions, the training error at step k is "
            "‖(I − ηH*)ᵏy‖/√n, up to a term of order κ/δ and one that vanishes as 1/(κ√m) (eq. 6).",
            use='Theorem 2.3, whose error vanishes at κ = 1. forecast(…, initial="zero") gives '
            "eq. 6, which suits a network built with zero_output=True.",
        ),
    ),
    measure=measure,
    judge=judge,
    draw=draw,
    varied={"kappa": "κ", "width": "width"},
    shown={"original_gap": "gap to eq. 6", "revised_gap": "gap to eq. 10"},
)
