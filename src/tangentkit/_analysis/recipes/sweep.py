"""The result of a sweep, with its table and its plot."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.results import Result, axes_or_new
from tangentkit._training.history import History, loss_name
from tangentkit._training.recipe import Recipe

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_FINAL = ("loss", "accuracy", "validation_loss", "validation_accuracy")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Sweep(Result):
    """Recipes compared by forecast and by real steps, in the order given. Its repr is a table.

    Attributes
    ----------
    recipes : tuple of Recipe
    histories : tuple of History
        The forecasts.
    checks : tuple of History or None
        The real steps, for the recipes that were checked.
    lags : ndarray
        The most by which the real loss was above its forecast, over the starting loss. It is
        negative if the real loss ran too far ahead to track: then it is the forecast that lags.
    verdicts : tuple of "tracks", "lags", "diverges" or "unchecked"
    best : Recipe or None
        None if no recipe holds up.
    advice : str
        What to try next, if anything.
    """

    recipes: tuple[Recipe, ...]
    histories: tuple[History, ...]
    checks: tuple[History | None, ...]
    lags: Array
    verdicts: tuple[str, ...]
    best: Recipe | None
    advice: str

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each recipe: what sets it apart, its forecast's end and its verdict."""
        import pandas as pd

        table = {name: [getattr(each, name) for each in self.recipes] for name in self._varied()}
        for name in _FINAL:
            if getattr(self.histories[0], name) is not None:
                ends = (np.nan if h.diverged else getattr(h, name)[-1] for h in self.histories)
                table[name] = list(ends)
        best = [recipe is self.best for recipe in self.recipes]
        return pd.DataFrame(table).assign(lag=self.lags, verdict=self.verdicts, best=best)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each forecast of the training loss, with the real steps as dots."""
        ax, start, verdicts = axes_or_new(ax), self.histories[0].loss[0], self._explained_verdicts()
        for index, (history, check) in enumerate(zip(self.histories, self.checks, strict=True)):
            recipe, colour = self.recipes[index], f"C{index}"
            label = f"{self._label(recipe)}: {verdicts[index]}{', best' * (recipe is self.best)}"
            width = 2.5 if recipe is self.best else 1.2
            style = ("--", ":", "-.")[index // 10 % 3]  # There are ten colours.
            ax.plot(history.steps, history.loss, style, color=colour, linewidth=width, label=label)
            if check is not None:  # A loss that has left the figure is marked at its top.
                ax.plot(check.steps, check.loss.clip(max=1.2 * start), "o-", color=colour, lw=0.6)
        ax.plot([], [], "--", color="0.4", label="forecast")
        ax.plot([], [], "o-", color="0.4", lw=0.6, label="real steps")
        ax.set(xlabel="step", ylabel=f"training {loss_name(self.recipes[0])}")
        ax.set_ylim(0, 1.23 * start or None)
        title = textwrap.fill(", ".join(self._varied()), 30).replace("_", " ")
        ax.legend(title=title, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
        return ax

    def __repr__(self) -> str:
        frame = self.to_frame().assign(verdict=self._explained_verdicts())
        frame["best"] = frame["best"].map({True: "best", False: ""})
        table = frame.to_string(index=False, na_rep="", float_format="{:.3g}".format)
        note = "Losses and accuracies are forecasts for the last step."
        return f"{table}\n{note} {self.advice}".rstrip()

    def _explained_verdicts(self) -> list[str]:
        pairs = zip(self.verdicts, self.lags, strict=True)
        return [word + " (real is ahead)" * bool(word == "lags" and lag < 0) for word, lag in pairs]

    def _varied(self) -> list[str]:
        names = (field.name for field in fields(Recipe) if field.name != "learning_rate")
        differ = [name for name in names if len({getattr(r, name) for r in self.recipes}) > 1]
        return ["learning_rate", *differ]

    def _label(self, recipe: Recipe) -> str:
        values = (getattr(recipe, name) for name in self._varied())
        return ", ".join(f"{x:.3g}" if isinstance(x, float) else str(x) for x in values)
