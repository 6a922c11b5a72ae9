"""Units, and the warnings about values that are probably mistakes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tangentkit as tk
from tangentkit._data.encoding import TableEncoder
from tangentkit._data.wild_targets import find_wild

NUMBERS = np.arange(60) * 37 % 101 + 1


def column(cells):
    return pd.DataFrame({"x": cells})


@pytest.mark.parametrize(
    "spellings", [["{} hp"], ["{}bpm"], ["{} lb", "{} LBS", "{}"], ["${}/hr"], ["{},0 m²"], ["{}k"]]
)
def test_numbers_with_a_unit(spellings):
    frame = column([spellings[k % len(spellings)].format(x) for k, x in enumerate(NUMBERS)])
    encoder = TableEncoder.from_state(TableEncoder.fit(frame).to_state())
    assert_allclose(encoder.transform(frame).ravel(), (NUMBERS - NUMBERS.mean()) / NUMBERS.std())
    with pytest.raises(ValueError, match="held numbers with the unit"):
        encoder.transform(column(["3 kW"]))


@pytest.mark.parametrize("spellings", [["{} kg", "{} lb"], ["{}", "{}k"], ["{} ft 3 in"]])
def test_mixed_units_are_refused(spellings):
    frame = column([spellings[k % len(spellings)].format(x) for k, x in enumerate(NUMBERS)])
    with pytest.raises(ValueError, match="more than one unit"):
        TableEncoder.fit(frame)


@pytest.mark.parametrize(
    "codes",
    [
        ["B3", "C1"],
        ["term_36", "term_60"],
        ["2WD", "4WD"],
        ["3G", "4G", "5G"],
        ["9th", "10th"],
        ["500 ml", "1 l"],
        [f"{row}{seat}" for row in range(1, 15) for seat in "AGL"],
    ],
)
def test_codes_stay_categories(codes):
    assert TableEncoder.fit(column(codes * 12)).describe()[0].kind == "category"


def test_a_category_with_columns_that_describe_it_is_no_identifier():
    place = np.arange(150) % 30
    frame = pd.DataFrame({"zip": [f"z{k}" for k in place], "latitude": np.sin(place)})
    more = frame.assign(longitude=np.cos(place), type=list("aabcdab" * 22)[:150])
    for table in (frame, more):
        assert TableEncoder.fit(table).describe()[0].kind == "category"


@pytest.fixture(scope="module")
def cars():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"year": rng.integers(70, 83, 200), "weight": rng.uniform(1600, 5000, 200)})
    X = X.assign(claims=rng.lognormal(0, 2, 200), origin=rng.choice(["us", "eu"], 200))
    return tk.NTKRegressor(tk.MLP()).fit(X[:60], X.year[:60]), X[60:]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X.assign(year=X.year + 1900), r"'year' has mostly .* 19\d\d, against 70 to 82"),
        (lambda X: X.assign(weight=X.weight / 2000), "'weight' has mostly"),
        (lambda X: X.assign(year=[1977, *X.year[1:]]), "'year' has 1977,"),
        (lambda X: X.assign(weight=np.nan, origin=None), "missing in 'weight' and 'origin'"),
    ],
)
def test_shifted_and_missing_columns_are_named(cars, change, message):
    model, X = cars
    model.predict(X)
    with pytest.warns(tk.TangentkitWarning, match=message):
        model.predict(change(X))


def test_an_array_after_a_frame(cars):
    model, X = cars
    with pytest.warns(UserWarning, match="valid feature names, but NTKRegressor was fitted with"):
        model.predict(X.to_numpy())


def test_skewed_targets_are_not_wild():
    rng, unknown = np.random.default_rng(0), np.full(200, np.nan)
    prices, counts = rng.lognormal(12, 1.5, (100, 200)), rng.negative_binomial(0.3, 0.1, (100, 200))
    assert sum(len(find_wild(y, unknown)) > 0 for y in [*prices, *counts]) <= 2
    y = np.r_[3000, rng.normal(25, 5, 199)]
    assert find_wild(y, unknown).tolist() == [0]
    assert find_wild(y, 0.9 * y).tolist() == []


def test_a_target_with_a_unit_is_refused_with_that_cause():
    with pytest.raises(ValueError, match="unit, such as '12 kg'"):
        tk.NTKRegressor().fit([[1], [2]], ["12 kg", "14 kg"])


def test_a_code_for_no_value_is_wild_however_common():
    y = np.r_[np.full(30, -999), NUMBERS]
    assert find_wild(y, np.full(90, np.nan)).tolist() == list(range(30))


@pytest.mark.parametrize("spelling", ["Rs. {}", "CAD {}", "{} years old", "{} miles per hour"])
def test_currencies_and_units_of_several_words(spelling):
    frame = column(list(map(spelling.format, NUMBERS)))
    found = TableEncoder.fit(frame).transform(frame).ravel()
    assert_allclose(found, (NUMBERS - NUMBERS.mean()) / NUMBERS.std())
