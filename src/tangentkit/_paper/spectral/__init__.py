"""Claims about the kernel's spectrum and about generalisation."""

from tangentkit._paper.experiment import Experiment
from tangentkit._paper.spectral.generalisation import GENERALISATION
from tangentkit._paper.spectral.polynomials import POLYNOMIALS
from tangentkit._paper.spectral.rademacher import GAP, NEARBY_NETWORKS
from tangentkit._paper.spectral.smallest_eigenvalue import FIGURE, GROWTH

EXPERIMENTS: tuple[Experiment, ...] = (
    FIGURE,
    GROWTH,
    GENERALISATION,
    POLYNOMIALS,
    GAP,
    NEARBY_NETWORKS,
)
