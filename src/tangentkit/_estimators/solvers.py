"""The solvers that an estimator can be given."""

from __future__ import annotations

import os
from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar

from tangentkit._base.validation import as_choice, as_count, shown
from tangentkit._solvers.backend import Backend


class Solver:
    """How to solve (`_method`), and where the kernel is computed and kept (`_backend`)."""

    _method: ClassVar[str]

    def _backend(self) -> Backend:
        return Backend(getattr(self, "store", None))


@dataclass(frozen=True)
class Exact(Solver):
    """Factorise the whole kernel matrix, which also gives every row's leave-one-out prediction.

    Parameters
    ----------
    store : path or None
        A folder that keeps finished tiles of the kernel, so that an interrupted fit resumes.
    """

    store: str | os.PathLike[str] | None = None

    _method = "exact"

    def __post_init__(self) -> None:
        _require_folder_name(self.store)


@dataclass(frozen=True)
class ConjugateGradients(Solver):
    """Iterate to `tol`, keeping the tiles that fit in `max_bytes` and recomputing the rest.

    Parameters
    ----------
    max_iterations : int or None
        Stop there, with a warning if `tol` was not reached.
    store : path or None
        A folder that keeps finished tiles and the solver's state, so that an interrupted fit
        resumes.
    """

    max_iterations: int | None = None
    store: str | os.PathLike[str] | None = None

    _method = "cg"

    def __post_init__(self) -> None:
        if self.max_iterations is not None:
            as_count(self.max_iterations, "max_iterations")
        _require_folder_name(self.store)


@dataclass(frozen=True)
class Nystrom(Solver):
    """Approximate the kernel through some of the rows, in time linear in the number of rows.

    Parameters
    ----------
    centres : int
        How many distinct rows to draw. More are more accurate, and the time grows as their square.
    """

    centres: int = 2000

    _method = "nystrom"

    def __post_init__(self) -> None:
        as_count(self.centres, "centres")


class _Uninstalled(Solver):
    """Stands in for an unpickled solver whose extra is missing, so its model still predicts."""

    def __init__(self, module: str, name: str, state: dict[str, Any]) -> None:
        self._origin = module, name, state
        vars(self)["_method"] = state["_method"]

    def __repr__(self) -> str:
        return f"{self._origin[1]}(<not installed>)"

    def __reduce__(self) -> tuple[Any, ...]:
        return unpickle_solver, self._origin

    def _backend(self) -> Backend:
        import_module(self._origin[0])  # Its error says what to install.
        return unpickle_solver(*self._origin)._backend()


def unpickle_solver(module: str, name: str, state: dict[str, Any]) -> Solver:
    """Pickles name this function, so it must stay here."""
    try:
        kind = getattr(import_module(module), name)
    except ModuleNotFoundError:
        return _Uninstalled(module, name, state)
    solver: Solver = object.__new__(kind)
    vars(solver).update(state)
    return solver


_NAMED = {kind._method: kind for kind in (Exact, ConjugateGradients, Nystrom)}


def as_solver(solver: Any) -> Solver | None:
    """Return None for "auto"."""
    if isinstance(solver, Solver):
        return solver
    if not isinstance(solver, str):
        raise TypeError(
            "solver must be a name, such as 'cg', or a solver object, such as "
            f"tk.Nystrom(centres=500) or Distributed(client), but is {shown(solver)}."
        )
    name = as_choice(solver, "solver", ("auto", *_NAMED))
    return None if name == "auto" else _NAMED[name]()


def _require_folder_name(store: Any) -> None:
    if not (store is None or isinstance(store, str | os.PathLike)):
        raise TypeError(f"store must be the path of a folder or None, but is {shown(store)}.")
