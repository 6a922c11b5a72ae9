"""The choices that a report or a comparison is made with, and their defaults for a model."""

import math
from dataclasses import dataclass, field

from tangentkit._analysis.cost import affordable_rows, is_costly
from tangentkit._data.dataset import Dataset
from tangentkit._device.choice import DeviceLike
from tangentkit._layers.dense import affine_layers
from tangentkit._models.architecture import Architecture
from tangentkit._models.presets import TwoLayer
from tangentkit._training.recipe import Recipe

# ReLU covariances for one kernel matrix: about ten seconds on a laptop.
_BUDGET = 3e9
_MIN_ROWS = 40
FAN_IN_NOTE = (
    "Layers that divide by their fan-in get the rows times √inputs, so that the entries have a "
    "mean square of 1."
)


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Which rows are used, how, and where. None leaves a choice to the command."""

    max_rows: int | None = None
    task: str | None = None
    classes: tuple[str, ...] = ()
    unit_norm: bool = True
    seed: int = 0
    device: DeviceLike = None


@dataclass(frozen=True, kw_only=True)
class Settings(Sampling):
    model: Architecture = field(default_factory=TwoLayer)
    width: int | None = None
    learning_rate: float | None = None
    steps: int | None = None
    check_rows: int | None = None
    recipe: Recipe | None = None


def row_length(model: Architecture, n_inputs: int) -> float:
    """Return the length of a row that gives the first layer's outputs a variance near 1."""
    return math.sqrt(n_inputs) if affine_layers(model._layers())[0]._divided else 1.0


def row_limit(model: Architecture, dataset: Dataset, max_rows: int) -> int:
    """Return the default for --max-rows, which is `max_rows` unless the kernel is costly."""
    if not is_costly(model):
        return max_rows
    rows = affordable_rows(model, dataset.features.shape[1:], _BUDGET)
    return min(max(int(float(f"{rows:.2g}")), _MIN_ROWS), max_rows)
