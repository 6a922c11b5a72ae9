"""`report`: the HTML report from Python."""

import os
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

from tangentkit._base.errors import InputError, listing, warn
from tangentkit._base.files import require_outputs
from tangentkit._base.validation import (
    as_choice,
    as_count,
    as_flag,
    as_generator,
    as_positive,
    shown,
)
from tangentkit._data.dataset import dataset_in_memory
from tangentkit._device.choice import DeviceLike, as_device
from tangentkit._models.architecture import Architecture
from tangentkit._models.network import Network
from tangentkit._report.findings import investigate
from tangentkit._report.html import page_outputs
from tangentkit._report.network_page import write_network_report
from tangentkit._report.page import write_report
from tangentkit._report.settings import Settings
from tangentkit._training.recipe import Recipe, as_recipe


def report(
    model: Architecture | Network,
    X: Any,
    y: Any = None,
    *,
    out: str | os.PathLike[str] = "tangentkit-report",
    learning_rate: float | None = None,
    steps: int | None = None,
    max_rows: int | None = None,
    random_state: Any = None,
    width: int | None = None,
    task: Literal["classification", "regression"] | None = None,
    unit_norm: bool | None = None,
    recipe: Recipe | None = None,
    device: DeviceLike = None,
) -> Path:
    """Write report.html and report.json into the folder `out`, and return the page's path.

    Parameters
    ----------
    model : Architecture or Network
        An architecture gets the report of `tangentkit report`, which encodes and scales the data.
        A network, such as a wrapped module, gets X and y as given, and the laziness check.
    X : array-like or data frame, with one sample per row
    y : array-like
        For an architecture, one column of classes or numbers. For a network, its target outputs
        or class numbers; leave it out if `X` is a loader of (inputs, labels).
    learning_rate, steps : float and int, optional
        Those of the real network's training, on ½ Σ (u − y)².
    max_rows : int, optional
        Past this many rows, a sample is drawn. For a network the default is 500, or
        2,000 / k with 5 to 40 outputs.
    random_state : int, NumPy generator or None
        Decides every random choice. An integer is the command's `--seed`, and None is 0.
    width, task, unit_norm : optional
        For an architecture only: the command's options of the same names.
    recipe : Recipe, optional
        Adds its forecast and its real run, with a fifth of the rows held out. It has its own
        learning rate and steps, in PyTorch's units.
    device : str or torch.device, optional
        As in `analyze`.
    """
    if not isinstance(model, Architecture | Network):
        raise TypeError(
            "model must be an Architecture such as tk.MLP(), or a Network, but is "
            f"{shown(model)}. Pass a PyTorch module through tangentkit.torch.wrap first."
        )
    rate = None if learning_rate is None else as_positive(learning_rate, "learning_rate")
    steps = None if steps is None else as_count(steps, "steps")
    max_rows = None if max_rows is None else as_count(max_rows, "max_rows", minimum=4)
    recipe = None if recipe is None else as_recipe(recipe)
    seed, folder = _as_seed(random_state), Path(out)
    require_outputs(page_outputs("out", folder / "report.html"))
    if isinstance(model, Network):
        options = {"width": width, "task": task, "unit_norm": unit_norm}
        if given := [name for name, value in options.items() if value is not None]:
            raise InputError(
                f"Leave out {listing(given)}: a network and its data are used as given."
            )
        if device is not None:
            model = model._on(as_device(device))
        return write_network_report(model, X, y, folder, rate, steps, max_rows, seed, recipe)
    if y is None:
        raise InputError("y is missing. Give one class or number for each row of X.")
    settings = Settings(
        model=model,
        learning_rate=rate,
        steps=steps,
        max_rows=max_rows,
        seed=seed,
        recipe=recipe,
        device=as_device(device),
        width=None if width is None else as_count(width, "width"),
        task=None if task is None else as_choice(task, "task", ("classification", "regression")),
        unit_norm=unit_norm is None or as_flag(unit_norm, "unit_norm"),
    )
    findings = investigate(dataset_in_memory(X, y), settings)
    for message in findings.warnings:
        warn(message)
    return write_report(findings, folder)


def _as_seed(random_state: Any) -> int:
    """The report records a whole number, with which it can be made again."""
    if random_state is None:
        return 0
    if isinstance(random_state, Integral):
        return as_count(random_state, "random_state", minimum=0)
    return int(as_generator(random_state).integers(2**31))
