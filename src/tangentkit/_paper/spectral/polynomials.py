"""The complexity of polynomial targets: Propositions 3 and 6."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tangentkit._analysis.analysis import analyze
from tangentkit._analysis.theory.bounds import polynomial_bound
from tangentkit._models.presets import TwoLayer
from tangentkit._paper import rules
from tangentkit._paper.experiment import Claim, Experiment, Trials, borrowed_from
from tangentkit._paper.images import on_sphere
from tangentkit._paper.plots import band
from tangentkit._paper.run_config import Row, RunConfig

_DIMENSION = 3
_COVERED, _EXCLUDED = (1, 2, 4, 6), 3


def polynomial_trial(n: int, seed: int) -> list[Row]:
    rng = np.random.default_rng(seed)
    direction, X = on_sphere(1, _DIMENSION, rng)[0], on_sphere(n, _DIMENSION, rng)
    analysis = analyze(TwoLayer(), X)
    rows: list[Row] = []
    for power in (*_COVERED, _EXCLUDED):
        value = analysis.complexity((X @ direction) ** power, initial="zero").value
        bound = None
        if power in _COVERED:
            bound = polynomial_bound(n, coefficients=1, directions=direction, powers=power)
        rows.append(
            {"power": power, "complexity": value, "bound": bound, "scaled": math.sqrt(n) * value}
        )
    return rows


def _measure(config: RunConfig) -> Trials:
    return Trials(
        f"The complexity of y − u(0) = (β · x)ᵖ for a unit vector β, on n random points of the "
        f"sphere in {_DIMENSION} dimensions. Few dimensions bring it near its limit soonest. The "
        f"power {_EXCLUDED}, which the proposition leaves out, is there for contrast.",
        config.sweep(polynomial_trial, n=(10, 30, 100, 300, 1000), seed=range(config.pick(3, 10))),
    )


def judge(table: pd.DataFrame) -> dict[str, rules.Ruling]:
    covered = table[table["power"] != _EXCLUDED]
    odd = table[table["power"] == _EXCLUDED].groupby("n")["scaled"].median()
    ruling = rules.upper_bound("the complexity", covered["complexity"], covered["bound"]).noting(
        f"For the excluded power {_EXCLUDED}, √n times the complexity goes from {odd.iloc[0]:.3g} "
        f"at n = {odd.index[0]:,} to {odd.iloc[-1]:.3g} at n = {odd.index[-1]:,}.",
        excluded_first=float(odd.iloc[0]),
        excluded_last=float(odd.iloc[-1]),
    )
    return {"proposition-3": ruling, "proposition-6": ruling}


def _draw(table: pd.DataFrame, ax: Axes) -> None:
    for power, rows in table.groupby("power", sort=False):
        band(ax, rows, "n", "scaled", f"p = {power}" + (", excluded" if power == _EXCLUDED else ""))
        if power != _EXCLUDED:
            bound = (rows["bound"] * np.sqrt(rows["n"])).median()
            ax.axhline(bound, linestyle="--", linewidth=1.2, color=ax.lines[-1].get_color())
    ax.set(xscale="log", yscale="log", xlabel="training rows, n", ylabel="√n × complexity")
    ax.set_title("Each power's bound is dashed")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))


POLYNOMIALS = Experiment(
    name="polynomials",
    title="The complexity of polynomial targets",
    claims=(
        Claim(
            id="proposition-3",
            says="If y − u(0) = Σ α (β · x)ᵖ, with each power 1 or even, the complexity is at most "
            "6 Σ p |α| ‖β‖ᵖ / √n.",
            use="tk.polynomial_bound. A random u(0) is no polynomial, so the bound describes "
            "polynomial labels only when u(0) is zero, as with zero_output=True.",
        ),
        Claim(
            id="proposition-6",
            says="The appendix's restatement of Proposition 3.",
            rests_on=borrowed_from("Proposition 3"),
        ),
    ),
    measure=_measure,
    judge=judge,
    draw=_draw,
    varied={"power": "p", "n": "n"},
    shown={"complexity": "complexity", "bound": "bound"},
)
