"""From X to the rows that the kernel sees: a table encoded, images standardised, or as given."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from tangentkit._base.arrays import Array, column_units, spans
from tangentkit._base.errors import InputError, listing, warn
from tangentkit._base.memory import require_memory
from tangentkit._base.samples import (
    AnySamples,
    Samples,
    arrays_of,
    flat_rows,
    read_samples,
    values_of,
    with_values,
    without_padding,
)
from tangentkit._base.validation import (
    as_real_array,
    as_samples,
    require_sample_shape,
    without_tensor,
)
from tangentkit._data.encoding import TableEncoder
from tangentkit._data.encoding.scaling import FILL_DISTANCE, NO_LIMIT, fill_limits, is_constant
from tangentkit._data.encoding.table import to_pandas
from tangentkit._estimators.settings import Settings
from tangentkit._estimators.state import State, require, shaped_entry
from tangentkit._estimators.views import Columns
from tangentkit._layers.inputs import read_inputs, spatial_axes
from tangentkit._models.presets import MLP, TwoLayer
from tangentkit._solvers.budget import budget_bytes
from tangentkit._solvers.nystrom import Nystrom
from tangentkit._solvers.rows import Stream, drawn

_CELLS_AT_ONCE, _CELLS_CHECKED = 2**20, 2**18
MIN_SAMPLED_ROWS, _ENCODING_CELL_BYTES = 2000, 64


@dataclass(frozen=True, eq=False)
class AsGiven:
    """Checks the samples, and puts a frame's columns in the order of training."""

    shape: tuple[int, ...]
    names: list[str] | None

    def transform(self, X: Any) -> AnySamples:
        names = feature_names(X)
        if self.names and names and names != self.names:
            if absent := [name for name in self.names if name not in set(names)]:
                raise InputError(f"X lacks {listing(map(repr, absent))}, used in training.")
            X = X[self.names]
        try:
            samples: AnySamples = X if isinstance(X, Samples) else as_samples(X, "X")
        except TypeError as error:
            raise TypeError(
                f"{error} With preprocess=None, or for images, the argument must be free of "
                "strings and hold only numbers. preprocess='auto' encodes tables."
            ) from error
        require_sample_shape(samples, "X", self.shape, "the training data")
        return without_padding(samples)

    def to_state(self) -> State:
        return {"kind": "as given", "shape": list(self.shape), "names": self.names}


@dataclass(frozen=True, eq=False)
class Table:
    """Encodes the columns, then divides every row by the same number."""

    encoder: TableEncoder
    divisor: float

    def transform(self, X: Any) -> Array:
        rows = self.encoder.transform(X)
        # With no usable column all rows are alike, and the prediction is the mean.
        return rows / self.divisor if rows.shape[1] else np.ones((len(rows), 1))

    def columns(self) -> Columns | None:
        encoder = self.encoder
        return Columns(encoder.sources, encoder.is_continuous) if encoder.n_outputs else None

    def to_state(self) -> State:
        return {"kind": "table", "encoder": self.encoder.to_state(), "divisor": self.divisor}


@dataclass(frozen=True, eq=False)
class Images:
    """Standardises each channel, of images, sequences or graphs. A grey image has one."""

    shape: tuple[int, ...]
    mean: Array
    divisor: Array

    def transform(self, X: Any) -> AnySamples:
        images = values_of(X := AsGiven(self.shape, None).transform(X))
        require_memory(8 * images.size, "Standardising the images", "Use preprocess=None.")
        rows = np.subtract(images, self.mean, dtype=np.float64)
        rows /= self.divisor
        return with_values(X, rows)

    def to_state(self) -> State:
        return {"kind": "images", **vars(self), "shape": list(self.shape)}


Preprocessor: TypeAlias = AsGiven | Table | Images


def check_samples(X: Any, settings: Settings) -> None:
    """Check a mask on all the rows at once, while they still have the user's numbers."""
    if not isinstance(X, Samples):
        return
    if settings.model is None:
        raise InputError(
            f"X comes with {listing(list(arrays_of(X))[1:])}, which only a given model can use. "
            "Give a model, or X alone."
        )
    settings.model._kernel_on("ntk", settings.device)._samples(X, "X")


