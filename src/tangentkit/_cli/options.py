"""Options and checks that several commands share."""

from __future__ import annotations

import csv
import logging
import math
import re
from collections.abc import Callable
from dataclasses import fields, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tangentkit._base import flags
from tangentkit._base.errors import InputError
from tangentkit._base.files import Output, require_outputs
from tangentkit._base.progress import task

if TYPE_CHECKING:
    from tangentkit._data.dataset import Dataset
    from tangentkit._data.reading import ReadOptions
    from tangentkit._estimators.solvers import Solver
    from tangentkit.dask import Distributed

Command = TypeVar("Command", bound=Callable[..., Any])

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, readable=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
_SIZE = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e\+?\d+)?)\s*(?:([kmgt])(i?))?b?")
_CLUSTER = "tangentkit.cluster"


class Amount(click.FloatRange):
    """A finite number above zero."""

    name = "number"

    def __init__(self, *, or_zero: bool = False) -> None:
        super().__init__(min=0, min_open=not or_zero)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not finite.", param, ctx)
        return number


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


target_options = together(
    click.option(
        flags.TARGET,
        metavar="COLUMN",
        help="The column to predict: a name, or a 0-based position in a file without a header.",
    ),
    click.option(flags.LABELS, type=EXISTING_FILE, help="A separate file of labels."),
    click.option(flags.DROP, metavar="COLUMN", multiple=True, help="Ignore a column. Repeatable."),
    click.option(
        flags.TASK,
        type=click.Choice(["classification", "regression"]),
        help="By default, judged from the target.",
    ),
)

data_options = together(
    click.argument("data", type=EXISTING_FILE, required=False),
    target_options,
    click.option("--classes", metavar="A,B", help="Use only these classes."),
    click.option(
        "--max-rows",
        type=click.IntRange(4),
        help="Sample down to this many. By default a few thousand, or fewer for costly kernels.",
    ),
    click.option("--unit-norm/--no-unit-norm", default=True, help="Give all rows one length."),
    click.option("--seed", type=click.IntRange(0), default=0, help="For every random choice."),
)

# Their names are the fields of ReadOptions.
reading_options = together(
    click.option(flags.DELIMITER, help="Between cells. By default, detected."),
    click.option(flags.DECIMAL, type=click.Choice([".", ","]), help="The decimal mark."),
    click.option(flags.ENCODING, help="The text encoding, such as cp1252."),
    click.option(
        f"{flags.HEADER}/{flags.NO_HEADER}", default=None, help="Whether the columns are named."
    ),
    click.option(
        f"{flags.DAY_FIRST}/{flags.MONTH_FIRST}",
        "dayfirst",
        default=None,
        help="How to read 3/4/25.",
    ),
    click.option(flags.SKIP_ROWS, type=click.IntRange(0), help="Lines to skip above the table."),
    click.option(flags.SHEET, help="An Excel sheet's name or 0-based position."),
)


def check_outputs(*outputs: Output) -> None:
    """Hold the command's outputs against every file that its arguments and options name to read."""
    context = click.get_current_context()
    inputs: list[Path] = []
    for parameter in context.command.params:
        if parameter.type is EXISTING_FILE and (value := context.params[str(parameter.name)]):
            inputs += value if parameter.multiple else [value]
    require_outputs(outputs, inputs)


def read_options(options: dict[str, Any]) -> ReadOptions:
    from tangentkit._data.reading import ReadOptions

    return ReadOptions(**{each.name: options[each.name] for each in fields(ReadOptions)})


def take_dataset(options: dict[str, Any], **related: str | None) -> Dataset:
    """Read DATA, or else the digits, and remove the options that say how."""
    from tangentkit._data.dataset import bundled_digits, load_dataset

    reading = read_options(options)
    for each in fields(reading):
        del options[each.name]
    data: Path | None = options.pop("data")
    target, labels, drop = map(options.pop, ("target", "labels", "drop"))
    if data is not None:
        with task("Reading"):
            return load_dataset(
                data, target=target, labels=labels, drop=drop, options=reading, **related
            )
    if target is not None or labels or drop:
        raise InputError("--target, --labels and --drop need a DATA file to apply to.")
    return bundled_digits()


def class_names(classes: str | None) -> tuple[str, ...]:
    if classes is None:
        return ()
    # Read as a CSV row, so that a name with a comma can be quoted.
    names = next(csv.reader([" ".join(classes.splitlines())], skipinitialspace=True), [])
    if len(set(names)) < 2:
        raise InputError(f"--classes needs two or more classes, as in 3,8, but is {classes!r}.")
    return tuple(names)


class _Bytes(click.ParamType):  # type: ignore[type-arg]
    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        found = _SIZE.fullmatch(str(value).strip().lower())
        size = float(found[1]) if found else 0.0
        if found and found[2]:
            size *= (1024 if found[3] else 1000) ** ("kmgt".index(found[2]) + 1)
        if not 1 <= size < math.inf:
            self.fail(f"{value!r} is not a size, such as 500MB or 9GB.", param, ctx)
        return size


max_bytes_option = click.option(
    "--max-bytes", type=_Bytes(), help="Working memory, such as 9GB. By default, half of the free."
)
solver_options = together(
    click.option(
        "--solver",
        type=click.Choice(["auto", "exact", "cg", "nystrom"]),
        default="auto",
        help="Only nystrom approximates.",
    ),
    max_bytes_option,
    click.option("--store", type=FOLDER, help="Keep finished work here, so that a rerun resumes."),
)


def scheduler_option(command: Callable[..., None]) -> Callable[..., None]:
    """Have a cluster's workers fill the command's kernel matrices, on any --device."""

    @wraps(command)
    def run(scheduler: str | None, **options: Any) -> None:
        if scheduler is None:
            if (name := options.get("device")) is not None:
                from tangentkit._device.choice import as_device

                as_device(name).require_float64()  # Before any file is read.
            return command(**options)
        try:
            from tangentkit.dask import Distributed
        except ModuleNotFoundError as error:
            raise InputError(f"--scheduler cannot be used. {error}") from error
        # Dask logs a traceback for each lost connection, which our own message covers.
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        with Distributed(scheduler, device=options.get("device"))._in_use() as cluster:
            click.get_current_context().meta[_CLUSTER] = cluster
            return command(**options | ({"device": None} if "device" in options else {}))

    text = "A Dask scheduler, whose workers compute the kernel. By default, this process does."
    return click.option("--scheduler", metavar="ADDRESS", help=text)(run)


place_options = together(
    click.option(
        "--device",
        metavar="NAME",
        help="A PyTorch device, such as cuda: the workers' with --scheduler. By default, the CPU.",
    ),
    scheduler_option,
)


def chosen_solver(method: Any, store: Path | None) -> Solver | str:
    if method == "nystrom":
        if store is not None:
            raise InputError("--solver nystrom keeps no tiles. Leave out --store.")
        return "nystrom"
    cluster: Distributed | None = click.get_current_context().meta.get(_CLUSTER)
    if cluster is not None:
        return replace(cluster, method=method, store=store)
    if store is None:
        return str(method)
    from tangentkit._estimators.solvers import as_solver  # Late, as it loads scikit-learn.

    return as_solver(method, store=store)
