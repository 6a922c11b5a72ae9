"""`tangentkit predict`."""

from pathlib import Path
from typing import Any

import click

from tangentkit._base import flags
from tangentkit._base.errors import InputError, count
from tangentkit._base.files import Output
from tangentkit._cli.options import (
    EXISTING_FILE,
    NEW_FILE,
    check_outputs,
    max_bytes_option,
    place_options,
    reading_options,
)
from tangentkit._cli.terminal import say, say_notes, say_path


@click.command(context_settings={"show_default": True})
@click.argument("model", type=EXISTING_FILE)
@click.argument("data", type=EXISTING_FILE)
@click.option("--coverage", type=float, help="Of a regression's intervals.  [default: 0.9]")
@click.option(flags.DROP, metavar="COLUMN", multiple=True, help="Ignore a column. Repeatable.")
@click.option(
    flags.KEEP, metavar="COLUMN", multiple=True, help="Copy a column to the output. Repeatable."
)
@click.option(flags.ARRAY, metavar="NAME", help="Which array of an NPZ file to predict.")
@reading_options
@click.option("--out", type=NEW_FILE, default="predictions.csv", help="The CSV file to write.")
@max_bytes_option
@place_options
def predict(
    model: Path,
    data: Path,
    coverage: float | None,
    drop: tuple[str, ...],
    keep: tuple[str, ...],
    array: str | None,
    out: Path,
    max_bytes: float | None,
    device: str | None,
    **options: Any,
) -> None:
    """Predict every row of DATA with a saved MODEL.

    Writes one row for each, in order, with the classes' probabilities or an interval. If DATA
    holds the target, the predictions are also scored.
    """
    # Imported late, so that --help is instant.
    from tangentkit._cli.scores import say_score
    from tangentkit._data.reading import ReadOptions
    from tangentkit._pipeline.predicting import predict_file

    if coverage is not None and not 0 < coverage < 1:
        raise InputError(f"--coverage must be between 0 and 1, such as 0.9, but is {coverage:g}.")
    reading = ReadOptions(**options)
    check_outputs(Output("--out", out))
    predicted = predict_file(
        model,
        data,
        out,
        reading,
        drop=drop,
        keep=keep,
        array=array,
        coverage=coverage,
        max_bytes=max_bytes,
        device=device,
    )
    say_notes(predicted.notes)
    if score := predicted.score:
        say_score("This file's", score, predicted.labels, f", on {count(score.n_rows, 'row')}")
        say()
    say_path(f"The predictions for {count(predicted.n_rows, 'row')} are in", out)
