"""Whether a trained deep network predicts as kernel regression does (eq. 17).

Theorem 3.3 and Lemmas B.4 to B.6: what a trained network with κ = 1 predicts.
Corollaries 3.1 and 3.2 and Lemmas B.1 to B.3: κ shrinks with n, and the width keeps up.
"""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tangentkit._analysis.analysis import analyze
from tangentkit._base.arrays import Array, root_mean_square
from tangentkit._models.network import Network
from tangentkit._models.presets import MLP, TwoLayer
from tangentkit._models.stack_network import StackNetwork
from tangentkit._paper.deep.convergence import (
    alternating_labels,
    printed_rate,
    slowest_rate,
    steps_to_fit,
)
from tangentkit._paper.experiment import Claim, Experiment, Trials, band, borrowed_from
from tangentkit._paper.images import on_sphere
from tangentkit._paper.rules import Ruling, order_bound, persists, vanishes
from tangentkit._paper.run_config import Row, RunConfig
from tangentkit._report.drawing import BLUE, GREEN, INK, ORANGE

_ROWS, _FEATURES, _TEST_ROWS = 10, 16, 64
_MODELS: dict[str, MLP | TwoLayer] = {"two-layer": TwoLayer(), "deep": MLP()}
_GAPS = {
    "gap": ("the gap to eq. 17", ORANGE),
    "corrected_gap": ("the gap to f₀(x) + A r₀", BLUE),
    "zero_output_gap": ("the gap to eq. 17 under zero_output", GREEN),
}

_SHRINKING_FEATURES, _SHRINKING_TEST_ROWS = 24, 32
# As a share of 1/λ_max: short enough for descent to follow the flow.
_STEP = 0.25


def equivalence_trial(network: str, width: int, seed: int) -> Row:
    points = on_sphere(_ROWS + _TEST_ROWS, _FEATURES, np.random.default_rng(seed))
    X, X_test, y = points[:_ROWS], points[_ROWS:], np.sign(points[:_ROWS, 0])
    model = _MODELS[network]
    limit = analyze(model, X)
    learning_rate = 1 / limit.lambda_max
    steps = [steps_to_fit(limit, learning_rate)]
    start, cancelled = (
        each.build(
            input_shape=(_FEATURES,), width=width, random_state=np.random.default_rng([seed, width])
        )
        for each in (model, replace(model, zero_output=True))
    )
    trained, from_zero = (
        each.train(X, y, learning_rate=learning_rate, steps=steps).network
        for each in (start, cancelled)
    )
    regression, outputs = limit.predict(y, X_test), trained.predict(X_test)
    return {
        "gap": root_mean_square(outputs - regression.mean),
        "corrected_gap": root_mean_square(outputs - limit.predict(y, X_test, initial=start).mean),
        "zero_output_gap": root_mean_square(from_zero.predict(X_test) - regression.mean),
        "spread": root_mean_square(regression.std),
        **_kernel_errors(model.ntk()(points), start.ntk()(points), trained.ntk()(points)),
    }


def _kernel_errors(limit: Array, first: Array, last: Array) -> Row:
    """Compare kernels whose training rows come first, and whose test rows follow."""
    errors = np.stack([first - limit, last - limit])[:, :, :_ROWS]
    return {
        "kernel_error": np.abs(first - limit).max(),
        "kernel_change": np.abs(last - first).max(),
        "epsilon_h": np.linalg.norm(errors[:, :_ROWS], ord=2, axis=(1, 2)).max(),
        "epsilon_test": np.linalg.norm(errors[:, _ROWS:], axis=2).max(),
    }


def _measure_unit_scale(config: RunConfig) -> Trials:
    widths = {
        "two-layer": config.pick((256, 1024, 4096, 16384), (256, 1024, 4096, 16384, 65536)),
        "deep": config.pick((64, 128, 256, 512, 1024), (64, 128, 256, 512, 1024, 2048)),
    }
    seeds = range(config.pick(8, 10))
    tables = [
        config.sweep(equivalence_trial, network=[name], width=widths[name], seed=seeds)
        for name in _MODELS
    ]
    return Trials(
        f"Both networks at κ = 1, the deep one with two hidden layers, on {_ROWS} points of the "
        f"sphere in {_FEATURES} dimensions with y = sign x₁. Gradient descent at 1/λ_max, which "
        "has the flow's limit at infinite width, runs until the kernel forecasts a thousandth of "
        f"the residual. Gaps are root mean squares over {_TEST_ROWS} new points. f₀ is the "
        "untrained network, r₀ = y − f₀(X) and A = H(x, X) H⁻¹, so that eq. 17 is A y. Kernels "
        "are compared before and after training.",
        pd.concat(tables, ignore_index=True),
    )


def judge_unit_scale(table: pd.DataFrame) -> dict[str, Ruling]:
    # The claims are about the deep network. The two-layer one is reported beside it.
    deep = table[table["network"] == "deep"]
    gap = _trend(deep, "gap", "the deep network's gap to eq. 17")
    theorem = gap
    for name in _MODELS:
        theorem = _noting_gaps(theorem, name, table[table["network"] == name])
    training, test = (_trend(deep, name, name).figures for name in ("epsilon_h", "epsilon_test"))
    return {
        "theorem-3.3": theorem,
        "theorem-b.3": theorem,
        "lemma-b.4": _trend(deep, "kernel_error", "the largest error in the initial kernel"),
        "lemma-b.5": _trend(deep, "kernel_change", "the largest change in the kernel"),
        "lemma-b.6": gap.noting(
            f"Meanwhile ε_H falls at a slope of {training['slope']:.2f} and ε_test at "
            f"{test['slope']:.2f}. The bound tends to zero with them, whatever its constant, so "
            "the gap would have to as well.",
            epsilon_h_slope=training["slope"],
            epsilon_test_slope=test["slope"],
        ),
    }


