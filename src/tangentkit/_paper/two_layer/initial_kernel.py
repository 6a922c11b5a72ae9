"""Lemmas A.5, A.6, A.7 and A.10: the untrained network's kernel, and how firm it is."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tangentkit._analysis.analysis import analyze
from tangentkit._base.arrays import Array
from tangentkit._models.presets import TwoLayer
from tangentkit._paper import rules
from tangentkit._paper.experiment import Claim, Experiment, Trials
from tangentkit._paper.images import on_sphere
from tangentkit._paper.plots import band
from tangentkit._paper.run_config import Row, RunConfig
from tangentkit._paper.two_layer.measures import hidden_weights
from tangentkit._report.drawing import INK

_ROWS, _FEATURES, _KAPPA = 8, 10, 0.5
_FLIP_RADIUS = 0.005
# Eq. 57 reaches λ₀/4 at this value of Lemma A.6's constant c.
_RADIUS_CONSTANT = math.sqrt(2 * math.pi) / 16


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


def measure(config: RunConfig) -> Trials:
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


def judge(table: pd.DataFrame) -> dict[str, rules.Ruling]:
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


def draw(table: pd.DataFrame, ax: Axes) -> None:
    band(ax, table, "width", "spectral_error", "‖H(0) − H*‖₂")
    band(ax, table, "width", "worst_change", "the most that ‖H − H(0)‖₂ can be")
    ax.axhline(table["lambda_min"].iloc[0] / 4, color=INK, linestyle="--", label="allowed: λ₀/4")
    ax.set(xscale="log", xlabel="width m", ylabel="spectral norm")
    ax.set_title("The untrained kernel's error, and its change under small moves")
    ax.legend()


EXPERIMENT = Experiment(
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
    measure=measure,
    judge=judge,
    draw=draw,
    varied={"width": "width"},
    shown={
        "spectral_error": "‖H(0) − H*‖₂",
        "frobenius_error": "‖H(0) − H*‖",
        "worst_change": "most ‖H − H(0)‖₂",
        "flip_share": "share that can flip",
    },
)
