"""The training curve with u(0) (Theorem 2.3) and without it, at κ = 1."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tangentkit._base.arrays import Array
from tangentkit._models.presets import TwoLayer
from tangentkit._paper import rules
from tangentkit._paper.experiment import Claim, Experiment, borrowed_from
from tangentkit._paper.images import Images
from tangentkit._paper.plots import band
from tangentkit._paper.run_config import Row
from tangentkit._paper.two_layer.runs import (
    Run,
    Sample,
    assumed_width,
    draw_sample,
    sweep_widths,
    train,
)


def curve_trial(images: Images, width: int, seed: int) -> Row:
    return gaps(train(draw_sample(images), width, seed))


def gaps(run: Run) -> Row:
    row = {}
    for name, first in (("revised", run.residuals[0]), ("original", run.sample.y)):
        forecast = _linear_residuals(run.sample, first)
        row[f"{name}_gap"] = np.abs(_rms(run.residuals) - _rms(forecast)).max()
        row[f"{name}_vector_gap"] = _rms(run.residuals - forecast).max()
    return row


def _linear_residuals(sample: Sample, first: Array) -> Array:
    """Return (I − ηH*)ᵏ `first` for every step k."""
    values, vectors = np.linalg.eigh(TwoLayer().ntk()(sample.X))
    decay = (1 - sample.learning_rate * values) ** np.arange(sample.steps + 1)[:, None]
    return (decay * (first @ vectors)) @ vectors.T


def _rms(rows: Array) -> Array:
    return np.sqrt(np.mean(rows**2, axis=1))


def judge(table: pd.DataFrame) -> dict[str, rules.Ruling]:
    def vanishes(what: str, column: str) -> rules.Ruling:
        return rules.vanishes(what, table[column], "the width", table["width"])

    widest = table.sort_values("width").iloc[-1]
    remainder = widest["n"] ** 3 / (widest["width"] ** 0.5 * widest["lambda_min"] ** 2)
    remainder /= rules.DELTA**2
    trend = vanishes("the largest gap to eq. 10", "revised_gap")
    revised = trend.noting(
        f"The error term itself is far more cautious: with its constant set to 1 it is still "
        f"{remainder:.1e} at the largest width. "
        + vanishes("the largest gap to eq. 6, which leaves out u(0),", "original_gap").found,
        error_term=remainder,
    )
    corrected = vanishes("the largest ‖e(k)‖/√n", "revised_vector_gap")
    printed = vanishes("eq. 83's largest ‖e(k)‖/√n", "original_vector_gap").noting(
        f"With y − u(0) for y, as in eq. 100, it {corrected.verdict}. {corrected.found}",
        corrected_slope=corrected.figures["slope"],
    )
    limit = rules.within_reach("width", assumed_width(table), widest["width"], trend)
    return {
        "theorem-2.3": revised,
        "theorem-a.3": revised,
        "proposition-2": limit,
        "proposition-5": limit,
        "proposition-7": printed,
    }


def draw(table: pd.DataFrame, curves: Axes, vectors: Axes) -> None:
    band(curves, table, "width", "revised_gap", "with u(0): Theorem 2.3")
    band(curves, table, "width", "original_gap", "without: Corollary 2.1")
    curves.set(title="Forecast against real training error", ylabel="largest gap over the steps")
    band(vectors, table, "width", "revised_vector_gap", "with u(0): eq. 100")
    band(vectors, table, "width", "original_vector_gap", "without: eq. 83")
    vectors.set(title="Forecast against real outputs", ylabel="largest ‖e(k)‖/√n")
    for ax in (curves, vectors):
        ax.set(xscale="log", yscale="log", xlabel="width m")
        ax.legend()


EXPERIMENT = Experiment(
    name="training-curve",
    title="Does the kernel forecast the training curve?",
    claims=(
        Claim(
            id="theorem-2.3",
            says="Under Theorem 2.1's conditions with κ of order 1, the training error at step k "
            "is ‖(I − ηH*)ᵏ(y − u(0))‖/√n, up to a term that vanishes as 1/√m (eq. 10).",
            use="This is what analyze(network, X).forecast(y, …) computes.",
        ),
        Claim(
            id="proposition-2",
            says="Under Theorem 2.1's conditions, with κ of order 1 and a width that grows faster "
            "than n⁶/λ₀⁴, the right side of eq. 10 tends to zero as k and n grow.",
            rests_on="The width that it assumes, which is computed and not measured. The trend "
            "within reach is Theorem 2.3's.",
        ),
        Claim(
            id="theorem-a.3",
            says="Theorem 2.3, restated. Eq. 103 in its proof omits u(0).",
            rests_on=borrowed_from("Theorem 2.3"),
        ),
        Claim(
            id="proposition-5",
            says="Proposition 2, restated.",
            rests_on=borrowed_from("Proposition 2"),
        ),
        Claim(
            id="proposition-7",
            says="Under Theorem A.2's conditions, y − u(k) is (I − ηH*)ᵏy up to an error e(k) "
            "that vanishes as 1/√m (eq. 83, where a misprint omits u(0)).",
            use="Eq. 100, which is what the proof reaches and Theorem 2.3 needs: y − u(k) is "
            "(I − ηH*)ᵏ(y − u(0)) up to e(k). As printed, e(0) is u(0) at every width.",
        ),
    ),
    measure=partial(sweep_widths, trial=curve_trial),
    judge=judge,
    draw=draw,
    panels=2,
    varied={"width": "width"},
    shown={
        "revised_gap": "gap to eq. 10",
        "original_gap": "gap to eq. 6",
        "revised_vector_gap": "gap to eq. 100",
        "original_vector_gap": "gap to eq. 83",
    },
)
