import json

import numpy as np
import pandas as pd
import pytest
from commands.running import run
from storage.kept_models import (
    COMMAND_TARGETS,
    FOLDER,
    NEW_IN_RELEASE,
    RELEASE,
    TABLE,
    answers,
    examples,
    table_of,
)

import tangentkit as tk
from tangentkit._storage.values import PARTS


def kept_model(name):
    path = FOLDER / f"{name}.npz"
    if name in NEW_IN_RELEASE and tk.__version__ != RELEASE and not path.exists():
        pytest.skip(f"Release {RELEASE} writes it.")
    return path


@pytest.mark.parametrize("name", examples())
def test_a_kept_model_still_gives_its_answers(name):
    _, X, _ = examples()[name]
    found = answers(tk.load(kept_model(name)), X[-4:])
    for key, values in json.loads((FOLDER / f"{name}.json").read_text()).items():
        expected = np.array(values)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found[key], expected, rtol=1e-6, atol=1e-8)
        else:
            assert found[key].tolist() == values


def test_the_kept_models_hold_what_they_are_kept_for():
    widening, weighted, units = (tk.load(kept_model(name)) for name in NEW_IN_RELEASE)
    assert "learnt steps" in [member.inputs for member in widening.members_]
    interval = widening.predict_interval(examples()["widening-regressor"][1])
    widths = interval.upper - interval.lower
    assert widths.max() > 1.5 * widths.min()
    assert weighted.class_weight == {"rare": 4}
    assert (units._schema.types["size"].unit, units._schema.target_type.unit) == ("kg", "million")


def test_every_architecture_and_layer_is_in_a_kept_model():
    kept = b"".join(path.read_bytes() for path in FOLDER.glob("*.npz"))
    assert [name for name in PARTS if f'"$part": "{name}"'.encode() not in kept] == []


@pytest.mark.parametrize("name", COMMAND_TARGETS)
def test_a_kept_model_still_reads_files_as_it_did(name, tmp_path):
    result = run("predict", kept_model(name), table_of(name), "--out", tmp_path / "p.csv")
    assert result.exit_code == 0
    files = (tmp_path / "p.csv", FOLDER / f"{name}.csv")
    labels = {"prediction": str} if COMMAND_TARGETS[name] == "grade" else None
    pd.testing.assert_frame_equal(*(pd.read_csv(file, dtype=labels) for file in files))


@pytest.mark.parametrize("name", ["table-classifier", "table-regressor"])
def test_the_command_reads_dates_and_booleans_for_a_model_from_python(name, tmp_path):
    run("predict", FOLDER / f"{name}.npz", TABLE, "--out", tmp_path / "p.csv")
    found = pd.read_csv(tmp_path / "p.csv").prediction[-4:].tolist()
    assert found == pytest.approx(json.loads((FOLDER / f"{name}.json").read_text())["prediction"])
