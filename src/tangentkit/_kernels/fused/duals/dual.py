"""What every activation's dual offers."""

from abc import ABC, abstractmethod
from typing import Any

from tangentkit._base.arrays import Array

# A correlation this close to ±1 is ±1 but for rounding, which a square root would magnify.
ROUNDING = 2e-15


class Dual(ABC):
    """Expectations of an activation σ over a centred Gaussian pair (u, v)."""

    def __init__(self, activation: Any) -> None:
        self.activation = activation

    @abstractmethod
    def transform(
        self, q_left: Array, q_right: Array, covariance: Array, tangent: Array | None
    ) -> None:
        """Set `covariance` to E[σ(u) σ(v)] and multiply `tangent` by E[σ′(u) σ′(v)], in place.

        All are contiguous float64 vectors of one length. The first two are the variances.
        """
