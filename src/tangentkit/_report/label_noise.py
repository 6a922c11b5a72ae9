"""The complexity of the labels, as more and more of them are shuffled."""

import math
from dataclasses import dataclass

import numpy as np

from tangentkit._analysis.analysis import Analysis
from tangentkit._base.arrays import Array
from tangentkit._base.progress import task
from tangentkit._report.preparation import Sample

_FRACTIONS = np.linspace(0, 1, 6)
_DRAWS = 5


@dataclass(frozen=True)
class LabelNoise:
    """Complexities as (shares, draws), of the part of the labels that can be fitted."""

    shares: Array
    original: Array
    revised: Array
    fully_shuffled: float
    shuffled_floor: float


def shuffled_labels(sample: Sample, fraction: float, rng: np.random.Generator) -> Array:
    """Shuffle among distinct rows, so that no new conflict makes the complexity infinite."""
    y, groups = sample.analysed.y, sample.groups
    firsts = np.unique(groups, return_index=True)[1]
    chosen = rng.permutation(len(firsts))[: round(fraction * len(firsts))]
    donors = np.full(len(firsts), -1)
    donors[chosen] = firsts[rng.permutation(chosen)]
    return y[np.where(donors[groups] < 0, np.arange(len(y)), donors[groups])]


def measure_label_noise(sample: Sample, analysis: Analysis, rng: np.random.Generator) -> LabelNoise:
    original, revised, values, floors = np.empty((4, len(_FRACTIONS), _DRAWS))
    with task("Shuffling labels", original.size) as advance:
        for place in np.ndindex(original.shape):
            y = shuffled_labels(sample, float(_FRACTIONS[place[0]]), rng)
            from_zero = analysis.complexity(y, initial="zero")
            # Scaled so, the weights' movement is the complexity with conflicting labels averaged.
            scale = math.sqrt(2 / y.size)
            original[place] = scale * from_zero.weight_movement
            revised[place] = scale * analysis.complexity(y).weight_movement
            values[place], floors[place] = from_zero.value, from_zero.mse_floor
            advance(1)
    return LabelNoise(_FRACTIONS, original, revised, values[-1].mean(), floors[-1].mean())
