"""Theorem 3.1: how fast gradient flow shrinks the residual.

Theorem 3.2: whether a tiny κ slows a deep network past eq. 18.
"""

import math
from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tangentkit._analysis.analysis import Analysis, analyze
from tangentkit._base.arrays import Array
from tangentkit._base.validation import as_columns
from tangentkit._models.network import Network
from tangentkit._models.presets import MLP
from tangentkit._models.stack_network import StackNetwork
from tangentkit._paper.experiment import Claim, Experiment, Trials, band, borrowed_from
from tangentkit._paper.images import on_sphere
from tangentkit._paper.rules import Ruling, happens, upper_bound
from tangentkit._paper.run_config import Row, RunConfig
from tangentkit._report.drawing import GREEN, GREY, INK, ORANGE
from tangentkit._training.trainer import Net, Trainer

# A network counts as trained once this share of its initial residual is left.
FITTED = 1e-3

_ROWS = 8
_USE = (
    "‖u(t) − y‖ ≤ exp(−κ²λ₀t/2) ‖u(0) − y‖, with λ₀ for λ₀², as in the paper's own proof of "
    "Lemma B.6. analyze(model, X).flow(y, times=...) gives the whole curve."
)

_FEATURES = 6


def alternating_labels(n: int) -> Array:
    return np.resize([1.0, -1.0], n)


def steps_to_fit(analysis: Analysis, learning_rate: float) -> int:
    """Return the steps in which the kernel's slowest direction shrinks to `FITTED`."""
    return math.ceil(-math.log(FITTED) / (learning_rate * analysis.lambda_min))


def slowest_rate(times: Array, mse: Array) -> float:
    """Return the largest c with ‖u(t) − y‖ ≤ exp(−c t) ‖u(0) − y‖, from a curve that starts at 0.

    The curve is read up to its first fitted point, since what follows ends in rounding error.
    """
    left = np.sqrt(mse[1:] / mse[0])
    unfitted = np.append(True, left[:-1] > FITTED).cumprod().astype(bool)
    return float(np.min(-np.log(left[unfitted]) / times[1:][unfitted]))


def printed_rate(lambda_0: float) -> float:
    """Return the rate that eq. 18 demands, in units of κ²."""
    return lambda_0**2 / 2


def times_to_fit(lambda_0: float, first: float) -> Array:
    """Return values of κ²t from 0 to the one by which half of the rate λ₀ would fit."""
    return np.append(0, np.geomspace(first, -2 * math.log(FITTED) / lambda_0, 120))


def rate_trial(hidden_layers: int, width: int, seed: int) -> Row:
    X, y = np.eye(_ROWS), alternating_labels(_ROWS)
    model = MLP(hidden_layers=hidden_layers)
    limit = analyze(model, X)
    times = times_to_fit(limit.lambda_min, first=0.01)
    network = model.build(
        input_shape=(_ROWS,), width=width, random_state=np.random.default_rng(seed)
    )
    return {
        "lambda_0": limit.lambda_min,
        "rate": slowest_rate(times, network.flow(X, y, times=times).mse),
        "limit_rate": slowest_rate(times, limit.flow(y, times=times, initial=network).mse),
        "printed_rate": printed_rate(limit.lambda_min),
    }


def _measure_rate(config: RunConfig) -> Trials:
    width = config.pick(192, 384)
    table = config.sweep(
        rate_trial, hidden_layers=(1, 2, 3), width=[width], seed=range(config.pick(4, 5))
    )
    return Trials(
        f"Gradient flow on {_ROWS} orthonormal inputs with labels ±1, at κ = 1 and width {width}, "
        "until a thousandth of the residual is left. Each hidden layer raises λ₀. The rate is the "
        "largest c for which ‖u(t) − y‖ ≤ exp(−ct) ‖u(0) − y‖ at every time recorded.",
        table,
    )


