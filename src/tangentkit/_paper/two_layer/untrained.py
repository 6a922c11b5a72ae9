"""The untrained network.

Lemmas A.1 and A.2: the size of the untrained outputs and residual.
Lemmas A.5, A.6, A.7 and A.10: the untrained network's kernel, and how firm it is.
"""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tangentkit._analysis.analysis import analyze
from tangentkit._base.arrays import Array
from tangentkit._models.presets import TwoLayer
from tangentkit._paper import rules
from tangentkit._paper.experiment import Claim, Experiment, Trials, band
from tangentkit._paper.images import on_sphere
from tangentkit._paper.run_config import Row, RunConfig
from tangentkit._paper.two_layer.runs import hidden_weights
from tangentkit._report.drawing import INK

_WIDTH, _NETWORKS = 128, 100

_ROWS, _FEATURES, _KAPPA = 8, 10, 0.5
_FLIP_RADIUS = 0.005
# Eq. 57 reaches λ₀/4 at this value of Lemma A.6's constant c.
_RADIUS_CONSTANT = math.sqrt(2 * math.pi) / 16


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


def _measure_output(config: RunConfig) -> Trials:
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


def judge_output(table: pd.DataFrame) -> dict[str, rules.Ruling]:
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


def _draw_output(table: pd.DataFrame, ax: Axes) -> None:
    band(ax, table, "kappa", "output", "‖u(0)‖²/n", linestyle="")
    band(ax, table, "kappa", "residual", "‖y − u(0)‖²/n", linestyle="")
    kappa = np.geomspace(table["kappa"].min(), table["kappa"].max())
    ax.plot(kappa, kappa**2 / 2, "--", color=INK, linewidth=1, label="κ²/2")
    ax.plot(kappa, 1 + kappa**2 / 2, ":", color=INK, linewidth=1, label="1 + κ²/2")
    ax.set(xscale="log", yscale="log", xlabel="initial scale κ", ylabel="mean over networks")
    ax.set_title("The untrained outputs and residual")
    ax.legend()


OUTPUT = Experiment(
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
    measure=_measure_output,
    judge=judge_output,
    draw=_draw_output,
    varied={"n": "n", "kappa": "κ"},
    shown={"output": "‖u(0)‖²/n", "residual": "‖y − u(0)‖²/n"},
)


def inputs() -> Array:
    return on_sphere(_ROWS, _FEATURES, np.random.default_rng(0))


def initial_kernel_trial(width: int, seed: int) -> Row:
    X, model = inputs(), TwoLayer(init_std=_KAPPA)
    rng = np.random.default_rng([seed, width])
    network = model.build(input_shape=(_FEATURES,), width=width, random_state=rng)
    error = network.ntk()(X) - model.ntk()(X)
    lambda_min = analyze(model, X).lambda_min
    margins = np.abs(X @ hidden_weights(network).T)
    radius = _RADIUS_CONSTANT * _KAPPA * rules.DELTA * lambda_min / _ROWS**2
    return {
        "lambda_min": lambda_min,
        "spectral_error": np.linalg.norm(error, 2),
        "frobenius_error": np.linalg.norm(error),
        "worst_change": worst_change(X, margins <= radius),
        "flip_share": np.mean(margins <= _FLIP_RADIUS),
    }


def worst_change(X: Array, can_flip: Array) -> float:
    """Bound ‖H − H(0)‖₂ over every way of flipping the (row, neuron) gates that can flip."""
    firm = (~can_flip).astype(float)
    either_flips = 1 - firm @ firm.T / firm.shape[1]
    return float(np.linalg.norm(np.abs(X @ X.T) * either_flips, 2))


