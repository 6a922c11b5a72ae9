from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import StandardScaler

from tangentkit._base.errors import InputError
from tangentkit._data.encoding import ColumnReading, TableEncoder
from tangentkit._data.encoding.state import seal

BASE = np.array([3, 1, 4, 1, 5, 9, 2, 6])
SCORES = ((BASE - BASE.mean()) / BASE.std())[:, None]


def encode(table):
    return TableEncoder.fit(table).transform(table)


def test_numbers_match_scikit_learn_and_are_left_unchanged():
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(300, 1500))
    weights, before = rng.uniform(size=300), X.copy()
    expected = StandardScaler().fit(X, sample_weight=weights).transform(X)
    assert_allclose(TableEncoder.fit(X, weights).transform(X), expected, atol=1e-11)
    assert_array_equal(X, before)


@pytest.mark.parametrize(
    "dtype", ["uint8", "float16", "float32", "Int64", "Float32", "Sparse[float]", object, "string"]
)
def test_every_dtype_gives_the_same_numbers(dtype):
    assert_allclose(encode(pd.DataFrame({"x": BASE}).astype(dtype)), SCORES, atol=1e-14)


@pytest.mark.parametrize(
    "cells",
    [
        BASE * 1e307,
        (BASE - 5) * 4e307,
        BASE * 5e-324,
        BASE + 2.0**52,
        BASE + 2**62,
        BASE.astype("uint64") + np.uint64(2**63),
        [int(x) + 10**25 for x in BASE],
        [Decimal(int(x)) / 10 for x in BASE],
        [Fraction(int(x), 3) for x in BASE],
        [" 3", 1, 4.0, "1.0", "5", 9, 2, Decimal(6)],
    ],
)
def test_magnitude_offset_and_type_do_not_matter(cells):
    assert_allclose(encode(pd.DataFrame({"x": cells})), SCORES, atol=1e-14)


@pytest.mark.parametrize("gap", [np.nan, None, pd.NA, "", " ? ", "NA"])
def test_a_gap_is_the_mean_with_an_indicator(gap):
    frame = pd.DataFrame({"x": [1.0, gap, 3.0, gap]})
    encoder = TableEncoder.fit(frame)
    assert_allclose(encoder.transform(frame), [[-1, -0.5], [0, 0.5], [1, -0.5], [0, 0.5]])
    assert encoder.describe() == [ColumnReading("x", "number", "2 missing")]
    assert encoder.is_continuous.tolist() == [True, False]
    complete = TableEncoder.fit(pd.DataFrame({"x": [1, 3]}))
    assert_allclose(complete.transform(frame), [[-1], [0], [1], [0]])


def test_constant_and_empty_columns_are_dropped_and_not_needed_later():
    frame = pd.DataFrame(
        {"a": 0.1, "b": np.nan, "c": "same", "d": None, "e": pd.NaT, "x": BASE, "f": True}
    )
    encoder = TableEncoder.fit(frame)
    details = [each.detail for each in encoder.describe() if each.kind == "dropped"]
    assert details == ["constant", "empty", "constant", "empty", "empty", "constant"]
    assert_allclose(encoder.transform(frame[["x"]]), SCORES)
    assert encode(frame.drop(columns="x")).shape == (8, 0)
    assert encode(frame[:1]).shape == (1, 0)


def test_a_constant_with_gaps_keeps_its_indicator():
    assert_allclose(encode(np.array([[7], [np.nan]])), [[-0.5], [0.5]])


def test_a_stray_word_in_training_is_a_reported_gap():
    frame = pd.DataFrame({"x": [*np.linspace(0, 1, 30), "broken"]})
    encoder = TableEncoder.fit(frame)
    assert encoder.describe()[0].detail == "'broken' read as missing; 1 missing"
    assert_array_equal(encoder.transform(frame), encode(frame.replace("broken", np.nan)))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (np.inf, "'x' has inf in row 1, but numbers must be finite"),
        (Decimal("-1e999"), "'x' has -1E.999 in row 1"),
        ("tall", "'x' has 'tall' in row 1, but held numbers"),
        (1e300, "'x' has 1e.300 in row 1, too far"),
    ],
)
def test_a_bad_cell_is_named(cell, message):
    encoder = TableEncoder.fit(pd.DataFrame({"x": BASE * 1e-20}))
    with pytest.raises(InputError, match=message):
        encoder.transform(pd.DataFrame({"x": [0, cell]}))


def test_infinity_in_training_is_named_by_its_row_as_given():
    X = np.array([[0, np.inf], [1, 2], [2, -np.inf]])
    with pytest.raises(InputError, match="Column '1' has -inf in row 2,"):
        TableEncoder.fit(X, [0, 1, 1])
    with pytest.raises(InputError, match=r"row 0 \(index 10\)"):
        TableEncoder.fit(pd.DataFrame(X, index=[10, 11, 12]))


@pytest.mark.parametrize("form", ["${}.50", "{}%", "{},5 €", "1 {:03}", "{},000.5"])
def test_numbers_are_read_as_people_write_them(form):
    frame = pd.DataFrame({"x": [form.format(number) for number in BASE]})
    encoder = TableEncoder.from_state(TableEncoder.fit(frame).to_state())
    assert_allclose(encoder.transform(frame), SCORES, atol=1e-12)


def test_a_decimal_comma_applies_only_to_text():
    encoder = TableEncoder.fit(pd.DataFrame({"x": ["-1,0", "1,0"]}))
    for cells in ([1.234, 1234.0], [1.234, "1.234"], ["1,234", 1234]):
        assert_allclose(encoder.transform(pd.DataFrame({"x": cells})), [[1.234], [1234]])


def test_a_doubtful_decimal_mark_is_not_guessed():
    doubtful = pd.DataFrame({"x": ["1,234", "2,345"] * 4})
    assert TableEncoder.fit(doubtful).describe()[0].kind == "category"
    with pytest.raises(InputError, match="'x' has '1,234' in row 0"):
        TableEncoder.fit(pd.DataFrame({"x": BASE})).transform(doubtful)


def test_a_word_stored_as_a_stray_stays_missing():
    """Release 0.1.0 took "$5" for a word, and its models must go on doing so."""
    content = TableEncoder.fit(pd.DataFrame({"x": [*BASE, "oops"]})).to_state()["content"]
    assert content["rules"] == [[0, "number", {"origin": 0, "strays": ["oops"]}]]
    content["rules"][0][2]["strays"] = ["$5"]
    rows = TableEncoder.from_state(seal(content)).transform(pd.DataFrame({"x": ["$5", None, "5"]}))
    assert_array_equal(rows[0], rows[1])
    assert rows[2, 0] == pytest.approx(SCORES[4, 0])
