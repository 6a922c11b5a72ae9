"""NPY, NPZ and IDX files, and files of labels."""

import gzip
import io
import struct

import numpy as np
import pytest
import scipy.sparse

from tangentkit._base.errors import InputError
from tangentkit._data.dataset import bundled_digits, load_dataset

RNG = np.random.default_rng(0)
X = RNG.normal(size=(6, 3))
Y = np.array([0, 2, 1, 1, 0, 2])
IMAGES = RNG.integers(0, 256, (6, 8, 8), dtype=np.uint8)


def npz(*unnamed, **arrays):
    out = io.BytesIO()
    np.savez_compressed(out, *unnamed, **arrays)
    return out.getvalue()


def npy(array):
    out = io.BytesIO()
    np.save(out, array)
    return out.getvalue()


def idx(array, code=0x08):
    header = struct.pack(f">2x2B{array.ndim}I", code, array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


@pytest.mark.parametrize(
    "data",
    [
        npz(y=Y, X=X, X_test=X[:2], y_test=Y[:2]),
        npz(x_test=X[:2], y_test=Y[:2], x_train=X, y_train=Y),
        npz(data=X, target=Y[:, None], DESCR=np.array({"a": 1})),
        npz(train_features=X.astype(">f8"), train_labels=np.eye(3)[Y]),
        npz(measured=X, outcome=Y),
        npz(X, Y),
        npy(np.column_stack([X, Y])),
        gzip.compress(npy(np.asfortranarray(np.column_stack([X, Y])))),
    ],
    ids=range(8),
)
def test_features_and_labels_are_found(read, data):
    dataset = read(data)
    assert not dataset.is_image
    np.testing.assert_array_equal(dataset.features, X)
    np.testing.assert_array_equal(dataset.target, Y)
    assert (dataset.row_word, dataset.row_numbers.tolist()) == ("row", list(range(6)))


def test_the_target_may_be_a_key_a_position_or_a_feature_name(read):
    data = npz(X=X, y=Y, X_test=X[:2], y_test=Y[:2], age=-Y, feature_names=np.array(list("uvw")))
    assert read(data, target=" AGE").target.tolist() == list(-Y)
    assert len(read(data, target="y_test").features) == 2
    assert read(data, target="0").target.tolist() == list(X[:, 0])
    assert list(read(data, target="v", drop=["w"]).features) == ["u"]


def test_a_structured_array_is_a_table(read):
    fields = [("size", "f4"), ("label", "S3"), ("day", "M8[D]"), ("ok", "?")]
    rows = [(1.5, b"cat", "2024-01-02", True), (2.5, b"dog", "2024-01-03", False)]
    dataset = read(npy(np.array(rows, fields)))
    assert dataset.target.tolist() == ["cat", "dog"]
    assert [dtype.kind for dtype in dataset.features.dtypes] == ["f", "M", "b"]


@pytest.mark.parametrize(
    "data",
    [
        npz(images=IMAGES, labels=Y),
        npz(X=IMAGES.reshape(6, 64), y=Y),
        npy(np.column_stack([IMAGES.reshape(6, 64), Y]).astype(np.uint8)),
    ],
    ids=["whole", "flat", "flat with labels"],
)
def test_images_keep_their_pixels(read, data):
    dataset = read(data)
    assert (dataset.is_image, dataset.n_features, dataset.target.tolist()) == (True, 64, list(Y))
    np.testing.assert_array_equal(dataset.features, IMAGES, strict=True)


def test_channels_go_last(read):
    images = RNG.random((6, 5, 7, 3))
    dataset = read(npz(X=images.transpose(0, 3, 1, 2), y=Y))
    np.testing.assert_array_equal(dataset.features, images)


@pytest.mark.parametrize(("images", "code"), [(IMAGES, 0x08), (IMAGES / np.float32(7), 0x0D)])
def test_idx_finds_its_labels(tmp_path, images, code):
    path = tmp_path / "train-images-idx3-ubyte"
    path.write_bytes(idx(images, code))
    with pytest.raises(InputError, match=r"no labels.*--labels"):
        load_dataset(path)
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(Y.astype("u1"))))
    dataset = load_dataset(path)
    np.testing.assert_array_equal(dataset.features, images)
    np.testing.assert_array_equal(dataset.target, Y, strict=True)


