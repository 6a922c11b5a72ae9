"""One table gives one result in every format."""

import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.datasets import dump_svmlight_file

from tangentkit._base.errors import InputError
from tangentkit._cli.main import main

TABLE = pd.DataFrame(
    {
        "size": [0.1, np.nan, 1.234, -2.5e-7, 1234.5, 3.0],
        "count": [1, 2, 0, 4, 2, 7],
        "town": ["Köln", "St John's, NL", None, 'a "b"', "Köln", "5% off"],
        "paid": [True, False, True, True, False, False],
        "when": pd.to_datetime(["2024-01-02", "2024-02-03 09:30", None] * 2, format="ISO8601"),
        "class": list("ababab"),
    }
)
ARFF = r"""% A comment
@RELATION 'a table'
@attribute size REAL
@attribute count integer
@attribute town string
@attribute paid {True, False}
@attribute when date "dd.MM.yyyy HH:mm"
@attribute 'class' {a,b}
@data
0.1, 1, Köln, True, '02.01.2024 00:00', a
?,2,'St John\'s, NL',False,"03.02.2024 09:30",b % Another
{0 1.234, 2 ?, 4 ?}
-2.5e-7,4,'a "b"',True,'02.01.2024 00:00',b

1234.5	2	Köln	False	'03.02.2024 09:30'	a
{0 3, 1 7, 2 '5% off', 3 False, 4 ?, 5 b}, {2}
"""


def saved(save, **settings):
    stream = io.BytesIO()
    save(stream, **settings)
    return stream.getvalue()


FILES = {
    "xlsx": saved(TABLE.to_excel, index=False),
    "xlsx with an index and margins": saved(TABLE.to_excel, startrow=3, startcol=2),
    "parquet": saved(TABLE.to_parquet),
    "parquet with an index": saved(TABLE.set_axis([9, 3, 4, 1, 7, 8]).to_parquet),
    "parquet with a named index": saved(TABLE.set_index("size").to_parquet),
    "parquet with nullable types": saved(TABLE.convert_dtypes().to_parquet),
    "parquet with float32": saved(TABLE.astype({"size": "float32"}).to_parquet),
    "parquet with categories": saved(TABLE.astype({"town": "category"}).to_parquet),
    "arff": ARFF.encode(),
    "arff from Windows": ARFF.replace("\n", "\r\n").encode("cp1252"),
    "arff in UTF-16": ARFF.encode("utf-16"),
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("name", FILES)
def test_a_table_is_read_as_its_csv_is(read, name, pack):
    expected, found = read(TABLE.to_csv(index=False)), read(pack(FILES[name]))
    pd.testing.assert_frame_equal(found.features, expected.features, check_exact=True)
    pd.testing.assert_series_equal(found.target, expected.target)


@pytest.mark.parametrize("first", [0, 1])
def test_libsvm_is_read_as_its_csv_is(read, first):
    X, y = np.array([[0, 1.5, 2], [0.25, 0, 0], [0, 0, 0], [1, -3, 4]]), np.array([1, -1, 1, -1])
    stream = io.BytesIO()
    dump_svmlight_file(X, y, stream, zero_based=not first, comment="Four", query_id=[1, 1, 2, 2])
    table = pd.DataFrame(X, columns=[f"feature {at + first}" for at in range(3)]).assign(label=y)
    expected, found = read(table.to_csv(index=False)), read(gzip.compress(stream.getvalue()))
    pd.testing.assert_frame_equal(found.features, expected.features, check_exact=True)
    pd.testing.assert_series_equal(found.target, expected.target)


def test_numerals_declared_as_categories_stay_categories(read):
    table = pd.DataFrame({"ward": pd.Categorical([3, 10, 3]), "y": [0.5, 1, 2]})
    arff = "@relation r\n@attribute ward {3,10}\n@attribute y real\n@data\n3,0.5\n10,1\n3,2\n"
    for data in (saved(table.to_parquet), arff):
        ward = read(data).features["ward"]
        assert (ward.dtype, ward.tolist()) == ("category", ["3", "10", "3"])


@pytest.mark.parametrize(
    "classes", ["null alt", "NA NaN", "1 2 null", "true false none", "2024-01-02 2024-01-03 NaT"]
)
def test_no_declared_category_is_taken_as_missing(read, classes):
    labels = classes.split() * 3
    table = pd.DataFrame({"x": np.arange(len(labels)) / 2, "y": pd.Categorical(labels)})
    header = f"@relation r\n@attribute x real\n@attribute y {{{classes}}}\n@data\n"
    for data in (saved(table.to_parquet), header + table.to_csv(header=False, index=False)):
        assert read(data).target.tolist() == labels


def test_a_saved_model_reads_a_declared_category_alike_in_csv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    header = "@relation r\n@attribute x {null,u}\n@attribute y {p,q,r}\n@data\n"
    Path("d.arff").write_text(header + "null,p\nu,q\n?,r\n" * 5)
    Path("new.csv").write_text("x\nnull\nu\nNA\n")
    for command in ("fit d.arff --model mlp", "predict model.npz new.csv --out out.csv"):
        result = CliRunner().invoke(main, command)
        assert result.exit_code == 0, result.output
    assert pd.read_csv("out.csv").iloc[:, 0].tolist() == list("pqr")


@pytest.mark.parametrize("index", ["__null_dask_index__", "__index_level_0__"])
def test_an_unnamed_index_is_not_a_feature(read, index):
    table = TABLE.set_axis(pd.Index([0.0, 1, 2, 0, 1, 2], name=index))
    for data in (saved(table.to_parquet), table.to_csv()):
        assert list(read(data).features) == list(TABLE)[:-1]


def test_a_workbook_whose_styles_are_lost_is_refused(read):
    start, _, end = FILES["xlsx"].rpartition(b"xl/styles.xml")
    with pytest.raises(InputError, match="damaged"):
        read(start + b"xl/stXles.xml" + end)


@pytest.mark.parametrize("name", ["xlsx", "parquet", "arff"])
def test_a_damaged_file_is_read_or_refused_but_never_crashes(read, name):
    rng, whole, refused = np.random.default_rng(0), FILES[name], 0
    for trial in range(40):
        data = bytearray(whole[: rng.integers(len(whole))] if trial % 2 else whole)
        for at in rng.integers(len(data), size=3) if data else ():
            data[at] = rng.integers(256)
        try:
            dataset = read(bytes(data))
        except InputError:
            refused += 1
        else:
            assert len(dataset.features) == len(dataset.target) == len(dataset.row_numbers)
    assert refused >= 15
