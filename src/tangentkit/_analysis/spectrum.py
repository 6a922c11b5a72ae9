"""How the labels spread over the kernel's eigenvectors, which sets how fast they are learnt."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tangentkit._analysis.problem import Problem, Start
from tangentkit._base.arrays import Array, column_units
from tangentkit._base.results import Result, axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Spectrum(Result):
    """The kernel's eigenvalues, and the labels' part along each eigenvector.

    Attributes
    ----------
    eigenvalues : ndarray
        Descending.
    shares : ndarray
        (vᵢᵀy)² / ‖y‖², summed over the outputs. They add up to 1 unless y is zero.
    """

    eigenvalues: Array
    shares: Array

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the share of the labels that the leading eigenvectors hold."""
        ax = axes_or_new(ax)
        ax.plot(np.arange(1, len(self.shares) + 1), np.cumsum(self.shares))
        ax.set(xscale="log", xlabel="leading eigenvectors", ylabel="share of the labels")
        return ax


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TopEigenvalues(Result):
    """The top of the kernel's spectrum.

    Attributes
    ----------
    values : ndarray
        Descending.
    error : ndarray
        How far each may be from the true one. It is zero if they were taken from the matrix.
    """

    values: Array
    error: Array

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the eigenvalues against their rank."""
        ax = axes_or_new(ax)
        ax.plot(np.arange(1, len(self.values) + 1), self.values, marker=".")
        ax.set(xlabel="rank", ylabel="eigenvalue", yscale="log" if self.values.any() else "linear")
        return ax


def label_spectrum(problem: Problem, start: Start) -> Spectrum:
    measure = problem.gram.exact_measure(start.targets / column_units(start.targets.ravel()))
    shares = measure.weights / (measure.weights.sum() or 1.0)
    return Spectrum(eigenvalues=measure.nodes, shares=shares)
