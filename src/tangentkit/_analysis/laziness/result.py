"""What a laziness check found, and the rule that gives its verdict."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.results import Result, axes_or_new, plot_loss

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The most that each measure may reach for "kernel". "borderline" allows `_BORDERLINE` times it.
MAX_KERNEL_CHANGE, MAX_FORECAST_ERROR = 0.1, 0.05
_BORDERLINE = 3.0
MIN_PROGRESS = 0.5
# A first loss this many times the baseline is mostly the untrained output.
_LARGE_START = 4.0
_TICKS = 0, 0.5, 1, 2, 5, 10, 20, 50, 100


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Laziness(Result):
    """How far a network's kernel H moved in training. Each array has one value for each step.

    Attributes
    ----------
    steps : ndarray
    kernel_scale : ndarray
        ‖H‖ / ‖H(0)‖, in the Frobenius norm.
    kernel_shape_change : ndarray
        The distance between H / ‖H‖ and H(0) / ‖H(0)‖, which is √(2 − 2 cos).
    kernel_drift : ndarray
        ‖H − H(0)‖ / ‖H(0)‖, which holds both.
    relative_weight_movement : ndarray
        ‖θ − θ(0)‖ / ‖θ(0)‖.
    alignment : ndarray or None
        The cosine between the centred kernel and y yᵀ with centred labels. None without labels.
    loss : ndarray or None
        The mean squared error, or the loss that a monitor follows. None without labels.
    forecast : ndarray or None
        The mean squared error that H(0) forecasts. A monitor has none.
    approximate : bool
        Whether the forecast had to treat the outputs as independent. The verdict then ignores it.
    baseline : float or None
        The first loss, or the mean squared error of the best constant if that is lower.
    learning_rate : float or None
    diverged : bool
        If so, the arrays stop at the last step that was measured.
    """

    steps: Array
    kernel_scale: Array
    kernel_shape_change: Array
    kernel_drift: Array
    relative_weight_movement: Array
    alignment: Array | None
    loss: Array | None
    forecast: Array | None
    approximate: bool
    baseline: float | None
    learning_rate: float | None
    diverged: bool

    def __repr__(self) -> str:
        return f"Laziness({self.verdict!r}: {self.reason})"

    @property
    def progress(self) -> float | None:
        """The share of the `baseline` loss that training removed."""
        if self.loss is None or not self.baseline:
            return None
        return float((self.baseline - self.loss[-1]) / abs(self.baseline))

    @property
    def forecast_error(self) -> float | None:
        """The largest gap between the real and the forecast √mse, over the first √mse."""
        if self.forecast is None or self.loss is None:
            return None
        gap = np.abs(np.sqrt(self.loss) - np.sqrt(self.forecast)).max()
        return float(gap / (np.sqrt(self.loss[0]) or 1.0))

    @property
    def verdict(self) -> str:
        """One of "kernel", "borderline", "feature-learning", "inconclusive" and "diverged".

        It is "kernel" if the scale stayed within a factor of 1.1, the shape within 0.1 and
        `forecast_error` within 0.05, and "borderline" within 1.3, 0.3 and 0.15. Either becomes
        "inconclusive" if `progress` is under a half, or the weights never moved.
        """
        if self.diverged:
            return "diverged"
        scale, shape = self._extremes()
        resized = max(scale, 1 / scale) - 1 if scale else np.inf
        excess = max(
            max(resized, shape) / MAX_KERNEL_CHANGE,
            0.0 if self.approximate else (self.forecast_error or 0.0) / MAX_FORECAST_ERROR,
        )
        if not excess <= _BORDERLINE:
            return "feature-learning"
        if self._stalled() or not self.relative_weight_movement.any():
            return "inconclusive"
        return "kernel" if excess <= 1 else "borderline"

    @property
    def reason(self) -> str:
        """The figures behind the verdict, in words."""
        if self.diverged:
            return f"Training blew up after step {self.steps[-1]:,}. Lower the learning rate."
        if not self.relative_weight_movement.any():
            return "The weights have not moved, so there is nothing to judge."
        scale, shape = self._extremes()
        text = (
            f"By step {self.steps[-1]:,} the kernel had reached {scale:.3g} times its first size, "
            f"and its shape had changed by up to {shape:.1%}."
        )
        if (error := self.forecast_error) is not None:
            which = "approximate forecast" if self.approximate else "forecast"
            text += f" The {which} was off by up to {error:.1%} of the first √mse."
        offset = self.loss is not None and self.loss[0] > _LARGE_START * (self.baseline or 0) > 0
        if self.verdict == "inconclusive":
            which = "a constant guess's" if offset else "the"
            text += (
                f" Training removed under half of {which} loss, too little to judge. Train longer."
            )
        if offset and self.verdict != "kernel":
            text += (
                " Most of the first loss is the untrained output, and unlearning that moves the "
                "kernel too. Subtract it to judge the labels alone."
            )
        return text

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the kernel's changes, the weight movement and the alignment against the step."""
        ax = axes_or_new(ax)
        curves = {
            "change in the kernel's scale": self.kernel_scale - 1,
            "change in the kernel's shape": self.kernel_shape_change,
            "relative weight movement": self.relative_weight_movement,
        }
        band = MAX_KERNEL_CHANGE
        ax.axhspan(1 / (1 + band) - 1, band, color="#c9e3f2", alpha=0.5, lw=0, label="lazy range")
        for label, values in curves.items():
            ax.plot(self.steps, values, label=label)
        if self.alignment is not None:
            ax.plot(self.steps, self.alignment, ls=":", label="alignment with the labels")
        if (largest := self.kernel_scale.max()) > 4:
            ax.set_yscale("symlog", linthresh=1)
            if largest < _TICKS[-1]:  # Powers of ten alone could leave the top without a tick.
                ticks = [tick for tick in _TICKS if tick < largest]
                ax.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
        ax.set(xlabel="step", ylabel="measure", title=f"Verdict: {self.verdict}")
        ax.legend(loc="upper left", bbox_to_anchor=(0, -0.18), ncols=2, fontsize="small")
        return self._with_step_axis(ax)

    def plot_loss(self, ax: Axes | None = None) -> Axes:
        """Draw the real loss against the step, and its forecast if there is one."""
        if self.loss is None:
            raise ValueError("No loss was recorded. Give the monitor the labels, as y.")
        ax = plot_loss(ax, self.steps, self.loss, "step", label="real network")
        if self.forecast is None:
            ax.set(ylabel="loss", yscale="log" if self.loss.min() > 0 else "linear")
        else:
            plot_loss(ax, self.steps, self.forecast, "step", label="forecast", linestyle="--")
        return self._with_step_axis(ax)

    def _with_step_axis(self, ax: Axes) -> Axes:
        if self.forecast is not None:  # The check spaces its steps evenly on a log scale.
            ax.set_xscale("symlog", linthresh=1, linscale=0.4)
            ax.set_xlim(0, max(self.steps[-1], 1))
        return ax

    def _stalled(self) -> bool:
        return self.progress is not None and self.progress < MIN_PROGRESS

    def _extremes(self) -> tuple[float, float]:
        """Return the scale furthest from 1 and the largest change of shape: a kernel can return."""
        low, high = float(self.kernel_scale.min()), float(self.kernel_scale.max())
        return high if low * high >= 1 else low, float(self.kernel_shape_change.max())
