"""Layers that are made of other layers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

from tangentkit._base.errors import InputError
from tangentkit._base.namespace import AnyArray
from tangentkit._layers import stack
from tangentkit._layers.layer import Layer, Spec
from tangentkit._layers.splicing import Nested, as_layers
from tangentkit._layers.state import KernelState
from tangentkit._layers.tape import Linearized, Tape
from tangentkit._layers.weights import WeightSpec


@dataclass(frozen=True, init=False, repr=False)
class Residual(Layer):
    """x + branch(x), where the branch is `layers`. It keeps the shape and ends in Dense or Conv."""

    layers: tuple[Layer, ...]

    _saved_name = "residual"

    def __init__(self, *layers: Nested, **replaced: Sequence[Nested]) -> None:
        self._store(layers=as_layers("Residual", layers, replaced))

    def __repr__(self) -> str:
        return f"Residual({', '.join(map(repr, self.layers))})"

    @property
    def _branches(self) -> tuple[tuple[Layer, ...], ...]:
        return (self.layers,)

    def _with_branches(self, branches: tuple[tuple[Layer, ...], ...]) -> Self:
        return self._with(layers=branches[0])

    def _output_spec(self, spec: Spec) -> Spec:
        if spec.not_wide:
            raise InputError(
                f"{spec.reader}, gets {spec.not_wide}, whose size is not the network's width, so "
                "its branch would change the shape. Put a Dense() or Conv() before it."
            )
        place = spec.reader.partition(",")[0]
        branch = stack.specs(self.layers, replace(spec, independent=False), f"{place}.")
        for before, after in pairwise(branch):
            if after.positions != before.positions:
                raise InputError(
                    f"{before.reader}, changes the shape inside a Residual, so the branch cannot "
                    "be added to its input. Move it outside; a branch's Conv needs stride=1 and "
                    'padding "same" or "circular".'
                )
        if not branch[-1].independent or branch[-1].not_gaussian:
            raise InputError(
                f"{spec.reader}, has a branch that ends in {self.layers[-1]!r}, so what it adds is "
                "not a Gaussian independent of its input. End the branch with Dense() or Conv()."
            )
        return spec

    def _kernel(self, state: KernelState) -> KernelState:
        return state + stack.kernel(self.layers, state)

    def _init(self, spec: Spec) -> list[WeightSpec]:
        return stack.init(self.layers, spec)

    def _apply(self, x: AnyArray, tape: Tape) -> Linearized:
        added, vjp, jvp = stack.apply(self.layers, x, tape)
        return Linearized(
            x + added,
            lambda cotangent: cotangent + vjp(cotangent),
            lambda tangent: tangent + jvp(tangent),
        )
