"""Layers that give the same inputs to several branches, and join what those put out."""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, pairwise
from typing import Self

from tangentkit._base.errors import InputError
from tangentkit._base.namespace import AnyArray, namespace
from tangentkit._layers import stack
from tangentkit._layers.layer import Layer, Spec, by
from tangentkit._layers.splicing import Nested, as_branches, as_layers
from tangentkit._layers.stack import Stack
from tangentkit._layers.state import KernelState
from tangentkit._layers.tape import Linearized, Tape, joined
from tangentkit._layers.weights import WeightSpec


class Join(Layer):
    def _branch_specs(self, spec: Spec) -> list[list[Spec]]:
        inputs = replace(spec, independent=False)
        return [
            stack.specs(branch, inputs, f"{spec.place}.{self._branch_name(index)}")
            for index, branch in enumerate(self._branches)
        ]

    def _branch_name(self, index: int) -> str:
        return f"branches[{index}]."

    def _output_spec(self, spec: Spec) -> Spec:
        found = self._branch_specs(spec)
        ends = [each[-1] for each in found]
        if len({end.positions for end in ends}) > 1:
            steps = (step for each in found for step in pairwise(each))
            culprit = next(a.reader for a, b in steps if a.positions != b.positions)
            sizes = " and ".join(by(end.positions) or "no" for end in ends)
            raise InputError(
                f"{spec.reader}, has branches of different shapes"
                + (f", with {sizes} positions" if spec.source else "")
                + f": {culprit}, changes the shape. Give every branch the same strides, padding "
                "and pooling. For a shortcut with a stride, use Sum([...], [Conv(1, stride)])."
            )
        independent = spec.independent or all(end.independent for end in ends)
        return replace(self._joined_spec(spec, ends), independent=independent)

    def _joined_spec(self, spec: Spec, ends: list[Spec]) -> Spec:
        raise NotImplementedError

    def _output_mask(self, mask: AnyArray) -> AnyArray | None:
        for layer in self._branches[0]:
            mask = None if mask is None else layer._output_mask(mask)
        return mask

    def _init(self, spec: Spec) -> list[WeightSpec]:
        return [weights for branch in self._branches for weights in stack.init(branch, spec)]

    def _states(self, state: KernelState) -> Iterator[KernelState]:
        return (stack.kernel(branch, state) for branch in self._branches)

    def _parts(self, x: AnyArray, tape: Tape) -> list[Linearized]:
        return [stack.apply(branch, x, tape) for branch in self._branches]


def _require_one_width(spec: Spec, ends: list[Spec]) -> None:
    if narrow := next((end.not_wide for end in ends if end.not_wide), ""):
        raise InputError(
            f"{spec.reader}, gets {narrow}, whose size is not the network's width, so its "
            "branches would change the shape. Put a Dense() or Conv() before it."
        )
    if len({(end.channels, end.follows_width) for end in ends}) > 1:
        raise InputError(
            f"{spec.reader}, has branches of different shapes: their widths differ. Give them the "
            "same width=, or none."
        )


def _is_noise(end: Spec) -> bool:
    """Whether a branch's outputs are uncorrelated with those of any other."""
    return end.independent and end.mean == "zero"


class Addition(Join):
    def _joined_spec(self, spec: Spec, ends: list[Spec]) -> Spec:
        _require_one_width(spec, ends)
        others = [index for index, end in enumerate(ends) if not _is_noise(end)]
        if len(others) > 1:
            last = next((self._branches[i][-1] for i in others if self._branches[i]), "nothing")
            raise InputError(
                f"{spec.reader}, has a branch that ends in {last}, so what it adds is not a "
                "Gaussian independent of its input. End all branches but one with Dense() or "
                "Conv()."
            )
        not_gaussian = next((end.not_gaussian for end in ends if end.not_gaussian), "")
        return replace(
            ends[others[0] if others else 0],
            not_gaussian=not_gaussian,
            concatenated=any(end.concatenated for end in ends),
        )

    def _kernel(self, state: KernelState) -> KernelState:
        return reduce(operator.add, self._states(state))

    def _apply(self, x: AnyArray, tape: Tape) -> Linearized:
        count, parts = len(self._branches), self._parts(x, tape)
        total = sum(part.value for part in parts)
        return joined(parts, total, lambda cotangent: [cotangent] * count, lambda *each: sum(each))


