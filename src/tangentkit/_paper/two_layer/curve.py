"""How the loss falls. Theorems 2.1 and A.2: the loss falls geometrically.

Theorem 2.3 and Corollary 2.1 give the whole curve: with u(0) at κ = 1, and without it as κ falls.
"""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tangentkit._base.arrays import Array
from tangentkit._models.presets import TwoLayer
from tangentkit._paper import rules
from tangentkit._paper.experiment import Claim, Experiment, Trials, band, borrowed_from
from tangentkit._paper.images import Images
from tangentkit._paper.run_config import Row, RunConfig
from tangentkit._paper.two_layer.runs import (
    SEEDS,
    Run,
    Sample,
    assumed_width,
    draw_sample,
    slowest_overall_rate,
    slowest_step_rate,
    sweep_widths,
    train,
    widths,
)
from tangentkit._report.drawing import INK

_WIDTH_AT_ONE = 256


def contraction_trial(images: Images, width: int, seed: int) -> Row:
    run = train(draw_sample(images), width, seed)
    return {
        "step_speed": slowest_step_rate(run.losses) / run.sample.promised_rate,
        "overall_speed": slowest_overall_rate(run.losses) / run.sample.promised_rate,
    }


def judge_contraction(table: pd.DataFrame) -> dict[str, rules.Ruling]:
    return {
        "theorem-2.1": _keeps_pace(table, "step_speed", "at the pace of the slowest step"),
        "theorem-a.2": _keeps_pace(table, "overall_speed", "at the slowest mean pace from step 0"),
    }


def _keeps_pace(table: pd.DataFrame, column: str, pace: str) -> rules.Ruling:
    # A loss that stalls or rises never halves.
    time = 1 / np.maximum(table[column], np.finfo(float).eps)
    needed, first = assumed_width(table), table.iloc[0]
    return rules.upper_bound(f"the time to halve the loss {pace}", time, 1.0).noting(
        f"These trials ask more than the theorem does: with its hidden constants set to 1 it "
        f"assumes a width of {needed:.1e} and η = {first['lambda_min'] / first['n'] ** 2:.1e}, and "
        f"they use widths from {table['width'].min():,} and η = {first['learning_rate']:.2g}.",
        assumed_width=needed,
    )


def _draw_contraction(table: pd.DataFrame, ax: Axes) -> None:
    band(ax, table, "width", "overall_speed", "slowest mean from step 0 (Theorem A.2)")
    band(ax, table, "width", "step_speed", "slowest single step (Theorem 2.1)")
    ax.axhline(1, color=INK, linestyle="--", label="promised")
    ax.set(xscale="log", xlabel="width m", ylabel="speed, as a multiple of the promise")
    ax.set_ylim(min(0, table["step_speed"].min()), 1.4 * table["overall_speed"].max())
    ax.set_title("How fast the loss falls")
    ax.legend(loc="upper left")


CONTRACTION = Experiment(
    name="contraction",
    title="Does the loss fall at every step?",
    claims=(
        Claim(
            id="theorem-2.1",
            says="For any κ, at a width of order n⁶/(λ₀⁴κ²δ³) and with η of order λ₀/n², each "
            "step multiplies the loss by at most 1 − ηλ₀/2 (eq. 5).",
            use="In a wide network the slowest factor tends to (1 − ηλ₀)², about four times as "
            "fast. analyze(model, X).forecast(y, …) gives the whole curve, and regime(y) a "
            "practical width.",
        ),
        Claim(
            id="theorem-a.2",
            says="Under Theorem 2.1's conditions with κ of order 1, the loss after k steps is at "
            "most (1 − ηλ₀/2)ᵏ times the first (eq. 62).",
        ),
    ),
    measure=partial(sweep_widths, trial=contraction_trial),
    judge=judge_contraction,
    draw=_draw_contraction,
    varied={"width": "width"},
    shown={"step_speed": "slowest step ÷ promise", "overall_speed": "slowest mean ÷ promise"},
)


