import datetime as dt
import subprocess
import sys
from decimal import Decimal

import numpy as np
import polars as pl
from numpy.testing import assert_array_equal

from tangentkit._data.encoding import TableEncoder

WITHOUT_PYARROW = """
import sys

class Absent:
    def find_spec(self, name, path, target=None):
        if name == "pyarrow":
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Absent())
import numpy as np, pandas as pd, polars as pl, tangentkit as tk

x = np.random.default_rng(0).normal(size=30)
columns = {"x": x, "word": ["a", "b", None] * 10}
ours = tk.NTKRegressor(tk.MLP()).fit(pl.DataFrame(columns), pl.Series(x))
theirs = tk.NTKRegressor(tk.MLP()).fit(pd.DataFrame(columns), x)
assert list(ours.feature_names_in_) == ["x", "word"]
assert np.allclose(ours.predict(pl.DataFrame(columns)), theirs.predict(pd.DataFrame(columns)))
assert "pyarrow" not in sys.modules
"""


def test_a_frame_needs_no_pyarrow():
    subprocess.run([sys.executable, "-c", WITHOUT_PYARROW], check=True)


def test_every_dtype_is_read_as_through_pyarrow():
    days = [dt.datetime(2024, 1, 1) + dt.timedelta(hours=31 * k) for k in range(29)] + [None]
    words = ["low", "high", None] * 10
    frame = pl.DataFrame(
        {
            "int": [1, None, 3] * 10,
            "float": np.arange(30, dtype="float32") / 10,
            "bool": [True, False, None] * 10,
            "text": words,
            "category": pl.Series(words, dtype=pl.Categorical),
            "enum": pl.Series(words, dtype=pl.Enum(["low", "middle", "high"])),
            "moment": days,
            "zoned": pl.Series(days).dt.replace_time_zone("Asia/Tokyo"),
            "date": pl.Series(days).dt.date(),
            "time": pl.Series(days).dt.time(),
            "span": pl.Series(days).diff() * pl.Series(range(30)),
            "decimal": [Decimal("1.5"), Decimal("2.25"), None] * 10,
            "null": [None] * 30,
        }
    )
    ours, theirs = TableEncoder.fit(frame), TableEncoder.fit(frame.to_pandas())
    assert ours.describe() == theirs.describe()
    assert_array_equal(ours.transform(frame), theirs.transform(frame.to_pandas()))
    assert TableEncoder.fit(frame["enum"]).describe() == [ours.describe()[5]]
