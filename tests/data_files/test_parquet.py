"""Parquet's own types."""

import datetime
import io
import sys
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from tangentkit._base.errors import InputError
from tangentkit._data import limits


def saved(settings=None, metadata=None, **columns):
    stream = io.BytesIO()
    parquet.write_table(pa.table(columns, metadata=metadata), stream, **settings or {})
    return stream.getvalue()


def test_decimals_zones_and_nested_columns(read):
    noon = datetime.datetime(2024, 7, 1, 12, tzinfo=ZoneInfo("Europe/Paris"))
    dataset = read(
        saved(
            price=[Decimal("0.35"), Decimal("1.234")],
            at=[noon, noon],
            day=[datetime.date(2024, 1, 2), datetime.date(9999, 12, 31)],
            place=[{"x": 1, "name": b"a"}, {"x": 2, "name": b"b"}],
            vector=[[0.5, 1.5], None],
            tags=[["a"], ["a", "b"]],
            picture=[b"\xff", b"\xfe"],
            nothing=[None, None],
            y=[1, 2],
        )
    )
    features = dataset.features
    assert features["price"].tolist() == [0.35, 1.234]
    assert features["at"].dt.hour.tolist() == [10, 10]
    assert features["day"].dt.year.tolist() == [2024, 9999]
    assert (features["place.x"].tolist(), features["place.name"].tolist()) == ([1, 2], ["a", "b"])
    np.testing.assert_array_equal(features["vector.1"], [1.5, np.nan])
    assert features["nothing"].isna().all()
    assert "columns: 'tags' and 'picture'" in " ".join(dataset.notes)


def test_dates_do_not_wrap_round(read):
    def julian(day):
        return (day.toordinal() + 1_721_425).to_bytes(4, "little")

    days = [datetime.datetime(year, 12, 31, 9) for year in (1, 1500, 2024, 9999)]
    # Older releases of pyarrow wrap early dates as they write them, so the days are put in after.
    stand_ins = [day.replace(year=2000 + row) for row, day in enumerate(days)]
    settings = {"use_deprecated_int96_timestamps": True, "compression": None}
    data = saved(settings, day=stand_ins, y=[1, 2, 3, 4])
    for stand_in, day in zip(stand_ins, days, strict=True):
        data = data.replace(julian(stand_in), julian(day))
    assert read(data).features["day"].tolist() == days
    with pytest.raises(InputError, match="'day' has a date more than"):
        read(saved(day=pa.array([2**31 - 1, 0], pa.date32()), y=[1, 2]))


def test_a_wrong_checksum_is_damage(read):
    settings = {"write_page_checksum": True, "compression": None, "write_statistics": False}
    data = saved(settings, x=["first", "second"], y=[1, 2])
    with pytest.raises(InputError, match="damaged"):
        read(data.replace(b"first", b"worst"))


@pytest.mark.parametrize("text", ["[1]", '{"columns": 3}', "[" * 100_000], ids=range(3))
def test_mangled_pandas_metadata_is_damage(read, text):
    with pytest.raises(InputError, match="damaged"):
        read(saved(metadata={"pandas": text}, x=[1, 2], y=[1, 2]))


def test_an_empty_or_vast_table_is_refused(read, monkeypatch):
    with pytest.raises(InputError, match="no rows"):
        read(saved(x=[], y=[]))
    monkeypatch.setattr(limits, "MAX_CELLS", 100)
    with pytest.raises(InputError, match="limit of 100 cells"):
        read(saved(x=[[0] * 100] * 2, y=[1, 2]))


def test_the_extra_is_named_if_it_is_absent(read, monkeypatch):
    data = saved(x=[1], y=[2])
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match="pip install pyarrow"):
        read(data)
