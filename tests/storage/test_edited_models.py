"""An edited model either works or is refused, and never ends in another exception."""

import json
import zipfile
from functools import reduce
from operator import getitem

import numpy as np
import pytest
from commands.running import refusal
from storage.kept_models import FOLDER, TABLE, answers, examples

import tangentkit as tk
from tangentkit._base.errors import InputError
from tangentkit._data.encoding.state import seal

ENCODER = "state", "preprocessor", "encoder"
VALUES = [None, -1, 10**400, "x", [[1]]]
ARRAY_EDITS = [
    lambda array: array.astype(bool),
    lambda array: array[..., 1:],
    lambda array: array[..., None],
    lambda array: np.full(array.shape, 1e308),
]


def read(name):
    with np.load(FOLDER / f"{name}.npz") as file:
        arrays = dict(file)
    return json.loads(arrays.pop("tangentkit").tobytes()), arrays


def write(path, text, arrays, save=np.savez):
    save(path, tangentkit=np.frombuffer(text.encode(), np.uint8), **arrays)
    return path


def edited(document, place, value):
    """Change one value, and renew the encoding's checksum, so that it does not give that away."""
    document = json.loads(json.dumps(document))
    reduce(getitem, place[:-1], document)[place[-1]] = value
    if place[:4] == (*ENCODER, "content"):
        encoder = reduce(getitem, ENCODER, document)
        encoder.update(seal(encoder["content"]))
    return json.dumps(document)


def places(node, place=()):
    """Yield where every value is. Of a list of like items, the first stands for all."""
    if isinstance(node, list):
        node = dict(enumerate(node if {"rules", "$tuple"} & set(place[-2:]) else node[:1]))
    for key in node if isinstance(node, dict) else ():
        yield (*place, key)
        yield from places(node[key], (*place, key))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["nystrom-regressor", "image-classifier", "exact-regressor"])
def test_any_edit_gives_answers_or_a_refusal(name, tmp_path):
    (document, arrays), X = read(name), examples()[name][1][:2]
    # One member of the blend stands for all, and is far quicker.
    blend = document["state"]["blend"]
    blend["members"] = [blend["members"][0] | {"share": 1.0}]
    arrays = {key: arrays[key] for key in arrays if f'"{key}"' in json.dumps(document)}
    files = [(edited(document, at, value), arrays) for at in places(document) for value in VALUES]
    files += [
        (json.dumps(document), arrays | {key: edit(array)})
        for key, array in arrays.items()
        for edit in ARRAY_EDITS
    ]
    refused = 0
    for text, entries in files:
        try:
            found = answers(tk.load(write(tmp_path / "m.npz", text, entries)), X)
        except InputError:
            refused += 1
        else:
            assert not any(np.isnan(values).any() for values in found.values()), text
    assert len(files) / 2 < refused < len(files)


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("command", ("schema", "image_shape"), -1),
        ("command", ("schema", "image_shape"), [2, 3]),
        ("command", ("schema", "labels"), ["007"]),
        ("command", ("schema", "features"), ["id"] * 6),
        ("command", ("schema", "columns"), []),
        ("command", ("schema", "types"), {}),
        ("command", ("schema", "types", "size", "kind"), "colour"),
        ("command", ("state", "feature_names"), "abcdef"),
        ("command", (*ENCODER, "content", "scaling", "sources", 0), 3),
        ("command", (*ENCODER, "content", "rules", 0, 2, "labels"), ["blue"] * 9),
        ("command", (*ENCODER, "content", "rules", 2, 2, "zone"), "Nowhere/Town"),
        ("image-classifier", ("state", "preprocessor", "shape"), [10**5, 10**5, 3]),
    ],
)
def test_parts_that_do_not_fit_are_refused(name, place, value, tmp_path):
    document, arrays = read(name)
    model = write(tmp_path / "m.npz", edited(document, place, value), arrays)
    assert "damaged" in refusal("predict", model, TABLE, "--out", tmp_path / "p.csv")


def test_a_vast_window_is_refused(tmp_path):
    document, arrays = read("pixel-stack")
    text = json.dumps(document).replace('"size": 2', '"size": 1000000000')
    with pytest.raises(ValueError, match="limit is 10,000"):
        tk.load(write(tmp_path / "m.npz", text, arrays))


def test_json_cannot_inflate(tmp_path):
    model = write(tmp_path / "m.npz", "[" + "{}," * 10**6 + "0]", {}, np.savez_compressed)
    with pytest.raises(ValueError, match="would unzip to 3 MB"):
        tk.load(model)


@pytest.mark.parametrize("depth", [600, 100_000])
def test_deep_json_is_refused(depth, tmp_path):
    document, arrays = read("exact-regressor")
    text = edited(document, ("state",), "DEEP").replace('"DEEP"', "[" * depth + "]" * depth)
    with pytest.raises(ValueError, match="damaged"):
        tk.load(write(tmp_path / "m.npz", text, arrays))


@pytest.mark.parametrize(
    "header", [b"{'descr': (", b"  a\n b", b"{[]: 1}", b"-" * 9000 + b"1"], ids=len
)
def test_a_garbled_array_header_is_refused(header, tmp_path):
    with zipfile.ZipFile(tmp_path / "m.npz", "w") as archive:
        length = len(header).to_bytes(2, "little")
        archive.writestr("tangentkit.npy", np.lib.format.magic(1, 0) + length + header)
    with pytest.raises(ValueError, match="damaged"):
        tk.load(tmp_path / "m.npz")
