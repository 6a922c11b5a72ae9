"""The plots of a report's findings."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from tangentkit._analysis.spectrum import Spectrum
from tangentkit._base.arrays import Array
from tangentkit._report.drawing import BLUE, GREY, INK, ORANGE, OWN_KERNEL, REAL, short_text
from tangentkit._report.findings import Findings
from tangentkit._report.preparation import Classes
from tangentkit._report.wording import score_text

_LOWEST_LOSS, _HIGHEST_LOSS = 1e-5, 1e4
_MAX_NAMED_CLASSES = 20
_MAX_DOTS = 1500


def draw_spectrum(true: Spectrum, shuffled: Spectrum, values: Axes, labels: Axes) -> None:
    eigenvalues = true.eigenvalues
    ranks = np.arange(1, len(eigenvalues) + 1)
    values.loglog(ranks[eigenvalues > 0], eigenvalues[eigenvalues > 0], color=INK)
    values.set(title="The kernel's eigenvalues", xlabel="rank", ylabel="eigenvalue")
    labels.semilogx(ranks, true.shares.cumsum(), label="true labels")
    labels.semilogx(ranks, shuffled.shares.cumsum(), label="shuffled labels")
    labels.set(title="How the labels spread over them", ylim=(0, 1.02))
    labels.set(xlabel="leading eigenvectors", ylabel="share of the labels")
    labels.yaxis.set_major_formatter(PercentFormatter(1))
    labels.legend()


def draw_training(findings: Findings, whole: Axes, checked: Axes) -> None:
    forecast, check = findings.forecast, findings.check
    # Stop drawing once the loss has settled, at zero or at its floor.
    floor = findings.original.mse_floor
    last = findings.steps_to_reach(floor * 1.01 + 1e-3) or forecast.steps[-1]
    shown = forecast.steps <= max(last, 10)
    curves = forecast.mse[shown], findings.forecast_from_zero.mse[shown]
    _forecasts(whole, forecast.steps[shown], *curves)
    whole.set_title(f"Forecast for all {len(findings.sample.analysed):,} rows")

    real = _drawable(check.run.mse)
    checked.plot(check.forecast.steps[: len(real)], real, label="real network", **REAL)
    if own := check.own_forecast:
        checked.plot(own.steps, _drawable(own.mse), label="its own kernel", **OWN_KERNEL)
    _forecasts(checked, check.forecast.steps, check.forecast.mse, check.forecast_from_zero.mse)
    checked.set_title(f"Checked on {check.n_rows:,} rows at width {check.run.network.width:,}")


def _forecasts(ax: Axes, steps: Array, with_initial: Array, from_zero: Array) -> None:
    ax.plot(steps, _drawable(with_initial), color=BLUE, label="infinite kernel")
    ax.plot(steps, _drawable(from_zero), color=ORANGE, ls="--", label="the same, without u(0)")
    ax.set_xscale("symlog", linthresh=1, linscale=0.4)
    ax.set(xlim=(0, None), yscale="log", xlabel="step", ylabel="mean squared error")
    ax.legend()


def _drawable(losses: Array) -> Array:
    ceiling = _HIGHEST_LOSS * max(losses[0], 1)
    return np.where((losses > _LOWEST_LOSS) & (losses < ceiling), losses, np.nan)


def draw_label_noise(findings: Findings, ax: Axes) -> None:
    noise = findings.label_noise
    lines = (noise.revised, BLUE, "-", "with u(0)"), (noise.original, ORANGE, "--", "without u(0)")
    for draws, colour, dashes, label in lines:
        ax.plot(noise.shares, draws.mean(axis=1), color=colour, ls=dashes, marker="o", label=label)
        lowest, highest = draws.min(axis=1), draws.max(axis=1)
        ax.fill_between(noise.shares, lowest, highest, color=colour, alpha=0.15, lw=0)
    ax.set(xlabel="share of the labels that is shuffled", ylabel="complexity", ylim=(0, None))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.legend()


def draw_held_out(findings: Findings, scores: Axes, detail: Axes) -> None:
    held_out, coding = findings.held_out, findings.sample.coding
    values = np.array([held_out.baseline, held_out.one_network, held_out.score])
    names = ["constant guess", "one wide network", "kernel predictor"]
    bars = scores.barh(names, np.nan_to_num(values).clip(0), 0.55, color=[GREY, ORANGE, BLUE])
    scores.bar_label(bars, [score_text(coding.metric, value) for value in values], padding=4)
    scores.set(xlim=(0, 1.15), xticks=np.linspace(0, 1, 5))
    scores.grid(axis="y", visible=False)
    if isinstance(coding, Classes):
        scores.set_title("Accuracy on unseen rows")
        scores.xaxis.set_major_formatter(PercentFormatter(1))
        _accuracy_by_class(detail, coding, held_out.truth, held_out.predicted)
    else:
        scores.set_title("R² on unseen rows")
        _predicted_against_true(detail, held_out.truth, held_out.predicted)


def _accuracy_by_class(ax: Axes, classes: Classes, truth: Array, predicted: Array) -> None:
    sizes = np.bincount(truth)
    shown = np.sort(np.argsort(-sizes, kind="stable")[: min(_MAX_NAMED_CLASSES, sum(sizes > 0))])
    right = np.bincount(truth, weights=truth == predicted)[shown] / sizes[shown]
    ax.barh(np.arange(len(shown)), right, 0.6, color=BLUE)
    ax.set_yticks(np.arange(len(shown)), [short_text(classes.names[index]) for index in shown])
    which = "class" if len(shown) == sum(sizes > 0) else f"class, for the {len(shown)} largest"
    ax.set(title=f"By {which}", xlim=(0, 1), ylim=(len(shown) - 0.4, -0.6))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(axis="y", visible=False)


def _predicted_against_true(ax: Axes, truth: Array, predicted: Array) -> None:
    every = slice(None, None, -(-len(truth) // _MAX_DOTS))
    ax.plot(truth[every], predicted[every], ".", color=BLUE, alpha=0.4, mew=0)
    ax.plot([truth.min(), truth.max()], [truth.min(), truth.max()], color=INK, lw=1)
    ax.set(title="Row by row", xlabel="true value", ylabel="predicted value")
