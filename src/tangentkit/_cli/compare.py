"""`tangentkit compare`."""

import re
from pathlib import Path
from typing import Any

import click

from tangentkit._cli.model_options import MODEL_HELP, architectures, shape_options, take_shape
from tangentkit._cli.options import (
    FOLDER,
    check_outputs,
    class_names,
    data_options,
    place_options,
    reading_options,
    take_dataset,
)
from tangentkit._cli.terminal import printable, say, say_notes, say_path, say_warning

_LABEL = re.compile(r"^([^=(]*)=")


@click.command(context_settings={"show_default": True})
@data_options
@click.option(
    "--model",
    "models",
    metavar="[NAME=]MODEL",
    multiple=True,
    help=f"{MODEL_HELP} Repeatable. By default, a range that suits the data.",
)
@shape_options
@click.option(
    "--loss",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.1,
    help="The mse to count steps to. It starts at 1.",
)
@reading_options
@click.option("--out", type=FOLDER, default="tangentkit-compare", help="The folder to write to.")
@place_options
def compare(
    models: tuple[str, ...], classes: str | None, loss: float, out: Path, **options: Any
) -> None:
    """Rank architectures on DATA, without training any.

    Writes compare.html and compare.json. Without DATA, it uses scikit-learn's digits.
    """
    # Imported late, so that --help is instant.
    from tangentkit._comparison.names import brief
    from tangentkit._report.comparison import compare_dataset, verdict, write_comparison
    from tangentkit._report.html import page_outputs
    from tangentkit._report.settings import Sampling

    shape, named = take_shape(options), []
    if models or shape:
        built = architectures([_LABEL.sub("", model).strip() for model in models], shape)
        labels = [found[1].strip() if (found := _LABEL.match(each)) else "" for each in models]
        named = [
            (label or brief(each), each) for label, each in zip(labels or [""], built, strict=True)
        ]
    names = class_names(classes)
    check_outputs(*page_outputs("--out", out / "compare.html"))
    dataset = take_dataset(options)
    sampling = Sampling(classes=names, **options)
    result = compare_dataset(dataset, sampling, named, with_defaults=not models, loss=loss)
    page = write_comparison(result, out)
    for warning in result.warnings:
        say_warning(warning)
    say_notes(result.sample.notes)
    say()
    for line in result.comparison._table().splitlines():
        click.echo(printable(line))
    say()
    say(verdict(result.comparison))
    say()
    say_path("The page is", page)
