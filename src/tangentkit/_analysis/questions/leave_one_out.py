"""Each row as the others predict it, and the labels that they doubt most."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tangentkit._analysis.questions.refits import Refits
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._base.results import Result, axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMED = 5


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LeaveOneOut(Result):
    """How kernel ridge regression predicts each row when it is fitted to all the others.

    Attributes
    ----------
    metric : "accuracy" or "r2"
    score : float
        With several outputs, the mean of their R².
    alpha : float
        The ridge, as given or chosen.
    suspects : ndarray of shape (n,)
        Every row's number, the likeliest to have a wrong label first.
    predictions : ndarray shaped like y
        Classes, or numbers.
    suspicion : ndarray of shape (n,)
        What `suspects` is sorted by. For classes, the row's mean output less that of its own
        class. For numbers, the residual's root mean square over the outputs, in standard
        deviations of each.
    outputs : ndarray
        The fitted numbers behind `predictions`. For classes, a column for each of `classes`.
    classes : ndarray or None
        In sorted order.
    """

    metric: str
    score: float
    alpha: float
    suspects: Array
    predictions: Array
    suspicion: Array
    outputs: Array
    classes: Array | None

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the suspicion in the order of `suspects`. A drop shows how many rows to check."""
        ax, ranked = axes_or_new(ax), self.suspicion[self.suspects]
        ax.plot(np.arange(1, len(ranked) + 1), ranked, ".-", color="0.6", lw=0.6)
        for rank, row in enumerate(self.suspects[:_NAMED], 1):
            point = rank, self.suspicion[row]
            ax.plot(*point, "o", color="C1")
            ax.annotate(f"row {row}", point, (0, 6), textcoords="offset points", rotation=45)
        ax.set(xscale="log", xlabel="rank among the suspects", ylabel="suspicion", ymargin=0.2)
        ax.xaxis.set_major_formatter("{x:,.0f}")
        ax.tick_params(which="minor", labelbottom=False)
        return ax

    def __repr__(self) -> str:
        first = ", ".join(map(str, self.suspects[:_NAMED])) + ", …" * (len(self.suspects) > _NAMED)
        return (
            f"LeaveOneOut(metric={self.metric!r}, score={self.score:.4g}, alpha={self.alpha:.4g}, "
            f"suspects=[{first}])"
        )


def leave_one_out(refits: Refits) -> LeaveOneOut:
    targets, outputs, Y = refits.targets, refits.left_out, refits.targets.Y
    if targets.classes is None:
        residuals, spreads = outputs - Y, (Y - Y[0]).std(axis=0)
        # A constant output has no spread to measure by, and no R² to add.
        if not (varies := spreads > 0).any():
            raise InputError("y is constant, so it has no R² and no row stands out. Check y.")
        squares = np.mean((residuals[:, varies] / spreads[varies]) ** 2, axis=1)
        predictions, score, suspicion = targets.shaped(outputs), 1 - squares.mean(), squares**0.5
    else:
        predictions = targets.classes[outputs.argmax(axis=1)]
        score = np.mean(targets.errors(outputs) == 0)
        # A hard row loses to a like class, but only a wrong label has no support at all.
        suspicion = outputs.mean(axis=1) - outputs[Y == 1]
    return LeaveOneOut(
        metric="r2" if targets.classes is None else "accuracy",
        score=float(score),
        alpha=refits.alpha,
        suspects=np.argsort(-suspicion, kind="stable"),
        predictions=predictions,
        suspicion=suspicion,
        outputs=targets.shaped(outputs),
        classes=targets.classes,
    )
