"""Theorem 3.3 and Lemmas B.4 to B.6: what a trained network with κ = 1 predicts."""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tangentkit._analysis.analysis import analyze
from tangentkit._base.arrays import Array, root_mean_square
from tangentkit._models.presets import MLP, TwoLayer
from tangentkit._paper.deep.measures import steps_to_fit
from tangentkit._paper.experiment import Claim, Experiment, Trials, borrowed_from
from tangentkit._paper.images import on_sphere
from tangentkit._paper.plots import band
from tangentkit._paper.rules import Ruling, vanishes
from tangentkit._paper.run_config import Row, RunConfig
from tangentkit._report.drawing import BLUE, GREEN, INK, ORANGE

_ROWS, _FEATURES, _TEST_ROWS = 10, 16, 64
_MODELS: dict[str, MLP | TwoLayer] = {"two-layer": TwoLayer(), "deep": MLP()}
_GAPS = {
    "gap": ("the gap to eq. 17", ORANGE),
    "corrected_gap": ("the gap to f₀(x) + A r₀", BLUE),
    "zero_output_gap": ("the gap to eq. 17 under zero_output", GREEN),
}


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


def measure(config: RunConfig) -> Trials:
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


def judge(table: pd.DataFrame) -> dict[str, Ruling]:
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


def draw(table: pd.DataFrame, *panels: Axes) -> None:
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


EXPERIMENT = Experiment(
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
    measure=measure,
    judge=judge,
    draw=draw,
    panels=2,
    varied={"network": "network", "width": "width"},
    shown={
        "gap": "gap to eq. 17",
        "spread": "forecast spread",
        "corrected_gap": "gap to f₀(x) + A r₀",
        "zero_output_gap": "under zero_output",
    },
)