WORDS = ["Ankle boot", "Bag", "Coat", "Bag", "Coat", "Bag"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (npy(Y), list(Y)),
        (npz(y=np.eye(3, dtype=bool)[Y]), list(Y)),
        ("\n".join(map(str, Y)).encode(), list(Y)),
        ("\n".join(WORDS).encode(), WORDS),
        ("\n".join(["garment", *WORDS]).encode(), WORDS),
        ("\n".join(["id,kind", *(f"{at},{w}" for at, w in enumerate(WORDS))]).encode(), WORDS),
        (
            b"Ankle boot\nAnkle boot\nT shirt\nT shirt\nBag\nT shirt",
            ["Ankle boot"] * 2 + ["T shirt"] * 2 + ["Bag", "T shirt"],
        ),
    ],
    ids=range(7),
)
def test_labels_may_come_from_another_file(read, tmp_path, content, expected):
    labels = tmp_path / "labels"
    labels.write_bytes(content)
    assert read(npy(IMAGES), labels=labels).target.tolist() == expected
    assert read("u,v\n" + "1,2\n" * 6, labels=labels).n_features == 2


@pytest.mark.parametrize(
    ("data", "choice", "message"),
    [
        (npz(X=X, y=Y[:5]), {}, "6 rows of features but 5 labels"),
        (npz(X=X, y=X), {}, "3 columns and are not one-hot"),
        (npz(X=X, y=Y.astype(object)), {}, "'y' holds Python objects"),
        (npz(X=X, a=Y, b=Y), {}, "could be 'a' and 'b'.*--target"),
        (npz(p=X, q=X, y=Y), {}, "not clear which"),
        (npz(X=X, labels=Y), {"target": "lables"}, "nearest is 'labels'"),
        (npz(X=IMAGES, y=Y), {"drop": ["0"]}, "holds images"),
        (npz(X=IMAGES, y=Y), {"target": "0"}, "holds images"),
        (
            npz(X=np.where(np.arange(6)[:, None, None] == 4, np.nan, IMAGES), y=Y),
            {},
            "row 4 has NaN",
        ),
        (npy(X * 1j), {}, "real numbers"),
        (npy(X[:0]), {}, "no rows"),
        (npy(Y), {}, "only one column"),
    ],
    ids=range(12),
)
def test_arrays_that_make_no_sense_get_a_message(read, data, choice, message):
    with pytest.raises(InputError, match=message):
        read(data, **choice)


@pytest.mark.parametrize(
    "data", [npy(X), npz(X=X, y=Y), idx(IMAGES), gzip.compress(npy(X))], ids=range(4)
)
def test_a_file_cut_short_says_so(read, data):
    for length in range(40, len(data), 23):
        with pytest.raises(InputError, match="cut short"):
            read(data[:length])


def test_a_structured_array_may_be_wide(read):
    values = RNG.normal(size=(3, 600))
    names = [f"measurement_{at}" for at in range(600)]
    dataset = read(npy(values.view([(name, "f8") for name in names])))
    assert list(dataset.features) == names[:-1]
    np.testing.assert_array_equal(dataset.features, values[:, :-1])


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_a_sparse_matrix_is_not_taken_for_its_parts(read, layout):
    out = io.BytesIO()
    scipy.sparse.save_npz(out, scipy.sparse.csr_array(X).asformat(layout))
    with pytest.raises(InputError, match="sparse matrix"):
        read(out.getvalue())


def with_header(text):
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(text)) + text.encode()


@pytest.mark.parametrize(
    "data",
    [
        npy(X) + npy(Y),
        npy(X).replace(b"(6, 3)", b"(4, 3)"),
        b"y.nXy".join(npz(X=X, y=Y).rsplit(b"y.npy", 1)),
        with_header("-" * 100_000 + "1"),
        with_header("[" * 100_000),
        with_header(str({"descr": "f8", "fortran_order": False, "shape": (0, 10**30)})),
        npy(np.array([["a", "b"]])).replace(b"b\0\0\0", b"b\0\0\x7f"),
        npy(np.array([[2**60, 1]], "M8[D]")),
    ],
    ids=range(8),
)
def test_a_damaged_array_says_so(read, data):
    with pytest.raises(InputError, match="damaged"):
        read(data)


def test_the_bundled_digits_are_images():
    digits = bundled_digits()
    assert (digits.features.shape, digits.n_features, digits.is_image) == ((1797, 8, 8), 64, True)
    assert digits.target[:10].tolist() == list(range(10))
