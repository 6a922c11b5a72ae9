"""The options for large work: a cluster, a solver, a memory budget and a store."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tangentkit._base.errors import InputError
from tangentkit._cli.options import FOLDER, together

if TYPE_CHECKING:
    from tangentkit._estimators.solvers import Solver
    from tangentkit.dask import Distributed

_SIZE = re.compile(r"([\d.]+(?:e\+?\d+)?)\s*(?:([kmgt])(i?))?b?")
_CLUSTER = "tangentkit.cluster"


class _Bytes(click.ParamType):  # type: ignore[type-arg]
    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        found = _SIZE.fullmatch(str(value).strip().lower())
        try:
            size = float(found[1]) if found else 0.0
        except ValueError:
            size = 0.0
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
    """Have a cluster's workers fill the command's kernel matrices."""

    @wraps(command)
    def run(scheduler: str | None, **options: Any) -> None:
        if scheduler is None:
            return command(**options)
        try:
            from tangentkit.dask import Distributed
        except ModuleNotFoundError as error:
            raise InputError(f"--scheduler cannot be used. {error}") from error
        # Dask logs a traceback for each lost connection, which our own message covers.
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        with Distributed(scheduler)._in_use() as cluster:
            click.get_current_context().meta[_CLUSTER] = cluster
            return command(**options)

    text = "A Dask scheduler, whose workers compute the kernel. By default, this process does."
    return click.option("--scheduler", metavar="ADDRESS", help=text)(run)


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
