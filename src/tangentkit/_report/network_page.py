"""The report on one real network. Programs read its JSON fields, so none may be renamed."""

from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from tangentkit._analysis.analysis import Analysis, analyze
from tangentkit._analysis.laziness.result import Laziness
from tangentkit._analysis.laziness.rows import chosen_rows, labelled_rows
from tangentkit._base.arrays import Array
from tangentkit._base.duplicates import distinct_rows
from tangentkit._base.errors import warn
from tangentkit._base.samples import row_size
from tangentkit._models.network import Network
from tangentkit._report.drawing import BLUE, short_text, svg
from tangentkit._report.held_out import held_out_accuracy
from tangentkit._report.html import caught_warnings, render, write_page
from tangentkit._report.plots import draw_spectrum
from tangentkit._report.questions import answers_record, ask
from tangentkit._report.recipe_run import run_recipe
from tangentkit._report.wording import Finding, guess_text, safe_limit
from tangentkit._training.recipe import Recipe

_MAX_LAYERS = 20
_DERIVED = ("verdict", "forecast_error", "progress")
_HEADINGS = {
    "kernel": "This network trains lazily: its first kernel describes its training.",
    "borderline": "This network is borderline: its first kernel is only a guide.",
    "feature-learning": "This network learns features: its first kernel does not describe it.",
    "inconclusive": "Training made too little progress to say whether this network is lazy.",
    "diverged": "Training diverged.",
}


def write_network_report(
    network: Network,
    X: Any,
    y: Any,
    folder: Path,
    learning_rate: float | None,
    steps: int | None,
    max_rows: int | None,
    seed: int,
    recipe: Recipe | None,
) -> Path:
    """Return the path of the page."""
    rows = labelled_rows(network, X, y, max_rows, seed)
    targets = rows.required_targets()
    groups = distinct_rows(rows.X)[1]
    shuffled = np.random.default_rng(seed).permutation(targets)
    with caught_warnings() as warnings:
        analysis = analyze(network, rows.X)
        laziness = analysis.laziness(targets, learning_rate=learning_rate, steps=steps)
        spectra = analysis.spectrum(targets), analysis.spectrum(shuffled)
        shares = _layer_shares(network, rows.X)
        named = {_with_kind(network, name): share for name, share in shares.items()}
        findings = _summary(analysis, laziness, named, targets.size)
        predictor, run = held_out_accuracy(analysis, rows, groups, seed), None
        if predictor:
            detail = (
                f"{guess_text('accuracy', predictor['baseline'])} The kernel was fitted exactly, "
                f"and scored by {predictor['method']}."
            )
            findings.append(
                (f"Its kernel's held-out accuracy is {predictor['score']:.1%}.", detail)
            )
        numbers = chosen_rows(rows.n_read, len(rows.X), seed)
        if predictor:
            answers = ask(analysis, np.ravel(np.asarray(rows.labels)), "classification", numbers)
        else:
            answers = ask(analysis, np.asarray(rows.labels), "regression", numbers)
        findings += answers.findings() if answers else []
        if recipe is not None:
            labels = rows.labels if rows.classes and recipe.loss == "cross_entropy" else targets
            rng = np.random.default_rng(seed)
            run = run_recipe(network, network, rows.X, np.asarray(labels), recipe, groups, rng)
            findings.insert(0, run.finding())
        record = {
            "model": repr(network),
            "seed": seed,
            "n_rows_read": rows.n_read,
            "n_samples": len(rows.X),
            "n_features": row_size(rows.X),
            "findings": [" ".join(finding) for finding in findings],
            "warnings": warnings,
            "lambda_min": analysis.lambda_min,
            "lambda_max": analysis.lambda_max,
            "max_learning_rate": analysis.max_learning_rate,
            "complexity": {
                "original": analysis.complexity(targets, initial="zero").value,
                "revised": analysis.complexity(targets).value,
                "random_labels": analysis.complexity(shuffled, initial="zero").value,
            },
            "laziness": {
                name: getattr(laziness, name)
                for name in (*_DERIVED, *(field.name for field in fields(laziness)))
            },
            "layer_shares": shares,
            "predictor": predictor,
            **answers_record(answers),
            "recipe": run and run.record(),
        }
    for message in warnings:
        warn(message)
    figures = {
        "spectrum": svg("spectrum", partial(draw_spectrum, *spectra), panels=2),
        "laziness": svg("laziness", partial(_draw_laziness, laziness), panels=2, height=3.9),
    }
    if shares:
        height = 0.9 + 0.28 * min(len(shares), _MAX_LAYERS)
        figures["layers"] = svg("layers", partial(_draw_shares, named), height=height)
    page = render(
        "network.html",
        record=record,
        findings=findings,
        one_hot=rows.classes,
        figures=figures,
        recipe=run,
        answers=answers,
        has_repeats=np.bincount(groups).max() > 1,
        from_zero=True,
    )
    return write_page(folder / "report.html", page, record)


def _layer_shares(network: Network, X: Array) -> dict[str, float]:
    """Return each layer's share of the kernel's trace, if the network has named layers."""
    if not hasattr(network, "ntk_by_layer"):
        return {}
    traces = {name: float(np.trace(part)) for name, part in network.ntk_by_layer(X).items()}
    total = sum(traces.values())
    return {name: trace / total for name, trace in traces.items()}


def _with_kind(network: Any, name: str) -> str:
    """The layers of an nn.Sequential have only numbers for names."""
    layer = dict(network._module.named_modules()).get(name)
    return name if layer is None else f"{name} ({type(layer).__name__})".strip()


def _summary(
    analysis: Analysis, laziness: Laziness, shares: dict[str, float], n_targets: int
) -> list[Finding]:
    for_the_mean = safe_limit(analysis.max_learning_rate * n_targets / 2)
    coupled = analysis.max_learning_rate * analysis.lambda_max < 1.99
    findings = [
        (_HEADINGS[laziness.verdict], laziness.reason),
        (
            f"Learning rates below {safe_limit(analysis.max_learning_rate)} are stable at first.",
            "That is for full-batch gradient descent on ½ Σ (u − y)² over the analysed rows. For "
            f"the mean squared error, as in nn.MSELoss, it is {for_the_mean}. The limit falls if "
            "the kernel grows in training."
            + (" It is below 2 / λ_max, as the outputs pull on one another." if coupled else ""),
        ),
    ]
    if len(shares) > 1:
        name, share = max(shares.items(), key=lambda item: item[1])
        detail = f"It holds {share:.0%} of the kernel's trace before training."
        findings.append((f"Layer “{name}” does most to move the outputs.", detail))
    return findings


def _draw_laziness(laziness: Laziness, measures: Axes, loss: Axes) -> None:
    laziness.plot(measures).set_title("What moved")
    laziness.plot_loss(loss).set_title("The loss, and what the first kernel forecast")


def _draw_shares(shares: dict[str, float], ax: Axes) -> None:
    largest = sorted(shares, key=lambda name: -shares[name])[:_MAX_LAYERS]
    names = [name for name in shares if name in largest]
    ax.barh(np.arange(len(names)), [shares[name] for name in names], 0.6, color=BLUE)
    ax.set_yticks(np.arange(len(names)), [short_text(name, 40) for name in names])
    which = "" if len(names) == len(shares) else f", for the {len(names)} largest"
    ax.set(xlabel=f"share of the kernel's trace{which}", ylim=(len(names) - 0.4, -0.6))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(axis="y", visible=False)
