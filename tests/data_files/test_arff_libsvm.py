"""What is particular to ARFF and LIBSVM."""

import pytest

from tangentkit._base.errors import InputError
from tangentkit._data.formats import read_file
from tangentkit._data.reading import ReadOptions

HEADER = "@relation r\n@attribute x numeric\n@attribute y {a,\n b}\n@data\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER, "no rows"),
        (HEADER + "1,a\n2\n", "Line 7 has 1 cell, but the header has 2"),
        (HEADER + "1,a,3\n", "Line 6 has 3 cells"),
        (HEADER + "1,'a\n", "Line 6 opens a quote"),
        (HEADER + "{2 a}\n", "Line 6 .* from 0 to 1"),
        (HEADER + "1,a\n2,c\n", "Line 7 has 'c' for 'y', but the header declares only 'a' and 'b'"),
        (HEADER + "{1 A}\n", "Line 6 has 'A' for 'y'"),
        (HEADER + "{0 1,0 2}\n", "Line 6 .* at most once"),
        (HEADER + "1,a\n{", "Line 7 opens a sparse row"),
        (HEADER.replace("}", "") + "1,a\n", "Line 3 opens a list of categories"),
        ("@relation r\n@attribute bag relational\n", "Line 2 .*'relational'"),
        ("1 1:2\n\n-1 1:3 2:x\n1 2:1\n", "Line 3 is not valid LIBSVM"),
        ("1 1:2\n-1 3:3 2:1\n", "Line 2 .*rising"),
        ("1 1:2\n1,2 1:3\n", "Line 2 has the labels '1,2'"),
        ("1 1:2\n-1 2000000000:1\n", "columns, and the limit is 100,000"),
        ("1 99999:2\n" * 6000, "limit of 500,000,000 cells"),
    ],
    ids=range(16),
)
def test_a_fault_is_named_with_its_line(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_an_arff_comment_may_touch_its_value(read):
    header = (
        "@relation r\n@attribute 'x{' real%c\n@attribute s string\n@attribute y {a b}%}\n@data%\n"
    )
    dataset = read(header + "1,'5% off',a%it's\n2,u,b%\n{0 3}%c\n4,v,'b'%c\n")
    assert dataset.target.tolist() == list("abab")
    assert dataset.features["x{"].tolist() == [1, 2, 3, 4]
    assert dataset.features["s"][0] == "5% off"


def test_an_arff_question_mark_is_a_category_if_declared_and_quoted(read):
    target = read(HEADER.replace("b}", "'?'}") + "1,a\n2,'?'\n3,?\n").target
    assert (target[1], target.isna().tolist()) == ("?", [False, False, True])


def test_libsvm_rows_to_predict_may_omit_labels_and_features(read, tmp_path):
    training = read("\ufeff+1 1:0.5 3:2 # A remark\r\n-1 2:1 4:7\r\n")
    assert training.target.tolist() == [1, -1]
    (tmp_path / "new").write_text("2:5\n2:6 3:1\n")
    cells = read_file(tmp_path / "new", ReadOptions()).including(training.features.columns)
    assert cells.frame[training.features.columns].to_numpy().tolist() == [
        [0, 5, 0, 0],
        [0, 6, 1, 0],
    ]


def test_times_of_day_are_not_libsvm(read):
    assert read("7 12:30\n8 9:45\n", header=False).target.tolist() == ["12:30", "9:45"]