def curve_trial(images: Images, width: int, seed: int) -> Row:
    return gaps(train(draw_sample(images), width, seed))


def gaps(run: Run) -> Row:
    row = {}
    for name, first in (("revised", run.residuals[0]), ("original", run.sample.y)):
        forecast = _linear_residuals(run.sample, first)
        row[f"{name}_gap"] = np.abs(_rms(run.residuals) - _rms(forecast)).max()
        row[f"{name}_vector_gap"] = _rms(run.residuals - forecast).max()
    return row


def _linear_residuals(sample: Sample, first: Array) -> Array:
    """Return (I − ηH*)ᵏ `first` for every step k."""
    values, vectors = np.linalg.eigh(TwoLayer().ntk()(sample.X))
    decay = (1 - sample.learning_rate * values) ** np.arange(sample.steps + 1)[:, None]
    return (decay * (first @ vectors)) @ vectors.T


def _rms(rows: Array) -> Array:
    return np.sqrt(np.mean(rows**2, axis=1))


def judge_curve(table: pd.DataFrame) -> dict[str, rules.Ruling]:
    def vanishes(what: str, column: str) -> rules.Ruling:
        return rules.vanishes(what, table[column], "the width", table["width"])

    widest = table.sort_values("width").iloc[-1]
    remainder = widest["n"] ** 3 / (widest["width"] ** 0.5 * widest["lambda_min"] ** 2)
    remainder /= rules.DELTA**2
    trend = vanishes("the largest gap to eq. 10", "revised_gap")
    revised = trend.noting(
        f"The error term itself is far more cautious: with its constant set to 1 it is still "
        f"{remainder:.1e} at the largest width. "
        + vanishes("the largest gap to eq. 6, which leaves out u(0),", "original_gap").found,
        error_term=remainder,
    )
    corrected = vanishes("the largest ‖e(k)‖/√n", "revised_vector_gap")
    printed = vanishes("eq. 83's largest ‖e(k)‖/√n", "original_vector_gap").noting(
        f"With y − u(0) for y, as in eq. 100, it {corrected.verdict}. {corrected.found}",
        corrected_slope=corrected.figures["slope"],
    )
    limit = rules.within_reach("width", assumed_width(table), widest["width"], trend)
    return {
        "theorem-2.3": revised,
        "theorem-a.3": revised,
        "proposition-2": limit,
        "proposition-5": limit,
        "proposition-7": printed,
    }


def _draw_curve(table: pd.DataFrame, curves: Axes, vectors: Axes) -> None:
    band(curves, table, "width", "revised_gap", "with u(0): Theorem 2.3")
    band(curves, table, "width", "original_gap", "without: Corollary 2.1")
    curves.set(title="Forecast against real training error", ylabel="largest gap over the steps")
    band(vectors, table, "width", "revised_vector_gap", "with u(0): eq. 100")
    band(vectors, table, "width", "original_vector_gap", "without: eq. 83")
    vectors.set(title="Forecast against real outputs", ylabel="largest ‖e(k)‖/√n")
    for ax in (curves, vectors):
        ax.set(xscale="log", yscale="log", xlabel="width m")
        ax.legend()


