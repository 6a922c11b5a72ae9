"""From cells to numbers, dates, booleans and text."""

import pandas as pd
import pytest

from tangentkit._base.errors import InputError
from tangentkit._data.formats import read_file
from tangentkit._data.reading import ReadOptions
from tangentkit._data.text.records import read_text
from tangentkit._data.values.table import type_columns


def table(cells, delimiter="\t"):
    return f"x{delimiter}y\n" + "".join(
        f"{cell}{delimiter}{at % 2}\n" for at, cell in enumerate(cells)
    )


def values(column):
    return [None if pd.isna(value) else value for value in column]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12.5%", "7 %", "1e1%"], [0.125, 0.07, 0.1]),
        (["-$1,200.50", "$-3", "(4.25)", "5-", "USD 6"], [-1200.5, -3, -4.25, -5, 6]),
        (["1.234,5", "1.234", "−2,5e-1"], [1234.5, 1234, -0.25]),
        (["1,234,567", "1,234", "12,34,567"], [1234567, 1234, 1234567]),
        (["1\u202f234", "1’234", "１２．５"], [1234, 1234, 12.5]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1", "None", "-", "#DIV/0!", " na "], [1, None, None, None, None]),
        (["TRUE", "false", "", "WAHR"], [True, False, None, True]),
        (["None", "Some", "NA", "?", "-"], ["None", "Some", None, None, "-"]),
        (["GB", "NA", "FR", ""], ["GB", "NA", "FR", None]),
        (["M", "NA", "F"], ["M", None, "F"]),
        (["01", "A7", "02"], ["01", "A7", "02"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["caf\xe9", "cafe\u0301", '5" pipe'], ["café", "café", '5" pipe']),
    ],
)
def test_cells_get_their_values(read, cells, expected):
    assert values(read(table(cells)).features["x"]) == expected


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2024-03-04T10:30:00+02:00", "2024-03-04 08:30"),
        ("3/14/24 1:05 PM", "2024-03-14 13:05"),
        ("14/3/2024 9:05", "2024-03-14 09:05"),
        ("04.03.2024", "2024-03-04"),
        ("4 March 1999", "1999-03-04"),
    ],
)
def test_dates_get_their_values(read, cell, expected):
    assert values(read(table([cell, "NA"])).features["x"]) == [pd.Timestamp(expected), None]


def test_another_column_settles_the_decimal_mark(read):
    dataset = read("mass\tlength\ty\n3.750\t39,1\ta\n950\t40\tb\n")
    assert dataset.features.to_dict("list") == {"mass": [3750, 950], "length": [39.1, 40]}


@pytest.mark.parametrize(("cell", "point", "comma"), [("3,750", 3750, 3.75), ("3.750", 3.75, 3750)])
def test_a_doubtful_number_asks(read, cell, point, comma):
    text = table(["12", cell], ";")
    with pytest.raises(InputError, match=f"'x', '{cell}' on line 3 .*--decimal"):
        read(text)
    assert read(text, decimal=".").features["x"][1] == point
    assert read(text, decimal=",").features["x"][1] == comma


def test_a_doubtful_date_asks_unless_it_is_dropped(read):
    text = "x,n,y\n01/01/2024,1,a\n01/02/2024,2,b\n"
    with pytest.raises(InputError, match=r"'01/02/2024' on line 3 .*--day-first or --month-first"):
        read(text)
    assert read(text, dayfirst=True).features["x"][1].month == 2
    assert read(text, dayfirst=False).features["x"][1].month == 1
    assert list(read(text, drop=["x"]).features) == ["n"]


@pytest.mark.parametrize("cells", [["1.5", "2,5"], ["13/01/2024", "01/13/2024"]])
def test_a_column_in_two_conventions_names_both_lines(read, cells):
    with pytest.raises(InputError, match=r"line 2.*line 3"):
        read(table(cells))


def test_stray_words_are_noted_with_their_lines(read):
    dataset = read(table([*range(30), "see note", *range(30)]))
    assert values(dataset.features["x"]) == [*range(30), None, *range(30)]
    assert "'see note' on line 32" in " ".join(dataset.notes)


