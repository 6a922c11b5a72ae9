"""Argument checks. Each error names the argument, what was found and where."""

import math
import numbers
import re
import reprlib
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

import numpy as np

from tangentkit._base.arrays import Array, spans
from tangentkit._base.errors import InputError, listing
from tangentkit._base.memory import require_memory

_MAX_REPORTED_STEPS = 10_000_000


def shown(value: Any) -> str:
    """Return a repr for a message, on one short line however long or deeply nested the value."""
    brief = reprlib.Repr()
    brief.maxlevel, brief.maxstring, brief.maxother = 2, 80, 80
    return re.sub(r"\n\s*", " ", brief.repr(value))


def as_list(items: Iterable[Any], name: str, most: int) -> list[Any]:
    """Read no further than the limit, since an iterator may never end."""
    listed = list(islice(items, most + 1))
    if len(listed) > most:
        raise InputError(f"{name} has too many items: the limit is {most:,}. Give fewer.")
    return listed


def as_real_array(value: Any, name: str) -> Array:
    """Return a finite array of real numbers, in its own dtype and uncopied where possible."""
    value = without_tensor(value)
    if hasattr(value, "toarray"):
        require_memory(8 * math.prod(value.shape), f"A dense copy of {name}", "Use fewer rows.")
        value = value.toarray()
    if np.ma.is_masked(value):
        place = _place(name, np.argwhere(np.ma.getmaskarray(value))[0])
        raise InputError(f"{name} has a masked value at {place}. Fill it or drop its row.")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{name} is ragged: {_ragged_place(value)}.") from error
    if array.dtype.kind == "O":
        array = _from_objects(array, name)
    elif array.dtype.kind not in "biuf":
        found = "text" if array.dtype.kind in "SUT" else f"dtype {array.dtype}"
        raise TypeError(f"{name} must hold real numbers, but holds {found}. Encode it as numbers.")
    if array.dtype.kind == "f":
        _require_finite(np.atleast_1d(array), name)
    return array


def without_tensor(value: Any) -> Any:
    """Return a PyTorch tensor's values, from any device and graph, and anything else as it is."""
    if not (hasattr(value, "detach") and hasattr(value, "to_dense")):
        return value
    tensor = value.detach().to_dense().cpu()
    narrow = tensor.is_floating_point() and tensor.element_size() < 4  # NumPy has no bfloat16.
    return (tensor.float() if narrow else tensor).numpy(force=True)


def as_samples(value: Any, name: str, *, allow_empty: bool = False) -> Array:
    """Return an array with one sample per row."""
    array = as_real_array(value, name)
    if array.ndim < 2:
        raise InputError(
            f"{name} must have one sample per row, but its shape is {array.shape}. Use "
            f"{name}.reshape(-1, 1) for one feature or {name}.reshape(1, -1) for one sample."
        )
    if 0 in array.shape[1:]:
        raise InputError(f"{name} has no features: its shape is {array.shape}.")
    if len(array) == 0 and not allow_empty:
        raise InputError(f"{name} has no rows: its shape is {array.shape}.")
    return array


def require_sample_shape(array: Array, name: str, shape: tuple[int, ...], owner: str) -> None:
    if array.shape[1:] != shape:
        raise InputError(
            f"The samples of {name} have shape {array.shape[1:]}, but those of {owner} have shape "
            f"{shape}. Give both the same features."
        )


def column_names(table: Any) -> list[str]:
    return [str(name) for name in getattr(table, "columns", ())]


def require_column_order(table: Any, name: str, columns_of_X: list[str]) -> None:
    names = column_names(table)
    if names != columns_of_X and set(names) == set(columns_of_X):
        raise InputError(
            f"{name} has the columns of X in another order: {listing(names)}, against "
            f"{listing(columns_of_X)}. Pass {name}[X.columns]."
        )


def as_targets(value: Any, name: str, n_rows: int, rows_of: str = "X") -> Array:
    """Return float64 targets of shape (n,) or (n, k)."""
    array = as_real_array(value, name)
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise InputError(f"{name} must have shape (n,) or (n, k), but its shape is {array.shape}.")
    if len(array) != n_rows:
        raise InputError(
            f"{name} has {len(array)} rows but {rows_of} has {n_rows}. They must be equal."
        )
    array = array.astype(np.float64)
    if array.size and (largest := np.abs(array).max()) > 1e150:
        raise InputError(f"{name} reaches {largest:.3g}, too large to square. Rescale it.")
    return array


def as_columns(targets: Array) -> Array:
    return targets[:, None] if targets.ndim == 1 else targets


def as_times(value: Any, name: str = "times") -> Array:
    return _as_schedule(value, name, "[0, {0}] or numpy.linspace(0, {0}, 100)").astype(np.float64)


def as_steps(value: Any, name: str = "steps") -> Array:
    steps = _as_schedule(value, name, "range({0}) for every step before it or [{0}] for that one")
    if len(bad := np.flatnonzero((steps != np.floor(steps)) | (steps >= 2.0**62))):
        raise InputError(
            f"{name} must be whole numbers below 2**62, but {name}[{bad[0]}] is {steps[bad[0]]}."
        )
    return steps.astype(np.int64)