CURVE = Experiment(
    name="training-curve",
    title="Does the kernel forecast the training curve?",
    claims=(
        Claim(
            id="theorem-2.3",
            says="Under Theorem 2.1's conditions with κ of order 1, the training error at step k "
            "is ‖(I − ηH*)ᵏ(y − u(0))‖/√n, up to a term that vanishes as 1/√m (eq. 10).",
            use="This is what analyze(network, X).forecast(y, …) computes.",
        ),
        Claim(
            id="proposition-2",
            says="Under Theorem 2.1's conditions, with κ of order 1 and a width that grows faster "
            "than n⁶/λ₀⁴, the right side of eq. 10 tends to zero as k and n grow.",
            rests_on="The width that it assumes, which is computed and not measured. The trend "
            "within reach is Theorem 2.3's.",
        ),
        Claim(
            id="theorem-a.3",
            says="Theorem 2.3, restated. Eq. 103 in its proof omits u(0).",
            rests_on=borrowed_from("Theorem 2.3"),
        ),
        Claim(
            id="proposition-5",
            says="Proposition 2, restated.",
            rests_on=borrowed_from("Proposition 2"),
        ),
        Claim(
            id="proposition-7",
            says="Under Theorem A.2's conditions, y − u(k) is (I − ηH*)ᵏy up to an error e(k) "
            "that vanishes as 1/√m (eq. 83, where a misprint omits u(0)).",
            use="Eq. 100, which is what the proof reaches and Theorem 2.3 needs: y − u(k) is "
            "(I − ηH*)ᵏ(y − u(0)) up to e(k). As printed, e(0) is u(0) at every width.",
        ),
    ),
    measure=partial(sweep_widths, trial=curve_trial),
    judge=judge_curve,
    draw=_draw_curve,
    panels=2,
    varied={"width": "width"},
    shown={
        "revised_gap": "gap to eq. 10",
        "original_gap": "gap to eq. 6",
        "revised_vector_gap": "gap to eq. 100",
        "original_vector_gap": "gap to eq. 83",
    },
)


def small_curve_trial(images: Images, width: int, seed: int) -> Row:
    sample, kappa = draw_sample(images), (_WIDTH_AT_ONE / width) ** 0.25
    return {
        "kappa": kappa,
        "n": len(sample.X),
        "lambda_min": sample.analysis.lambda_min,
        "learning_rate": sample.learning_rate,
        **gaps(train(sample, width, seed, kappa)),
    }


def _measure_small_curve(config: RunConfig) -> Trials:
    images = config.images[0]
    sample = draw_sample(images)
    return Trials(
        f"The network of eq. 3 trains on {sample.description}, for {sample.steps:,} steps at η = "
        f"1/λ_max. As κ falls from 1, the width grows as {_WIDTH_AT_ONE}/κ⁴. Both of eq. 6's "
        "error terms are then proportional to κ, so the gap must fall with κ whatever their "
        "constants are. The bound is taken as κ/δ.",
        config.sweep(small_curve_trial, images=[images], width=widths(config), seed=range(SEEDS)),
    )


def judge_small_curve(table: pd.DataFrame) -> dict[str, rules.Ruling]:
    gap, kappa = table["original_gap"], table["kappa"]
    ruling = rules.order_bound(
        "the largest gap to eq. 6", gap, kappa / rules.DELTA, "1/κ", 1 / kappa
    )
    trend = rules.vanishes("the gap itself", gap, "1/κ", 1 / kappa)
    return {"corollary-2.1": ruling.noting(trend.found)}


def _draw_small_curve(table: pd.DataFrame, ax: Axes) -> None:
    table = table.assign(bound=table["kappa"] / rules.DELTA)
    band(ax, table, "kappa", "bound", "κ/δ", color=INK, linestyle="--", marker="")
    band(ax, table, "kappa", "original_gap", "gap to eq. 6")
    ax.set(xscale="log", yscale="log", ylabel="largest gap over the steps")
    ax.set(xlabel=f"initial scale κ, with width {_WIDTH_AT_ONE}/κ⁴")
    ax.set_xticks(table["kappa"].unique().round(2))
    ax.set_title("Forecast without u(0) against real training error")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))


SMALL_SCALE_CURVE = Experiment(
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
    measure=_measure_small_curve,
    judge=judge_small_curve,
    draw=_draw_small_curve,
    varied={"kappa": "κ", "width": "width"},
    shown={"original_gap": "gap to eq. 6", "revised_gap": "gap to eq. 10"},
)