def test_infinity_is_refused_with_its_place(read):
    with pytest.raises(InputError, match=r"'x' has 1 cell with an infinite value.* line 32"):
        read(table([*range(30), "-inf", *range(30)]))


def test_a_frequent_word_among_few_numbers_is_a_category(read):
    dataset = read(table(["2", "3", "4", "5more"] * 10))
    assert set(dataset.features["x"]) == {"2", "3", "4", "5more"}
    assert "'5more' on line 5" in " ".join(dataset.notes)


def test_a_stray_word_far_down_a_long_file_is_found(read):
    dataset = read("x,y\n" + "1,2\n3,4\n" * 135_000 + "True,5\n")
    assert dataset.features["x"].sum() == 4 * 135_000
    assert "'True' on line 270002" in " ".join(dataset.notes)


def test_rows_without_a_target_are_kept(read):
    assert values(read("x,y\n1,a\n2,\n3,NA\n").target) == ["a", None, None]


def test_types_found_in_one_file_can_be_forced_on_another(read, tmp_path):
    first = read("code;price;day;ok;y\n01;1,5;13/01/2024;true;a\nA7;2;14/01/2024;false;b\n")
    path = tmp_path / "new.csv"
    path.write_text("code;price;day;ok\n01;1.234;01/02/2024;1\n02;7;01/03/2024;0\n")
    typed = type_columns(read_file(path, ReadOptions()), ReadOptions(), first.column_types)
    assert typed.frame.to_dict("list") == {
        "code": ["01", "02"],
        "price": [1234, 7],
        "day": [pd.Timestamp("2024-02-01"), pd.Timestamp("2024-03-01")],
        "ok": [True, False],
    }
    assert typed.frame["ok"].dtype == bool


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("word", ["Größe", "café", "5 €–6 €", "£a", "12°C"])
@pytest.mark.parametrize("rows", [2, 2000])
def test_the_usual_encodings_are_detected_and_noted(read, encoding, word, rows):
    dataset = read(table([word] * rows).encode(encoding))
    assert dataset.features["x"].tolist() == [word] * rows
    assert ("--encoding" in " ".join(dataset.notes)) != encoding.startswith("utf-8")


@pytest.mark.parametrize("text", ["£12", "£12\n£12", "1.5\n1.5", "12°C"])
def test_tiny_utf8_is_read_as_it_is(text):
    assert read_text(text.encode(), None) == (text, ())


@pytest.mark.parametrize("encoding", ["cp932", "utf-16-le"])
def test_another_encoding_asks_for_its_name(read, encoding):
    words = ["東京都の天気", "コンピューター"] if encoding == "cp932" else ["rain", "sun"]
    data = table(words * 3).encode(encoding)
    with pytest.raises(InputError, match="--encoding"):
        read(data)
    assert read(data, encoding=encoding).features["x"].tolist() == words * 3


@pytest.mark.parametrize("cells", [[f"{at}.5" for at in range(37)], ["2024-03-14"] * 37])
def test_a_target_keeps_its_rows_if_over_a_twentieth_are_words(read, cells):
    cells = [*cells, "low", "high", "failed"]
    assert read(table(cells), target="x").target.tolist() == cells


@pytest.mark.parametrize("words", [["£a", "£b"], ["à 12°C", "à 13°C"], ["да", "нет"], ["*", "*"]])
def test_utf8_is_never_taken_for_another_encoding(read, words):
    dataset = read(table(words * 30))
    assert dataset.features["x"].tolist() == words * 30
    assert "--encoding" not in " ".join(dataset.notes)


def test_a_given_encoding_is_used(read):
    data = table(["Łódź", "Gdańsk"]).encode("cp1250")
    assert read(data, encoding="cp1250").features["x"].tolist() == ["Łódź", "Gdańsk"]
    with pytest.raises(InputError, match=r"not valid utf-8.*--encoding"):
        read(data, encoding="utf-8")
