from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from tangentkit._base.errors import InputError
from tangentkit._data.target import infer_task, match_classes, numeric_target
from tangentkit._data.values.spelling import label_text

RNG = np.random.default_rng(0)
CLASSES = {
    "text": ["a", "b", "c"],
    "booleans": [True, False, None],
    "categorical": pd.Categorical([0.5, 1.5, 2.5]),
    "two values": [0.25, 7.5, np.nan],
    "digits": datasets.load_digits().target,
    "a few digits": RNG.integers(0, 10, 60).astype(float),
    "letters": RNG.integers(1, 27, 500),
    "a hundred": RNG.integers(0, 100, 5000),
    "glass types": np.repeat([1, 2, 3, 5, 6, 7], [70, 76, 17, 13, 9, 29]),
    "unbalanced": np.repeat([0, 1, 2], [900, 80, 20]),
}
QUANTITIES = {
    "fractions": [0.5, 1.5, 2.5] * 9,
    "small counts": RNG.poisson(1.5, 500),
    "counts": RNG.poisson(6, 2000),
    "ages": RNG.integers(18, 80, 2000),
    "prices": RNG.choice([100, 250, 400, 990], 200),
    "diabetes": datasets.load_diabetes().target,
    "a ramp": np.arange(8),
    "a stray word": [*map(str, RNG.normal(size=50)), "oops"],
    "huge": [-1e308, 0, 1e308] * 4,
}


@pytest.mark.parametrize("name", [*CLASSES, *QUANTITIES])
def test_infer_task(name):
    expected = "classification" if name in CLASSES else "regression"
    assert infer_task(pd.Series((CLASSES | QUANTITIES)[name])) == expected


def test_label_text():
    values = [1.0, -0.0, np.float32(0.1), np.int8(3), np.True_, " A ", b"b", Decimal("2.50"), 1e300]
    texts = ["1", "0", "0.1", "3", "True", " A ", "b", "2.5", "1e+300"]
    assert list(map(label_text, values)) == texts


def test_numeric_target():
    assert numeric_target(pd.Series([1, " 2.5", Decimal(3)])).tolist() == [1, 2.5, 3]
    assert numeric_target(pd.Series([True, False])).tolist() == [1, 0]
    assert numeric_target(pd.Series([10, 5], dtype="category")).tolist() == [10, 5]
    for cell, shown in [("dear", "'dear'"), (np.inf, "inf"), (np.nan, "nan")]:
        with pytest.raises(InputError, match=f"target 'price' has {shown} in row 1"):
            numeric_target(pd.Series([1, cell], name="price"))


def test_match_classes():
    assert match_classes(["3", " 1.0"], np.array([1.0, 2.0, 3.0])) == [3, 1]
    assert match_classes(["gentoo ", "ADELIE"], ["Adelie", "Gentoo"]) == ["Gentoo", "Adelie"]
    assert match_classes(["a", "A"], ["A", "a"]) == ["a", "A"]
    assert match_classes(["1", "false"], [False, True]) == [True, False]
    with pytest.raises(InputError, match=r"no class '7'\. The classes are '1' and '2'"):
        match_classes(["7"], [1.0, 2.0])
    with pytest.raises(InputError, match="named twice"):
        match_classes(["1", "1.0"], [1, 2])