def _trend(trials: pd.DataFrame, column: str, what: str) -> Ruling:
    return vanishes(what, trials[column], "the width", trials["width"])


def _noting_gaps(ruling: Ruling, network: str, trials: pd.DataFrame) -> Ruling:
    phrases = []
    figures: dict[str, float] = {}
    for column, (what, _) in _GAPS.items():
        trend = _trend(trials, column, what).figures
        phrases.append(f"{what} ends at {trend['last']:.2g} (slope {trend['slope']:.2f})")
        key = f"{network.replace('-', '_')}_{column}"
        figures |= {key: trend["last"], f"{key}_slope": trend["slope"]}
    return ruling.noting(f"For the {network} network, {'; '.join(phrases)}.", **figures)


def _draw_unit_scale(table: pd.DataFrame, *panels: Axes) -> None:
    for name, ax in zip(_MODELS, panels, strict=True):
        trials = table[table["network"] == name]
        for column, (what, colour) in _GAPS.items():
            band(ax, trials, "width", column, what.removeprefix("the "), color=colour)
        corrected = trials.groupby("width")["corrected_gap"].median()
        widths = corrected.index.to_numpy()
        guide = 0.5 * corrected.iloc[0] * np.sqrt(widths[0] / widths)
        ax.plot(widths, guide, color=INK, linestyle=":", label="slope −0.5, or 1/√width")
        ax.set(xscale="log", yscale="log", xlabel="width", ylabel="root mean square gap")
        ax.set(title=f"The {name} network", ylim=(guide[-1] / 3, None))
        ax.set_xticks(widths)
    panels[0].legend(loc="lower left")


UNIT_SCALE = Experiment(
    name="deep-equivalence",
    title="What a trained network predicts",
    claims=(
        Claim(
            id="theorem-3.3",
            says="With κ = 1, a wide enough trained network comes as close as one likes to kernel "
            "regression (eq. 17), at any unit input for which E* is positive definite.",
            use="f₀(x) + A r₀, from analyze(model, X).predict(y, X_test, initial=network). Eq. 17 "
            "is the mean over initialisations, and predict(y, X_test).std is the spread about it. "
            "With zero_output=True, eq. 17 describes a single network.",
        ),
        Claim(
            id="theorem-b.3", says="Restates Theorem 3.3.", rests_on=borrowed_from("Theorem 3.3")
        ),
        Claim(
            id="lemma-b.4",
            says="As the width grows, every entry of the untrained network's kernel tends to that "
            "of the NTK (eq. 16).",
        ),
        Claim(
            id="lemma-b.5",
            says="Training changes a wide enough network's kernel as little as one likes. We read "
            "this as being for a fixed κ, and judge it at κ = 1, where the paper uses it.",
            use="Let the width grow with 1/κ, which the printed condition leaves out. At a fixed "
            "width and a tiny κ the kernel changes many times over, as under Theorem 3.2.",
        ),
        Claim(
            id="lemma-b.6",
            says="At a constant κ, the gap to eq. 17 has a bound (eq. 148) that vanishes with ε_H "
            "and ε_test, the kernel's errors on the training and test inputs.",
            use="The same bound, on the gap to f₀(x) + A r₀. Eq. 156 takes flow from a non-zero "
            "start to reach the minimum-norm solution, but the part of the start that the training "
            "inputs do not see stays as it was.",
            rests_on="The verdict on Theorem 3.3, whose gap it bounds. Eq. 148 itself is not "
            "evaluated.",
        ),
    ),
    measure=_measure_unit_scale,
    judge=judge_unit_scale,
    draw=_draw_unit_scale,
    panels=2,
    varied={"network": "network", "width": "width"},
    shown={
        "gap": "gap to eq. 17",
        "spread": "forecast spread",
        "corrected_gap": "gap to f₀(x) + A r₀",
        "zero_output_gap": "under zero_output",
    },
)


def shrinking_trial(n: int, seed: int) -> Row:
    kappa, width, rng = 1 / n, n**4, np.random.default_rng([seed, n])
    X, y = np.eye(n, _SHRINKING_FEATURES), alternating_labels(n)
    X_test = on_sphere(_SHRINKING_TEST_ROWS, _SHRINKING_FEATURES, rng)
    model = MLP(hidden_layers=1, output_scale=kappa)
    limit = analyze(model, X)
    lambda_0, learning_rate = limit.lambda_min / kappa**2, _STEP / limit.lambda_max
    start = model.build(input_shape=(_SHRINKING_FEATURES,), width=width, random_state=rng)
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


def _measure_shrinking_scale(config: RunConfig) -> Trials:
    sizes = config.pick((4, 6, 9, 14), (4, 6, 9, 13, 18))
    return Trials(
        "One hidden layer, on n orthonormal inputs with labels ±1, so that λ₀ is the same at every "
        "n. κ = 1/n falls faster than λ₀/√n, and the width n⁴ grows as a polynomial in 1/κ, as the "
        f"claims assume. Gradient descent at {_STEP}/λ_max stands in for the flow, until the "
        "kernel forecasts a thousandth of the residual. The gap is a root mean square over "
        f"{_SHRINKING_TEST_ROWS} random unit inputs.",
        config.sweep(shrinking_trial, n=sizes, seed=range(config.pick(4, 6))),
    )


def judge_shrinking_scale(table: pd.DataFrame) -> dict[str, Ruling]:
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


def _draw_shrinking_scale(table: pd.DataFrame, gaps: Axes, lemmas: Axes) -> None:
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


SHRINKING_SCALE = Experiment(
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
    measure=_measure_shrinking_scale,
    judge=judge_shrinking_scale,
    draw=_draw_shrinking_scale,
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
