"""How λ₀ depends on the number of rows: Figure 1, and Propositions 1 and 4."""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tangentkit._analysis.analysis import analyze
from tangentkit._analysis.theory.eigenvalue_curve import lambda_min_curve
from tangentkit._models.presets import TwoLayer
from tangentkit._paper import rules
from tangentkit._paper.experiment import Claim, Experiment, Trials, borrowed_from
from tangentkit._paper.images import Images, on_sphere
from tangentkit._paper.plots import band
from tangentkit._paper.run_config import Row, RunConfig
from tangentkit._report.drawing import GREY, short_text

# A rarer class would cap the balanced samples below a hundred rows.
_MIN_PER_CLASS = 50
_ORTHONORMAL = "orthonormal"
_SPHERES = {"sphere, d = 3": 3, "sphere, d = 30": 30}


def figure_trial(images: Images, draws: int, batch: int) -> list[Row]:
    common = np.bincount(images.classes)[images.classes] >= _MIN_PER_CLASS
    curve = lambda_min_curve(
        images.X[common], images.classes[common], draws=draws, unit_rows=True, random_state=batch
    )
    columns = zip(curve.sizes, curve.mean, curve.min, curve.max, strict=True)
    return [{"n": n, "mean": mean, "min": low, "max": high} for n, mean, low, high in columns]


def _measure_figure(config: RunConfig) -> Trials:
    batches, draws = config.pick((2, 15), (10, 50))
    return Trials(
        f"λ₀ of the two-layer kernel on {batches * draws} class-balanced draws of unit rows from "
        f"each data set, as in section A.8. A trial is a batch of {draws} draws. Within a draw, "
        f"each sample extends the smaller ones. Classes of under {_MIN_PER_CLASS} rows are left "
        "out.",
        config.sweep(figure_trial, images=config.images, draws=[draws], batch=range(batches)),
    )


def _curves(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Pool the batches, which are equally large."""
    return {
        str(name): rows.groupby("n").agg({"mean": "mean", "min": "min", "max": "max"})
        for name, rows in table.groupby("images", sort=False)
    }


def judge_figure(table: pd.DataFrame) -> dict[str, rules.Ruling]:
    means = {name: curve["mean"] for name, curve in _curves(table).items()}
    ruling = rules.happens(
        "the mean λ₀ does not rise",
        np.concatenate([np.diff(mean) <= 0 for mean in means.values()]),
        cases="steps from one size to the next",
    )
    for name, mean in means.items():
        ruling = ruling.noting(
            f"On {name} it goes from {mean.iloc[0]:.2g} at n = {mean.index[0]:,} to "
            f"{mean.iloc[-1]:.2g} at n = {mean.index[-1]:,}.",
            **{f"mean_lambda_min[{name}][{n}]": float(value) for n, value in mean.items()},
        )
    return {"figure-1": ruling}


def _draw_figure(table: pd.DataFrame, ax: Axes) -> None:
    curves, lines = _curves(table), []
    for curve in curves.values():
        lines += ax.plot(curve["mean"], marker="o", markersize=4)
        colour = lines[-1].get_color()
        ax.fill_between(curve.index, curve["min"], curve["max"], color=colour, alpha=0.15, lw=0)
    ax.set(xscale="log", xlabel="training rows, n", ylabel="smallest eigenvalue, λ₀")
    ax.set(title="The mean over the draws, inside their range", ylim=(0, None))
    ax.legend(lines, [short_text(name, 32) for name in curves])


def growth_trial(rows: str, n: int, seed: int) -> Row:
    rng = np.random.default_rng(seed)
    if rows == _ORTHONORMAL:
        X = np.linalg.qr(rng.standard_normal((n, n)))[0]
    else:
        X = on_sphere(n, _SPHERES[rows], rng)
    return {"lambda_min": analyze(TwoLayer(), X).lambda_min}


def _measure_growth(config: RunConfig) -> Trials:
    sizes, seeds = config.pick(((4, 16, 64, 256), 3), ((4, 16, 64, 256, 1024), 5))
    return Trials(
        "λ₀ of the two-layer kernel on unit rows of which no two are parallel: random points on "
        "a sphere, and orthonormal rows, which make λ₀ as large as it can be.",
        config.sweep(growth_trial, rows=[_ORTHONORMAL, *_SPHERES], n=sizes, seed=range(seeds)),
    )


def judge_growth(table: pd.DataFrame) -> dict[str, rules.Ruling]:
    ruling = positive = rules.happens("λ₀ is positive", table["lambda_min"] > 0)
    if positive.verdict != rules.FAILS:
        largest = table.groupby("n")["lambda_min"].max()
        sizes = largest.index.to_numpy()
        ruling = rules.order_bound("the largest λ₀", largest, np.sqrt(sizes), "n", sizes).noting(
            f"{positive.found} It never passes {largest.max():.3g}.",
            share_positive=positive.figures["share"],
            largest=float(largest.max()),
        )
        also = f"It also fails if λ₀ is 0 in more than {rules.DELTA:.0%} of the trials."
        ruling = replace(ruling, rule=f"{ruling.rule} {also}")
    return {"proposition-1": ruling, "proposition-4": ruling}


def _draw_growth(table: pd.DataFrame, ax: Axes) -> None:
    sizes = np.unique(table["n"])
    ax.plot(sizes, np.sqrt(sizes), "--", color=GREY, label="√n, the claimed order")
    for name, rows in table.groupby("rows", sort=False):
        band(ax, rows, "n", "lambda_min", str(name))
    ax.set(xscale="log", yscale="log", xlabel="training rows, n", ylabel="smallest eigenvalue, λ₀")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))


FIGURE = Experiment(
    name="figure-1",
    title="The smallest eigenvalue on images",
    claims=(
        Claim(
            id="figure-1",
            says="On standard image sets, λ₀ does not grow with the number of rows n.",
            use="tk.lambda_min_curve draws this for any data.",
            rests_on="Cauchy's interlacing theorem: for any kernel and data, adding a row never "
            "raises λ₀. So these nested samples cannot contradict the claim, and independent ones "
            "could do so only by chance. What is measured is how fast λ₀ falls.",
        ),
    ),
    measure=_measure_figure,
    judge=judge_figure,
    draw=_draw_figure,
    varied={"images": "data", "n": "n"},
    shown={"mean": "a batch's mean λ₀", "min": "its least", "max": "its greatest"},
)

GROWTH = Experiment(
    name="eigenvalue-growth",
    title="How large the smallest eigenvalue can be",
    claims=(
        Claim(
            id="proposition-1",
            says="If no two rows are parallel, λ₀ is positive and grows no faster than √n.",
            use="0 < λ₀ ≤ ½. tk.parallel_rows checks the hypothesis.",
            rests_on="Each diagonal entry of H* is ½, so no rows can make λ₀ pass ½, let alone "
            "grow as √n. Only that λ₀ is positive is put to a test.",
        ),
        Claim(
            id="proposition-4",
            says="The appendix's restatement of Proposition 1.",
            rests_on=borrowed_from("Proposition 1"),
        ),
    ),
    measure=_measure_growth,
    judge=judge_growth,
    draw=_draw_growth,
    varied={"rows": "rows", "n": "n"},
    shown={"lambda_min": "λ₀"},
)
