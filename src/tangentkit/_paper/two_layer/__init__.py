"""Claims about training the two-layer network."""

from tangentkit._paper.experiment import Experiment
from tangentkit._paper.two_layer import (
    contraction,
    curve,
    held_out_output,
    initial_kernel,
    initial_output,
    movement,
    small_scale,
    small_scale_curve,
    small_scale_loss,
    trained_output,
)

EXPERIMENTS: tuple[Experiment, ...] = (
    contraction.EXPERIMENT,
    small_scale.EXPERIMENT,
    small_scale_loss.EXPERIMENT,
    curve.EXPERIMENT,
    small_scale_curve.EXPERIMENT,
    initial_output.EXPERIMENT,
    trained_output.EXPERIMENT,
    initial_kernel.EXPERIMENT,
    movement.EXPERIMENT,
    held_out_output.EXPERIMENT,
)
