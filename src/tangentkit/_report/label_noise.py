"""The complexity of the true labels, and of labels with a growing part shuffled."""

import math
from dataclasses import dataclass

import numpy as np

from tangentkit._analysis.analysis import Analysis
from tangentkit._analysis.complexity import Complexity
from tangentkit._base.arrays import Array
from tangentkit._base.progress import task
from tangentkit._report.preparation import Sample

_FRACTIONS = np.linspace(0, 1, 6)
_DRAWS = 5


@dataclass(frozen=True, kw_only=True)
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


def fittable_part(complexity: Complexity, y: Array) -> float:
    """Return the complexity with conflicting labels averaged. Without any, that is its value."""
    return complexity.weight_movement * math.sqrt(2 / y.size)


def measure_label_noise(sample: Sample, analysis: Analysis, rng: np.random.Generator) -> LabelNoise:
    original, revised, values, floors = np.empty((4, len(_FRACTIONS), _DRAWS))
    with task("Shuffling labels", original.size) as advance:
        for place in np.ndindex(original.shape):
            y = shuffled_labels(sample, float(_FRACTIONS[place[0]]), rng)
            from_zero = analysis.complexity(y, initial="zero")
            original[place], values[place] = fittable_part(from_zero, y), from_zero.value
            revised[place] = fittable_part(analysis.complexity(y), y)
            floors[place] = from_zero.mse_floor
            advance(1)
    return LabelNoise(
        shares=_FRACTIONS,
        original=original,
        revised=revised,
        fully_shuffled=values[-1].mean(),
        shuffled_floor=floors[-1].mean(),
    )
