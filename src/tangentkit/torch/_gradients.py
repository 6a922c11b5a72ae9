"""Each row's gradients, by the fastest method that is right for the module.

Every row goes through the module as a batch of its own, so nothing depends on where a layer
keeps its batch axis. The rows are vectorised where `vmap` can do so, and looped over otherwise.
Every pass shows from its own autograd graph that the method misses no use of a weight.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import torch
from torch import Tensor, nn
from torch.func import functional_call, vjp, vmap

from tangentkit._base.errors import InputError
from tangentkit._base.namespace import like
from tangentkit._base.samples import AnySamples
from tangentkit._kernels.empirical.factors import Factors, Whole
from tangentkit._kernels.empirical.gradients import Gradients, LinearUse, Result
from tangentkit.torch._branches import RowsDisagree
from tangentkit.torch._calling import Batch, Calling, rows_of
from tangentkit.torch._eager import checking_operators
from tangentkit.torch._graph import used_parameters
from tangentkit.torch._state import kept_attributes, plain_attention, trainable
from tangentkit.torch._taps import Listener, Tap

# The taps' inputs; then the gradients at the taps, followed by those of the other parameters.
_Raw: TypeAlias = tuple[list[Tensor], list[Tensor]]


class _NotStructured(Exception):
    """The taps do not account for the weights' gradients on some row."""


def with_gradients(
    module: nn.Module,
    calling: Calling,
    taps: list[Tap],
    eager: bool,
    job: Callable[[Gradients], Result],
) -> Result:
    """Run `job`, and run it again on whole Jacobians if the structure turns out not to hold."""
    try:
        return job(ModuleGradients(module, calling, taps, eager, vectorised=True))
    except _NotStructured:
        pass
    return job(ModuleGradients(module, calling, [], eager, vectorised=False))


def find_taps(module: nn.Module, calling: Calling, X: AnySamples) -> list[Tap]:
    """Propose taps from the first row. Each later pass checks them on its own rows."""
    listener = Listener(dict(trainable(module)))
    try:
        _, unaccounted = listener.run(partial(calling.outputs, module, calling.tensors(X[:1])))
    except Exception:  # The module ran unheard, so it only objects to being listened to.
        return []
    # The factors of a weight that is used both ways round cannot be joined.
    linear = {tap.name for tap in listener.taps if not (tap.transposed or tap.looks_up)}
    unaccounted |= {tap.name for tap in listener.taps if tap.transposed} & linear
    return [tap for tap in listener.taps if tap.name not in unaccounted]


class _Caller(nn.Module):
    """Lets `functional_call` replace the weights for the whole of an `output` function."""

    def __init__(self, module: nn.Module, calling: Calling) -> None:
        super().__init__()
        self.module, self.calling = module, calling

    def forward(self, batch: Batch) -> Tensor:
        return self.calling.outputs(self.module, batch)


