"""The rule that turns the probes' readings into a gap and a drift at any width and κ.

docs/regime.md explains it, and benchmarks/regime_fit.py fits its constants.
"""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tangentkit._analysis.laziness.result import MAX_KERNEL_CHANGE
from tangentkit._analysis.regime.probes import Facts, Reading
from tangentkit._base.arrays import Array

Numbers: TypeAlias = float | Array

# Where a real network's drift levels off. With a fixed readout, only the gates can change.
MAX_DRIFT, MAX_DRIFT_OF_GATES = 2.0, 0.4
# The fitted part of the gap is less sure than the measured one.
_SAMPLING_MARGIN, _MOVEMENT_MARGIN = 1.4, 2.0
# Past this, a growing kernel can make the learning rate unstable.
_SAFE_DRIFT = 0.5


@dataclass(frozen=True)
class Constants:
    kink: float
    kink_with_readout: float
    growth: float
    linear_drift: float
    quadratic_drift: float


FITTED = Constants(
    kink=0.13, kink_with_readout=0.047, growth=0.0048, linear_drift=0.074, quadratic_drift=0.22
)


@dataclass(frozen=True)
class Drivers:
    """The fields of a `Reading` for the whole of r₀, in units of the labels and of the weights."""

    noise: Numbers
    change: Numbers
    kink: Numbers
    movement: Numbers
    moving_layers: Numbers
    readout_trains: Numbers


@dataclass(frozen=True)
class Rule:
    """The rule for one problem, whose labels have a root mean square of `label_size`."""

    facts: Facts
    labels: Reading
    initial: Reading
    label_size: float

    def drivers(self, factor: Numbers = 1.0) -> Drivers:
        """Return the drivers with κ multiplied by `factor`, which scales u(0) and the weights."""
        facts, labels, initial = self.facts, self.labels, self.initial
        square = np.square(factor)
        # The two copies of a zero_output network share the movement.
        weights = np.multiply(factor, facts.weight_size * math.sqrt(1 + facts.model.zero_output))
        return Drivers(
            noise=(labels.noise + square * initial.noise) / self.label_size**2,
            change=(labels.change + square * initial.change) / self.label_size**2,
            kink=(labels.kink + square * initial.kink) / self.label_size / weights,
            movement=(labels.movement + square * initial.movement) / weights / weights,
            moving_layers=facts.moving_layers,
            readout_trains=facts.readout_trains,
        )


def expected_gap(drivers: Drivers, width: Numbers, constants: Constants = FITTED) -> Array:
    """Return the typical gap between real and forecast predictions, over the size of y."""
    return np.asarray(np.hypot(*_parts_of_gap(drivers, width, constants)))


def cautious_gap(drivers: Drivers, width: Numbers) -> Array:
    """Return a gap that about 19 networks in 20 keep within, or infinity if there is none."""
    sampling, movement = _parts_of_gap(drivers, width, FITTED)
    gap = np.hypot(_SAMPLING_MARGIN * sampling, _MOVEMENT_MARGIN * movement)
    return np.where(expected_drift(drivers, width) <= _SAFE_DRIFT, gap, np.inf)


def expected_drift(drivers: Drivers, width: Numbers, constants: Constants = FITTED) -> Array:
    """Return the typical ‖H − H(0)‖ / ‖H(0)‖."""
    linear = np.power(drivers.moving_layers, 1.5) * np.sqrt(drivers.movement / width)
    drift = constants.linear_drift * linear + constants.quadratic_drift * _growth(drivers, width)
    return _level_off(drift, np.where(drivers.readout_trains, MAX_DRIFT, MAX_DRIFT_OF_GATES))


def moving_margin(drivers: Drivers, width: Numbers) -> Array:
    """Return a number that is positive for a moving kernel, and negative for a rough sample."""
    sampling, movement = _parts_of_gap(drivers, width, FITTED)
    drift = expected_drift(drivers, width)
    return np.asarray(np.maximum(movement - sampling, drift - MAX_KERNEL_CHANGE))


def _parts_of_gap(drivers: Drivers, width: Numbers, constants: Constants) -> tuple[Array, Array]:
    """Return what comes from the kernel's sampling error, and what comes from its movement."""
    change = np.sqrt(drivers.change)
    flipped_gates = drivers.kink / np.where(change > 0, change, np.inf) / np.sqrt(width)
    weight = np.where(drivers.readout_trains, constants.kink_with_readout, constants.kink)
    nonlinearity = weight * flipped_gates**0.75 * np.minimum(drivers.moving_layers, 1)
    nonlinearity += constants.growth * _growth(drivers, width)
    return np.sqrt(drivers.noise / width), change * _level_off(nonlinearity, 1.0)


def _growth(drivers: Drivers, width: Numbers) -> Array:
    """Layers that train on top of each other grow together, as s² = B² / (κ² width)."""
    layers = np.power(drivers.moving_layers, 1.5) * drivers.readout_trains
    return np.asarray(layers * drivers.movement / width)


def _level_off(value: Array, ceiling: Numbers) -> Array:
    return np.asarray(value / (1 + value / ceiling))
