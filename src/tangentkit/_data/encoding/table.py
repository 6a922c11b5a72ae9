"""One view of data frames and arrays, and the matching of their columns by name."""

from __future__ import annotations

import difflib
import numbers
import sys
from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, listing
from tangentkit._base.memory import require_memory
from tangentkit._data.values.spelling import fold, label_text, single_spaced

MAX_COLUMNS = 200_000
EXACT_INTEGERS = 2**53


@dataclass(frozen=True)
class Column:
    """A column's cells. `title` starts a message, and `rows` holds each cell's row as given."""

    title: str
    cells: pd.Series[Any]
    rows: Array

    @property
    def labels(self) -> list[str]:
        """The distinct cells as single-spaced text, sorted. A missing cell is the empty text."""
        return self._factorised[0]

    @property
    def codes(self) -> Array:
        """Each cell's place in `labels`."""
        return self._factorised[1]

    @cached_property
    def numbers(self) -> Array | None:
        """The cells as float64, if they are objects that convert exactly."""
        return _exact_floats(self.cells.to_numpy()) if self.cells.dtype == object else None

    def refuse(self, position: int, advice: str, error: type[Exception] = InputError) -> NoReturn:
        cell, row = self.cells.iloc[position], self.rows[position]
        shown = repr(str(cell)) if isinstance(cell, str) else str(cell)
        place = f"row {row}"
        if (index := self.cells.index[position]) != row:
            place += f" (index {index})"
        raise error(f"{self.title} has {shown:.60} in {place}{advice}")

    def refuse_label(self, code: int, advice: str) -> NoReturn:
        self.refuse(int(np.argmax(self.codes == code)), advice)

    @cached_property
    def _factorised(self) -> tuple[list[str], Array]:
        cells = self.cells
        if cells.dtype.kind == "O" and not isinstance(cells.dtype, pd.CategoricalDtype):
            cells = self._as_text()
        codes, values = pd.factorize(cells)
        # An index would widen float32, and so turn 0.1 into 0.10000000149.
        distinct = values.to_numpy() if values.dtype.kind == "f" else values.tolist()
        texts = [single_spaced(label_text(value)) for value in distinct]
        texts += [""] * bool((codes < 0).any())
        labels = sorted(set(texts))
        places = {label: place for place, label in enumerate(labels)}
        return labels, np.array([places[text] for text in texts], dtype=np.intp)[codes]

    def _as_text(self) -> pd.Series[Any]:
        if pd.api.types.infer_dtype(self.cells) == "string":
            return self.cells
        # Hashing mixed cells would confuse True with 1, keeping whichever came first.
        cells = self.cells.to_numpy(dtype=object)
        for kind in set(map(type, cells)):
            if issubclass(kind, Collection | complex) and not issubclass(kind, str | bytes):
                position = next(at for at, cell in enumerate(cells) if type(cell) is kind)
                advice = (
                    ", but each cell of the argument must be a string, a real number or a date."
                )
                self.refuse(position, advice, TypeError)
        absent = pd.isna(cells)
        texts = ["" if na else label_text(cell) for cell, na in zip(cells, absent, strict=True)]
        return pd.Series(texts, dtype=object)


