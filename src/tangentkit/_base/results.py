"""What result objects share: a short repr, and axes to draw on."""

from __future__ import annotations

from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.pickling import Picklable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Result(Picklable):
    """A base for frozen dataclasses, whose repr abbreviates arrays."""

    def __repr__(self) -> str:
        shown = [field.name for field in fields(self) if field.repr]  # type: ignore[arg-type]
        parts = ", ".join(f"{name}={_brief(getattr(self, name))}" for name in shown)
        return f"{type(self).__name__}({parts})"


def _brief(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.4g}"
    if isinstance(value, np.integer | np.bool_):
        return str(value)
    if not isinstance(value, np.ndarray):
        return repr(value)
    if value.ndim != 1:
        return f"<array of shape {value.shape}>"
    if len(value) <= 5:
        return f"[{', '.join(map(_brief, value))}]"
    return f"[{_brief(value[0])}, {_brief(value[1])}, …, {_brief(value[-1])}] ({len(value):,})"


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def plot_loss(ax: Axes | None, steps: Array, mse: Array, unit: str, **style: Any) -> Axes:
    ax = axes_or_new(ax)
    order = np.argsort(steps)
    ax.plot(steps[order], mse[order], **style)
    ax.set(xlabel=unit, ylabel="mean squared error", yscale="log" if mse.any() else "linear")
    ax.legend()
    return ax
