"""What experiments work with: the data, the size of the run, and trials that are kept on disk."""

import hashlib
import itertools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import pandas as pd

from tangentkit._base.files import write_text
from tangentkit._base.progress import task
from tangentkit._base.version import __version__
from tangentkit._paper.images import Images

Choice = TypeVar("Choice")
Row: TypeAlias = Mapping[str, Any]


@dataclass
class RunConfig:
    """`images` holds the data sets that were given. Most experiments use the first."""

    quick: bool
    images: Sequence[Images]
    folder: Path | None = None
    reused: int = 0

    def pick(self, quick: Choice, full: Choice) -> Choice:
        return quick if self.quick else full

    def sweep(self, trial: Callable[..., Row | list[Row]], **grid: Iterable[Any]) -> pd.DataFrame:
        """Call `trial` with every combination of the arguments, and tabulate them with its rows.

        A trial is a module-level function of its arguments alone, which are plain values or
        `Images`. Each is saved as it ends, and read back by a run of the same code.
        """
        calls = [dict(zip(grid, each, strict=True)) for each in itertools.product(*grid.values())]
        rows = []
        with task("Trials", len(calls)) as advance:
            for arguments in calls:
                named = {
                    name: value.name if isinstance(value, Images) else value
                    for name, value in arguments.items()
                }
                rows += [{**named, **row} for row in self._rows(trial, arguments)]
                advance(1)
        return pd.DataFrame(rows)

    def _rows(self, trial: Callable[..., Row | list[Row]], arguments: Row) -> list[Row]:
        path = None if self.folder is None else self.folder / _file_name(trial, arguments)
        if path is not None and (saved := _read(path)) is not None:
            self.reused += 1
            return saved
        result = trial(**arguments)
        text = json.dumps(result if isinstance(result, list) else [result], default=_plain)
        if path is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_text(path, _sealed(text))
        return json.loads(text)


def _file_name(trial: Callable[..., Any], arguments: Row) -> str:
    call = json.dumps([_code(), trial.__module__, arguments], sort_keys=True, default=_plain)
    return f"{trial.__name__.strip('_')}-{hashlib.sha256(call.encode()).hexdigest()[:20]}.json"


@cache
def _code() -> list[str]:
    """Identify what computes the trials. An edit leaves the version number as it was."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    digests = [hashlib.sha256(source.read_bytes()).hexdigest() for source in sources]
    return [__version__, *map(version, ("numpy", "scipy", "numba")), *digests]


def _plain(value: Any) -> Any:
    return value.fingerprint if isinstance(value, Images) else value.tolist()


def _sealed(text: str) -> str:
    """Wrap a trial's rows with their checksum, since damage can leave valid JSON."""
    return f'{{"sha256": "{hashlib.sha256(text.encode()).hexdigest()}", "rows": {text}}}'


def _read(path: Path) -> list[Row] | None:
    """Return None for a missing or damaged trial, which is then run again."""
    try:
        saved = path.read_text(encoding="utf-8")
        rows: list[Row] = json.loads(saved)["rows"]
    except (FileNotFoundError, ValueError, TypeError, KeyError):
        return None
    return rows if saved == _sealed(json.dumps(rows)) else None
