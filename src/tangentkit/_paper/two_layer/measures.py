"""Measurements of a two-layer network and of its loss, which several experiments take."""

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._models.network import Network
from tangentkit._models.stack_network import StackNetwork
from tangentkit._paper.run_config import Row
from tangentkit._training.runs import TrainingRun

# The root-mean-square residual at which a network counts as trained.
FITTED = 1e-6


def hidden_weights(network: Network) -> Array:
    """Return W, with a row for each neuron."""
    assert isinstance(network, StackNetwork)
    return network._copies[0][0].matrix


# A rate is the fall in the logarithm of the loss per step. It is negative if the loss rises.
def promised_rate(learning_rate: float, lambda_min: float) -> float:
    """Return the rate that eq. 5 promises."""
    return float(-np.log1p(-learning_rate * lambda_min / 2))


def slowest_step_rate(losses: Array) -> float:
    """Return the rate of the worst step, which eq. 5 is about."""
    return float(np.min(-np.diff(np.log(losses))))


def slowest_overall_rate(losses: Array) -> float:
    """Return the worst mean rate from step 0 to a later one, which eq. 37 and 62 are about."""
    return float(np.min(np.log(losses[0] / losses[1:]) / np.arange(1, len(losses))))


def fitting(run: TrainingRun[Network], X: Array, promised: float) -> Row:
    """Compare a run that recorded every step with the rate that eq. 5 promises."""
    # Later steps would only measure rounding.
    fitted = np.flatnonzero(run.mse <= FITTED**2)
    losses = run.mse[: fitted[0] + 1] if len(fitted) else run.mse
    return {
        "step_speed": slowest_step_rate(losses) / promised,
        "overall_speed": slowest_overall_rate(losses) / promised,
        "steps": len(losses) - 1,
        "residual": np.sqrt(losses[-1]),
        "kernel_drift": run.kernel_drift,
        "output": np.sum(run.network.predict(X) ** 2),
    }
