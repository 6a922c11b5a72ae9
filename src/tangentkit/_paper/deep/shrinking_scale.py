"""Corollaries 3.1 and 3.2 and Lemmas B.1 to B.3: κ shrinks with n, and the width keeps up."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tangentkit._analysis.analysis import analyze
from tangentkit._base.arrays import Array, root_mean_square
from tangentkit._models.network import Network
from tangentkit._models.presets import MLP
from tangentkit._models.stack_network import StackNetwork
from tangentkit._paper.deep.measures import (
    alternating_labels,
    printed_rate,
    slowest_rate,
    steps_to_fit,
)
from tangentkit._paper.experiment import Claim, Experiment, Trials, borrowed_from
from tangentkit._paper.images import on_sphere
from tangentkit._paper.plots import band
from tangentkit._paper.rules import Ruling, order_bound, persists, vanishes
from tangentkit._paper.run_config import Row, RunConfig
from tangentkit._report.drawing import INK

_FEATURES, _TEST_ROWS = 24, 32
# As a share of 1/λ_max: short enough for descent to follow the flow.
_STEP = 0.25


def shrinking_trial(n: int, seed: int) -> Row:
    kappa, width, rng = 1 / n, n**4, np.random.default_rng([seed, n])
    X, y = np.eye(n, _FEATURES), alternating_labels(n)
    X_test = on_sphere(_TEST_ROWS, _FEATURES, rng)
    model = MLP(hidden_layers=1, output_scale=kappa)
    limit = analyze(model, X)
    lambda_0, learning_rate = limit.lambda_min / kappa**2, _STEP / limit.lambda_max
    start = model.build(input_shape=(_FEATURES,), width=width, random_state=rng)
    steps = range(steps_to_fit(limit, learning_rate) + 1)
    run = start.train(X, y, learning_rate=learning_rate, steps=steps)
    everywhere = np.vstack([X, X_test])
    outputs = run.network.predict(everywhere)
    (hidden, readout), (first_hidden, first_readout) = _weights(run.network), _weights(start)
    features = np.maximum(hidden @ everywhere.T, 0)
    return {
        "kappa": kappa,
        "width": width,
        "gap": root_mean_square(outputs[n:] - limit.predict(y, X_test, initial="zero").mean),
        "rate": slowest_rate(kappa**2 * learning_rate * run.steps, run.mse),
        "printed_rate": printed_rate(lambda_0),
        "movement": np.linalg.norm(readout - first_readout),
        "movement_bound": math.sqrt(n) / lambda_0,
        "w": np.linalg.norm(hidden - first_hidden) / math.sqrt(width),
        "feature_norm": math.sqrt(2 / width) * np.linalg.norm(features, axis=0).max(),
        "output": np.abs(outputs).max(),
        "output_bound": kappa * math.sqrt(n) / lambda_0,
    }


def _weights(network: Network) -> list[Array]:
    assert isinstance(network, StackNetwork)
    return [layer.matrix for layer in network._copies[0]]


def measure(config: RunConfig) -> Trials:
    sizes = config.pick((4, 6, 9, 14), (4, 6, 9, 13, 18))
    return Trials(
        "One hidden layer, on n orthonormal inputs with labels ±1, so that λ₀ is the same at every "
        "n. κ = 1/n falls faster than λ₀/√n, and the width n⁴ grows as a polynomial in 1/κ, as the "
        f"claims assume. Gradient descent at {_STEP}/λ_max stands in for the flow, until the "
        "kernel forecasts a thousandth of the residual. The gap is a root mean square over "
        f"{_TEST_ROWS} random unit inputs.",
        config.sweep(shrinking_trial, n=sizes, seed=range(config.pick(4, 6))),
    )


def judge(table: pd.DataFrame) -> dict[str, Ruling]:
    n, gap = table["n"], "the gap to eq. 17"
    equivalence = vanishes(gap, table["gap"], "1/κ", 1 / table["kappa"])
    within = float((table["rate"] >= table["printed_rate"]).mean())
    w = table.groupby("n")["w"].median()

    def lemma(what: str, measured: str, bound: pd.Series | float) -> Ruling:
        return order_bound(what, table[measured], bound, "n", n).noting(
            "The lemma assumes that the hidden weights move by at most w√width, and w goes from "
            f"{w.iloc[0]:.2g} to {w.iloc[-1]:.2g}.",
            last_w=float(w.iloc[-1]),
        )

    return {
        "corollary-3.1": equivalence,
        "corollary-b.1": equivalence,
        "corollary-3.2": persists(gap, table["gap"], "n", n).noting(
            f"Eq. 18, which the proof takes to be broken here, holds at every step in {within:.0%} "
            "of the trials.",
            share_within_eq_18=within,
        ),
        "lemma-b.1": lemma("the output layer's movement", "movement", table["movement_bound"]),
        "lemma-b.2": lemma("the largest norm of the hidden layer", "feature_norm", 1.0),
        "lemma-b.3": lemma("the largest output", "output", table["output_bound"]),
    }


def draw(table: pd.DataFrame, gaps: Axes, lemmas: Axes) -> None:
    band(gaps, table, "n", "gap", "gap to eq. 17")
    band(gaps, table, "n", "kappa", "κ", color=INK, linestyle="--", marker="")
    gaps.set(title="Trained network against eq. 17", ylabel="root mean square gap")
    ratios = table.assign(
        movement=table["movement"] / table["movement_bound"],
        output=table["output"] / table["output_bound"],
    )
    band(lemmas, ratios, "n", "movement", "B.1: weight movement")
    band(lemmas, ratios, "n", "output", "B.3: output")
    band(lemmas, ratios, "n", "feature_norm", "B.2: hidden layer's norm")
    lemmas.set(title="A true bound keeps its line from rising", ylabel="measured ÷ claimed")
    for ax in (gaps, lemmas):
        ax.set(xscale="log", yscale="log", xlabel="n, with κ = 1/n and width n⁴")
        ax.set_xticks(table["n"].unique())
        ax.legend()


EXPERIMENT = Experiment(
    name="deep-shrinking-scale",
    title="A shrinking κ, with the width to match",
    claims=(
        Claim(
            id="corollary-3.1",
            says="With κ small enough, and a width that is polynomial in 1/κ, the trained deep "
            "network comes as close as one likes to kernel regression (eq. 17).",
            use="zero_output=True removes the initial output with no need for a small κ, or for "
            "the width that it costs.",
        ),
        Claim(
            id="corollary-b.1",
            says="Restates Corollary 3.1.",
            rests_on=borrowed_from("Corollary 3.1"),
        ),
        Claim(
            id="corollary-3.2",
            says="Corollary 3.1 cannot make the gap to eq. 17 vanish as n grows, because it does "
            "not hold once κ falls as a power of n.",
            use="Corollary 3.1 as it stands, provided that the width grows with 1/κ.",
            rests_on="The verdict on Corollary 3.1, which it denies. Since κ = 1/n, one trend "
            "decides both.",
        ),
        Claim(
            id="lemma-b.1",
            says="While eq. 18 holds, each layer's weights move by O(√n/λ₀), whatever κ is.",
            use="O(√n/(κλ₀)): the printed bound lacks a factor 1/κ. A run's weight_movement "
            "measures it.",
        ),
        Claim(
            id="lemma-b.2",
            says="While the weights move by at most w√width, the last hidden layer has a norm of "
            "O(1) on unit inputs, however large n is.",
        ),
        Claim(
            id="lemma-b.3",
            says="Throughout training, the output on any unit input is O(κ√n/λ₀).",
            use="O(√n/λ₀), which follows once Lemma B.1 has its factor 1/κ. The output reaches "
            "the labels at any κ.",
        ),
    ),
    measure=measure,
    judge=judge,
    draw=draw,
    panels=2,
    varied={"n": "n", "width": "width"},
    shown={
        "gap": "gap to eq. 17",
        "movement": "movement",
        "movement_bound": "B.1 claims",
        "output": "output",
        "output_bound": "B.3 claims",
    },
)
