"""Parquet files."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from tangentkit._base.errors import InputError, listing
from tangentkit._data.limits import check_size, check_table
from tangentkit._data.names import column_names, damage_reported, quoted
from tangentkit._data.reading import Cells
from tangentkit._data.values.spelling import label_text

_Named = Iterator[tuple[str, "pd.Series[Any] | None"]]

_DAMAGED = (
    "The Parquet file is cut short, damaged, encrypted or too deeply nested. Download or save it "
    "again."
)


def recognises(data: bytes) -> bool:
    return data.startswith(b"PAR1\x15")


def read(data: bytes) -> Cells:
    try:
        import pyarrow as pa  # An extra, because it takes 200 MB.
    except ImportError:
        raise InputError(
            "This is a Parquet file, and reading one needs pyarrow. Install it with "
            '`pip install pyarrow`, or with `pip install ".[parquet]"` in the project\'s folder.'
        ) from None
    with damage_reported(_DAMAGED):
        table = _load(pa.BufferReader(data))
        columns = [column for name, cells in _fields(table) for column in _flat(name, cells)]
    kept = [(name, cells) for name, cells in columns if cells is not None]
    if not kept:
        raise InputError("The Parquet file has no column of numbers, dates, booleans or text.")
    names = column_names([name for name, _ in kept])
    frame = pd.DataFrame({name: cells for name, (_, cells) in zip(names, kept, strict=True)})
    notes = ["Read as Parquet."]
    if others := listing(quoted(name) for name, cells in columns if cells is None):
        notes.append(f"Left out, as bytes, maps or lists that do not form columns: {others}.")
    return Cells(frame, np.arange(len(frame)), "row", True, tuple(notes))


def _load(stream: Any) -> Any:
    """Check the sizes in the footer first, since a small file can hold a vast table."""
    from pyarrow import parquet

    file = parquet.ParquetFile(
        stream,
        coerce_int96_timestamp_unit="us",  # In nanoseconds, years outside 1677 to 2262 wrap round.
        page_checksum_verification=True,
    )
    about = file.metadata
    if not about.num_rows:
        raise InputError("The file has column names, but no rows of data.")
    groups = [about.row_group(at) for at in range(about.num_row_groups)]
    check_size(sum(group.total_byte_size for group in groups))
    check_table(about.num_rows, about.num_columns)
    values = sum(group.column(at).num_values for group in groups for at in range(about.num_columns))
    check_table(about.num_rows, values // about.num_rows)
    return file.read()


def _fields(table: Any) -> list[tuple[str, Any]]:
    """A named pandas index comes first, as it does in a CSV file, and an unnamed one goes."""
    from pyarrow import types

    about, fields = table.schema.pandas_metadata or {}, []
    # Parquet itself remembers only those categories that are text.
    coded = [c["name"] for c in about.get("columns", []) if c["pandas_type"] == "categorical"]
    for name, cells in zip(table.column_names, table.columns, strict=True):
        is_coded = name in coded and (types.is_integer(cells.type) or types.is_floating(cells.type))
        if not re.fullmatch(r"__index_level_\d+__", name):
            fields.append((name, cells.dictionary_encode() if is_coded else cells))
    return sorted(fields, key=lambda field: field[0] not in about.get("index_columns", []))


def _flat(name: str, cells: Any) -> _Named:
    """Yield a column, or one for each part of a record or of lists that have one length."""
    from pyarrow import compute, types

    kind = cells.type
    if types.is_struct(kind):
        for field, part in zip(kind, cells.flatten(), strict=True):
            yield from _flat(f"{name}.{field.name}", part)
    elif types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        lengths = compute.list_value_length(cells).drop_null().unique().to_pylist()
        if len(lengths) != 1 or not lengths[0]:
            yield name, None
            return
        for at in range(lengths[0]):
            yield from _flat(f"{name}.{at}", compute.list_element(cells, at))
    else:
        yield name, None if types.is_nested(kind) else _series(name, cells)


def _series(name: str, cells: Any) -> "pd.Series[Any] | None":
    import pyarrow as pa
    from pyarrow import compute, types

    kind = cells.type
    if types.is_timestamp(kind) or types.is_date(kind):
        in_utc = compute.CastOptions(pa.timestamp("us"), allow_time_truncate=True)
        try:
            return cells.cast(options=in_utc).to_pandas()
        except pa.ArrowInvalid:
            raise InputError(
                f"Column {quoted(name)} has a date more than 290,000 years away. If that stands "
                "for no date, save it as null."
            ) from None
    if types.is_decimal(kind) or types.is_float32(kind):
        cells = cells.cast(pa.string())  # A direct cast would not give the number that CSV does.
    if types.is_decimal(kind) or types.is_floating(kind):
        return cells.cast(pa.float64()).to_pandas()
    if types.is_integer(kind):
        return cells.to_pandas()
    if types.is_binary(kind) or types.is_large_binary(kind):
        try:
            cells = cells.cast(pa.large_string())
        except pa.ArrowInvalid:
            return None
    values = cells.to_pandas()
    text = values.astype(object).map(label_text, na_action="ignore").astype(object)
    return text.astype("category") if types.is_dictionary(kind) else text
