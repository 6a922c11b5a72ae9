"""Lemmas A.1 and A.2: the size of the untrained outputs and residual."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tangentkit._models.presets import TwoLayer
from tangentkit._paper import rules
from tangentkit._paper.experiment import Claim, Experiment, Trials
from tangentkit._paper.images import on_sphere
from tangentkit._paper.plots import band
from tangentkit._paper.run_config import Row, RunConfig
from tangentkit._report.drawing import INK

_FEATURES, _WIDTH, _NETWORKS = 10, 128, 100


def initial_output_trial(n: int, kappa: float, seed: int) -> Row:
    rng = np.random.default_rng([seed, n])
    X = on_sphere(n, _FEATURES, rng)
    model = TwoLayer(init_std=kappa)
    networks = (
        model.build(input_shape=(_FEATURES,), width=_WIDTH, random_state=rng)
        for _ in range(_NETWORKS)
    )
    outputs = np.array([network.predict(X) for network in networks])
    sizes = np.mean(outputs**2, axis=1)
    residuals = np.mean((np.sign(X[:, 0]) - outputs) ** 2, axis=1)
    return {
        "output": sizes.mean(),
        "residual": residuals.mean(),
        "output_tail": np.quantile(sizes, 1 - rules.DELTA),
        "residual_tail": np.quantile(residuals, 1 - rules.DELTA),
    }


def measure(config: RunConfig) -> Trials:
    return Trials(
        f"Each trial averages {_NETWORKS} untrained networks of width {_WIDTH}, on n points of the "
        f"sphere in {_FEATURES} dimensions with labels ±1. Both lemmas are Markov's inequality "
        "applied to a mean, so the mean is what is judged, against an exact value that is of "
        "the order claimed.",
        config.sweep(
            initial_output_trial,
            n=[10, 100],
            kappa=[0.01, 0.1, 1.0, 10.0],
            seed=range(config.pick(5, 10)),
        ),
    )


def judge(table: pd.DataFrame) -> dict[str, rules.Ruling]:
    def mean_is(
        what: str, column: str, formula: str, mean: pd.Series, scale: pd.Series
    ) -> rules.Ruling:
        tail = float((table[f"{column}_tail"] * rules.DELTA / scale).max())
        return rules.equals(what, table[column], mean, formula=formula).noting(
            f"With its hidden constant set to 1 and δ = {rules.DELTA}, all but a share δ of the "
            f"networks are within {tail:.2g} times the bound.",
            tail_ratio=tail,
        )

    variance = table["kappa"] ** 2
    return {
        "lemma-a.1": mean_is("‖u(0)‖²", "output", "nκ²/2", variance / 2, variance),
        "lemma-a.2": mean_is(
            "‖y − u(0)‖²", "residual", "n + nκ²/2", 1 + variance / 2, variance.clip(lower=1)
        ),
    }


def draw(table: pd.DataFrame, ax: Axes) -> None:
    band(ax, table, "kappa", "output", "‖u(0)‖²/n", linestyle="")
    band(ax, table, "kappa", "residual", "‖y − u(0)‖²/n", linestyle="")
    kappa = np.geomspace(table["kappa"].min(), table["kappa"].max())
    ax.plot(kappa, kappa**2 / 2, "--", color=INK, linewidth=1, label="κ²/2")
    ax.plot(kappa, 1 + kappa**2 / 2, ":", color=INK, linewidth=1, label="1 + κ²/2")
    ax.set(xscale="log", yscale="log", xlabel="initial scale κ", ylabel="mean over networks")
    ax.set_title("The untrained outputs and residual")
    ax.legend()


EXPERIMENT = Experiment(
    name="initial-output",
    title="How large is the untrained output?",
    claims=(
        Claim(
            id="lemma-a.1",
            says="‖u(0)‖² has a mean of order nκ², and so is at most of order nκ²/δ (eq. 33).",
            use="For rows of unit length the mean is exactly nκ²/2, at any width. "
            "TwoLayer(init_std=κ).nngp() gives the whole covariance.",
        ),
        Claim(
            id="lemma-a.2",
            says="With labels of order 1, ‖y − u(0)‖² is at most of order n max(κ², 1)/δ.",
            use="The mean is exactly ‖y‖² + nκ²/2. The proof's last inequality needs a factor of "
            "2, which leaves the order unchanged.",
        ),
    ),
    measure=measure,
    judge=judge,
    draw=draw,
    varied={"n": "n", "kappa": "κ"},
    shown={"output": "‖u(0)‖²/n", "residual": "‖y − u(0)‖²/n"},
)
