"""Pickles that name no private module, so that classes are free to move.

A pickle calls `tangentkit.unpickle` with a class's lasting name and a version, and then gives the
new object its state. A public class only has to inherit from `Picklable`.
"""

from copy import deepcopy
from functools import cache, cached_property
from importlib import import_module
from pkgutil import resolve_name
from typing import Any, Self, TypeAlias

from tangentkit._base.errors import InputError
from tangentkit._base.version import __version__

State: TypeAlias = dict[str, Any]

# Raise this when an older release would misread some class's state.
PICKLE_VERSION = 1
# The state's entry for its version. It is None if the state is an object's attributes as they are.
_STAMP = "_pickle_version"

# A public class goes by its public name. These are the lasting names of what users hold but cannot
# import, and where each is today.
_PRIVATE = {
    "analytic-kernel": "tangentkit._kernels.fused.choice:kernel_of",
    "empirical-kernel": "tangentkit._kernels.empirical.kernel:EmpiricalKernel",
    "exported-affine": "tangentkit.torch._export:Affine",
    "exported-layer": "tangentkit.torch._export:ExportedLayer",
    "exported-network": "tangentkit.torch._export:ExportedNetwork",
    "exported-residual": "tangentkit.torch._export:Residual",
    "gradient-operator": "tangentkit._kernels.empirical.operator:GradientOperator",
    "kernel-operator": "tangentkit._kernels.operator:KernelOperator",
    "module-kernel": "tangentkit.torch._kernel:TorchKernel",
    "network": "tangentkit._models.stack_network:StackNetwork",
    "optional-solver": "tangentkit._estimators.solvers:unpickle_solver",
    "paper-dense": "tangentkit._layers.dense:PaperDense",
    "spatial-axes": "tangentkit._layers.inputs:SpatialAxes",
}
_PUBLIC_MODULES = {"_layers": "tangentkit.layers", "torch": "tangentkit.torch"}


class Picklable:
    """Its state is its attributes, less cached properties. Their names then stay for good.

    A class that holds private objects turns them into plain values in `_pack`, and back in
    `_unpack`. Copies skip both, and so keep what has been worked out.
    """

    def _pack(self, attributes: State) -> State:
        kind = type(self)
        cached = {
            key for key in attributes if isinstance(getattr(kind, key, None), cached_property)
        }
        return without(attributes, *cached)

    def _unpack(self, state: State) -> None:
        self._set_attributes(state)

    def __reduce__(self) -> tuple[Any, ...]:
        # A subclass with a `__setstate__` of its own expects its attributes as they are.
        packed = type(self).__setstate__ is Picklable.__setstate__
        return *reduction(_lasting_name(type(self))), self._stamped_state(packed)

    def __setstate__(self, state: State) -> None:
        if _STAMP not in state:
            import_module("tangentkit._old_pickles.states").upgrade(self, state)
        elif state[_STAMP] is None:
            self._set_attributes(without(state, _STAMP))
        else:
            self._unpack(without(state, _STAMP))

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__setstate__(self._stamped_state(packed=False))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(deepcopy(self._stamped_state(packed=False), memo))
        return twin

    def _stamped_state(self, packed: bool) -> Any:
        state = self.__getstate__() or {}
        if not isinstance(state, dict):  # A subclass's own form.
            return state
        return self._pack(state) | {_STAMP: PICKLE_VERSION} if packed else state | {_STAMP: None}

    def _set_attributes(self, attributes: State) -> None:
        # PyTorch's modules have a `__setstate__`, which fills in what older releases lacked.
        getattr(super(), "__setstate__", vars(self).update)(attributes)


def without(state: State, *keys: str) -> State:
    return {key: value for key, value in state.items() if key not in keys}


def reduction(name: str | type, *arguments: Any) -> tuple[Any, ...]:
    """Return what `__reduce__` does, for the class or function of this lasting name."""
    return unpickle, (name, PICKLE_VERSION, *arguments)


def unpickle(name: str | type, version: int, *arguments: Any) -> Any:
    """Return an object that awaits its state, or the result of calling a function."""
    if version > PICKLE_VERSION:
        raise InputError(
            f"The pickle has the newer state version {version}, and tangentkit {__version__} "
            f"reads only up to {PICKLE_VERSION}. Upgrade tangentkit."
        )
    found = look_up(name) if isinstance(name, str) else name
    return object.__new__(found) if isinstance(found, type) else found(*arguments)


# Every pickle names it there.
unpickle.__module__ = "tangentkit"


@cache
def look_up(name: str) -> Any:
    try:
        return resolve_name(_PRIVATE.get(name, name))
    except (AttributeError, ValueError) as error:
        raise InputError(
            f"The pickle holds {name!r:.60}, which tangentkit {__version__} does not have. "
            "Upgrade tangentkit."
        ) from error


def _lasting_name(kind: type) -> str | type:
    """Any other class, such as a user's subclass, is left for pickle to name."""
    package, _, inner = kind.__module__.partition(".")
    if package != "tangentkit":
        return kind
    public = _PUBLIC_MODULES.get(inner.partition(".")[0], "tangentkit")
    if getattr(import_module(public), kind.__name__, None) is kind:
        return f"{public}:{kind.__name__}"
    place = f"{kind.__module__}:{kind.__name__}"
    return next((name for name in _PRIVATE if _PRIVATE[name] == place), kind)
