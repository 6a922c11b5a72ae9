"""PyTorch's mean losses on fixed labels. Outputs have shape (rows, draws, k)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, log_softmax, softmax

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._base.memory import require_memory
from tangentkit._base.validation import as_columns, as_targets, shown

VALIDATION_X, VALIDATION_Y = "validation's X", "validation's y"


@dataclass(frozen=True, eq=False)
class Loss:
    """`targets` has shape (rows, 1, k), and is one-hot under cross-entropy."""

    name: str
    targets: Array

    def value(self, outputs: Array) -> float:
        if self.name == "cross_entropy":
            return -float(np.mean(np.sum(self.targets * log_softmax(outputs, axis=-1), axis=-1)))
        if self.name == "binary_cross_entropy":
            return float(np.mean(np.logaddexp(0, outputs) - self.targets * outputs))
        return float(np.mean((outputs - self.targets) ** 2))

    def gradient(self, outputs: Array, rows: Array, batch_size: int) -> Array:
        """Return that of a batch's loss by the `outputs` of some of its `rows`."""
        targets = self.targets[rows]
        if self.name == "cross_entropy":
            return (softmax(outputs, axis=-1) - targets) / batch_size
        error = 2 * (outputs - targets) if self.name == "mse" else expit(outputs) - targets
        return error / (batch_size * targets.shape[-1])

    def accuracy(self, outputs: Array) -> float:
        """Return the fraction that is right, or NaN for the squared error. A tie counts in part."""
        if self.name == "cross_entropy":
            top = outputs == outputs.max(axis=-1, keepdims=True)
            return float(np.mean(np.sum(top * self.targets, axis=-1) / top.sum(axis=-1)))
        if self.name == "binary_cross_entropy":
            return float(np.mean(1 + np.sign(outputs) * np.where(self.targets > 0.5, 1, -1))) / 2
        return np.nan


def as_validation(value: Any) -> tuple[Any, Any]:
    if not (isinstance(value, tuple | list) and len(value) == 2):
        raise TypeError(
            f"validation must be a pair (X, y), but is {shown(value)}. For a loader of (inputs, "
            "labels), give it as both."
        )
    return value[0], value[1]


def read_losses(
    loss: str, targets: Sequence[Any], n_rows: Sequence[int], n_outputs: int | None
) -> list[Loss]:
    """Read the training labels, then any for validation. None is as many outputs as they need."""
    names = ("y", "X"), (VALIDATION_Y, VALIDATION_X)
    labels = {
        name: _read_labels(loss, y, name, n, rows_of)
        for y, n, (name, rows_of) in zip(targets, n_rows, names, strict=False)
    }
    if n_outputs is None:
        classes = max(2, *(int(each.max()) + 1 for each in labels.values()))
        n_outputs = classes if loss == "cross_entropy" else labels["y"].shape[1]
    return [_loss_on(loss, each, name, n_outputs) for name, each in labels.items()]


def _read_labels(loss: str, y: Any, name: str, n_rows: int, rows_of: str) -> Array:
    """Return labels of shape (n, columns) that suit the loss."""
    labels = as_columns(as_targets(y, name, n_rows, rows_of))
    if loss == "cross_entropy":
        if labels.shape[1] != 1:
            raise InputError(
                f"Under cross-entropy {name} holds one class number a row, but its shape is "
                f'{labels.shape}. Give {name}.argmax(1), or use loss="mse".'
            )
        _require(labels, (labels >= 0) & (labels == np.rint(labels)), name, "class numbers from 0")
    if loss == "binary_cross_entropy":
        _require(labels, (labels >= 0) & (labels <= 1), name, "labels from 0 to 1")
    return labels


def _loss_on(loss: str, labels: Array, name: str, n_outputs: int) -> Loss:
    if loss != "cross_entropy":
        if labels.shape[1] != n_outputs:
            raise InputError(
                f"{name} has {labels.shape[1]} column(s) but there are {n_outputs} output(s). "
                'Give a column for each, or use loss="cross_entropy" for class numbers.'
            )
        return Loss(loss, labels[:, None])
    if n_outputs == 1:
        raise InputError(
            'loss="cross_entropy" needs an output for each class, but there is only one. Use '
            'loss="binary_cross_entropy" or "mse".'
        )
    _require(labels, labels < n_outputs, name, f"class numbers below the {n_outputs:,} outputs")
    what = f"Training {len(labels):,} rows on the classes of {name}, which reach {n_outputs - 1:,},"
    require_memory(64 * len(labels) * n_outputs, what, "Number the classes from 0.")
    return Loss(loss, (labels == np.arange(n_outputs)).astype(float)[:, None])


def _require(labels: Array, valid: Array, name: str, wanted: str) -> None:
    if not valid.all():
        row, column = np.argwhere(~valid)[0]
        raise InputError(
            f"With this loss {name} must hold {wanted}, but has {labels[row, column]:g} at "
            f"row {row}."
        )