class ModuleGradients(Gradients):
    def __init__(
        self, module: nn.Module, calling: Calling, taps: list[Tap], eager: bool, vectorised: bool
    ) -> None:
        self._module, self._calling, self._taps = module, calling, taps
        self._eager, self._vectorised = eager, vectorised
        parameters: dict[str, Tensor] = dict(trainable(module))
        uses: dict[str, list[LinearUse]] = {}
        for tap in taps:
            uses.setdefault(tap.name, []).append(tap.use)
        self._tapped = {name: parameters[name] for name in uses}
        self._others = {name: p for name, p in parameters.items() if name not in uses}
        precise = any(p.dtype == torch.float64 for p in parameters.values())
        self.dtype = torch.float64 if precise else torch.float32
        super().__init__(
            calling.n_outputs,
            {name: p.numel() for name, p in parameters.items()},
            uses,
            calling.row_bytes,
            torch.zeros(0, dtype=self.dtype, device=calling.device),
        )

    def deferrable(self) -> set[str]:
        k = self.n_outputs
        return {
            name
            for name in self.uses.keys() - self.factored
            if len({use.looks_up for use in self.uses[name]}) == 1
            and 2 * self._entries([name], k) <= k * self.sizes[name]
        }

    def fixed_bytes(self) -> int:
        # One backward pass's own gradients, and a copy as they are summed or made dense.
        return 2 * self.parameter_bytes()

    def __call__(self, X: AnySamples, outputs: slice) -> Factors:
        x = self._calling.tensors(X)
        if self._vectorised:
            try:
                return self._factors(self._by_branch(x, outputs))
            except Exception as error:  # The loop gives the same result, or the module's own error.
                # Fewer rows at once are quicker than the loop, but it may use leaner attention.
                if isinstance(error, torch.OutOfMemoryError) and len(X) > 1:
                    raise
                self._vectorised = False
        return self._factors(self._looped(x, len(X), outputs))

    def _combined(self, outputs: Tensor) -> Tensor:
        return outputs if self.directions is None else outputs @ like(self.directions.T, outputs)

    def _heard(self, listener: Listener, forward: Callable[[], Tensor]) -> Tensor:
        """Return the output of a pass in which the taps are all the uses of their weights."""
        try:
            output, unaccounted = listener.run(forward)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # The pass without taps raises it again if it is the module's.
            raise _NotStructured from error
        if unaccounted or listener.taps != self._taps:
            raise _NotStructured
        return output

    def _by_branch(self, x: Batch, outputs: slice) -> _Raw:
        """Vectorise over each group of rows that take the same branches."""
        try:
            return self._mapped(x, outputs)
        except RowsDisagree as split:
            groups = [torch.where(side)[0] for side in (split.chosen, ~split.chosen)]
        first, second = (self._by_branch(rows_of(x, rows), outputs) for rows in groups)

        def merged(a: Tensor, b: Tensor) -> Tensor:
            both = a.new_empty((len(a) + len(b), *a.shape[1:]))
            both[groups[0]], both[groups[1]] = a, b
            return both

        return list(map(merged, first[0], second[0])), list(map(merged, first[1], second[1]))

    def _mapped(self, x: Batch, outputs: slice) -> _Raw:
        caller = _Caller(self._module, self._calling)
        detached = {name: p.detach() for name, p in self._tapped.items()}
        others = [p.detach() for p in self._others.values()]
        probes = [self.prototype.new_zeros(tap.output_shape, dtype=tap.dtype) for tap in self._taps]

        def of_row(row: Batch) -> tuple[Tensor, _Raw]:
            def forward(variables: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
                # These enter the graph that vjp records, but it works out no gradient for them.
                weights = {
                    name: torch.asarray(weight.detach(), device=weight.device, requires_grad=True)
                    for name, weight in detached.items()
                }
                state = weights | dict(zip(self._others, variables[len(probes) :], strict=True))
                state = {f"module.{name}": value for name, value in state.items()}
                listener = Listener(weights, variables[: len(probes)])
                output = self._heard(
                    listener, partial(functional_call, caller, state, (rows_of(row, None),))
                )
                return self._combined(output)[0, outputs], listener.inputs

            output, pullback, inputs = vjp(forward, probes + others, has_aux=True)  # type: ignore[misc]
            seeds = torch.eye(len(output), dtype=output.dtype, device=output.device)
            with torch.no_grad():
                return output, (inputs, vmap(pullback)(seeds)[0])

        with kept_attributes(self._module), plain_attention(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")
            output, raw = vmap(of_row)(x)
        if output.requires_grad:  # It reached a weight that functional_call could not replace.
            raise _NotStructured
        return raw

    def _looped(self, x: Batch, n: int, outputs: slice) -> _Raw:
        k = outputs.stop - outputs.start
        shapes = [tap.output_shape for tap in self._taps] + [p.shape for p in self._others.values()]
        gradients = [self.prototype.new_zeros((n, k, *shape), dtype=self.dtype) for shape in shapes]
        inputs, own = [], set(map(id, self._module.parameters()))
        for i in range(n):
            listener = Listener(self._tapped)
            forward = partial(self._calling.forward, self._module, rows_of(x, slice(i, i + 1)))
            # Each row may take a branch that the rows examined at first did not.
            with checking_operators(self._eager):
                output = self._heard(listener, forward) if self._taps else forward()
            used_parameters(output, own)
            output = self._combined(output)
            inputs.append(listener.inputs)
            variables = [*listener.probes, *self._others.values()]
            for j in range(k):
                found = gradients_of(output[0, outputs.start + j], variables)
                for target, part in zip(gradients, found, strict=True):
                    if part is not None:
                        target[i, j] = part
        if len({tuple(part.shape for part in row) for row in inputs}) > 1:
            raise _NotStructured
        return [torch.stack(tap) for tap in zip(*inputs, strict=True)], gradients

    def _factors(self, raw: _Raw) -> Factors:
        inputs, gradients = raw
        factors: Factors = {}
        for name in reversed(self._others):
            whole = gradients.pop().to(self.dtype)
            factors[name] = Whole(whole.reshape(*whole.shape[:2], -1))
        return factors | self._gathered(
            (tap.name, tap.factors(inputs.pop(), gradients.pop().to(self.dtype)))
            for tap in reversed(self._taps)
        )


def gradients_of(output: Tensor, variables: Sequence[Tensor]) -> list[Tensor | None]:
    if not (output.requires_grad and variables):
        return [None] * len(variables)
    try:
        found = torch.autograd.grad(output, variables, retain_graph=True, allow_unused=True)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise InputError(f"PyTorch cannot differentiate the module: {error}") from error
    return [part if part is None else part.to_dense() for part in found]
