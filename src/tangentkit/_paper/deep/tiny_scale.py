"""Theorem 3.2: whether a tiny κ slows a deep network past eq. 18."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tangentkit._analysis.analysis import analyze
from tangentkit._base.arrays import Array
from tangentkit._models.presets import MLP
from tangentkit._paper.deep.halving import with_halved_steps
from tangentkit._paper.deep.measures import (
    FITTED,
    alternating_labels,
    printed_rate,
    slowest_rate,
    times_to_fit,
)
from tangentkit._paper.experiment import Claim, Experiment, Trials, borrowed_from
from tangentkit._paper.images import on_sphere
from tangentkit._paper.rules import Ruling, happens
from tangentkit._paper.run_config import Row, RunConfig
from tangentkit._report.drawing import INK

_ROWS, _FEATURES = 8, 6


def flow_trial(kappa: float, halved: bool, width: int, seed: int) -> Row:
    X, y = on_sphere(_ROWS, _FEATURES, np.random.default_rng(0)), alternating_labels(_ROWS)
    lambda_0 = analyze(MLP(), X).lambda_min
    model = MLP(output_scale=kappa)
    network = model.build(
        input_shape=(_FEATURES,), width=width, random_state=np.random.default_rng(seed + 1)
    )
    if halved:
        network = with_halved_steps(network, y)
    # The weights move at a speed of about κ, so they are still near their start at t = 0.01/κ.
    times = times_to_fit(lambda_0, first=0.01 * kappa)
    run = network.flow(X, y, times=times / kappa**2)
    left = np.sqrt(run.mse / run.mse[0])
    return {
        "lambda_0": lambda_0,
        "rate": slowest_rate(times, run.mse),
        "printed_rate": printed_rate(lambda_0),
        "residual_left": left[-1],
        "kernel_drift": run.kernel_drift,
        "clock": times[1:],
        "curve": left[1:],
    }


def measure(config: RunConfig) -> Trials:
    width = config.pick(128, 256)
    table = config.sweep(
        flow_trial,
        kappa=config.pick((1e-2, 1e-4), (1e-2, 1e-3, 1e-4)),
        halved=(False, True),
        width=[width],
        seed=range(config.pick(3, 4)),
    )
    lambda_0 = table["lambda_0"].iloc[0]
    return Trials(
        f"Gradient flow for two hidden layers of width {width}, on {_ROWS} points of the sphere in "
        f"{_FEATURES} dimensions with labels ±1. Every κ is far below λ₀/√n = "
        f"{lambda_0 / math.sqrt(_ROWS):.2g}, and λ₀ = {lambda_0:.2g} is below 2, so the square in "
        "eq. 18 does not decide the matter. The Euler steps shorten as the kernel grows, and each "
        "run is repeated with every step cut in two. Rates are in units of κ², and are read until "
        "a thousandth of the residual is left. The theorem also lets the width grow with 1/κ: "
        "Corollary 3.2 has that case.",
        table,
    )


def judge(table: pd.DataFrame) -> dict[str, Ruling]:
    whole, halved = table[~table["halved"]], table[table["halved"]]
    with_whole_steps, ruling = (
        happens("the residual rises above eq. 18's bound", each["rate"] < each["printed_rate"])
        for each in (whole, halved)
    )
    slowest, demand = float(halved["rate"].min()), float(halved["printed_rate"].max())
    left, drift = float(halved["residual_left"].max()), float(halved["kernel_drift"].max())
    change = float(np.abs(_curves(halved) - _curves(whole)).max())
    ruling = ruling.noting(
        f"The slowest rate is {slowest:.2g}, where eq. 18 demands {demand:.2g}. At most {left:.0e} "
        f"of the residual is left, and the kernel changes by up to {drift:,.0f} times its size. "
        f"Those runs have halved steps. With whole steps the verdict is "
        f"“{with_whole_steps.verdict}”, and the curves differ by at most {change:.2%} of the "
        "initial residual.",
        slowest_rate=slowest,
        printed_rate=demand,
        residual_left=left,
        kernel_drift=drift,
        share_with_whole_steps=with_whole_steps.figures["share"],
        change_on_halving=change,
    )
    return {"theorem-3.2": ruling, "theorem-b.2": ruling}


def _curves(runs: pd.DataFrame) -> Array:
    return np.array(runs["curve"].tolist())


def draw(table: pd.DataFrame, ax: Axes) -> None:
    for index, (kappa, runs) in enumerate(table[table["halved"]].groupby("kappa")):
        lines = ax.plot(runs["clock"].iloc[0], _curves(runs).T, color=f"C{index}", linewidth=1.2)
        lines[0].set_label(f"real networks, κ = {kappa}")
    times = np.unique(table["clock"].tolist())
    bound = np.exp(-table["printed_rate"].iloc[0] * times)
    ax.plot(times, bound, color=INK, linestyle="--", label="eq. 18's bound")
    ax.set(xscale="log", yscale="log", ylim=(FITTED, 1.5))
    ax.set(xlabel="κ² × time", ylabel="share of the residual left")
    ax.legend(loc="lower left")


EXPERIMENT = Experiment(
    name="deep-tiny-scale",
    title="A deep network with a tiny κ",
    claims=(
        Claim(
            id="theorem-3.2",
            says="If κ is far below λ₀/√n, the deep network's residual rises above eq. 18's bound "
            "at some time.",
            use="A tiny κ acts as large labels: the network still fits, but its kernel may grow, "
            "and then no longer describes it. The proof rests on Lemmas B.1 and B.3. Check with "
            "analyze(model, X).regime(y, width=...).",
        ),
        Claim(
            id="theorem-b.2", says="Restates Theorem 3.2.", rests_on=borrowed_from("Theorem 3.2")
        ),
    ),
    measure=measure,
    judge=judge,
    draw=draw,
    varied={"kappa": "κ", "halved": "steps halved"},
    shown={
        "printed_rate": "rate demanded",
        "rate": "rate reached",
        "kernel_drift": "kernel drift",
    },
)
