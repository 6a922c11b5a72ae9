"""Reading y: numbers for the regressor, and labels of any type for the classifier."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import DataConversionWarning

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, listing, warn
from tangentkit._base.validation import as_positive, as_targets, shown, without_tensor
from tangentkit._data.target import code_labels
from tangentkit._data.values.units import has_unit
from tangentkit._estimators.state import State, require

# Above zero, so that every probability has a logarithm.
LEAST_WEIGHT = 1e-100


def read_numbers(y: Any, n_rows: int) -> Array:
    cells = present_cells(y, n_rows)
    try:
        return as_targets(cells, "y", n_rows)
    except TypeError as error:
        if found := next((x for x in cells.flat if isinstance(x, str) and has_unit(x)), None):
            raise InputError(
                f"y holds numbers with a unit, such as {found!r:.40}. Give the numbers alone."
            ) from error
        raise InputError(f"{error} To predict labels, use NTKClassifier.") from error


def read_labels(y: Any, n_rows: int) -> Array:
    """Return one label for each row, in a native dtype where they share one."""
    labels = present_cells(y, n_rows)
    if labels.shape[1:] == (1,):
        warn(
            "A column-vector y was passed when a 1d array was expected. Use y.ravel().",
            DataConversionWarning,
        )
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise InputError(
            f"y must hold one label for each row, but its shape is {labels.shape}. For one-hot "
            "rows pass y.argmax(axis=1). For several targets wrap the classifier in "
            "sklearn.multioutput.MultiOutputClassifier."
        )
    if labels.dtype == object:
        labels = _narrow(labels)
    if labels.dtype.kind == "f":
        as_targets(labels, "y", n_rows)
    return labels


def find_classes(labels: Array) -> tuple[Array, Array]:
    """Return the sorted classes, and each label's place among them."""
    classes, codes = code_labels(labels)
    if len(classes) < 2:
        raise InputError(
            f"y has only one class, {classes.tolist()[0]!r}, among the rows that have weight. "
            "A classifier needs at least two."
        )
    if classes.dtype.kind == "f" and (classes % 1).any() and 2 * len(classes) > len(labels):
        raise InputError(
            f"Unknown label type: continuous. y has {len(classes):,} different values, such as "
            f"{listing(classes[:3])}. To predict numbers, use NTKRegressor."
        )
    return classes, codes


def read_class_weight(given: Any, classes: Array, totals: Array) -> Array | None:
    """Return each class's weight, over the largest. `totals` are those of their rows."""
    if given is None:
        return None
    if isinstance(given, Mapping):
        labels = dict.fromkeys(pd.Index(classes))  # As in scikit-learn, the key 1 is also True.
        # A fold of a cross-validation may lack a class, so other keys alone are no error.
        unknown = [key for key in given if key not in labels]
        if unknown and len(given) - len(unknown) < len(labels):
            raise InputError(
                f"class_weight names {listing(map(repr, unknown))}, but the classes of y are "
                f"{listing(map(repr, labels))}."
            )
        each = [as_positive(given.get(x, 1), f"class_weight[{x!r}]", or_zero=True) for x in labels]
        if not any(each):
            raise InputError("class_weight is zero for every class. Give one a positive weight.")
        weights = np.array(each)
    elif isinstance(given, str) and given == "balanced":
        weights = totals.min() / totals
    else:
        raise InputError(
            f'class_weight must be None, "balanced" or a dict from labels to weights, but is '
            f"{shown(given)}."
        )
    return np.maximum(weights / weights.max(), LEAST_WEIGHT)


def read_groups(groups: Any, kept: Array) -> Array:
    """Return a number for the group of each row that is `kept`."""
    names = np.asarray(without_tensor(groups), dtype=object)
    if names.shape not in ((len(kept),), (len(kept), 1)):
        raise InputError(
            f"groups has shape {names.shape} but X has {len(kept)} rows. Name each row's group."
        )
    codes = pd.factorize(names.ravel()[kept])[0]
    if len(absent := np.flatnonzero(kept)[codes < 0]):
        raise InputError(
            f"groups is missing (NaN or None) in rows {listing(absent, 5)}. Name a group for each."
        )
    if codes.max() == 0:
        raise InputError(
            "All rows are in one group, so leaving it out leaves nothing to fit. Give at least two "
            "groups, or none."
        )
    return codes


def classes_to_state(classes: Array) -> State:
    kind = classes.dtype.kind
    if kind in "mM":
        return {"dtype": classes.dtype.str, "values": classes.astype(np.int64).tolist()}
    listed = np.char.decode(classes, "latin-1") if kind == "S" else classes
    values = [value.item() if isinstance(value, np.generic) else value for value in listed]
    if odd := [value for value in values if not isinstance(value, str | int | float)]:
        raise InputError(
            f"The label {odd[0]!r} cannot be saved. Fit on labels that are text, numbers or dates."
        )
    # A text dtype is saved without its width, which the values settle.
    dtype = {"S": "S", "U": "U", "T": "O"}.get(kind, classes.dtype.str)
    return {"dtype": dtype, "values": values}


def classes_from_state(state: State) -> Array:
    dtype, values = np.dtype(state["dtype"]), state["values"]
    require(dtype.kind in "biufmMOSU" and dtype.itemsize <= 16, "classes")
    require(isinstance(values, list) and len(set(values)) == len(values) > 1, "classes")
    return np.char.encode(values, "latin-1") if dtype.kind == "S" else np.array(values, dtype)


def present_cells(y: Any, n_rows: int) -> Array:
    if y is None:
        raise InputError("The estimator requires y to be passed, but the target y is None.")
    if hasattr(y, "toarray"):
        y = y.toarray()
    cells = np.asarray(without_tensor(y), dtype=object if isinstance(y, list | tuple) else None)
    if cells.ndim == 0 or len(cells) != n_rows:
        raise InputError(f"y has shape {cells.shape} but X has {n_rows} rows. Give a target each.")
    if cells.dtype.kind == "c":
        raise InputError("Complex data not supported: split y into real and imaginary parts.")
    missing = pd.isna(cells) | (np.ma.getmaskarray(y) if np.ma.is_masked(y) else False)
    if missing.any():
        rows = np.unique(np.nonzero(missing)[0])
        raise InputError(
            f"y is missing (NaN or None) in {len(rows):,} of {n_rows:,} rows: {listing(rows, 5)}. "
            "Drop those rows, or fill in their targets."
        )
    return cells


def _narrow(labels: Array) -> Array:
    families = {_family(kind) for kind in set(map(type, labels))}
    if len(families) > 1:
        _refuse_lookalikes(labels)
        return labels
    if families <= {bool, float}:
        return np.array(labels.tolist())
    return pd.Series(labels, dtype=object).infer_objects().to_numpy()


def _family(kind: type) -> type:
    if issubclass(kind, bool | np.bool_):
        return bool
    return float if issubclass(kind, numbers.Real) else str if issubclass(kind, str) else kind


def _refuse_lookalikes(labels: Array) -> None:
    seen: dict[Any, Any] = {}
    for _, label in dict.fromkeys((type(label), label) for label in labels):
        for key in (label, str(label), _as_number(label)):
            if _family(type(other := seen.setdefault(key, label))) is not _family(type(label)):
                raise InputError(
                    f"y has the labels {other!r} and {label!r}, which differ only in type. "
                    "Convert y to one type, for example with y.astype(str)."
                )


def _as_number(label: Any) -> Any:
    try:
        return float(label)
    except (TypeError, ValueError, OverflowError):
        return label