def judge_rate(table: pd.DataFrame) -> dict[str, Ruling]:
    # The theorem covers every depth, so the one that suits it least decides.
    shortfall = (table["printed_rate"] / table["rate"]).groupby(table["hidden_layers"]).median()
    depth = shortfall.idxmax()
    worst = table[table["hidden_layers"] == depth]
    lambda_0, rate, limit_rate, demand = (
        float(worst[name].median()) for name in ("lambda_0", "rate", "limit_rate", "printed_rate")
    )
    what = "the time to shrink the residual by a factor e"
    broken = float((table["rate"] < table["lambda_0"] / 2).mean())
    ruling = upper_bound(what, 1 / worst["rate"], 1 / worst["printed_rate"]).noting(
        f"That is at depth {depth}, which suits the theorem least. There λ₀ = {lambda_0:.3g}, and "
        f"eq. 18 demands a rate of {demand:.3g}. The networks reach {rate:.3g}, and infinitely "
        f"wide ones {limit_rate:.3g}. The corrected rate is λ₀/2 = {lambda_0 / 2:.3g}. Over all "
        f"depths, {1 - broken:.0%} of the trials reach their corrected rate.",
        lambda_0=lambda_0,
        rate=rate,
        limit_rate=limit_rate,
        printed_rate=demand,
        corrected_rate=lambda_0 / 2,
        corrected_share_broken=broken,
    )
    return {"theorem-3.1": ruling, "theorem-b.1": ruling}


def _draw_rate(table: pd.DataFrame, ax: Axes) -> None:
    lambdas = np.linspace(table["lambda_0"].min(), table["lambda_0"].max())
    ax.plot(lambdas, [*map(printed_rate, lambdas)], color=ORANGE, label="eq. 18 demands λ₀²/2")
    band(ax, table, "lambda_0", "rate", "real networks")
    band(ax, table, "lambda_0", "limit_rate", "infinitely wide", color=GREY, linestyle=":")
    ax.plot(lambdas, lambdas / 2, color=GREEN, linestyle="--", label="corrected demand λ₀/2")
    ax.set(xlabel="λ₀, at 1, 2 and 3 hidden layers", ylabel="rate of convergence", ylim=(0, None))
    ax.legend()


RATE = Experiment(
    name="deep-convergence",
    title="How fast a deep network converges",
    claims=(
        Claim(
            id="theorem-3.1",
            says="Under gradient flow, a wide deep network has ‖u(t) − y‖ ≤ exp(−κ²λ₀²t/2) "
            "‖u(0) − y‖ at all times (eq. 18). The square on λ₀ appears to be a misprint, which "
            "matters when λ₀ is above 2.",
            use=_USE,
        ),
        Claim(
            id="theorem-b.1", says="Restates Theorem 3.1.", rests_on=borrowed_from("Theorem 3.1")
        ),
    ),
    measure=_measure_rate,
    judge=judge_rate,
    draw=_draw_rate,
    varied={"hidden_layers": "hidden layers"},
    shown={
        "lambda_0": "λ₀",
        "printed_rate": "rate demanded",
        "rate": "rate reached",
        "limit_rate": "at infinite width",
    },
)


def with_halved_steps(network: Network, y: Array) -> Network:
    """Return the same network, which takes two half steps towards `y` for each one asked of it.

    This shows that a result is not the integrator's. `max_step` cannot do so: at a tiny κ the
    steps of one flow differ by orders of magnitude.
    """
    assert isinstance(network, StackNetwork)
    parts = {each.name: getattr(network, each.name) for each in fields(network)}
    return _HalvingNetwork(**parts, targets=as_columns(y))


@dataclass(frozen=True, eq=False, repr=False)
class _HalvingNetwork(StackNetwork):
    targets: Array = field(kw_only=True)

    def _trainer(self, X: Array) -> Trainer[Self]:
        return _HalvingTrainer(super()._trainer(X), self.targets)


class _HalvingTrainer(Trainer[Net]):
    def __init__(self, trainer: Trainer[Net], targets: Array) -> None:
        self._trainer, self._targets, self.outputs = trainer, targets, trainer.outputs

    def step(self, cotangent: Array) -> None:
        # The cotangent is the residual times the step's length.
        length = np.linalg.norm(cotangent) / np.linalg.norm(self._targets - self.outputs)
        for _ in range(2):
            self._trainer.step(length / 2 * (self._targets - self.outputs))
            self.outputs = self._trainer.outputs

    def network(self) -> Net:
        return self._trainer.network()


def flow_trial(kappa: float, halved: bool, width: int, seed: int) -> Row:
    X, y = on_sphere(_ROWS, _FEATURES, np.random.default_rng(0)), alternating_labels(_ROWS)
    lambda_0 = analyze(MLP(), X).lambda_min
    model = MLP(output_scale=kappa)
    network = model.build(
        input_shape=(_FEATURES,), width=width, random_state=np.random.default_rng(seed + 1)
    )
    if halved:
        network = with_halved_steps(network, y)
    # The weights move at a speed of about κ, so they are still near their start at t = 0.01/κ.
    times = times_to_fit(lambda_0, first=0.01 * kappa)
    run = network.flow(X, y, times=times / kappa**2)
    left = np.sqrt(run.mse / run.mse[0])
    return {
        "lambda_0": lambda_0,
        "rate": slowest_rate(times, run.mse),
        "printed_rate": printed_rate(lambda_0),
        "residual_left": left[-1],
        "kernel_drift": run.kernel_drift,
        "clock": times[1:],
        "curve": left[1:],
    }


