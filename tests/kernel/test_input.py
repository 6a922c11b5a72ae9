"""What kernels and architectures accept, and what they refuse."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from kernel.references import KERNELS, MODELS, gaussian

import tangentkit as tk

PIXELS = np.random.default_rng(0).integers(0, 256, (9, 12))
FORMS = {
    "uint8": PIXELS.astype(np.uint8),
    "int8": PIXELS.astype(np.int8),
    "int64": PIXELS * 2**50,
    "bool": PIXELS > 127,
    "float16": PIXELS.astype(np.float16),
    "float32": PIXELS.astype(np.float32) / 255,
    "big-endian": PIXELS.astype(">f8"),
    "column-major": np.asfortranarray(PIXELS / 255),
    "strided": (PIXELS / 255)[::-1, ::2],
    "read-only": np.broadcast_to(PIXELS / 255, PIXELS.shape),
    "images": PIXELS.reshape(9, 2, 2, 3),
    "list": PIXELS.tolist(),
    "frame": pd.DataFrame(PIXELS),
    "mixed frame": pd.DataFrame({"a": [1, 2], "b": [True, False], "c": [0.5, -1]}),
    "nullable frame": pd.DataFrame(PIXELS).convert_dtypes(),
}
each_kernel = pytest.mark.parametrize("kernel", KERNELS, ids=repr)


@each_kernel
@pytest.mark.parametrize("form", FORMS)
def test_input_gives_the_same_as_its_float64_copy(kernel, form):
    X = FORMS[form]
    copy = np.array(X, dtype=float).reshape(len(X), -1)
    np.testing.assert_array_equal(kernel(X), kernel(copy), strict=True)
    np.testing.assert_array_equal(kernel.diag(X), kernel.diag(copy), strict=True)


def test_sparse_input():
    np.testing.assert_array_equal(KERNELS[0](scipy.sparse.csr_array(PIXELS)), KERNELS[0](PIXELS))


@each_kernel
def test_input_is_left_unchanged(kernel):
    X = gaussian(20, 3)
    kernel(X)
    np.testing.assert_array_equal(X, gaussian(20, 3))


@each_kernel
def test_duplicate_rows_are_ordinary(kernel):
    row = gaussian(1, 50)
    np.testing.assert_allclose(kernel(np.repeat(row, 40, axis=0)), kernel.diag(row)[0], rtol=1e-15)


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_values_that_are_not_finite_are_placed(value, word):
    kernel, good, bad = KERNELS[0], gaussian(5, 3), gaussian(5, 3)
    bad[3, 1] = value
    for method in (kernel, kernel.diag, kernel.operator):
        with pytest.raises(ValueError, match=f"X contains {word} at row 3, column 1"):
            method(bad)
    with pytest.raises(ValueError, match=f"Z contains {word} at row 3, column 1"):
        kernel(good, bad)


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"X": [1.0, 2.0]}, ValueError, r"X must have one sample per row.*\(2,\).*reshape"),
        ({"X": 1.0}, ValueError, "X must have one sample per row"),
        ({"X": np.ones((3, 0))}, ValueError, "X has no features"),
        ({"X": [[1, 2], [3]]}, ValueError, "X is ragged: row 1"),
        ({"X": [[1, 2]], "Z": [[1, 2, 3]]}, ValueError, r"Z have shape \(3,\).*X.*\(2,\)"),
        ({"X": [["a", "b"]]}, TypeError, "X must hold real numbers"),
        ({"X": [[1j]]}, TypeError, "X must hold real numbers"),
        ({"X": None}, TypeError, "X must hold real numbers"),
        ({"X": [[1, None]]}, ValueError, "None at row 0, column 1"),
        ({"X": [[1, 10**400]]}, ValueError, "X.*too large for float64 at row 0, column 1"),
        ({"X": [[1]], "dtype": "float16"}, ValueError, "dtype.*'float64' and 'float32'"),
        ({"X": [[1]], "dtype": "nonsense"}, ValueError, "dtype is 'nonsense'"),
    ],
)
def test_bad_arguments_are_named(arguments, kind, message):
    with pytest.raises(kind, match=message):
        KERNELS[0](**arguments)


@each_kernel
@pytest.mark.parametrize("size", [1e160, 1.7e308])
@pytest.mark.usefixtures("small_tiles")
def test_overflow_is_refused_with_its_row(kernel, size):
    X = gaussian(40, 3)
    X[25] = size
    for method in (kernel, kernel.diag, kernel.operator):
        with pytest.raises(ValueError, match="overflows float64 at row 25 of X"):
            method(X)
    with pytest.raises(ValueError, match="row 25 of Z"):
        kernel(X[:3], X)


@each_kernel
def test_float32_overflow_suggests_float64(kernel):
    assert np.isfinite(kernel([[1e25]])).all()
    with pytest.raises(ValueError, match=r"overflows float32 at row 0.*float64"):
        kernel([[1e25]], dtype="float32")


@pytest.mark.parametrize("model", [tk.MLP(output_scale=1e200), tk.MLP(bias_std=1e200)], ids=repr)
def test_a_network_that_overflows_is_refused(model):
    with pytest.raises(ValueError, match="overflows float64"):
        model.ntk()([[1.0]])


@pytest.mark.parametrize(
    ("architecture", "name", "value"),
    [
        (tk.MLP, "hidden_layers", -1),
        (tk.MLP, "hidden_layers", 2.5),
        (tk.MLP, "hidden_layers", True),
        (tk.MLP, "hidden_layers", 10**9),
        (tk.MLP, "activation", "nonsense"),
        (tk.MLP, "bias_std", -0.1),
        (tk.MLP, "bias_std", np.nan),
        (tk.MLP, "bias_std", 10**400),
        (tk.MLP, "output_scale", 0),
        (tk.MLP, "frozen_layers", 3),
        (tk.TwoLayer, "init_std", np.inf),
        (tk.TwoLayer, "zero_output", "yes"),
    ],
    ids=lambda value: f"{value!s:.20}",
)
def test_a_bad_architecture_names_its_argument(architecture, name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        architecture(**{name: value})


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_architectures_and_kernels_pickle_and_hash(model):
    X = gaussian(5, 3)
    for original in (model, model.ntk(), model.nngp()):
        copy = pickle.loads(pickle.dumps(original))
        assert {original: "found"}[copy] == "found"
        assert repr(copy) == repr(original)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model.ntk()))(X), model.ntk()(X))


def test_different_models_are_unequal():
    assert len(set(MODELS)) == len({model.ntk() for model in MODELS}) == len(MODELS)


def test_architectures_are_frozen_and_keyword_only():
    with pytest.raises(dataclasses.FrozenInstanceError):
        tk.MLP().hidden_layers = 3
    with pytest.raises(TypeError, match="positional"):
        tk.MLP(3)


def test_reordered_columns_are_refused():
    frame = pd.DataFrame(np.eye(2), columns=["a", "b"])
    with pytest.raises(ValueError, match="another order"):
        tk.MLP().ntk()(frame, frame[["b", "a"]])
