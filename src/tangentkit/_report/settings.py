"""The choices that a report or a comparison is made with."""

from dataclasses import dataclass, field

from tangentkit._models.architecture import Architecture
from tangentkit._models.presets import TwoLayer
from tangentkit._training.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Which rows are used, and how. None leaves a choice to the command."""

    max_rows: int | None = None
    task: str | None = None
    classes: tuple[str, ...] = ()
    unit_norm: bool = True
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class Settings(Sampling):
    model: Architecture = field(default_factory=TwoLayer)
    width: int | None = None
    learning_rate: float | None = None
    steps: int | None = None
    check_rows: int | None = None
    recipe: Recipe | None = None
