"""Machine code kept on disk between processes.

numba's own cache misses changes to what a function takes from other files, has nowhere to go when
the install and home folders are read-only, and fails the call on a full disk or a damaged file.
"""

import hashlib
import os
import pickle
import re
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from tangentkit._base.files import atomic_writer

_TOOLS = sys.version, numba.__version__, llvmlite.__version__, np.__version__
_SEAL_BYTES = hashlib.sha256().digest_size


class CodeCache(NullCache):  # type: ignore[misc]
    """One file for each signature and processor, sealed with the sources that it came from."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._source = Path(function.__code__.co_filename)
        # Read now, as an upgrade may replace the files while this process runs.
        self._stamp = repr((_TOOLS, _sources(function.__module__))).encode()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        name = self._file_name(sig, target_context.codegen())
        for folder, private in _folders(self._source):
            with suppress(OSError):
                if private and not _is_private(folder):
                    continue
                with (folder / name).open("rb") as file:
                    # The folder may have been swapped since it was checked.
                    if private and not _is_ours(os.fstat(file.fileno())):
                        continue
                    seal, code = file.read(_SEAL_BYTES), file.read()
                if seal == self._seal(code):
                    return CompileResult._rebuild(target_context, *pickle.loads(code))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # Addresses hold only in this process.
            return
        name, code = self._file_name(sig, cres.codegen), dumps(cres._reduce())
        for folder, private in _folders(self._source):
            with suppress(OSError):
                folder.mkdir(0o700 if private else 0o777, parents=True, exist_ok=True)
                if private and not _is_private(folder):
                    continue
                with atomic_writer(folder / name, durable=False) as file:
                    file.write(self._seal(code) + code)
                return

    def _seal(self, code: bytes) -> bytes:
        return hashlib.sha256(self._stamp + code).digest()

    def _file_name(self, signature: Any, codegen: Any) -> str:
        function = self._function
        captured = [cell.cell_contents for cell in function.__closure__ or ()]
        settings = numba.config.BOUNDSCHECK, int(numba.config.OPT), codegen.magic_tuple()
        key = self._source, function.__qualname__, captured, signature, settings
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        return (
            f"{self._source.stem}.{function.__name__}-{digest}.{sys.implementation.cache_tag}.jit"
        )


def _folders(source: Path) -> Iterator[tuple[Path, bool]]:
    """Yield the places to try, and whether each must be private: loading from one runs its code."""
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR, "tangentkit"), False
        return
    yield source.parent / "__pycache__", False
    with suppress(RuntimeError):  # The user has no home.
        chosen = Path(os.environ.get("LOCALAPPDATA" if os.name == "nt" else "XDG_CACHE_HOME", ""))
        yield (chosen if chosen.is_absolute() else Path.home() / ".cache") / "tangentkit", True
    with suppress(OSError):  # Nor is there a temporary folder.
        user = "cache" if os.name == "nt" else os.geteuid()
        yield Path(tempfile.gettempdir(), f"tangentkit-{user}"), True


def _is_ours(status: os.stat_result) -> bool:
    # On Windows both folders lie within the user's profile.
    return os.name == "nt" or status.st_uid == os.geteuid()


def _is_private(folder: Path) -> bool:
    status = folder.lstat()
    is_closed = os.name == "nt" or not status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    return stat.S_ISDIR(status.st_mode) and _is_ours(status) and is_closed


def _sources(module: str) -> list[tuple[str, str]]:
    """Return the digests of a module and of all that it draws on within its package."""
    digests, pending = {}, {module}
    while pending:
        name = pending.pop()
        digests[name], imported = _read(name)
        pending |= imported - digests.keys()
    return sorted(digests.items())


@cache
def _read(name: str) -> tuple[str, set[str]]:
    module, package = sys.modules[name], name.partition(".")[0]
    source = Path(module.__file__ or "").read_bytes()
    imported = set(re.findall(r"^from ([\w.]+) import", source.decode(), flags=re.MULTILINE))
    if not hasattr(module, "__path__"):  # A package gains each submodule that anyone imports.
        imported |= {x.__name__ for x in vars(module).values() if isinstance(x, ModuleType)}
    own = {other for other in imported & sys.modules.keys() if other.startswith(f"{package}.")}
    return hashlib.sha256(source).hexdigest(), own
