"""Drawing that experiments share."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes


def band(ax: Axes, table: pd.DataFrame, x: str, y: str, label: str, **style: Any) -> None:
    """Draw the median of `y` over the seeds, inside its range."""
    spread = table.groupby(x)[y].agg(["median", "min", "max"])
    (line,) = ax.plot(spread["median"], label=label, **{"marker": "o", "markersize": 4, **style})
    ax.fill_between(
        spread.index, spread["min"], spread["max"], color=line.get_color(), alpha=0.15, lw=0
    )