def fit_preprocessor(X: Any, counts: Array, settings: Settings) -> Preprocessor:
    """Learn the preprocessing.

    The paper's networks do not divide their first layer by √d, so their rows are brought to a mean
    square norm of 1. One factor serves all rows: norms keep what they say about a row, and
    bias_std=1 is then a bias as large as a typical row, however many columns there are.
    """
    check_samples(X, settings)
    if settings.preprocess is None:
        return AsGiven(X.shape[1:], feature_names(X))
    unit_norm = isinstance(settings.model, TwoLayer | MLP)
    if isinstance(X, Samples) or X.ndim > 2:
        layers = None if settings.model is None else settings.model._layers()
        samples = as_samples(X, "X") if layers is None else read_inputs(layers, X, "X")
        grey = len(X.shape) == 3 and (layers is None or spatial_axes(layers) != 1)
        return _fit_images(samples, 1 if grey else X.shape[-1], counts, unit_norm or not layers)
    encoder = TableEncoder.fit(X, _counts_for_encoding(X, counts, settings))
    if not unit_norm:
        return Table(encoder, 1.0)
    blocks = Stream(X, encoder.transform, counts > 0).blocks(settings.max_bytes)
    squares = np.concatenate([np.einsum("ij,ij->i", rows, rows) for _, rows in blocks])
    return Table(encoder, math.sqrt(np.average(squares, weights=counts[counts > 0])) or 1.0)


