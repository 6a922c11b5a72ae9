"""What an experiment consists of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pandas as pd

from tangentkit._paper.rules import Ruling
from tangentkit._paper.run_config import RunConfig


@dataclass(frozen=True, kw_only=True)
class Claim:
    """A numbered statement, in our own words. `use` gives the formula to use in its place.

    `rests_on` explains a verdict that is borrowed, or that no measurement could change.
    """

    id: str
    says: str
    use: str = ""
    rests_on: str = ""

    @property
    def name(self) -> str:
        return self.id.replace("-", " ").title()


def borrowed_from(name: str) -> str:
    return f"The verdict on {name}. It has no test of its own."


@dataclass(frozen=True)
class Trials:
    """A sentence or two on the set-up, and one row of the table for each trial."""

    setup: str
    table: pd.DataFrame


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """One measurement, and the claims that it decides.

    `judge` and `draw` see only the table, so a verdict can rest on nothing else. `varied` names
    the columns that tell set-ups apart, and `shown` gives headings to those that the page
    summarises over the seeds.
    """

    name: str
    title: str
    claims: tuple[Claim, ...]
    measure: Callable[[RunConfig], Trials]
    judge: Callable[[pd.DataFrame], Mapping[str, Ruling]]
    draw: Callable[..., None]
    panels: int = 1
    varied: Mapping[str, str]
    shown: Mapping[str, str]
