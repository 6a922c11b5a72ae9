"""The record of a real network's training."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, TypeVar

from tangentkit._base.arrays import Array
from tangentkit._base.results import Result, plot_loss

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Net = TypeVar("Net")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _Run(Result, Generic[Net]):
    mse: Array
    network: Net = field(repr=False)
    weight_movement: float
    kernel_drift: float
    diverged: bool
    weight_movement_curve: Array | None = field(repr=False)
    kernel_drift_curve: Array | None = field(repr=False)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TrainingRun(_Run[Net]):
    """What gradient descent did.

    Attributes
    ----------
    steps, mse : ndarray
        The reported steps, and the mean of (y − u)² over rows and outputs at each.
    network : Network
        The network after the last step.
    weight_movement : float
        ‖θ − θ(0)‖ over all parameters, after the last step.
    kernel_drift : float
        ‖H − H(0)‖ / ‖H(0)‖ in the Frobenius norm, after the last step. Past 2,048 rows it is
        measured on a fixed sample of that many.
    diverged : bool
        Whether training blew up. If so, `steps` holds only those that were reached, `network` is
        the untrained one, and the movement and drift are infinite.
    weight_movement_curve, kernel_drift_curve : ndarray or None
        The same measures at each reported step, with `track=True`.
    learning_rate : float
    """

    steps: Array
    learning_rate: float

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the loss against the step."""
        return plot_loss(ax, self.steps, self.mse, "step", label="real network")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FlowRun(_Run[Net]):
    """What gradient flow did: the fields of `TrainingRun`, with `times` for its steps and rate."""

    times: Array

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the loss against time."""
        return plot_loss(ax, self.times, self.mse, "time", label="real network")
