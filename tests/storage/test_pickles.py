"""Pickles: those of earlier releases open whole, and new ones name nothing private."""

import copy
import io
import json
import os
import pickle
import pickletools
import re
import subprocess
import sys
import threading
from pkgutil import resolve_name

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.utils.fixes import parse_version
from storage.kept_models import RELEASE
from storage.kept_pickles import FOLDER, ROWS, Y, answers, exports, load
from storage.users_code import WithUnits

import tangentkit as tk
from tangentkit._base import pickling

KEPT = sorted(path.name for path in FOLDER.iterdir() if path.suffix in (".pkl", ".joblib", ".pt"))
# These hold scikit-learn's own objects, which it cannot read from a later release.
FOREIGN = {"pipeline.joblib", "grid-search.joblib", "svc.pkl", "gaussian-process.pkl"}


def assert_same(found, expected, place=""):
    if isinstance(expected, dict):  # A later release may add fields.
        for key in expected:
            assert_same(found[key], expected[key], f"{place}.{key}")
    elif isinstance(expected, list):
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, f"{place}[{index}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-6, abs=1e-9, nan_ok=True), place
    elif isinstance(expected, str):  # A function's repr has its address.
        assert re.sub(" at 0x\\w+", "", found) == re.sub(" at 0x\\w+", "", expected), place
    else:
        assert found == expected, place


def private_names(data):
    texts = (argument for _, argument, _ in pickletools.genops(data) if isinstance(argument, str))
    return {text for text in texts if text.startswith("tangentkit") and "._" in text}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", KEPT)
def test_a_kept_pickle_gives_its_answers_and_pickles_again_in_the_new_form(name):
    if name in FOREIGN and parse_version(sklearn.__version__) < parse_version("1.9"):
        pytest.skip("A later scikit-learn wrote it.")
    expected = json.loads((FOLDER / name).with_suffix(".json").read_text())
    value = load(FOLDER / name)
    unused = pickle.dumps(value)
    assert_same(answers(name, value), expected)
    assert private_names(unused) | private_names(pickle.dumps(value)) == set()
    assert_same(answers(name, pickle.loads(unused)), expected)


@pytest.mark.skipif(tk.__version__ != RELEASE, reason=f"Release {RELEASE} writes them.")
def test_this_release_has_its_pickles_and_they_name_nothing_private():
    for name in ("model-command-units.pkl", "recipes.pkl", "questions.pkl", "graph-stack.pkl"):
        assert private_names((FOLDER / name).read_bytes()) == set()


def test_a_new_process_needs_no_import_to_open_them():
    program = (
        "import pickle, sys\n"
        "for path in sys.argv[1:]:\n"
        "    print(type(pickle.load(open(path, 'rb'))).__name__)\n"
        "assert 'torch' not in sys.modules"
    )
    paths = [FOLDER / name for name in ("model-command.pkl", "analysis-matrix-free.pkl")]
    settings = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-c", program, *paths], env=settings)
    assert printed.split() == [b"NTKClassifier", b"Analysis"]


def test_the_classes_and_functions_of_0_1_0_are_found_by_their_old_paths():
    kept = pickle.loads((FOLDER / "exports.pickle").read_bytes())
    assert len(kept) > 70
    assert [name for name, value in kept.items() if value is not resolve_name(name)] == []


def test_every_public_class_has_versioned_state():
    classes = [each for each in exports().values() if isinstance(each, type)]
    plain = [each for each in classes if not issubclass(each, pickling.Picklable | Exception)]
    assert plain == []


def test_a_kept_regime_draws_the_map_of_a_new_one():
    kept = next(each for each in load(FOLDER / "results.pkl") if isinstance(each, tk.Regime))
    fresh = tk.analyze(tk.TwoLayer(), ROWS).regime(Y, 64)
    maps = [each.plot(Figure().subplots()) for each in (pickle.loads(pickle.dumps(kept)), fresh)]
    np.testing.assert_allclose(*(ax.lines[0].get_ydata() for ax in maps), rtol=1e-3)


def test_a_kept_analysis_knows_its_columns():
    analysis = pickle.loads(pickle.dumps(load(FOLDER / "analyses.pkl")[1]))
    with pytest.raises(ValueError, match="in another order"):
        analysis.predict(Y, pd.DataFrame(ROWS, columns=["b", "a", "c"]), initial="zero")


