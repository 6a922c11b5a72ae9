"""Batch normalisation in training mode, where a row's gradient depends on its whole batch."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from tangentkit._base.arrays import Array
from tangentkit._base.errors import listing, warn
from tangentkit._base.samples import AnySamples, Samples
from tangentkit._kernels.empirical.factors import Factors
from tangentkit.torch._calling import Calling, bytes_of_row, named_arrays
from tangentkit.torch._gradients import ModuleGradients, gradients_of


def batch_norms(module: nn.Module) -> dict[str, Any]:
    return {name: layer for name, layer in module.named_modules() if isinstance(layer, _BatchNorm)}


def use_batch_statistics(module: nn.Module) -> dict[str, dict[str, Any]]:
    """Switch the layers over, and return the attributes that each had.

    Without running statistics, a layer in evaluation mode uses its batch's, updates nothing and
    talks to no other process. Layers in evaluation mode beside others in training mode are frozen
    on purpose, and stay so.
    """
    layers, before = batch_norms(module), {}
    training = any(layer.training for layer in layers.values())
    for name, layer in layers.items():
        if layer.training or layer.running_mean is None or not training:
            keys = "training", "running_mean", "running_var"
            before[name] = {key: getattr(layer, key) for key in keys}
            layer.training, layer.running_mean, layer.running_var = False, None, None
    return before


def warn_if_untrained(module: nn.Module) -> None:
    if untrained := [
        repr(name)
        for name, layer in batch_norms(module).items()
        if not (layer.training or layer.running_mean is None)
        and not (layer.running_mean.any() or (layer.running_var != 1).any())
    ]:
        warn(
            f"The batch normalisation in {listing(untrained, 3)} is in evaluation mode with "
            "untrained running statistics, so it normalises nothing, and this is not the network "
            'that would be trained. Use wrap(module, batch_norm="batch").'
        )


class InBatch(Samples):
    """Rows that remember which batch they are from, however they are cut up."""

    def __init__(self, batch: AnySamples, rows: Array | None = None) -> None:
        self._arrays = named_arrays(batch if rows is None else batch[rows])
        self.batch, self.rows = batch, np.arange(len(batch)) if rows is None else rows

    def __getitem__(self, rows: Any) -> InBatch:
        return InBatch(self.batch, np.atleast_1d(self.rows[rows]))


class BatchGradients(ModuleGradients):
    """Takes one backward pass through the whole batch for each row and output."""

    def __init__(self, module: nn.Module, calling: Calling, batch: AnySamples) -> None:
        super().__init__(module, calling, [], eager=False, vectorised=False)
        self._batch = batch
        self._places = {bytes_of_row(batch, row): row for row in range(len(batch))}
        self._last: tuple[AnySamples, Tensor] | None = None

    def __call__(self, X: AnySamples, outputs: slice) -> Factors:
        if isinstance(X, InBatch):
            batch, rows = X.batch, X.rows.tolist()
        else:  # Equal rows of one batch have equal gradients, so any of them will do.
            batch, rows = self._batch, [self._places[bytes_of_row(X, row)] for row in range(len(X))]
        if self._last is None or self._last[0] is not batch:
            self._last = None  # Free one graph before making the next.
            self._last = batch, self._calling.forward(self._module, self._calling.tensors(batch))
        chosen = self._combined(self._last[1])[rows, outputs]
        variables = list(self._others.values())
        found = [self.prototype.new_zeros((*chosen.shape, p.numel())) for p in variables]
        for place in np.ndindex(*chosen.shape):
            for target, part in zip(found, gradients_of(chosen[place], variables), strict=True):
                if part is not None:
                    target[place] = torch.flatten(part)
        return self._factors(([], found))
