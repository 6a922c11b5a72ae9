"""`tangentkit report`."""

import gc
from pathlib import Path
from typing import Any

import click

from tangentkit._cli.model_options import architectures, model_options, take_shape
from tangentkit._cli.options import (
    FOLDER,
    Amount,
    check_outputs,
    class_names,
    data_options,
    place_options,
    reading_options,
    take_dataset,
)
from tangentkit._cli.terminal import say, say_path, say_warning


@click.command(context_settings={"show_default": True})
@data_options
@model_options
@click.option("--width", type=click.IntRange(1), help="By default, one that is quick to train.")
@click.option(
    "--learning-rate", type=Amount(), help="For sum((u - y)^2) / 2. By default 1/lambda_max."
)
@click.option(
    "--steps",
    type=click.IntRange(1, 1_000_000),
    help="Of real training.  [default: 200; 100 with convolutions]",
)
@click.option("--check-rows", type=click.IntRange(2), help="Rows for real training.")
@click.option(
    "--recipe",
    metavar="SETTINGS",
    help="Also forecast and run a tk.Recipe, in PyTorch's units, such as "
    '"learning_rate=0.01, steps=200, optimizer=adam, batch_size=32".',
)
@reading_options
@click.option("--out", type=FOLDER, default="tangentkit-report", help="The folder to write to.")
@place_options
def report(
    model: str | None, classes: str | None, recipe: str | None, out: Path, **options: Any
) -> None:
    """Forecast a wide network's training on DATA, and check it.

    The check trains a real network. Writes report.html and report.json. Without DATA, it uses
    scikit-learn's digits.
    """
    # Imported late, so that --help is instant.
    from tangentkit._cli.expressions import parse_recipe
    from tangentkit._report.findings import investigate
    from tangentkit._report.html import page_outputs
    from tangentkit._report.page import write_report
    from tangentkit._report.sentences import summary
    from tangentkit._report.settings import Settings

    gc.freeze()  # Or the collector keeps going through all that was imported, and again at exit.
    architecture = architectures([model], take_shape(options))[0]
    names = class_names(classes)
    options["recipe"] = None if recipe is None else parse_recipe(recipe)
    check_outputs(*page_outputs("--out", out / "report.html"))
    dataset = take_dataset(options)
    findings = investigate(dataset, Settings(model=architecture, classes=names, **options))
    page = write_report(findings, out)
    for warning in findings.warnings:
        say_warning(warning)
    say(" ".join(findings.sample.notes))
    say()
    for heading, detail in summary(findings):
        say(heading, bold=True)
        say(detail, indent="  ")
    say()
    say_path("The report is in", page)
