"""`tangentkit fit`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tangentkit._base import flags
from tangentkit._base.errors import count, listing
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
    read_options,
    reading_options,
    solver_options,
    take_dataset,
    target_options,
)
from tangentkit._cli.terminal import say, say_notes, say_path

if TYPE_CHECKING:
    from tangentkit._data.encoding import ColumnReading
    from tangentkit._pipeline.fitting import Fit
    from tangentkit._pipeline.importance import Importance

_MAX_COLUMNS_SHOWN, _MAX_SHARES_SHOWN = 60, 8


@click.command(context_settings={"show_default": True})
@click.argument("data", type=EXISTING_FILE)
@target_options
@click.option(
    flags.GROUP,
    metavar="COLUMN",
    help="Names each row's group, such as its patient. Whole groups are left out for the score.",
)
@click.option(flags.TIME, metavar="COLUMN", help="Score on the latest fifth of the rows by this.")
@click.option(flags.TEST, type=EXISTING_FILE, help="Score on this file, which holds the target.")
@click.option(
    "--class-weight",
    type=click.Choice(["balanced"]),
    help="Make rare classes count as much as common ones.",
)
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
    group: str | None,
    time: str | None,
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
    reading = read_options(options)
    dataset = take_dataset(options, group=group, time=time)
    # Later still, so that a bad file is refused without waiting for scikit-learn.
    from tangentkit._pipeline.fitting import fit_dataset

    with progress("Fitting"):
        ridge = "auto" if alpha is None else alpha
        fitted = fit_dataset(
            dataset, out, reading=reading, model=architecture, alpha=ridge, solver=chosen, **options
        )

    say_notes(fitted.notes)
    if not dataset.is_image and fitted.estimator.columns_:
        _say_columns(fitted.estimator.columns_)
    if fitted.importance:
        _say_importance(fitted.importance)
    if fitted.test_notes:
        say()
        say("The test file", bold=True)
        say_notes(fitted.test_notes, indent="  ")
    _say_scores(fitted, is_grouped=group is not None)
    _say_solver(fitted)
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


def _say_importance(importance: Importance) -> None:
    shares = list(importance.shares.items())
    shown = [(name, share) for name, share in shares[:_MAX_SHARES_SHOWN] if share >= 0.005]
    say()
    say("Columns that matter", bold=True)
    for name, share in shown:
        say(f"{share:4.0%}  {name}", indent="  ")
    if rest := shares[len(shown) :]:
        total = sum(share for _, share in rest)
        say(f"{total:4.0%}  {count(len(rest), 'other')}", indent="  ")
    text = (
        "These are shares of how much the predictions change when one column is shuffled. They "
        "show what the model uses, not what causes the target; similar columns split a share."
    )
    if len(shares) < importance.n_columns:
        text += (
            f" Only the {len(shares)} of {importance.n_columns:,} columns most correlated with "
            "the predictions were tried."
        )
    say(text, indent="  ")


def _say_solver(fitted: Fit) -> None:
    estimator = fitted.estimator
    if estimator.n_iter_ is not None:
        steps = count(estimator.n_iter_, "iteration")
        say()
        say(f"Conjugate gradients took {steps}, to a residual of {estimator.residual_:.2g}.")
    elif estimator.solver_ == "nystrom":
        say()
        say(f"Approximated by Nyström's method, on {count(len(estimator._blend.X), 'centre')}.")


def _say_scores(fitted: Fit, *, is_grouped: bool) -> None:
    """Give the scores that were asked for, or else the one that comes with the fit."""
    from tangentkit._cli.scores import say_score

    asked = {
        "Test": (fitted.test, fitted.labels),
        "Latest rows'": (fitted.latest, fitted.latest_labels),
    }
    for kind, (score, labels) in asked.items():
        if score is not None:
            say_score(kind, score, labels, f", on {count(score.n_rows, 'row')}")
            if score.says_little:
                say("On these rows, that is no clear gain on a constant guess.", indent="  ")
    if is_grouped or not (fitted.test or fitted.latest):
        score = fitted.held_out
        kind, where = "Leave-one-group-out" if is_grouped else "Leave-one-out", ""
        if score.n_rows < fitted.n_rows:
            kind = "Held-out groups'" if is_grouped else "Held-out"
            where = f", on {count(score.n_rows, 'row')}"
        say_score(kind, score, fitted.labels, where)
        _say_verdict(fitted)


def _say_verdict(fitted: Fit) -> None:
    from tangentkit._data.names import quoted
    from tangentkit._pipeline.scoring import ClassScore

    estimator, score = fitted.estimator, fitted.held_out
    says_little = score.says_little
    if estimator._duplicates is not None:
        distinct, known = len(estimator._blend.X), estimator._duplicate_score
        shown = f"{known:.1%}" if fitted.labels else f"{known:.3f}"
        say(
            f"There are only {count(distinct, 'distinct row')}, and identical ones are left out "
            "together, so that score is for rows unlike any in the file. For a row that is "
            f"repeated there, with just one copy left out, it is {shown}.",
            indent="  ",
        )
        says_little &= known <= score.guess_score
    missed = score.overlooked if isinstance(score, ClassScore) else ()
    if fitted.has_wild_targets:
        say("Check the targets in the warning above before you rely on this.", indent="  ")
    elif says_little:
        say(
            "That is no clear gain on a constant guess, so these columns say little about the "
            "target.",
            indent="  ",
        )
    elif len(missed) and not estimator.get_params()["class_weight"]:
        say(
            f"The model seldom predicts {listing((quoted(fitted.labels[k]) for k in missed), 3)}. "
            "To catch more of a rare class, at the price of false alarms, add --class-weight "
            "balanced.",
            indent="  ",
        )
