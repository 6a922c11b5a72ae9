"""Lemmas A.3, A.8, A.9 and A.12: how little a wide network changes as it trains."""

from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tangentkit._paper import rules
from tangentkit._paper.experiment import Claim, Experiment, borrowed_from
from tangentkit._paper.images import Images
from tangentkit._paper.plots import band
from tangentkit._paper.run_config import Row
from tangentkit._paper.two_layer.runs import Run, draw_sample, noting_width, sweep_widths, train
from tangentkit._report.drawing import BLUE, INK


def movement_trial(images: Images, width: int, seed: int) -> Row:
    return largest_changes(train(draw_sample(images), width, seed), width)


def largest_changes(run: Run, width: int) -> Row:
    sample, first = run.sample, run.residuals[0]
    scale = 4 * np.sqrt(len(first) / width) / sample.analysis.lambda_min
    changes = [asdict(change) for change in run.changes]
    return {
        **{name: max(change[name] for change in changes) for name in changes[0]},
        "neuron_bound": scale * np.linalg.norm(first),
        "forecast_movement": sample.analysis.complexity(first, initial="zero").weight_movement,
    }


def judge(table: pd.DataFrame) -> dict[str, rules.Ruling]:
    def order_bound(what: str, measured: pd.Series, bound: pd.Series) -> rules.Ruling:
        return rules.order_bound(what, measured, bound, "the width", table["width"])

    neurons = rules.upper_bound(
        "the largest movement of a neuron", table["neuron_movement"], table["neuron_bound"]
    )
    gates = table["n"] ** 2 / (table["width"] ** 0.5 * table["lambda_min"] * rules.DELTA**1.5)
    changes = rules.both(
        # Squared, since a bound that falls as 1/∜m is too flat for the rule to see it broken.
        order_bound("the squared change in Z", table["gradient_change"] ** 2, gates),
        order_bound("the change in H", table["kernel_change"], table["n"] * gates),
    )
    drift = rules.vanishes("‖H(k) − H(0)‖", table["kernel_change"], "the width", table["width"])
    widest = table[table["width"] == table["width"].max()]
    under_theorem = {
        "lemma-a.8": neurons,
        "lemma-a.9": changes.noting(drift.found),
        "lemma-a.12": rules.equals(
            "‖W(k) − W(0)‖ at the largest width",
            widest["weight_movement"],
            widest["forecast_movement"],
            formula="the leading term",
        ),
    }
    return {"lemma-a.3": neurons} | {
        claim: noting_width(ruling, table) for claim, ruling in under_theorem.items()
    }


def draw(table: pd.DataFrame, changes: Axes, total: Axes) -> None:
    band(changes, table, "width", "neuron_movement", "farthest neuron")
    band(changes, table, "width", "neuron_bound", "its bound (eq. 38)", color=BLUE, linestyle="--")
    band(changes, table, "width", "kernel_change", "‖H(k) − H(0)‖")
    changes.set(title="Wider networks change less", yscale="log", ylabel="largest change")
    ratios = table.assign(ratio=table["weight_movement"] / table["forecast_movement"])
    band(total, ratios, "width", "ratio", "measured")
    total.axhline(1, color=INK, linestyle="--", label="Lemma A.12's leading term")
    total.set(title="Movement of all the weights", ylabel="‖W(k) − W(0)‖ ÷ leading term")
    for ax in (changes, total):
        ax.set(xscale="log", xlabel="width m")
        ax.legend()


EXPERIMENT = Experiment(
    name="movement",
    title="How far do the weights and the kernel move?",
    claims=(
        Claim(
            id="lemma-a.3",
            says="While the loss falls as Theorem A.2 promises, no neuron moves farther than "
            "4√n ‖y − u(0)‖/(√m λ₀) (eq. 38).",
        ),
        Claim(
            id="lemma-a.8",
            says="Lemma A.3's bound, under Theorem A.2's conditions (eq. 81).",
            rests_on=borrowed_from("Lemma A.3"),
        ),
        Claim(
            id="lemma-a.9",
            says="Under Theorem A.2's conditions, the kernel H changes by at most the order of "
            "n³/(√m λ₀ δ√δ), and the gradients Z by the square root of 1/n of that (eq. 82).",
            use="A training run's kernel_drift measures it, and regime(y, width) estimates it.",
        ),
        Claim(
            id="lemma-a.12",
            says="Under Theorem A.2's conditions, ‖W(k) − W(0)‖ is at most √(r₀ᵀH*⁻¹r₀), with "
            "r₀ = y − u(0), plus terms that vanish with the width.",
            use="The leading term is reached at the end of training: it is "
            "analyze(network, X).complexity(y).weight_movement.",
        ),
    ),
    measure=partial(sweep_widths, trial=movement_trial),
    judge=judge,
    draw=draw,
    panels=2,
    varied={"width": "width"},
    shown={
        "neuron_movement": "farthest neuron",
        "kernel_change": "change in H",
        "weight_movement": "‖W(k) − W(0)‖",
        "forecast_movement": "leading term",
    },
)
