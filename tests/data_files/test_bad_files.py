"""Files that cannot be read, limits and wrong options."""

import gzip
import io
import pickle
import tracemalloc

import numpy as np
import pytest

from tangentkit._base import memory
from tangentkit._base.errors import InputError
from tangentkit._data import formats, limits
from tangentkit._data.dataset import load_dataset
from tangentkit._data.reading import ReadOptions


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf\r\n ,,\n", "empty"),
        (gzip.compress(b""), "empty"),
        (bytes(1000), "NUL bytes"),
        (np.random.default_rng(0).bytes(5000), "not text"),
        (b"PK\x03\x04" + bytes(26) + b"[Content_Types].xml", "Office"),
        (b"PK\x03\x04" + bytes(26) + b"data.csv", "ZIP archive"),
        (b"PAR1\x15\x04", "Parquet"),
        (b"% Iris\n\n@RELATION iris\n", "ARFF"),
        (b'[{"a": 1, "b": 2}]', "JSON"),
        (b"<!DOCTYPE html>\n<html>", "web page"),
        (pickle.dumps([1, 2]), "pickle"),
    ],
    ids=range(12),
)
def test_what_is_not_a_table_is_named(read, data, message):
    with pytest.raises(InputError, match=f"data: .*{message}"):
        read(data)


def test_a_folder_or_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        load_dataset(tmp_path)
    with pytest.raises(InputError, match=r"absent\.csv: There is no such file"):
        load_dataset(tmp_path / "absent.csv")


def test_the_size_limit_holds_after_decompression(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    text, archive = b"1,2\n" * 5000, io.BytesIO()
    np.savez_compressed(archive, X=np.zeros((1000, 5)))
    for data in (text, gzip.compress(text), archive.getvalue()):
        with pytest.raises(InputError, match="limit of 10 kB"):
            read(data)


def test_too_many_columns_are_refused(read):
    with pytest.raises(InputError, match="100,001 columns, and the limit is 100,000"):
        read("1," * 100_000 + "1\n")


@pytest.mark.parametrize("end", ["", "\n", "\n\n"])
@pytest.mark.parametrize("limit", [10, 1500])
@pytest.mark.parametrize(
    ("top", "row"),
    [
        ("", "5,2"),
        ("a,b\n", "5,2"),
        ("# A title\n\na,b\n", "5,2"),
        ("@relation r\n@attribute a real\n@attribute b real\n@data\n% A remark\n", "5,2"),
        ("# A remark\n", "5 1:2"),
    ],
    ids=["bare", "header", "title", "arff", "libsvm"],
)
def test_the_limit_counts_rows_of_data(read, monkeypatch, top, row, limit, end):
    monkeypatch.setattr(limits, "MAX_ROWS", limit)
    assert len(read(top + "\n".join([row] * limit) + end).target) == limit
    with pytest.raises(InputError, match=f"{limit + 1:,} rows, and the limit is {limit:,}"):
        read(top + "\n".join([row] * (limit + 1)) + end)


@pytest.mark.parametrize(
    "text",
    [
        "1,2\n" * 10_000,
        "1,2\n" + "\n" * 20_000 + "3,4\n",
        ("1," * 99 + "2\n") * 1000,
        "a,b,c\n" + "".join(f"w{at},x{at},y{at}\n" for at in range(3000)),
        "@relation r\n@attribute a real\n@attribute b real\n@data\n" + "1,2\n" * 5000,
        "1 1:2\n" * 10_000,
    ],
    ids=["narrow", "empty", "wide", "words", "arff", "libsvm"],
)
def test_text_is_refused_if_the_memory_that_it_takes_is_not_free(read, monkeypatch, text):
    read(text[:800].rpartition("\n")[0], header=False)  # Imports take memory too.
    monkeypatch.setattr(formats, "_CHUNK", 2**12)  # Or else that buffer is the peak.
    tracemalloc.start()
    read(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    monkeypatch.setattr(memory, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(memory, "free_bytes", lambda: 5 * peak)
    read(text)
    monkeypatch.setattr(memory, "free_bytes", lambda: peak)
    with pytest.raises(MemoryError, match="Save a sample"):
        read(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("start", "stop"), [(1, 200), (46, 1046), (46, 1047), (45, 46), (2000, 3000)]
)
def test_a_zeroed_block_is_refused(read, start, stop, encoding):
    text = "".join(f"{100 + at},{900 - at},p\n" for at in range(300))
    damaged = text[:start] + "\0" * (stop - start) + text[stop:]
    with pytest.raises(InputError, match=f"Line {start // 10 + 1} has NUL bytes"):
        read(damaged.encode(encoding))


def test_cells_padded_with_nul_are_read_with_a_note(read):
    dataset = read("size,town\n1.5,Amsterdam\n2.5,Bristol\0\0\r\n3.5,Adelaide\0")
    assert dataset.target.tolist() == ["Amsterdam", "Bristol", "Adelaide"]
    assert "NUL bytes that end a cell, first on line 3" in " ".join(dataset.notes)


@pytest.mark.parametrize("name", ["a\0b", "a" * 5000])
def test_an_impossible_name_is_refused(tmp_path, name):
    with pytest.raises(InputError, match=r"NUL character|cannot be read|no such file"):
        load_dataset(tmp_path / name)


@pytest.mark.parametrize(
    "option",
    [{"delimiter": ";;"}, {"decimal": ";"}, {"encoding": "hex"}, {"skip_rows": -1}],
    ids=str,
)
def test_a_wrong_option_names_its_flag(option):
    with pytest.raises(InputError, match="--" + next(iter(option)).replace("_", "-")):
        ReadOptions(**option)


def test_a_mangled_table_is_read_or_refused_but_never_crashes(read):
    rng = np.random.default_rng(0)
    text = 'a,b,c\n1.5,"x, y",2024-01-02\n2,z,2024-01-03\n3e2,x,2024-02-03\n'
    outcomes = set()
    for _ in range(150):
        letters = list(text[: rng.integers(5, 2 * len(text))])
        for at in rng.integers(len(letters), size=rng.integers(1, 5)):
            letters[at] = rng.choice([*',;"\n\r\t #.-%9é', ""])
        try:
            dataset = read("".join(letters))
        except InputError:
            outcomes.add("refused")
        else:
            outcomes.add("read")
            assert len(dataset.features) == len(dataset.target) == len(dataset.row_numbers)
    assert outcomes == {"read", "refused"}