def _measure_kernel(config: RunConfig) -> Trials:
    lambda_min = analyze(TwoLayer(), inputs()).lambda_min
    least = math.ceil((_ROWS / lambda_min) ** 2 * math.log(_ROWS / rules.DELTA))
    widths = [least * multiple for multiple in (1, 4, 16)]
    return Trials(
        f"Untrained networks with κ = {_KAPPA} are measured on n = {_ROWS} points of the sphere in "
        f"{_FEATURES} dimensions, where λ₀ = {lambda_min:.2g}. The smallest width is the "
        f"n² log(n/δ)/λ₀² that Lemmas A.5 and A.6 assume, with δ = {rules.DELTA}. Lemma A.6 takes "
        f"the c that its proof allows, √(2π)/16, and Lemma A.7 takes R = {_FLIP_RADIUS}.",
        config.sweep(initial_kernel_trial, width=widths, seed=range(config.pick(10, 30))),
    )


def judge_kernel(table: pd.DataFrame) -> dict[str, rules.Ruling]:
    least = table[table["width"] == table["width"].min()]
    allowed = least["lambda_min"] / 4
    order = _ROWS * np.sqrt(math.log(_ROWS / rules.DELTA) / table["width"])
    trend = rules.vanishes("the error itself", table["frobenius_error"], "m", table["width"])
    return {
        "lemma-a.5": rules.upper_bound(
            "‖H(0) − H*‖₂ at the smallest width", least["spectral_error"], allowed
        ),
        "lemma-a.6": rules.upper_bound(
            "the most that ‖H − H(0)‖₂ can be at the smallest width", least["worst_change"], allowed
        ),
        "lemma-a.7": rules.equals(
            "the share of gates that can flip",
            table["flip_share"],
            2 * _FLIP_RADIUS / (math.sqrt(2 * math.pi) * _KAPPA),
            formula="2R/(√(2π) κ)",
        ),
        "lemma-a.10": rules.order_bound(
            "‖H(0) − H*‖", table["frobenius_error"], order, "the width", table["width"]
        ).noting(trend.found),
    }


def _draw_kernel(table: pd.DataFrame, ax: Axes) -> None:
    band(ax, table, "width", "spectral_error", "‖H(0) − H*‖₂")
    band(ax, table, "width", "worst_change", "the most that ‖H − H(0)‖₂ can be")
    ax.axhline(table["lambda_min"].iloc[0] / 4, color=INK, linestyle="--", label="allowed: λ₀/4")
    ax.set(xscale="log", xlabel="width m", ylabel="spectral norm")
    ax.set_title("The untrained kernel's error, and its change under small moves")
    ax.legend()


KERNEL = Experiment(
    name="initial-kernel",
    title="How near is the untrained kernel to its limit?",
    claims=(
        Claim(
            id="lemma-a.5",
            says="At a width of order n² log(n/δ)/λ₀², ‖H(0) − H*‖₂ ≤ λ₀/4, and so the least "
            "eigenvalue of H(0) is at least 3λ₀/4.",
        ),
        Claim(
            id="lemma-a.6",
            says="At that width, if no neuron moves farther than cκδλ₀/n², then ‖H − H(0)‖₂ < "
            "λ₀/4, and so the least eigenvalue of H stays above λ₀/2.",
        ),
        Claim(
            id="lemma-a.7",
            says="Moves of length R can flip on average at most a share 2R/(√(2π) κ) of the ReLU "
            "gates (eq. 60), and so at most of order mnR/(δκ) of them.",
        ),
        Claim(
            id="lemma-a.10",
            says="‖H(0) − H*‖, in the Frobenius norm, is at most of order n √(log(n/δ)/m).",
            use="For rows of unit length its root mean square is at most n/(2√m). Compare "
            "network.ntk()(X) with model.ntk()(X).",
        ),
    ),
    measure=_measure_kernel,
    judge=judge_kernel,
    draw=_draw_kernel,
    varied={"width": "width"},
    shown={
        "spectral_error": "‖H(0) − H*‖₂",
        "frobenius_error": "‖H(0) − H*‖",
        "worst_change": "most ‖H − H(0)‖₂",
        "flip_share": "share that can flip",
    },
)
