"""What a small κ does to fitting, to the test loss and to the trained outputs.

These are Theorem 2.2, Corollaries 2.3 to 2.5 and Lemma A.4. Most trials train on orthonormal
inputs, where H* = I/2 and the samples do not interact.
"""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tangentkit._analysis.analysis import analyze
from tangentkit._base.arrays import Array
from tangentkit._models.network import Network
from tangentkit._models.presets import TwoLayer
from tangentkit._paper import rules
from tangentkit._paper.experiment import Claim, Experiment, Trials, band, borrowed_from
from tangentkit._paper.images import on_sphere
from tangentkit._paper.run_config import Row, RunConfig
from tangentkit._paper.two_layer.runs import promised_rate, slowest_overall_rate, slowest_step_rate
from tangentkit._report.drawing import GREY, INK
from tangentkit._training.runs import TrainingRun

# The root-mean-square residual at which a network counts as trained.
FITTED = 1e-6
LAMBDA_MIN, LEARNING_RATE = 0.5, 0.5
# Eq. 5 promises a root-mean-square residual of FITTED within MAX_STEPS, from a loss of up to 5.
MAX_STEPS = 220

_POWERS = 0.25, 1, 2, 4

_FEATURES, _TEST_ROWS = 10, 500

_ROWS, _KAPPA = 2, 1e-4


def fitting(run: TrainingRun[Network], X: Array, promised: float) -> Row:
    """Compare a run that recorded every step with the rate that eq. 5 promises."""
    # Later steps would only measure rounding.
    fitted = np.flatnonzero(run.mse <= FITTED**2)
    losses = run.mse[: fitted[0] + 1] if len(fitted) else run.mse
    return {
        "step_speed": slowest_step_rate(losses) / promised,
        "overall_speed": slowest_overall_rate(losses) / promised,
        "steps": len(losses) - 1,
        "residual": np.sqrt(losses[-1]),
        "kernel_drift": run.kernel_drift,
        "output": np.sum(run.network.predict(X) ** 2),
    }


def orthonormal_trial(n: int, width: int, kappa: float, seed: int) -> Row:
    rng = np.random.default_rng([seed, n, width])
    X, y = np.eye(n), rng.choice([-1.0, 1.0], n)
    start = TwoLayer(init_std=kappa).build(input_shape=(n,), width=width, random_state=rng)
    run = start.train(X, y, learning_rate=LEARNING_RATE, steps=range(MAX_STEPS + 1))
    return fitting(run, X, promised_rate(LEARNING_RATE, LAMBDA_MIN))


def _measure_fitting(config: RunConfig) -> Trials:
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


def judge_fitting(table: pd.DataFrame) -> dict[str, rules.Ruling]:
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


def _draw_fitting(table: pd.DataFrame, drift: Axes, speed: Axes) -> None:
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


FITTING = Experiment(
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
    measure=_measure_fitting,
    judge=judge_fitting,
    draw=_draw_fitting,
    panels=2,
    varied={"n": "n", "width": "width", "kappa": "κ"},
    shown={
        "step_speed": "slowest step ÷ eq. 5's",
        "steps": "steps to fit",
        "kernel_drift": "kernel drift",
    },
)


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


def _measure_loss(config: RunConfig) -> Trials:
    sizes, seeds = config.pick(((10, 20, 40), 3), ((10, 20, 40, 80), 5))
    return Trials(
        f"The network of eq. 3 learns y = x₁ from n points of the sphere in {_FEATURES} "
        "dimensions, with κ = λ₀/n. Every term of eq. 7 then tends to zero as n grows. It takes "
        "the log(n/δ)/(ηλ₀) steps that Corollary 2.2 asks, at η = 1/λ_max, and its loss is "
        f"min(|f − y|, 1) on {_TEST_ROWS} new points. The width is n², from which Theorem 2.2 is "
        "said to apply when λ₀ is at most of order √n. Corollary 2.2's own width is out of reach.",
        config.sweep(loss_trial, n=sizes, seed=range(seeds)),
    )


def judge_loss(table: pd.DataFrame) -> dict[str, rules.Ruling]:
    stalls = judge_steps(table)
    ruling = rules.persists("the test loss", table["test_loss"], "n", table["n"]).noting(
        f"An output of zero, which the paper expects, would lose {table['zero_loss'].mean():.2g}. "
        f"The loss is at most {(table['test_loss'] / table['complexity']).max():.2g} times eq. 7's "
        f"first term. {stalls.found}",
        **stalls.figures,
    )
    return {"corollary-2.5": ruling}


def _draw_loss(table: pd.DataFrame, ax: Axes) -> None:
    band(ax, table, "n", "complexity", "eq. 7's first term", color=GREY, linestyle="--")
    band(ax, table, "n", "zero_loss", "an output of zero", color=INK, linestyle=":", marker="")
    band(ax, table, "n", "test_loss", "trained networks")
    ax.set(xscale="log", yscale="log", xlabel="n, with κ = λ₀/n and width n²", ylabel="test loss")
    ax.set_xticks(table["n"].unique())
    ax.set_title("Corollary 2.5 expects a loss that does not fall")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))


TEST_LOSS = Experiment(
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
    measure=_measure_loss,
    judge=judge_loss,
    draw=_draw_loss,
    varied={"n": "n", "width": "width"},
    shown={"kappa": "κ", "test_loss": "test loss", "complexity": "eq. 7's first term"},
)


def _measure_output(config: RunConfig) -> Trials:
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


def judge_output(table: pd.DataFrame) -> dict[str, rules.Ruling]:
    kept = table[table["overall_speed"] >= 1]
    ruling = rules.order_bound("‖u(k)‖²", kept["output"], kept["bound"], "the width", kept["width"])
    return {
        "lemma-a.4": ruling.noting(
            f"Only trials that meet the lemma's condition (eq. 39) count: {len(kept)} of "
            f"{len(table)} do."
        )
    }


def _draw_output(table: pd.DataFrame, ax: Axes) -> None:
    band(ax, table, "width", "output", "measured")
    band(ax, table, "width", "bound", "claim (eq. 40)", color=INK, linestyle="--", marker="")
    ax.set(xscale="log", yscale="log", xlabel="width m", ylabel="‖u(k)‖²")
    ax.set_title("The trained outputs against the claimed bound")
    ax.legend()


TRAINED_OUTPUT = Experiment(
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
    measure=_measure_output,
    judge=judge_output,
    draw=_draw_output,
    varied={"width": "width"},
    shown={"output": "‖u(k)‖²", "bound": "claimed, with its constant set to 1"},
)