def as_row_counts(value: Any) -> Array:
    """Read a `sizes` argument."""
    if np.isscalar(value):
        raise TypeError(f"sizes must list numbers of rows, in a sequence such as [{value!r}].")
    if (sizes := as_steps(value, "sizes")).min() < 1:
        raise InputError(f"sizes must be at least 1, but sizes[{sizes.argmin()}] is 0.")
    return sizes


def as_count(value: Any, name: str, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, but is {shown(value)}.")
    if int(value) < minimum:
        raise InputError(f"{name} must be at least {minimum}, but is {value}.")
    return int(value)


def as_positive(value: Any, name: str, *, or_zero: bool = False) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, but is {shown(value)}.")
    number = math.inf if _overflows(value) else float(value)
    if not math.isfinite(number) or number < 0 or (number == 0 and not or_zero):
        wanted = "zero or positive" if or_zero else "positive"
        raise InputError(f"{name} must be finite and {wanted}, but is {value}.")
    return number


def as_alpha(alpha: Any) -> float | str:
    if not isinstance(alpha, str):
        return as_positive(alpha, "alpha", or_zero=True)
    if alpha != "auto":
        raise InputError(f"alpha must be 'auto' or a number, but is {alpha!r}.")
    return alpha


def as_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, but is {shown(value)}.")
    return bool(value)


def as_choice(value: Any, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        listed = listing(map(repr, choices))
        raise InputError(f"{name} is {shown(value)}. The choices are {listed}.")
    return value


def as_float_dtype(value: Any) -> np.dtype[Any]:
    try:
        name = np.dtype(value).name
    except TypeError:
        name = value
    return np.dtype(as_choice(name, "dtype", ("float64", "float32")))


def as_generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        raise InputError(
            "random_state must be None, a non-negative integer or a NumPy generator, "
            f"but is {shown(random_state)}."
        ) from error


def _as_schedule(value: Any, name: str, example: str) -> Array:
    if isinstance(value, range) and value[_MAX_REPORTED_STEPS:]:
        count = value.index(value[-1]) + 1  # `len` overflows on a huge range.
        raise InputError(
            f"{name} lists {count:,} points, and the limit is {_MAX_REPORTED_STEPS:,}. "
            "List only those to report, for example with a stride."
        )
    if hasattr(value, "__next__"):
        value = as_list(value, name, _MAX_REPORTED_STEPS)
    array = as_real_array(value, name)
    if array.ndim == 0:
        raise TypeError(
            f"{name} must be a sequence of the {name} to report, not the bare number {value}. "
            f"Use {example.format(value)}."
        )
    if array.ndim > 1 or array.size == 0:
        raise InputError(f"{name} must be a flat, non-empty sequence, but has shape {array.shape}.")
    if len(bad := np.flatnonzero(array < 0)):
        raise InputError(f"{name} cannot be negative, but {name}[{bad[0]}] is {array[bad[0]]}.")
    return array


def _require_finite(array: Array, name: str) -> None:
    row_size = max(math.prod(array.shape[1:]), 1)
    for rows in spans(len(array), max(2**20 // row_size, 1)):
        finite = np.isfinite(array[rows])
        if not finite.all():
            index = np.argwhere(~finite)[0]
            index[0] += rows.start
            found = "NaN" if np.isnan(array[tuple(index)]) else "infinity"
            raise InputError(
                f"{name} contains {found} at {_place(name, index)}. Replace it or drop the row."
            )


def _from_objects(array: Array, name: str) -> Array:
    for kind in set(map(type, array.flat)):
        if not hasattr(kind, "__float__") or issubclass(kind, str | bytes | complex):
            index, cell = next(item for item in np.ndenumerate(array) if type(item[1]) is kind)
            missing = cell is None or kind.__name__ == "NAType"
            place = f" at {_place(name, index)}" if index else ""
            raise (InputError if missing and index else TypeError)(
                f"{name} must hold real numbers, but has {shown(cell)}{place}."
            )
    try:
        return array.astype(np.float64)
    except OverflowError as error:
        index = next(index for index, cell in np.ndenumerate(array) if _overflows(cell))
        place = f" at {_place(name, index)}" if index else ""
        raise InputError(f"{name} is too large for float64{place}. Rescale it.") from error


def _overflows(number: Any) -> bool:
    try:
        float(number)
    except OverflowError:
        return True
    return False


def _place(name: str, index: Any) -> str:
    where = f"row {index[0]}" + (f", column {index[1]}" if len(index) == 2 else "")
    return f"{where} ({name}[{', '.join(map(str, index))}])"


def _ragged_place(rows: Any) -> str:
    lengths = [len(row) if hasattr(row, "__len__") else 1 for row in rows]
    for row, length in enumerate(lengths):
        if length != lengths[0]:
            return f"row {row} has {length} values but row 0 has {lengths[0]}"
    return "its samples do not all have the same shape"
