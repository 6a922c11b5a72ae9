"""Theorem 2.2 and Corollaries 2.3 and 2.4: training with a κ that falls as n grows."""

import pandas as pd
from matplotlib.axes import Axes

from tangentkit._paper import rules
from tangentkit._paper.experiment import Claim, Experiment, Trials, borrowed_from
from tangentkit._paper.plots import band
from tangentkit._paper.run_config import RunConfig
from tangentkit._paper.two_layer.measures import FITTED
from tangentkit._paper.two_layer.orthonormal import (
    LAMBDA_MIN,
    LEARNING_RATE,
    MAX_STEPS,
    orthonormal_trial,
)
from tangentkit._report.drawing import INK

_POWERS = 0.25, 1, 2, 4


def measure(config: RunConfig) -> Trials:
    tables = [
        config.sweep(
            orthonormal_trial,
            n=[n],
            width=[n**3],
            kappa=[n**-power for power in _POWERS],
            seed=range(config.pick(3, 5)),
        )
        for n in config.pick((8, 16, 24), (8, 16, 32))
    ]
    return Trials(
        f"The n inputs are orthonormal, with random labels ±1, so λ₀ = {LAMBDA_MIN} at every "
        "n and condition 8 holds with γ = 0. The width is m = n³, which is n^(3 − 2γ). The scale "
        f"is κ = 1/nᵖ for p = {', '.join(map(str, _POWERS))}, and η = {LEARNING_RATE}, so 0 < λ₀η "
        "< 2. These are the hypotheses of Theorem 2.2, which is stated for every such η. Steps "
        f"are checked until the root-mean-square residual is {FITTED:g}.",
        pd.concat(tables, ignore_index=True),
    )


def judge_steps(table: pd.DataFrame) -> rules.Ruling:
    slowest, drift = table["step_speed"].min(), table["kernel_drift"].max()
    return rules.happens("some step breaks eq. 5", table["step_speed"] < 1).noting(
        f"The slowest step of all is {slowest:.2g} times as fast as eq. 5 asks, with κ down to "
        f"{table['kappa'].min():.1e}. The kernel drifts by up to {drift:.0%}.",
        slowest_step_speed=slowest,
        largest_drift=drift,
    )


def judge(table: pd.DataFrame) -> dict[str, rules.Ruling]:
    stalls = judge_steps(table)
    unfitted = rules.happens(
        f"the residual stays above {FITTED:g} for {MAX_STEPS} steps", table["residual"] > FITTED
    ).noting(f"The longest run takes {table['steps'].max()} steps.")
    return {
        "theorem-2.2": stalls,
        "theorem-a.1": stalls,
        "corollary-2.3": stalls,
        "corollary-2.4": unfitted,
    }


def draw(table: pd.DataFrame, drift: Axes, speed: Axes) -> None:
    for n, trials in table.groupby("n"):
        band(drift, trials, "kappa", "kernel_drift", f"n = {n}")
        band(speed, trials, "kappa", "step_speed", "_same colours")
    drift.set(title="What a small κ does to the kernel", ylabel="‖H(k) − H(0)‖ ÷ ‖H(0)‖")
    speed.axhline(1, color=INK, linestyle="--", label="Theorem 2.2 expects a step below this")
    speed.set(title="What it does to training", ylabel="slowest step's speed ÷ eq. 5's")
    for ax in (drift, speed):
        ax.set(xscale="log", xlabel="initial scale κ")
        ax.set_ylim(bottom=0)
        ax.legend()


EXPERIMENT = Experiment(
    name="small-scale",
    title="Does a small κ stop the network from fitting?",
    claims=(
        Claim(
            id="theorem-2.2",
            says="If λ₀ is at most of order n^γ with γ ≤ 1, m is at least of order n^(3 − 2γ) and "
            "κ falls to zero with n, then for any η with 0 < λ₀η < 2 some step breaks eq. 5.",
            use="A small κ acts as large labels do: the kernel drifts, but the network fits. "
            "regime(y, width) says when the drift spoils a forecast. The trials are finite, but a "
            "short argument covers every step. Orthonormal samples train independently, and with "
            "high probability each has at least m/5 active neurons of each output sign. Those "
            "whose sign matches the residual stay active, and for η ≤ 1 the residual never "
            "overshoots. So each step multiplies it by at most 1 − η/5, which meets eq. 5 for "
            "every κ > 0. The theorem's proof relies on Lemma A.4, and needs λ₀ to be at least of "
            "order n^γ, where condition 8 says at most.",
        ),
        Claim(
            id="corollary-2.3",
            says="Theorem 2.1 does not hold if κ falls to zero with n and condition 8 is met.",
            rests_on="The verdict on Theorem 2.2, whose width and step the trials have. Only the "
            "argument given there covers the greater width and smaller step of Theorem 2.1.",
        ),
        Claim(
            id="corollary-2.4",
            says="Under condition 8, Corollary 2.1 cannot guarantee zero training loss, since the "
            "small κ that it needs stops the loss from falling as promised.",
            use="A small κ does need a greater width before eq. 6 is accurate. Theorem 2.3 needs "
            "no small κ.",
        ),
        Claim(
            id="theorem-a.1",
            says="Theorem 2.2, restated with κ falling as a power of n.",
            rests_on=borrowed_from("Theorem 2.2"),
        ),
    ),
    measure=measure,
    judge=judge,
    draw=draw,
    panels=2,
    varied={"n": "n", "width": "width", "kappa": "κ"},
    shown={
        "step_speed": "slowest step ÷ eq. 5's",
        "steps": "steps to fit",
        "kernel_drift": "kernel drift",
    },
)
