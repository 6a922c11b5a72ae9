import io
import json
import pickle
import zipfile
from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from storage.kept_models import answers, examples

import tangentkit as tk
from tangentkit._storage import values

X = np.random.default_rng(0).normal(size=(8, 2))


@pytest.fixture
def saved(tmp_path):
    estimator = tk.NTKRegressor(tk.TwoLayer(), alpha=0.1, preprocess=None).fit(X, X[:, 0])
    tk.save(estimator, tmp_path / "model")
    return tmp_path / "model"


def rewrite(path, change=lambda document: None, write=np.savez, **arrays):
    with np.load(path, allow_pickle=False) as file:
        entries = dict(file)
    document = json.loads(entries["tangentkit"].tobytes())
    change(document)
    entries["tangentkit"] = np.frombuffer(json.dumps(document).encode(), np.uint8)
    with path.open("wb") as file:
        write(file, **entries | arrays)


@pytest.mark.parametrize("name", examples())
def test_a_loaded_model_is_the_saved_one(name, tmp_path):
    estimator, X, y = examples()[name]
    tk.save(estimator.fit(X, y), str(tmp_path / "no-suffix"))
    assert [path.name for path in tmp_path.iterdir()] == ["no-suffix"]
    loaded = tk.load(tmp_path / "no-suffix")
    assert loaded.get_params() == estimator.get_params()
    assert vars(loaded).keys() == vars(estimator).keys() - {"_held_out_probabilities"}
    for attribute in ("loo_score_", "alpha_", "model_", "solver_", "columns_", "n_features_in_"):
        assert getattr(loaded, attribute) == getattr(estimator, attribute)
    np.testing.assert_equal(answers(loaded, X), answers(estimator, X))
    tk.save(loaded, tmp_path / "again")
    np.testing.assert_equal(answers(tk.load(tmp_path / "again"), X), answers(estimator, X))


@pytest.mark.parametrize(
    "labels", [[True, False], np.array([3, 7], np.uint8), [1.0, 2.0], ["007", "$array é\ud800"]]
)
def test_labels_keep_their_type(labels, tmp_path):
    estimator = tk.NTKClassifier(tk.MLP()).fit(X, np.tile(labels, 4))
    tk.save(estimator, tmp_path / "m")
    np.testing.assert_array_equal(tk.load(tmp_path / "m").classes_, estimator.classes_, strict=True)


@pytest.mark.parametrize("seed", [np.random.default_rng(0), np.random.RandomState(0), np.int64(3)])
def test_any_random_state_can_be_saved(seed, tmp_path):
    estimator = tk.NTKRegressor(tk.MLP(), random_state=seed, dtype=np.float32).fit(X, X[:, 0])
    tk.save(estimator, tmp_path / "m")
    np.testing.assert_array_equal(tk.load(tmp_path / "m").predict(X), estimator.predict(X))


def test_a_flipped_byte_never_changes_an_answer(saved):
    whole, expected, refused = saved.read_bytes(), tk.load(saved).predict(X), 0
    places = sorted({*range(0, len(whole), 7), *range(200), *range(len(whole) - 500, len(whole))})
    for place in places:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << place % 8
        saved.write_bytes(damaged)
        try:
            loaded = tk.load(saved)
        except ValueError as error:
            assert str(saved) in str(error)  # noqa: PT017
            refused += 1
        else:
            np.testing.assert_array_equal(loaded.predict(X), expected)
    assert refused > len(places) / 2


@pytest.mark.parametrize("share", [0.01, 0.5, 0.999])
def test_a_truncated_file_is_refused(saved, share):
    saved.write_bytes(saved.read_bytes()[: int(share * saved.stat().st_size)])
    with pytest.raises(ValueError, match="damaged or incomplete"):
        tk.load(saved)


def test_other_files_are_refused(saved):
    arrays = io.BytesIO()
    np.savez(arrays, X=X)
    for content in (b"", b"a,b\n1,2\n", pickle.dumps(tk.load(saved)), arrays.getvalue()):
        saved.write_bytes(content)
        with pytest.raises(ValueError, match="not a saved model"):
            tk.load(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "newer format version 2.*Upgrade"),
        ({"format_version": "1"}, "damaged"),
        ({"estimator": "forest"}, "damaged"),
        ({"state": {"$array": "absent"}}, "damaged"),
        ({"state": {"$part": "later", "fields": {}}}, "'later'.*Upgrade"),
        ({"schema": []}, "damaged"),
    ],
)
def test_a_changed_document_is_refused(saved, change, message):
    rewrite(saved, lambda document: document.update(change))
    with pytest.raises(ValueError, match=message):
        tk.load(saved)


def test_an_array_of_objects_is_never_unpickled(saved):
    rewrite(saved, array_0=np.array([{"a": 1}], dtype=object))
    with pytest.raises(ValueError, match="damaged"):
        tk.load(saved)


def test_an_array_cannot_claim_more_than_it_holds(saved):
    with zipfile.ZipFile(saved, "a") as archive, archive.open("more.npy", "w") as entry:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**14,)}
        np.lib.format.write_array_header_1_0(entry, header)
    with pytest.raises(ValueError, match="damaged"):
        tk.load(saved)


def test_zipping_again_is_allowed_within_reason(saved):
    expected = tk.load(saved).predict(X)
    rewrite(saved, write=np.savez_compressed)
    np.testing.assert_array_equal(tk.load(saved).predict(X), expected)
    rewrite(saved, write=np.savez_compressed, padding=np.zeros(70 * 10**6, np.uint8))
    with pytest.raises(ValueError, match="would unzip to 70 MB"):
        tk.load(saved)


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    class Mine(tk.MLP):
        pass

    before, estimator = saved.read_bytes(), tk.load(saved)
    with pytest.raises(NotFittedError):
        tk.save(tk.NTKRegressor(), saved)
    with pytest.raises(TypeError, match=r"save\(estimator, path\)"):
        tk.save(saved, estimator)
    with pytest.raises(ValueError, match="your own class 'Mine'"):
        tk.save(tk.NTKRegressor(Mine()).fit(X, X[:, 0]), saved)
    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(OSError, match="No space"):
        tk.save(estimator, saved)
    assert list(saved.parent.iterdir()) == [saved]
    assert saved.read_bytes() == before


def test_nested_parts_come_back_and_functions_are_refused(monkeypatch):
    @dataclass(frozen=True, init=False)
    class Stack(tk.layers.Layer):
        layers: tuple
        flag: bool

        def __init__(self, *layers, flag=False):
            vars(self).update(layers=layers, flag=flag)

    monkeypatch.setitem(values.PARTS, "stack", Stack)
    state = {"$array": [Stack(Stack(tk.MLP()), tk.TwoLayer(), flag=True), -np.inf, (1, "a")]}
    assert values.decode(json.loads(json.dumps(values.encode(state, {}))), {}) == state
    with pytest.raises(ValueError, match="your own function 'tanh'"):
        values.encode(Stack(np.tanh), {})


def test_every_public_architecture_can_be_saved():
    public = [getattr(tk, name) for name in tk.__all__]
    kinds = {each for each in public if isinstance(each, type) and tk.Architecture in each.mro()}
    assert kinds - set(values.PARTS.values()) == {tk.Architecture}
