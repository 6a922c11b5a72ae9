"""Comparing architectures on a data set, and writing compare.html and compare.json.

Programs read the JSON fields, so none may be renamed.
"""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from tangentkit._comparison.compare import rank
from tangentkit._comparison.names import brief, told_apart
from tangentkit._comparison.result import NO_WINNER, Comparison
from tangentkit._data.dataset import Dataset
from tangentkit._models.architecture import Architecture
from tangentkit._models.presets import MLP, ConvNet, TwoLayer
from tangentkit._report.drawing import GREEN, GREY, ORANGE, inline, svg
from tangentkit._report.html import caught_warnings, render, write_page
from tangentkit._report.page import data_record
from tangentkit._report.preparation import Sample, prepare
from tangentkit._report.settings import FAN_IN_NOTE, Sampling, row_length, row_limit
from tangentkit._report.wording import guess_text, score_text

_MAX_ROWS = 2000
_FOR_ANY = (TwoLayer(), MLP(hidden_layers=1, bias_std=0.5), MLP(), MLP(hidden_layers=5))
_FOR_TABLES = (
    MLP(hidden_layers=0, bias_std=1.0),
    MLP(activation="erf", bias_std=0.5),
    MLP(activation="gelu", bias_std=0.5),
)
_FOR_IMAGES = (ConvNet(), ConvNet(conv_layers=4))
_POOLED = ConvNet(conv_layers=4, readout="average")


@dataclass(frozen=True)
class DatasetComparison:
    comparison: Comparison
    sample: Sample
    seed: int
    warnings: list[str]


def compare_dataset(
    dataset: Dataset,
    sampling: Sampling,
    named: list[tuple[str, Architecture]],
    *,
    with_defaults: bool,
    loss: float,
) -> DatasetComparison:
    if with_defaults:
        usual = (*_FOR_ANY, *(_FOR_IMAGES if dataset.is_image else _FOR_TABLES))
        named = named + [(brief(m), m) for m in usual if m not in dict(named).values()]
    limit = sampling.max_rows or min(row_limit(m, dataset, _MAX_ROWS) for _, m in named)
    with caught_warnings() as warnings:
        # The first of the report's streams, so that the two commands draw the same rows.
        rng = np.random.default_rng(sampling.seed).spawn(1)[0]
        sample = prepare(dataset, sampling, limit, rng, max_held_out=0)
        rows, notes = sample.analysed, sample.notes
        if with_defaults and dataset.is_image and _POOLED not in dict(named).values():
            if (affordable := row_limit(_POOLED, dataset, len(rows))) == len(rows):
                named = [*named, (brief(_POOLED), _POOLED)]
            else:
                notes.append(f"Pooling is slow, so it is tried only with --max-rows {affordable}.")

        def gain(model: Architecture) -> float:
            return row_length(model, rows.X[0].size) if sampling.unit_norm else 1.0

        if any(gain(model) != 1 for _, model in named):
            notes.append(FAN_IN_NOTE)
        comparison = rank(
            told_apart(named),
            rows.X,
            rows.truth,
            gain,
            task=sample.task,
            alpha="auto",
            loss=loss,
            device=sampling.device,
        )
    return DatasetComparison(comparison, sample, sampling.seed, warnings)


def write_comparison(result: DatasetComparison, folder: Path) -> Path:
    """Return the path of the page."""
    comparison = result.comparison
    record = data_record(result.sample) | {
        "seed": result.seed,
        "preprocessing": result.sample.notes,
        "warnings": result.warnings,
        "metric": comparison.metric,
        "baseline": comparison.baseline,
        "loss": comparison.loss,
        "best": comparison.best.name,
        "beats_baseline": comparison.beats_baseline,
        "ranking": [vars(each) | {"model": repr(each.model)} for each in comparison.ranking],
    }
    height = 0.9 + 0.32 * len(comparison.ranking)
    page = render(
        "compare.html",
        record=record,
        verdict=verdict(comparison),
        cells=comparison._cells(),
        figure=inline(svg("comparison", partial(_draw, comparison), 3, height)),
    )
    return write_page(folder / "compare.html", page, record)


def verdict(comparison: Comparison) -> str:
    best, metric = comparison.best, comparison.metric
    baseline = guess_text(metric, comparison.baseline)
    if not comparison.beats_baseline:
        return f"{NO_WINNER} {baseline}"
    close = sum(each.score >= best.score - best.standard_error for each in comparison.ranking[1:])
    others = "One other is" if close == 1 else f"{close} others are"
    rivals = f" {others} within one standard error of it." if close else ""
    return f"{best.name} scores best, with {score_text(metric, best.score)}.{rivals} {baseline}"


def _draw(comparison: Comparison, scores: Axes, sizes: Axes, speeds: Axes) -> None:
    comparison.plot(scores)
    frame, places = comparison.to_frame(), np.arange(len(comparison.ranking))
    panels = (
        (sizes, frame["complexity"], "complexity", "infinite", ORANGE),
        (speeds, frame["steps"], f"steps to mse {comparison.loss:g}", "never", GREEN),
    )
    for ax, values, label, endless, colour in panels:
        finite = values.to_numpy() < math.inf
        ax.plot(values[finite], places[finite], "o", color=colour)
        for place in places[~finite]:
            where = ax.get_yaxis_transform()
            ax.text(1, place, endless, color=GREY, ha="right", va="center", transform=where)
        if finite.any() and 0 < 100 * values[finite].min() < values[finite].max():
            ax.set_xscale("log")
        else:
            ax.set_xlim(0, 1.1 * np.max(values[finite].to_numpy(), initial=1))
        ax.set(xlabel=label, ylim=scores.get_ylim(), yticks=places, yticklabels=[])
