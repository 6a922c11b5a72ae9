"""Gradient flow with each Euler step cut in two, to show that a result is not the integrator's.

`max_step` cannot do this: at a tiny κ the steps of one flow differ by orders of magnitude.
"""

from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.validation import as_columns
from tangentkit._models.network import Network
from tangentkit._models.stack_network import StackNetwork
from tangentkit._training.trainer import Net, Trainer


def with_halved_steps(network: Network, y: Array) -> Network:
    """Return the same network, which takes two half steps towards `y` for each one asked of it."""
    assert isinstance(network, StackNetwork)
    parts = {each.name: getattr(network, each.name) for each in fields(network)}
    return _HalvingNetwork(**parts, targets=as_columns(y))


@dataclass(frozen=True, eq=False, repr=False)
class _HalvingNetwork(StackNetwork):
    targets: Array = field(kw_only=True)

    def _trainer(self, X: Array) -> Trainer[Self]:
        return _HalvingTrainer(super()._trainer(X), self.targets)


class _HalvingTrainer(Trainer[Net]):
    def __init__(self, trainer: Trainer[Net], targets: Array) -> None:
        self._trainer, self._targets, self.outputs = trainer, targets, trainer.outputs

    def step(self, cotangent: Array) -> None:
        # The cotangent is the residual times the step's length.
        length = np.linalg.norm(cotangent) / np.linalg.norm(self._targets - self.outputs)
        for _ in range(2):
            self._trainer.step(length / 2 * (self._targets - self.outputs))
            self.outputs = self._trainer.outputs

    def network(self) -> Net:
        return self._trainer.network()
