"""The `solver` argument: its names, and its objects in pickles."""

from importlib import import_module
from typing import Any

from tangentkit._base.pickling import reduction
from tangentkit._base.validation import as_choice, shown
from tangentkit._kernels.backend import Backend
from tangentkit._solvers.auto import Auto
from tangentkit._solvers.cg import ConjugateGradients
from tangentkit._solvers.exact import Exact
from tangentkit._solvers.nystrom import Nystrom
from tangentkit._solvers.rows import Rows
from tangentkit._solvers.solver import Solution, Solver

__all__ = ["ConjugateGradients", "Exact", "Nystrom", "Solver", "as_solver", "reduce_optional"]

_NAMED = {kind._method: kind for kind in (Auto, Exact, ConjugateGradients, Nystrom)}


def as_solver(solver: Any, **arguments: Any) -> Solver:
    """A name stands for its solver, made with `arguments`."""
    if isinstance(solver, Solver):
        return solver
    if not isinstance(solver, str):
        raise TypeError(
            "solver must be a name, such as 'cg', or a solver object, such as "
            f"tk.Nystrom(centres=500) or Distributed(client), but is {shown(solver)}."
        )
    return _NAMED[as_choice(solver, "solver", _NAMED)](**arguments)


class _Uninstalled(Solver):
    """Stands in for an unpickled solver whose extra is missing, so its model still predicts."""

    def __init__(self, module: str, name: str, state: dict[str, Any]) -> None:
        self._origin = module, name, state
        vars(self)["_method"] = state["_method"]

    def __repr__(self) -> str:
        return f"{self._origin[1]}(<not installed>)"

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_optional(*self._origin)

    def _backend(self) -> Backend:
        return self._installed()._backend()

    def _prepare(self, *arguments: Any) -> Rows:
        return self._installed()._prepare(*arguments)

    def _solve(self, *arguments: Any) -> Solution:
        return self._installed()._solve(*arguments)

    def _installed(self) -> Solver:
        import_module(self._origin[0])  # Its error says what to install.
        return unpickle_solver(*self._origin)


def reduce_optional(module: str, name: str, state: dict[str, Any]) -> tuple[Any, ...]:
    """Pickle a solver so that it loads even where its extra is not installed."""
    public = module.partition("._")[0] if module.startswith("tangentkit.") else module
    return reduction("optional-solver", public, name, state)


def unpickle_solver(module: str, name: str, state: dict[str, Any]) -> Solver:
    try:
        kind = getattr(import_module(module), name)
    except ModuleNotFoundError:
        return _Uninstalled(module, name, state)
    solver: Solver = object.__new__(kind)
    vars(solver).update(state)
    return solver