def test_a_command_reads_files_with_a_pickled_model_as_it_did(tmp_path):
    for name in ("command", "command-regressor"):
        tk.save(pickle.loads(pickle.dumps(load(FOLDER / f"model-{name}.pkl"))), tmp_path / "new")
        tk.save(tk.load(FOLDER.parent / "models" / f"{name}.npz"), tmp_path / "kept")
        assert (tmp_path / "new").read_bytes() == (tmp_path / "kept").read_bytes()


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_samples_pickle_in_every_protocol(protocol):
    data = pickle.dumps(tk.Samples(ROWS, mask=ROWS > 0), protocol)
    assert private_names(data) == set()
    np.testing.assert_array_equal(pickle.loads(data).mask, ROWS > 0)


@pytest.mark.parametrize("value", [tk.MLP(), tk.MLP().ntk(), tk.NTKRegressor()])
def test_a_newer_state_version_asks_for_an_upgrade(value, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pickling, "PICKLE_VERSION", pickling.PICKLE_VERSION + 1)
        data = pickle.dumps(value)
    with pytest.raises(ValueError, match=r"newer state version.*Upgrade tangentkit"):
        pickle.loads(data)


@pytest.mark.parametrize("value", [tk.MLP(), tk.MLP().ntk()])
def test_a_class_from_a_later_release_asks_for_an_upgrade(value):
    data = pickle.dumps(value, 0).replace(b":MLP", b":Later").replace(b"paper-", b"later-")
    with pytest.raises(ValueError, match=r"[Ll]ater.*does not have. Upgrade"):
        pickle.loads(data)


class Locked(tk.NTKRegressor):
    def __getstate__(self):
        return {key: value for key, value in vars(self).items() if key != "lock"}


class Relocked(Locked):
    def __setstate__(self, state):
        vars(self).update(state, lock=threading.Lock())


class Polite(Locked):
    def __setstate__(self, state):
        super().__setstate__(state)
        self.lock = threading.Lock()


def by_joblib(value):
    joblib.dump(value, file := io.BytesIO())
    return joblib.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, by_joblib])
@pytest.mark.parametrize("kind", [Locked, Relocked, Polite])
def test_a_subclass_may_have_pickling_hooks_of_its_own(kind, duplicate):
    estimator = kind(tk.TwoLayer()).fit(ROWS, Y)
    estimator.lock = threading.Lock()
    twin = duplicate(estimator)
    assert type(twin) is kind
    assert hasattr(twin, "lock") == (kind is not Locked)
    np.testing.assert_array_equal(twin.predict(-ROWS), estimator.predict(-ROWS))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, by_joblib])
def test_own_attributes_and_parameters_come_back_as_they_were(duplicate):
    estimator = WithUnits("feet").fit(ROWS, Y)
    estimator.itself, estimator.alpha = estimator, "not yet valid"
    twin = duplicate(estimator)
    assert twin.itself is twin
    assert (twin.alpha, twin._notes) == ("not yet valid", "20 lengths in feet")
    assert clone(twin).units == "feet"
    assert vars(twin).keys() == vars(estimator).keys()


def test_a_copy_of_an_analysis_keeps_what_it_has_worked_out():
    analysis = tk.analyze(tk.TwoLayer(), ROWS)
    assert np.shares_memory(analysis.eigenvalues, copy.copy(analysis).eigenvalues)


def test_a_sweep_and_its_analysis_pickle_without_private_names():
    analysis = tk.analyze(tk.MLP().build(3, 32, 2, random_state=0), ROWS)
    recipes, classes = [tk.Recipe(0.01, 12, optimizer="adam")], 1 * (Y > 0)
    sweep = analysis.sweep(classes, recipes)
    data = pickle.dumps((analysis, sweep))
    assert private_names(data) == set()
    again, kept = pickle.loads(data)
    assert repr(kept) == repr(again.sweep(classes, recipes)) == repr(sweep)


@pytest.mark.parametrize("kind", [tk.NTKClassifier, tk.NTKRegressor])
def test_an_estimator_pickles_its_fit_only_as_a_saved_model(kind):
    fitted = kind().fit(np.tile(ROWS, (3, 1)), np.tile(np.sign(Y), 3))
    private = {name for name in fitted.__reduce__()[2] if name.startswith("_")}
    assert private == {"_saved_fit", "_schema", "_pickle_version"}
