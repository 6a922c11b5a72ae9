"""Claims about the deep network."""

from tangentkit._paper.deep import convergence, equivalence, shrinking_scale, tiny_scale
from tangentkit._paper.experiment import Experiment

EXPERIMENTS: tuple[Experiment, ...] = (
    convergence.EXPERIMENT,
    shrinking_scale.EXPERIMENT,
    tiny_scale.EXPERIMENT,
    equivalence.EXPERIMENT,
)