class Table:
    """A data frame or a 2-D array."""

    def __init__(self, data: Any) -> None:
        self.data: Any = data if isinstance(data, pd.DataFrame) else _as_frame_or_array(data)
        self.is_frame = isinstance(self.data, pd.DataFrame)
        n_rows, n_columns = self.data.shape
        if n_columns > MAX_COLUMNS:
            raise InputError(
                f"The table has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
                "Keep fewer, or transpose it if its samples are in columns."
            )
        headers = self.data.columns.tolist() if self.is_frame else range(n_columns)
        levels = (header if isinstance(header, tuple) else (header,) for header in headers)
        self.names = tuple(" ".join(map(label_text, parts)) for parts in levels)
        self.named = self.is_frame and not all(isinstance(h, numbers.Integral) for h in headers)
        self.rows = np.arange(n_rows)
        dtypes = self.data.dtypes if self.is_frame else [self.data.dtype] * n_columns
        self.kinds = np.array([dtype.kind for dtype in dtypes], dtype="U1")
        if "c" in self.kinds:
            name = self.names[np.argmax(self.kinds == "c")]
            raise InputError(f"Complex data not supported: split column {name!r} into real parts.")

    def keep_rows(self, kept: Array) -> None:
        if not kept.all():
            self.data, self.rows = self.data[kept], self.rows[kept]

    def column(self, position: int) -> Column:
        if self.is_frame:
            cells = self.data.iloc[:, position]
        else:
            values = self.data[:, position]
            cells = pd.Series(values, self.rows, object if values.dtype.kind in "OSUT" else None)
        return Column(f"Column {self.names[position]!r}", cells, self.rows)

    def numbers(self, positions: Array) -> Array:
        """Return numeric columns as float64, NaN where missing. It may be the user's own array."""
        require_memory(8 * len(self.rows) * len(positions), "The table", "Use fewer rows.")
        everything = np.array_equal(positions, np.arange(len(self.names)))
        with np.errstate(over="ignore"):
            if not self.is_frame:
                return np.asarray(self.data if everything else self.data[:, positions], np.float64)
            part = self.data if everything else self.data.iloc[:, positions]
            if all(isinstance(dtype, np.dtype) for dtype in part.dtypes):
                return part.to_numpy(dtype=np.float64)
            return part.to_numpy(dtype=np.float64, na_value=np.nan)

    def locate(self, names: Sequence[str], named: bool, needed: Array) -> Array:
        """Return where each of `names` is. Only those at `needed` have to be here."""
        same_width = len(names) == len(self.names)
        if self.names == names or (same_width and not self.is_frame):
            return np.arange(len(names))
        if not self.is_frame:
            raise InputError(
                f"The array has {len(self.names):,} columns, but the training table had "
                f"{len(names):,}. Give the same columns, or a data frame that names them."
            )
        found = _match_names(names, self.names)
        absent = [names[source] for source in needed if found[source] < 0]
        if not absent:
            return found
        if same_width and not (named and self.named):
            return np.arange(len(names))
        spare = [self.names[at] for at in np.setdiff1d(np.arange(len(self.names)), found)]
        by_key = {fold(name): name for name in spare or self.names}
        near = [
            repr(by_key[k]) for k in difflib.get_close_matches(fold(absent[0]), by_key, cutoff=0)
        ]
        hint = f" The nearest to {absent[0]!r}: {listing(near)}." if near else ""
        what = "column" if len(absent) == 1 else "columns"
        raise InputError(
            f"The table lacks the {what} {listing(map(repr, absent))}, used in training.{hint} "
            "Add or rename what is missing."
        )


def _as_frame_or_array(data: Any) -> Any:
    if hasattr(data, "to_pandas"):
        data = to_pandas(data)
    if isinstance(data, pd.DataFrame | pd.Series):
        return data.to_frame() if isinstance(data, pd.Series) else data
    if hasattr(data, "toarray"):
        require_memory(8 * np.prod(data.shape, dtype=float), "A dense table", "Use fewer rows.")
        data = data.toarray()
    if np.ma.is_masked(data):
        data = np.where(data.mask, None, data.data)
    array = np.asarray(data, dtype=object if isinstance(data, list | tuple) else None)
    if array.ndim != 2:
        raise InputError(
            f"A table must have rows of equal length, one for each sample, but its shape is "
            f"{array.shape}. Reshape your data with reshape(-1, 1) if it is one column."
        )
    floats = _exact_floats(array) if array.dtype.kind == "O" else None
    return array if floats is None else floats


def _exact_floats(cells: Array) -> Array | None:
    """The quick way through objects: only plain numbers and None, and no long integer."""
    kinds = set(map(type, cells.flat))
    if not kinds <= {float, int, np.float64, np.float32, np.int64, np.int32, type(None)}:
        return None
    try:
        floats = cells.astype(np.float64)
    except OverflowError:
        return None
    has_integers = not kinds.isdisjoint({int, np.int64})
    return None if has_integers and (np.abs(floats) >= EXACT_INTEGERS).any() else floats


def _match_names(wanted: Sequence[str], present: Sequence[str]) -> Array:
    """Match exact names first, then near ones. Repeated names pair up in order."""
    found = np.full(len(wanted), -1)
    for key in (str, single_spaced, fold):
        free: defaultdict[str, deque[int]] = defaultdict(deque)
        for position in np.setdiff1d(np.arange(len(present)), found).tolist():
            free[key(present[position])].append(position)
        for source in np.flatnonzero(found < 0).tolist():
            if places := free.get(key(wanted[source])):
                found[source] = places.popleft()
    return found


def to_pandas(data: Any) -> Any:
    """Convert whatever has a `to_pandas`. That of Polars needs pyarrow, so it is not called."""
    pl = sys.modules.get("polars")
    if pl and isinstance(data, pl.DataFrame):
        return pd.DataFrame({column.name: _from_polars(column, pl) for column in data})
    if pl and isinstance(data, pl.Series):
        return pd.Series(_from_polars(data, pl), name=data.name)
    return data.to_pandas()


def _from_polars(column: Any, pl: ModuleType) -> Any:
    dtype = column.dtype
    if isinstance(dtype, pl.Enum):
        return pd.Categorical(column.to_list(), dtype.categories.to_list(), ordered=True)
    if isinstance(dtype, pl.Categorical):
        return pd.Categorical(column.to_list())
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return pd.DatetimeIndex(column.to_numpy(), tz="UTC").tz_convert(dtype.time_zone)
    if dtype.is_nested():
        return pd.Series(column.to_list(), dtype=object)
    return column.to_numpy()
