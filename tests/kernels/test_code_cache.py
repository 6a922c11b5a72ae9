"""Where machine code is kept, and when it may be used again."""

import os
import sys
import tempfile
from importlib import import_module, invalidate_caches

import numba
import pytest

from tangentkit._kernels.fused import code_cache

pytestmark = pytest.mark.skipif(os.name == "nt", reason="uses POSIX permissions")

SOURCES = {
    "__init__": "",
    "constants": "FACTOR = 2\n",
    "helper": """
from sample.constants import FACTOR
from tangentkit._kernels.fused.jit import inlined

@inlined
def scale(x):
    return FACTOR * x
""",
    "loops": """
from sample.helper import scale
from tangentkit._kernels.fused.jit import compiled

@compiled
def loop(x):
    return scale(x)
""",
}


@pytest.fixture
def package(tmp_path, monkeypatch):
    for name in ("sample", "home", "temporary"):
        (tmp_path / name).mkdir()
    for name, source in SOURCES.items():
        (tmp_path / "sample" / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return tmp_path / "sample"


@pytest.fixture
def last_resort(package):
    block(package / "__pycache__", package.parent / "home" / ".cache")
    return package.parent / "temporary" / f"tangentkit-{os.geteuid()}"


def block(*folders):
    """A file in a folder's place stops root too, unlike permissions."""
    for folder in folders:
        folder.touch()


def start_afresh(x=1):
    """Import the package as a new process would. Return its result, and whether it was cached."""
    code_cache._read.cache_clear()
    invalidate_caches()
    loop = import_module("sample.loops").loop
    result = loop(x)
    for name in [name for name in sys.modules if name.partition(".")[0] == "sample"]:
        del sys.modules[name]
    return result, bool(loop.stats.cache_hits)


def test_each_signature_is_kept_beside_the_source(package):
    results = [start_afresh(x) for x in (1, 0.25, 1, 0.25)]
    assert results == [(2, False), (0.5, False), (2, True), (0.5, True)]
    assert len(list(package.glob("__pycache__/*.jit"))) == 2


def test_a_change_two_imports_away_replaces_the_code(package):
    start_afresh()
    (package / "constants.py").write_text("FACTOR = 3\n")
    assert [start_afresh(), start_afresh()] == [(3, False), (3, True)]
    assert len(list(package.rglob("*.jit"))) == 1


def test_a_new_compiler_replaces_the_code(package, monkeypatch):
    start_afresh()
    monkeypatch.setattr(code_cache, "_TOOLS", ("newer",))
    assert start_afresh() == (2, False)


def test_a_damaged_file_is_replaced(package):
    start_afresh()
    (file,) = package.rglob("*.jit")
    file.write_bytes(file.read_bytes()[:-100])
    assert [start_afresh(), start_afresh()] == [(2, False), (2, True)]


def test_a_read_only_install_uses_the_home_folder(package):
    block(package / "__pycache__")
    assert [start_afresh(), start_afresh()] == [(2, False), (2, True)]
    assert list(package.parent.glob("home/.cache/tangentkit/*.jit"))


def test_numbas_setting_chooses_the_folder(package, monkeypatch):
    start_afresh()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(package.parent / "chosen"))
    assert [start_afresh(), start_afresh()] == [(2, False), (2, True)]
    assert list(package.parent.glob("chosen/tangentkit/*.jit"))


def test_a_read_only_home_uses_a_private_temporary_folder(last_resort):
    assert [start_afresh(), start_afresh()] == [(2, False), (2, True)]
    assert last_resort.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("fault", ["open", "link", "another owner"])
def test_a_folder_that_is_not_private_is_neither_read_nor_written(last_resort, fault, monkeypatch):
    start_afresh()
    if fault == "open":
        last_resort.chmod(0o777)
    elif fault == "link":
        last_resort.symlink_to(last_resort.rename(last_resort.with_name("elsewhere")))
    else:
        user = os.geteuid() + 1
        last_resort = last_resort.rename(last_resort.with_name(f"tangentkit-{user}"))
        monkeypatch.setattr(os, "geteuid", lambda: user)
    assert [start_afresh(), start_afresh(0.25)] == [(2, False), (0.5, False)]
    assert len(list(last_resort.iterdir())) == 1


def test_with_nowhere_to_write_the_call_still_works(last_resort):
    block(last_resort)
    assert [start_afresh(), start_afresh()] == [(2, False), (2, False)]
