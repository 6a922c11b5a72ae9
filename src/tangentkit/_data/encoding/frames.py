"""Other libraries' data frames, as pandas ones."""

import sys
from types import ModuleType
from typing import Any

import pandas as pd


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
