"""The estimators' parameters, checked."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

from tangentkit._base.errors import InputError, listing
from tangentkit._base.pickling import without
from tangentkit._base.validation import (
    as_alpha,
    as_choice,
    as_float_dtype,
    as_generator,
    as_positive,
    shown,
)
from tangentkit._device.choice import as_device
from tangentkit._device.host import Device
from tangentkit._estimators.solvers import as_solver
from tangentkit._estimators.views import Columns
from tangentkit._models.architecture import Architecture
from tangentkit._solvers.auto import Auto
from tangentkit._solvers.nystrom import Nystrom
from tangentkit._solvers.solver import Options, Solver


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The constructor's arguments, checked."""

    model: Architecture | None
    kernel: str
    alpha: float | str
    solver: Solver
    preprocess: str | None
    dtype: str
    tol: float | None
    max_bytes: float | None
    n_jobs: int | None
    random_state: int | None
    device: Device

    @classmethod
    def of(cls, given: Any) -> Settings:
        as_generator(seed := given.random_state)
        (device := as_device(given.device)).require_float64()
        return cls(
            model=_as_model(given.model),
            kernel=as_choice(given.kernel, "kernel", ("ntk", "nngp")),
            alpha=as_alpha(given.alpha),
            solver=as_solver(given.solver),
            preprocess=_as_preprocess(given.preprocess),
            dtype=as_float_dtype(given.dtype).name,
            tol=_positive_or_none(given.tol, "tol"),
            max_bytes=_positive_or_none(given.max_bytes, "max_bytes"),
            n_jobs=_as_jobs(given.n_jobs),
            random_state=int(seed) if isinstance(seed, numbers.Integral) else None,
            device=device,
        )

    def to_state(self) -> dict[str, Any]:
        """Return plain values. The device goes, as does all of the solver that shapes no model."""
        state = without(vars(self), "device") | {"solver": self.solver._method}
        if isinstance(self.solver, Nystrom) and self.solver != Nystrom():
            state["centres"] = self.solver.centres
        return state


@dataclass(frozen=True, kw_only=True)
class Request(Options):
    """What one fit is asked for. None for `model` or `alpha` has it chosen.

    With no model, kernel="ntk" considers both kinds. X is used as given with a model or no
    `columns`.
    """

    model: Architecture | None
    kernel: str
    alpha: float | None
    columns: Columns | None
    solver: Solver = field(default_factory=Auto)


def parameters_from_state(state: dict[str, Any]) -> dict[str, Any]:
    parameters = dict(state)
    if "centres" in parameters:
        parameters["solver"] = Nystrom(parameters.pop("centres"))
    if isinstance(parameters.get("class_weight"), list):
        parameters["class_weight"] = dict(parameters["class_weight"])
    return parameters


def as_seed(random_state: Any) -> int:
    """None gives a fixed seed, so that a fit can be repeated, or resumed from a store."""
    return 0 if random_state is None else int(as_generator(random_state).integers(2**63))


def model_parameters(model: Any) -> dict[str, Any]:
    if not is_dataclass(model) or not isinstance(model, Architecture):
        return {}
    return {each.name: getattr(model, each.name) for each in fields(model) if each.init}


def replace_model(model: Any, changes: dict[str, Any]) -> Any:
    known = model_parameters(model)
    if not known:
        raise InputError(
            f"model__{next(iter(changes))} cannot be set, because model is {model!r}. "
            "Give an architecture first, such as model=tk.MLP()."
        )
    if unknown := [name for name in changes if name not in known]:
        raise InputError(
            f"Invalid parameter 'model__{unknown[0]}': {type(model).__name__} has only "
            f"{listing(known)}."
        )
    return replace(model, **changes)


def _as_model(model: Any) -> Architecture | None:
    if model is None or isinstance(model, Architecture):
        return model
    raise TypeError(
        f"model must be None or an architecture, such as tk.MLP(), but is {shown(model)}. "
        "For a real network or a bare kernel, use tk.analyze(model, X).predict."
    )


def _as_preprocess(preprocess: Any) -> str | None:
    if preprocess is None or (isinstance(preprocess, str) and preprocess == "auto"):
        return preprocess
    raise InputError(
        f"preprocess must be 'auto' or None, but is {shown(preprocess)}. "
        "Put a transformer of your own before the estimator in a Pipeline."
    )


def _positive_or_none(value: Any, name: str) -> float | None:
    return None if value is None else as_positive(value, name)


def _as_jobs(n_jobs: Any) -> int | None:
    if n_jobs is None:
        return None
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise InputError(
            f"n_jobs must be None, a number of threads or -1 for every core, but is {n_jobs!r}."
        )
    return int(n_jobs)