def _measure_tiny_scale(config: RunConfig) -> Trials:
    width = config.pick(128, 256)
    table = config.sweep(
        flow_trial,
        kappa=config.pick((1e-2, 1e-4), (1e-2, 1e-3, 1e-4)),
        halved=(False, True),
        width=[width],
        seed=range(config.pick(3, 4)),
    )
    lambda_0 = table["lambda_0"].iloc[0]
    return Trials(
        f"Gradient flow for two hidden layers of width {width}, on {_ROWS} points of the sphere in "
        f"{_FEATURES} dimensions with labels ±1. Every κ is far below λ₀/√n = "
        f"{lambda_0 / math.sqrt(_ROWS):.2g}, and λ₀ = {lambda_0:.2g} is below 2, so the square in "
        "eq. 18 does not decide the matter. The Euler steps shorten as the kernel grows, and each "
        "run is repeated with every step cut in two. Rates are in units of κ², and are read until "
        "a thousandth of the residual is left. The theorem also lets the width grow with 1/κ: "
        "Corollary 3.2 has that case.",
        table,
    )


def judge_tiny_scale(table: pd.DataFrame) -> dict[str, Ruling]:
    whole, halved = table[~table["halved"]], table[table["halved"]]
    with_whole_steps, ruling = (
        happens("the residual rises above eq. 18's bound", each["rate"] < each["printed_rate"])
        for each in (whole, halved)
    )
    slowest, demand = float(halved["rate"].min()), float(halved["printed_rate"].max())
    left, drift = float(halved["residual_left"].max()), float(halved["kernel_drift"].max())
    change = float(np.abs(_curves(halved) - _curves(whole)).max())
    ruling = ruling.noting(
        f"The slowest rate is {slowest:.2g}, where eq. 18 demands {demand:.2g}. At most {left:.0e} "
        f"of the residual is left, and the kernel changes by up to {drift:,.0f} times its size. "
        f"Those runs have halved steps. With whole steps the verdict is "
        f"“{with_whole_steps.verdict}”, and the curves differ by at most {change:.2%} of the "
        "initial residual.",
        slowest_rate=slowest,
        printed_rate=demand,
        residual_left=left,
        kernel_drift=drift,
        share_with_whole_steps=with_whole_steps.figures["share"],
        change_on_halving=change,
    )
    return {"theorem-3.2": ruling, "theorem-b.2": ruling}


def _curves(runs: pd.DataFrame) -> Array:
    return np.array(runs["curve"].tolist())


def _draw_tiny_scale(table: pd.DataFrame, ax: Axes) -> None:
    for index, (kappa, runs) in enumerate(table[table["halved"]].groupby("kappa")):
        lines = ax.plot(runs["clock"].iloc[0], _curves(runs).T, color=f"C{index}", linewidth=1.2)
        lines[0].set_label(f"real networks, κ = {kappa}")
    times = np.unique(table["clock"].tolist())
    bound = np.exp(-table["printed_rate"].iloc[0] * times)
    ax.plot(times, bound, color=INK, linestyle="--", label="eq. 18's bound")
    ax.set(xscale="log", yscale="log", ylim=(FITTED, 1.5))
    ax.set(xlabel="κ² × time", ylabel="share of the residual left")
    ax.legend(loc="lower left")


TINY_SCALE = Experiment(
    name="deep-tiny-scale",
    title="A deep network with a tiny κ",
    claims=(
        Claim(
            id="theorem-3.2",
            says="If κ is far below λ₀/√n, the deep network's residual rises above eq. 18's bound "
            "at some time.",
            use="A tiny κ acts as large labels: the network still fits, but its kernel may grow, "
            "and then no longer describes it. The proof rests on Lemmas B.1 and B.3. Check with "
            "analyze(model, X).regime(y, width=...).",
        ),
        Claim(
            id="theorem-b.2", says="Restates Theorem 3.2.", rests_on=borrowed_from("Theorem 3.2")
        ),
    ),
    measure=_measure_tiny_scale,
    judge=judge_tiny_scale,
    draw=_draw_tiny_scale,
    varied={"kappa": "κ", "halved": "steps halved"},
    shown={
        "printed_rate": "rate demanded",
        "rate": "rate reached",
        "kernel_drift": "kernel drift",
    },
)
