"""`tangentkit fit`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tangentkit._base.errors import count
from tangentkit._base.files import Output
from tangentkit._base.progress import task as progress
from tangentkit._cli.model_options import ModelChoice, model_options
from tangentkit._cli.options import (
    EXISTING_FILE,
    NEW_FILE,
    Amount,
    check_outputs,
    reading_options,
    take,
    target_options,
)
from tangentkit._cli.scale_options import chosen_solver, scheduler_option, solver_options
from tangentkit._cli.terminal import say, say_path

if TYPE_CHECKING:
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
@scheduler_option
def fit(
    data: Path,
    target: str | None,
    labels: Path | None,
    drop: tuple[str, ...],
    task: str | None,
    max_rows: int | None,
    alpha: float | None,
    model: str | None,
    out: Path,
    solver: str,
    max_bytes: float | None,
    store: Path | None,
    **options: Any,
) -> None:
    """Learn to predict a column of DATA, and save the model.

    It needs no tuning: unless an option describes an architecture, several are tried and blended.
    """
    # Imported late, so that --help is instant.
    from tangentkit._data.dataset import load_dataset
    from tangentkit._data.options import ReadOptions
    from tangentkit._kernels.store import as_folder

    choice = ModelChoice(**take(options, ModelChoice))
    architecture = choice.architecture(model) if model is not None or choice.given else None
    reading = ReadOptions(**options)
    tiles = [Output("--store", as_folder(store), "kernel-*/*")] if store else []
    check_outputs(Output("--out", out), *tiles)
    chosen = chosen_solver(solver, store)
    with progress("Reading"):
        dataset = load_dataset(data, target=target, labels=labels, drop=drop, options=reading)
    # Later still, so that a bad file is refused without waiting for scikit-learn.
    from tangentkit._pipeline.fitting import fit_dataset

    with progress("Fitting"):
        fitted = fit_dataset(
            dataset,
            out,
            task=task,
            model=architecture,
            alpha=alpha,
            max_rows=max_rows,
            solver=chosen,
            max_bytes=max_bytes,
        )

    say(" ".join(fitted.notes))
    _say_columns(fitted)
    _say_choice(fitted)
    _say_score(fitted)
    say()
    say_path("The model is in", out)


def _say_columns(fitted: Fit) -> None:
    readings = fitted.estimator.columns_ if fitted.is_table else None
    if not readings:
        return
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
    score = estimator.loo_score_
    say()
    held_out = len(estimator.held_out_rows_)
    kind, rows = "Leave-one-out", ""
    if held_out < fitted.n_rows:
        kind, rows = "Held-out", f", on {count(held_out, 'row')}"
    if fitted.task == "classification":
        say(f"{kind} accuracy: {score:.1%}{rows}", bold=True)
        say(f"Always guessing {fitted.guess} scores {fitted.guess_score:.1%}.", indent="  ")
    else:
        say(f"{kind} R²: {score:.3f}{rows}", bold=True)
        say(f"Always guessing the mean, {fitted.guess}, scores 0.", indent="  ")
    if estimator._duplicates is not None:
        distinct, known = len(estimator._blend.X), estimator._duplicate_score
        shown = f"{known:.1%}" if fitted.task == "classification" else f"{known:.3f}"
        say(
            f"There are only {count(distinct, 'distinct row')}, and identical ones are left out "
            "together, so that score is for rows unlike any in the file. For a row that is "
            f"repeated there, with just one copy left out, it is {shown}.",
            indent="  ",
        )
        score = max(score, known)
    if not score > fitted.guess_score:
        say("The model does no better, so these columns say little about the target.", indent="  ")
