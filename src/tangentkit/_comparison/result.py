"""What `compare` returns."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pandas as pd

from tangentkit._analysis.problem import Model
from tangentkit._base.pickling import Picklable
from tangentkit._base.results import Result, axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LONGEST_LABEL = 48
NO_WINNER = "No model does clearly better than a constant guess."


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Standing(Result):
    """How one model did.

    Attributes
    ----------
    name : str
    model : Architecture, Network or Kernel
    score, standard_error : float
        The leave-one-out accuracy or R², and its standard error over the distinct rows.
    loo_mse : float
        The leave-one-out squared error over the labels' variance. It settles ties in `score`.
    alpha : float
        The ridge behind them.
    complexity : float
        √(2 yᵀH⁻¹y / n), with H scaled to a mean diagonal of 1. It is infinite if the kernel
        cannot fit the labels.
    steps : float
        The steps of gradient descent that take the mse from 1 to the comparison's `loss`, or
        infinity if none do.
    learning_rate : float
        The rate of those steps, 1 / λ_max.
    """

    name: str
    model: Model = field(repr=False)
    score: float
    standard_error: float
    loo_mse: float
    alpha: float
    complexity: float
    steps: float
    learning_rate: float


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(Picklable):
    """Models ranked by their leave-one-out score. Its repr is a table.

    Attributes
    ----------
    ranking : tuple of Standing
        The best first.
    metric : "accuracy" or "r2"
    baseline : float
        The score of always guessing the commonest class, or the mean.
    loss : float
        The mse that `steps` counts to.
    n_samples : int
    """

    ranking: tuple[Standing, ...]
    metric: str
    baseline: float
    loss: float
    n_samples: int

    @property
    def best(self) -> Standing:
        """The first of `ranking`, even if it does no better than a constant guess."""
        return self.ranking[0]

    @property
    def beats_baseline(self) -> bool:
        """Whether `best` is over one standard error above `baseline`, and so a winner."""
        return bool(self.best.score > self.baseline + self.best.standard_error)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each model, best first, with the names as the index."""
        return pd.DataFrame(map(vars, self.ranking)).drop(columns="model").set_index("name")

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each score with its standard error, best at the top."""
        ax = axes_or_new(ax)
        frame, places = self.to_frame(), range(len(self.ranking))
        ax.errorbar(frame["score"], places, xerr=frame["standard_error"], fmt="o", capsize=3)
        names = [
            name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…"
            for name in frame.index
        ]
        if not self.beats_baseline:
            ax.axvline(self.baseline, color="0.4", ls="--", lw=1)
            ax.set_title("dashed: a constant guess")
        ax.set_yticks(places, names, parse_math=False)
        ax.set(xlabel=f"leave-one-out {self._metric_name}", ylim=(len(places) - 0.5, -0.5))
        return ax

    def __repr__(self) -> str:
        return self._table() if self.beats_baseline else f"{self._table()}\n{NO_WINNER}"

    def _table(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        # Names can be long, so they come last and are not padded.
        return "\n".join("  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in cells)

    @property
    def _metric_name(self) -> str:
        return "accuracy" if self.metric == "accuracy" else "R²"

    def _cells(self) -> list[list[str]]:
        """Return the table as text, with its headings."""
        style = ".1%" if self.metric == "accuracy" else ".3f"
        headings = ["rank", f"leave-one-out {self._metric_name}", "complexity"]
        return [[*headings, f"steps to mse {self.loss:g}", "model"]] + [
            [
                str(rank) if self.beats_baseline else "-",
                f"{each.score:{style}} ± {each.standard_error:{style}}",
                f"{each.complexity:.3g}" if math.isfinite(each.complexity) else "infinite",
                f"{each.steps:,.0f}" if math.isfinite(each.steps) else "never",
                each.name,
            ]
            for rank, each in enumerate(self.ranking, 1)
        ]
