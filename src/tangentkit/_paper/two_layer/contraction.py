"""Theorems 2.1 and A.2: the loss falls geometrically."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tangentkit._paper import rules
from tangentkit._paper.experiment import Claim, Experiment
from tangentkit._paper.images import Images
from tangentkit._paper.plots import band
from tangentkit._paper.run_config import Row
from tangentkit._paper.two_layer.measures import slowest_overall_rate, slowest_step_rate
from tangentkit._paper.two_layer.runs import assumed_width, draw_sample, sweep_widths, train
from tangentkit._report.drawing import INK


def contraction_trial(images: Images, width: int, seed: int) -> Row:
    run = train(draw_sample(images), width, seed)
    return {
        "step_speed": slowest_step_rate(run.losses) / run.sample.promised_rate,
        "overall_speed": slowest_overall_rate(run.losses) / run.sample.promised_rate,
    }


def judge(table: pd.DataFrame) -> dict[str, rules.Ruling]:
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


def draw(table: pd.DataFrame, ax: Axes) -> None:
    band(ax, table, "width", "overall_speed", "slowest mean from step 0 (Theorem A.2)")
    band(ax, table, "width", "step_speed", "slowest single step (Theorem 2.1)")
    ax.axhline(1, color=INK, linestyle="--", label="promised")
    ax.set(xscale="log", xlabel="width m", ylabel="speed, as a multiple of the promise")
    ax.set_ylim(min(0, table["step_speed"].min()), 1.4 * table["overall_speed"].max())
    ax.set_title("How fast the loss falls")
    ax.legend(loc="upper left")


EXPERIMENT = Experiment(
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
    judge=judge,
    draw=draw,
    varied={"width": "width"},
    shown={"step_speed": "slowest step ÷ promise", "overall_speed": "slowest mean ÷ promise"},
)