def _counts_for_encoding(X: Any, counts: Array, settings: Settings) -> Array:
    """Nyström scales an array of numbers by a sample, since the whole may not fit in memory."""
    numeric = isinstance(X, np.ndarray) and X.dtype.kind in "biuf"
    if not (numeric and isinstance(settings.solver, Nystrom)):
        return counts
    kept = np.flatnonzero(counts)
    cells = int(min(4 * _CELLS_AT_ONCE, budget_bytes(settings.max_bytes) / _ENCODING_CELL_BYTES))
    kept = kept[drawn(len(kept), max(cells // X.shape[1], MIN_SAMPLED_ROWS))]
    sampled = np.zeros(len(counts))
    sampled[kept] = counts[kept]
    if len(kept) < np.count_nonzero(counts):
        far = np.flatnonzero(_far_from(X[kept].astype(np.float64), X) & (counts > 0))
        far = far[drawn(len(far), len(kept) // 2)]
        sampled[far] = counts[far]
    return sampled


def _far_from(sample: Array, X: Array) -> Array:
    """Mark the rows that may hold a fill value which the sample missed."""
    low, high = np.fmin.reduce(sample), np.fmax.reduce(sample)
    with np.errstate(over="ignore", invalid="ignore"):
        reach = np.where(low < high, np.maximum(-low, high) + FILL_DISTANCE * (high - low), np.inf)
    blocks = (X[rows] for rows in spans(len(X), len(sample)))
    return np.concatenate([((rows > reach) | (rows < -reach)).any(axis=1) for rows in blocks])


def preprocessor_from_state(state: State) -> Preprocessor:
    if state["kind"] == "table":
        require(0 < state["divisor"] < math.inf, "divisor")
        return Table(TableEncoder.from_state(state["encoder"]), state["divisor"])
    shape = tuple(state["shape"])
    require(shape and all(isinstance(size, int) and size > 0 for size in shape), "shape")
    if state["kind"] == "as given":
        return AsGiven(shape, state["names"])
    require(state["kind"] == "images", "kind")
    channels = 1 if len(shape) == 2 and np.size(state["mean"]) == 1 else shape[-1]
    divisor = shaped_entry(state, "divisor", channels, at_least=math.ulp(0))
    return Images(shape, shaped_entry(state, "mean", channels), divisor)


def _fit_images(X: AnySamples, channels: int, counts: Array, unit_norm: bool) -> Images:
    images, mask, shape = values_of(X), arrays_of(X).get("mask"), X.shape[1:]
    size, kept = math.prod(shape), np.flatnonzero(counts)
    blocks = [kept[rows] for rows in spans(len(kept), max(_CELLS_AT_ONCE // size, 1))]
    real = np.full(len(X), size // channels) if mask is None else flat_rows(mask).sum(axis=1)

    def pixels(rows: Array) -> Array:
        found = images[rows] if mask is None else images[rows][mask[rows]]
        return found.reshape(-1, channels).astype(np.float64)

    def moment(centre: Array, power: int) -> Array:
        total = np.zeros(channels)
        for rows in blocks:
            offsets = (pixels(rows) - centre) / units
            total += np.repeat(counts[rows] / (counts @ real), real[rows]) @ offsets**power
        return total

    # Some images, and the extremes of all, stand for the values of each channel.
    extremes = [(block.min(axis=0), block.max(axis=0)) for block in map(pixels, blocks)]
    values = np.vstack([pixels(kept[drawn(len(kept), len(blocks[0]))]), *extremes])
    low, high, units = values.min(axis=0), values.max(axis=0), column_units(values)
    if (largest := np.abs(values).max()) > 1e150:
        raise InputError("X holds values too large to square. Rescale it.")
    if (fill_limits(values) < NO_LIMIT).any():
        raise InputError(
            f"X holds fill values, up to {largest:.3g} in size, beside which its other pixels "
            "would vanish when standardised. Replace them."
        )
    mean = low + units * moment(low, 1)
    std = units * np.sqrt(moment(mean, 2)) * ~is_constant(values, low, high)
    varying = np.count_nonzero(std) * size / channels
    norm = math.sqrt(varying) if unit_norm and varying else 1.0
    # A constant channel is measured against its own size, so that its rounding stays small.
    return Images(shape, mean, np.where(std > 0, std, np.maximum(np.abs(mean), 1)) * norm)


def read_rows(X: Any) -> Any:
    """Return X with a sample in each row. The errors carry the phrases that scikit-learn uses."""
    if isinstance(X, Samples):
        return read_samples(X, "X", accepted=list(arrays_of(X)))
    if hasattr(X, "to_pandas"):
        X = to_pandas(X)
    elif hasattr(X, "toarray"):
        needed = 8 * math.prod(X.shape)
        require_memory(needed, "A dense copy of X", "Reduce it first, as TruncatedSVD does.")
        X = X.toarray()
    if not isinstance(X, pd.DataFrame | np.ma.MaskedArray):
        X = _as_array(X)
    if X.ndim < 2:
        raise InputError(
            f"X must have one sample per row, but its shape is {X.shape}. Reshape your data with "
            "reshape(-1, 1) for one feature or reshape(1, -1) for one sample."
        )
    if 0 in X.shape:
        what = "feature" if len(X) else "sample"
        raise InputError(f"X has 0 {what}(s) (shape={X.shape}) while a minimum of 1 is required.")
    if isinstance(X, np.ndarray) and X.dtype.kind == "c":
        raise InputError("Complex data not supported: split X into real and imaginary parts.")
    return X


def warn_of_new_rows(estimator: Any, X: Any) -> None:
    """Warn of rows that the estimator has predicted, but may not have read as the user meant."""
    if hasattr(estimator, "feature_names_in_") and feature_names(X) is None:
        name = type(estimator).__name__
        message = f"X does not have valid feature names, but {name} was fitted with feature names"
        warn(message, UserWarning)
    if isinstance(estimator._preprocessor, Table):
        step = math.ceil(len(X) / max(_CELLS_CHECKED // X.shape[1], 64))
        estimator._preprocessor.encoder.warn_of_surprises(getattr(X, "iloc", X)[::step])


def feature_names(X: Any) -> list[str] | None:
    names = list(getattr(X, "columns", ()))
    return list(map(str, names)) if names and all(isinstance(n, str) for n in names) else None


def _as_array(X: Any) -> Any:
    try:
        array = np.asarray(without_tensor(X))
    except ValueError:
        return as_real_array(X, "X")  # It says which row is ragged.
    # NumPy would turn the numbers in a list into text, if any text stood beside them.
    mixed = isinstance(X, list | tuple) and array.dtype.kind in "SU"
    return np.asarray(X, dtype=object) if mixed else array