@dataclass(frozen=True, init=False, repr=False)
class Residual(Addition):
    """x + branch(x), where the branch is `layers`. It keeps the shape and ends in Dense or Conv."""

    layers: tuple[Layer, ...]

    _saved_name = "residual"

    def __init__(self, *layers: Nested, **replaced: Sequence[Nested]) -> None:
        self._store(layers=as_layers("Residual", layers, replaced))

    def __repr__(self) -> str:
        return f"Residual({', '.join(map(repr, self.layers))})"

    @property
    def _branches(self) -> tuple[Stack, ...]:
        return (), self.layers

    def _branch_name(self, index: int) -> str:
        return ""

    def _with_branches(self, branches: tuple[Stack, ...]) -> Self:
        return self._with(layers=branches[1])


@dataclass(frozen=True, init=False, repr=False)
class Parallel(Join):
    branches: tuple[Stack, ...]

    def __init__(self, *branches: Nested, **replaced: Sequence[Nested]) -> None:
        self._store(branches=as_branches(type(self).__name__, branches, replaced))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(repr(list(each)) for each in self.branches)})"

    @property
    def _branches(self) -> tuple[Stack, ...]:
        return self.branches

    def _with_branches(self, branches: tuple[Stack, ...]) -> Self:
        return self._with(branches=branches)


class Sum(Parallel, Addition):
    """The sum of its branches. Each is a list of layers, and `[]` passes the input on.

    They have the same shape, and all but one end in `Dense` or `Conv`.
    """

    _saved_name = "sum"


class Concat(Parallel):
    """Its branches' channels, side by side. Each is a list of layers, and `[]` passes the input on.

    Branches count in proportion to their widths. Either all of them have a `width`, or none.
    """

    _saved_name = "concat"

    def _joined_spec(self, spec: Spec, ends: list[Spec]) -> Spec:
        if len({end.follows_width for end in ends}) > 1:
            raise InputError(
                f"{spec.reader}, weighs its branches by their widths, but only some of those are "
                "known. Give every branch's last layer with weights a width=, or none of them. "
                "The raw input has one already."
            )
        return replace(
            ends[0],
            channels=sum(end.channels for end in ends),
            not_gaussian=spec.output,
            not_wide=next((end.not_wide for end in ends if end.not_wide), ""),
            mean="zero" if all(end.mean == "zero" for end in ends) else "unknown",
            raw=any(end.raw for end in ends),
            concatenated=True,
        )

    def _kernel(self, state: KernelState) -> KernelState:
        def join(a: KernelState, b: KernelState) -> KernelState:
            total = a.channels + b.channels
            mean = a.channels / total * a + b.channels / total * b
            return replace(mean, channels=total, means=None)

        return reduce(join, self._states(state))

    def _apply(self, x: AnyArray, tape: Tape) -> Linearized:
        xp, parts = namespace(x), self._parts(x, tape)
        ends = list(pairwise(accumulate((part.value.shape[-1] for part in parts), initial=0)))
        return joined(
            parts,
            xp.concat([part.value for part in parts], axis=-1),
            lambda cotangent: [cotangent[..., start:stop] for start, stop in ends],
            lambda *tangents: xp.concat(tangents, axis=-1),
        )


class Product(Parallel):
    """The product of its branches, entry by entry, as in a gate.

    Each is a list of layers. They have the same shape, and all but one have weights.
    """

    _saved_name = "product"

    def _joined_spec(self, spec: Spec, ends: list[Spec]) -> Spec:
        _require_one_width(spec, ends)
        if sum(not end.independent for end in ends) > 1:
            raise InputError(
                f"{spec.reader}, has branches that are not independent, so its kernel is not the "
                "product of theirs. Put a Dense() or Conv() in all of them but one."
            )
        if (concatenated := sum(end.concatenated for end in ends)) > 1:
            raise InputError(
                f"{spec.reader}, multiplies one Concat by another, so its kernel is not the "
                "product of theirs. Put a Dense() or Conv() after all of them but one."
            )
        return replace(
            ends[0],
            not_gaussian=spec.output,
            mean="zero" if any(map(_is_noise, ends)) else "unknown",
            concatenated=bool(concatenated),
        )

    def _kernel(self, state: KernelState) -> KernelState:
        def join(a: KernelState, b: KernelState) -> KernelState:
            ntk = a.ntk * b.nngp.cross + a.nngp.cross * b.ntk
            return replace(a, nngp=a.nngp.map(operator.mul, b.nngp), ntk=ntk, means=None)

        return reduce(join, self._states(state))

    def _apply(self, x: AnyArray, tape: Tape) -> Linearized:
        return product(self._parts(x, tape))


def product(parts: Sequence[Linearized]) -> Linearized:
    values = [part.value for part in parts]

    def others() -> Iterator[AnyArray]:
        return (math.prod(values[:i] + values[i + 1 :]) for i in range(len(values)))

    return joined(
        parts,
        math.prod(values),
        lambda cotangent: [cotangent * each for each in others()],
        lambda *tangents: sum(map(operator.mul, tangents, others())),
    )
