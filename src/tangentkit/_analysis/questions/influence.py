"""What each training row adds to each prediction.

Leaving row i out is the same as giving it the label that the others predict for it. So the
prediction at x falls by that row's weight in it, (H(x, X) (H + αI)⁺)ᵢ, times its left-out residual.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from tangentkit._analysis.questions.refits import Refits
from tangentkit._base.arrays import Array, spans
from tangentkit._base.memory import require_memory
from tangentkit._base.progress import estimated_task
from tangentkit._base.results import Result, axes_or_new
from tangentkit._base.samples import AnySamples

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BARS = 10


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Influence(Result):
    """How each of n training rows moves each of m predictions.

    Attributes
    ----------
    values : ndarray of shape (n, m), or (n, m, k) for k outputs or classes
        `values[i, j]` is prediction j, less that of a fit without training row i.
    alpha : float
        The ridge, as given or chosen.
    classes : ndarray or None
        Those along the last axis, in sorted order.
    """

    values: Array
    alpha: float
    classes: Array | None
    _default_outputs: Array = field(repr=False)  # For each test row.

    def plot(self, ax: Axes | None = None, *, test_row: int = 0, output: int | None = None) -> Axes:
        """Draw the ten training rows that most move one output of one prediction.

        By default that is the predicted class, or else the first output.
        """
        output = int(self._default_outputs[test_row]) if output is None else output
        ax, values = axes_or_new(ax), np.atleast_3d(self.values)[:, test_row, output]
        rows = np.argsort(-np.abs(values), kind="stable")[:_BARS]
        ax.barh(rows.astype(str), values[rows], color=np.where(values[rows] > 0, "C0", "C1"))
        which = f", output {output}" if self.values.ndim == 3 else ""
        if self.classes is not None:
            which = f", class {self.classes[output]}".replace("$", r"\$")
        ax.set(xlabel=f"influence on test row {test_row}{which}", ylabel="training row")
        ax.set_ylim(len(rows) - 0.4, -0.6)
        return ax


def influence(refits: Refits, X_test: AnySamples) -> Influence:
    gram, targets, m = refits.problem.gram, refits.targets, len(X_test)
    n, k = targets.Y.shape
    require_memory(8 * n * m * k, f"The influence on {m:,} predictions", "Use fewer test rows.")
    values, residuals = np.empty((n, m, k)), targets.Y - refits.left_out
    shown = np.zeros(m, dtype=int)
    with estimated_task("Influence", m) as advance:
        for part in spans(m, gram.test_batch):
            weights = gram.solver(alpha=refits.alpha)(gram.cross(gram.kernel, X_test[part]).T)
            np.multiply(weights[:, :, None], residuals[:, None], out=values[:, part])
            if targets.classes is not None:
                shown[part] = (weights.T @ targets.Y).argmax(axis=1)
            advance(weights.shape[1])
    return Influence(
        values=targets.shaped(values),
        alpha=refits.alpha,
        classes=targets.classes,
        _default_outputs=shown,
    )
