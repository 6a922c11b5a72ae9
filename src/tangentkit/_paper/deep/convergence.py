"""Theorem 3.1: how fast gradient flow shrinks the residual."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tangentkit._analysis.analysis import analyze
from tangentkit._models.presets import MLP
from tangentkit._paper.deep.measures import (
    alternating_labels,
    printed_rate,
    slowest_rate,
    times_to_fit,
)
from tangentkit._paper.experiment import Claim, Experiment, Trials, borrowed_from
from tangentkit._paper.plots import band
from tangentkit._paper.rules import Ruling, upper_bound
from tangentkit._paper.run_config import Row, RunConfig
from tangentkit._report.drawing import GREEN, GREY, ORANGE

_ROWS = 8
_USE = (
    "‖u(t) − y‖ ≤ exp(−κ²λ₀t/2) ‖u(0) − y‖, with λ₀ for λ₀², as in the paper's own proof of "
    "Lemma B.6. analyze(model, X).flow(y, times=...) gives the whole curve."
)


def rate_trial(hidden_layers: int, width: int, seed: int) -> Row:
    X, y = np.eye(_ROWS), alternating_labels(_ROWS)
    model = MLP(hidden_layers=hidden_layers)
    limit = analyze(model, X)
    times = times_to_fit(limit.lambda_min, first=0.01)
    network = model.build(
        input_shape=(_ROWS,), width=width, random_state=np.random.default_rng(seed)
    )
    return {
        "lambda_0": limit.lambda_min,
        "rate": slowest_rate(times, network.flow(X, y, times=times).mse),
        "limit_rate": slowest_rate(times, limit.flow(y, times=times, initial=network).mse),
        "printed_rate": printed_rate(limit.lambda_min),
    }


def measure(config: RunConfig) -> Trials:
    width = config.pick(192, 384)
    table = config.sweep(
        rate_trial, hidden_layers=(1, 2, 3), width=[width], seed=range(config.pick(4, 5))
    )
    return Trials(
        f"Gradient flow on {_ROWS} orthonormal inputs with labels ±1, at κ = 1 and width {width}, "
        "until a thousandth of the residual is left. Each hidden layer raises λ₀. The rate is the "
        "largest c for which ‖u(t) − y‖ ≤ exp(−ct) ‖u(0) − y‖ at every time recorded.",
        table,
    )


def judge(table: pd.DataFrame) -> dict[str, Ruling]:
    # The theorem covers every depth, so the one that suits it least decides.
    shortfall = (table["printed_rate"] / table["rate"]).groupby(table["hidden_layers"]).median()
    depth = shortfall.idxmax()
    worst = table[table["hidden_layers"] == depth]
    lambda_0, rate, limit_rate, demand = (
        float(worst[name].median()) for name in ("lambda_0", "rate", "limit_rate", "printed_rate")
    )
    what = "the time to shrink the residual by a factor e"
    broken = float((table["rate"] < table["lambda_0"] / 2).mean())
    ruling = upper_bound(what, 1 / worst["rate"], 1 / worst["printed_rate"]).noting(
        f"That is at depth {depth}, which suits the theorem least. There λ₀ = {lambda_0:.3g}, and "
        f"eq. 18 demands a rate of {demand:.3g}. The networks reach {rate:.3g}, and infinitely "
        f"wide ones {limit_rate:.3g}. The corrected rate is λ₀/2 = {lambda_0 / 2:.3g}. Over all "
        f"depths, {1 - broken:.0%} of the trials reach their corrected rate.",
        lambda_0=lambda_0,
        rate=rate,
        limit_rate=limit_rate,
        printed_rate=demand,
        corrected_rate=lambda_0 / 2,
        corrected_share_broken=broken,
    )
    return {"theorem-3.1": ruling, "theorem-b.1": ruling}


def draw(table: pd.DataFrame, ax: Axes) -> None:
    lambdas = np.linspace(table["lambda_0"].min(), table["lambda_0"].max())
    ax.plot(lambdas, [*map(printed_rate, lambdas)], color=ORANGE, label="eq. 18 demands λ₀²/2")
    band(ax, table, "lambda_0", "rate", "real networks")
    band(ax, table, "lambda_0", "limit_rate", "infinitely wide", color=GREY, linestyle=":")
    ax.plot(lambdas, lambdas / 2, color=GREEN, linestyle="--", label="corrected demand λ₀/2")
    ax.set(xlabel="λ₀, at 1, 2 and 3 hidden layers", ylabel="rate of convergence", ylim=(0, None))
    ax.legend()


EXPERIMENT = Experiment(
    name="deep-convergence",
    title="How fast a deep network converges",
    claims=(
        Claim(
            id="theorem-3.1",
            says="Under gradient flow, a wide deep network has ‖u(t) − y‖ ≤ exp(−κ²λ₀²t/2) "
            "‖u(0) − y‖ at all times (eq. 18). The square on λ₀ appears to be a misprint, which "
            "matters when λ₀ is above 2.",
            use=_USE,
        ),
        Claim(
            id="theorem-b.1", says="Restates Theorem 3.1.", rests_on=borrowed_from("Theorem 3.1")
        ),
    ),
    measure=measure,
    judge=judge,
    draw=draw,
    varied={"hidden_layers": "hidden layers"},
    shown={
        "lambda_0": "λ₀",
        "printed_rate": "rate demanded",
        "rate": "rate reached",
        "limit_rate": "at infinite width",
    },
)
