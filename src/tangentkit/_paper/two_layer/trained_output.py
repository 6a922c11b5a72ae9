"""Lemma A.4: the size of the trained outputs when κ is small."""

import pandas as pd
from matplotlib.axes import Axes

from tangentkit._paper import rules
from tangentkit._paper.experiment import Claim, Experiment, Trials
from tangentkit._paper.plots import band
from tangentkit._paper.run_config import RunConfig
from tangentkit._paper.two_layer.orthonormal import LAMBDA_MIN, LEARNING_RATE, orthonormal_trial
from tangentkit._report.drawing import INK

_ROWS, _KAPPA = 2, 1e-4


def measure(config: RunConfig) -> Trials:
    table = config.sweep(
        orthonormal_trial,
        n=[_ROWS],
        kappa=[_KAPPA],
        width=[4**power for power in range(5, config.pick(10, 11))],
        seed=range(3),
    )
    n, kappa = table["n"], table["kappa"]
    moved = n**3 * kappa.clip(lower=1) ** 2 / (table["width"] * LAMBDA_MIN**2)
    return Trials(
        f"The network trains to the end on {_ROWS} orthonormal inputs with labels ±1, at κ = "
        f"{_KAPPA:g} and η = {LEARNING_RATE}. The bound has δ = {rules.DELTA}.",
        table.assign(bound=(moved + n * kappa**2) / rules.DELTA**2),
    )


def judge(table: pd.DataFrame) -> dict[str, rules.Ruling]:
    kept = table[table["overall_speed"] >= 1]
    ruling = rules.order_bound("‖u(k)‖²", kept["output"], kept["bound"], "the width", kept["width"])
    return {
        "lemma-a.4": ruling.noting(
            f"Only trials that meet the lemma's condition (eq. 39) count: {len(kept)} of "
            f"{len(table)} do."
        )
    }


def draw(table: pd.DataFrame, ax: Axes) -> None:
    band(ax, table, "width", "output", "measured")
    band(ax, table, "width", "bound", "claim (eq. 40)", color=INK, linestyle="--", marker="")
    ax.set(xscale="log", yscale="log", xlabel="width m", ylabel="‖u(k)‖²")
    ax.set_title("The trained outputs against the claimed bound")
    ax.legend()


EXPERIMENT = Experiment(
    name="trained-output",
    title="Does a small κ keep the trained outputs small?",
    claims=(
        Claim(
            id="lemma-a.4",
            says="For any κ, while the loss falls as Theorem A.2 promises, ‖u(k)‖² is at most of "
            "order n³ max(κ, 1)²/(mλ₀²δ²) + nκ²/δ² (eq. 40).",
            use="‖u(k)‖ ≤ ‖y‖ + ‖y − u(0)‖, and u(k) tends to y. The proof takes W(k) to be "
            "independent of the output signs a (eq. 42), but training moves each neuron by its "
            "own sign, so their changes add up and do not cancel.",
        ),
    ),
    measure=measure,
    judge=judge,
    draw=draw,
    varied={"width": "width"},
    shown={"output": "‖u(k)‖²", "bound": "claimed, with its constant set to 1"},
)
