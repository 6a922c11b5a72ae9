"""`tangentkit fit`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tangentkit._base.errors import count
from tangentkit._base.files import Output
from tangentkit._base.progress import task as progress
from tangentkit._cli.model_options import architectures, model_options, take_shape
from tangentkit._cli.options import (
    EXISTING_FILE,
    NEW_FILE,
    Amount,
    check_outputs,
    chosen_solver,
    place_options,
    reading_options,
    solver_options,
    take_dataset,
    target_options,
)
from tangentkit._cli.terminal import say, say_path

if TYPE_CHECKING:
    from tangentkit._data.encoding import ColumnReading
    from tangentkit._pipeline.fitting import Fit

_MAX_COLUMNS_SHOWN = 60


@click.command(context_settings={"show_default": True})
@click.argument("data", type=EXISTING_FILE)
@target_options
@click.option("--max-rows", type=click.IntRange(2), help="Sample down to this many.")
@click.option("--alpha", type=Amount(or_zero=True), help="The ridge. By default, chosen.")
@model_options
@reading_options
@click.option("--out", type=NEW_FILE, default="model.npz", help="The model file to write.")
@solver_options
@place_options
def fit(
    model: str | None,
    alpha: float | None,
    solver: str,
    store: Path | None,
    out: Path,
    **options: Any,
) -> None:
    """Learn to predict a column of DATA, and save the model.

    It needs no tuning: unless an option describes an architecture, several are tried and blended.
    """
    # Imported late, so that --help is instant.
    from tangentkit._kernels.store import as_folder

    shape = take_shape(options)
    architecture = architectures([model], shape)[0] if model is not None or shape else None
    tiles = [Output("--store", as_folder(store), "kernel-*/*")] if store else []
    check_outputs(Output("--out", out), *tiles)
    chosen = chosen_solver(solver, store)
    dataset = take_dataset(options)
    # Later still, so that a bad file is refused without waiting for scikit-learn.
    from tangentkit._pipeline.fitting import fit_dataset

    with progress("Fitting"):
        ridge = "auto" if alpha is None else alpha
        fitted = fit_dataset(
            dataset, out, model=architecture, alpha=ridge, solver=chosen, **options
        )

    say(" ".join(fitted.notes))
    if not dataset.is_image and fitted.estimator.columns_:
        _say_columns(fitted.estimator.columns_)
    _say_choice(fitted)
    _say_score(fitted)
    say()
    say_path("The model is in", out)


def _say_columns(readings: Sequence[ColumnReading]) -> None:
    # In a wide table, plain numbers are the least worth seeing.
    by_interest = sorted(readings, key=lambda each: each.kind == "number" and not each.detail)
    shown = set(by_interest[:_MAX_COLUMNS_SHOWN])
    width = min(max(len(each.name) for each in shown), 30)
    say()
    say("Columns", bold=True)
    for each in filter(shown.__contains__, readings):
        detail = f" ({each.detail})" if each.detail else ""
        say(f"{each.name:<{width}}  {each.kind}{detail}", indent="  ")
    if rest := by_interest[_MAX_COLUMNS_SHOWN:]:
        kinds = [each.kind for each in rest]
        totals = ", ".join(f"{kinds.count(kind):,} {kind}" for kind in dict.fromkeys(kinds))
        say(f"and {count(len(rest), 'more column')}: {totals}", indent="  ")


def _say_choice(fitted: Fit) -> None:
    from tangentkit._comparison.names import brief

    say()
    say("Kernels", bold=True)
    for member in sorted(fitted.estimator.members_, key=lambda each: -each.share):
        say(f"{member.share:4.0%}  {member.kernel.upper()} of {brief(member.model)}", indent="  ")
        say(f"alpha {member.alpha:.3g}, inputs: {member.inputs}", indent=" " * 8)
    estimator = fitted.estimator
    if estimator.n_iter_ is not None:
        steps = count(estimator.n_iter_, "iteration")
        say(f"Conjugate gradients took {steps}, to a residual of {estimator.residual_:.2g}.")
    elif estimator.solver_ == "nystrom":
        say(f"Approximated by Nyström's method, on {count(len(estimator._blend.X), 'centre')}.")


def _say_score(fitted: Fit) -> None:
    estimator = fitted.estimator
    score, classify = estimator.loo_score_, hasattr(estimator, "classes_")
    say()
    held_out = len(estimator.held_out_rows_)
    kind, rows = "Leave-one-out", ""
    if held_out < fitted.n_rows:
        kind, rows = "Held-out", f", on {count(held_out, 'row')}"
    if classify:
        say(f"{kind} accuracy: {score:.1%}{rows}", bold=True)
        say(f"Always guessing {fitted.guess} scores {fitted.guess_score:.1%}.", indent="  ")
    else:
        say(f"{kind} R²: {score:.3f}{rows}", bold=True)
        say(f"Always guessing the mean, {fitted.guess}, scores 0.", indent="  ")
    if estimator._duplicates is not None:
        distinct, known = len(estimator._blend.X), estimator._duplicate_score
        shown = f"{known:.1%}" if classify else f"{known:.3f}"
        say(
            f"There are only {count(distinct, 'distinct row')}, and identical ones are left out "
            "together, so that score is for rows unlike any in the file. For a row that is "
            f"repeated there, with just one copy left out, it is {shown}.",
            indent="  ",
        )
        score = max(score, known)
    if not score > fitted.guess_score:
        say("The model does no better, so these columns say little about the target.", indent="  ")
