"""Corollary 2.5: the test loss with the small κ that Corollary 2.2 needs."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tangentkit._analysis.analysis import analyze
from tangentkit._models.presets import TwoLayer
from tangentkit._paper import rules
from tangentkit._paper.experiment import Claim, Experiment, Trials
from tangentkit._paper.images import on_sphere
from tangentkit._paper.plots import band
from tangentkit._paper.run_config import Row, RunConfig
from tangentkit._paper.two_layer.measures import fitting, promised_rate
from tangentkit._paper.two_layer.small_scale import judge_steps
from tangentkit._report.drawing import GREY, INK

_FEATURES, _TEST_ROWS = 10, 500


def loss_trial(n: int, seed: int) -> Row:
    rng = np.random.default_rng([seed, n])
    X, X_test = on_sphere(n, _FEATURES, rng), on_sphere(_TEST_ROWS, _FEATURES, rng)
    y, y_test = X[:, 0], X_test[:, 0]
    limit = analyze(TwoLayer(), X)
    kappa, width, rate = limit.lambda_min / n, n**2, 1 / limit.lambda_max
    steps = math.ceil(math.log(n / rules.DELTA) / (rate * limit.lambda_min))
    start = TwoLayer(init_std=kappa).build(input_shape=(_FEATURES,), width=width, random_state=rng)
    run = start.train(X, y, learning_rate=rate, steps=range(steps + 1))
    return {
        "kappa": kappa,
        "width": width,
        "test_loss": np.minimum(np.abs(run.network.predict(X_test) - y_test), 1).mean(),
        "zero_loss": np.abs(y_test).mean(),
        "complexity": limit.complexity(y, initial="zero").value,
        **fitting(run, X, promised_rate(rate, limit.lambda_min)),
    }


def measure(config: RunConfig) -> Trials:
    sizes, seeds = config.pick(((10, 20, 40), 3), ((10, 20, 40, 80), 5))
    return Trials(
        f"The network of eq. 3 learns y = x₁ from n points of the sphere in {_FEATURES} "
        "dimensions, with κ = λ₀/n. Every term of eq. 7 then tends to zero as n grows. It takes "
        "the log(n/δ)/(ηλ₀) steps that Corollary 2.2 asks, at η = 1/λ_max, and its loss is "
        f"min(|f − y|, 1) on {_TEST_ROWS} new points. The width is n², from which Theorem 2.2 is "
        "said to apply when λ₀ is at most of order √n. Corollary 2.2's own width is out of reach.",
        config.sweep(loss_trial, n=sizes, seed=range(seeds)),
    )


def judge(table: pd.DataFrame) -> dict[str, rules.Ruling]:
    stalls = judge_steps(table)
    ruling = rules.persists("the test loss", table["test_loss"], "n", table["n"]).noting(
        f"An output of zero, which the paper expects, would lose {table['zero_loss'].mean():.2g}. "
        f"The loss is at most {(table['test_loss'] / table['complexity']).max():.2g} times eq. 7's "
        f"first term. {stalls.found}",
        **stalls.figures,
    )
    return {"corollary-2.5": ruling}


def draw(table: pd.DataFrame, ax: Axes) -> None:
    band(ax, table, "n", "complexity", "eq. 7's first term", color=GREY, linestyle="--")
    band(ax, table, "n", "zero_loss", "an output of zero", color=INK, linestyle=":", marker="")
    band(ax, table, "n", "test_loss", "trained networks")
    ax.set(xscale="log", yscale="log", xlabel="n, with κ = λ₀/n and width n²", ylabel="test loss")
    ax.set_xticks(table["n"].unique())
    ax.set_title("Corollary 2.5 expects a loss that does not fall")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))


EXPERIMENT = Experiment(
    name="small-scale-loss",
    title="Does a small κ stop the network from generalising?",
    claims=(
        Claim(
            id="corollary-2.5",
            says="If λ₀ is at most of order √n, Corollary 2.2 cannot guarantee zero test error, "
            "since Theorem 2.2 rules out the small κ that it needs. We read this as saying that "
            "the test loss does not vanish where eq. 7's right side does.",
            use="Held-out rows, to judge a small κ. Steps that are slower than eq. 5 asks need "
            "not stop the network from learning.",
        ),
    ),
    measure=measure,
    judge=judge,
    draw=draw,
    varied={"n": "n", "width": "width"},
    shown={"kappa": "κ", "test_loss": "test loss", "complexity": "eq. 7's first term"},
)
