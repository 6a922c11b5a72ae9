"""Each row's gradients, by the fastest method that is right for the module.

Every row goes through the module as a batch of its own, so nothing depends on where a layer
keeps its batch axis. The rows are vectorised where `vmap` can do so, and looped over otherwise.
Every pass shows from its own autograd graph that the method misses no use of a weight.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import torch
from torch import Tensor
from torch.func import functional_call, vjp, vmap

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit.torch._factors import Outer, Whole, joined
from tangentkit.torch._graph import used_parameters
from tangentkit.torch._state import kept_attributes, plain_attention
from tangentkit.torch._taps import Listener, Tap

if TYPE_CHECKING:
    from tangentkit.torch._network import TorchNetwork

Factors: TypeAlias = dict[str, Whole]
# The taps' inputs; then the gradients at the taps, followed by those of the other parameters.
_Raw: TypeAlias = tuple[list[Tensor], list[Tensor]]
Result = TypeVar("Result")

# In multiply-adds of a matrix product, about what it costs to write an entry and read it back.
_ENTRY_COST = 25


class _NotStructured(Exception):
    """The taps do not account for the weights' gradients on some row."""


def with_gradients(network: TorchNetwork, X: Array, job: Callable[[Gradients], Result]) -> Result:
    """Run `job`, and run it again on whole Jacobians if the structure turns out not to hold."""
    with network._running():
        try:
            return job(Gradients(network, X, structured=True))
        except _NotStructured:
            pass
        return job(Gradients(network, X, structured=False))


class Gradients:
    def __init__(self, network: TorchNetwork, X: Array, structured: bool) -> None:
        self._network, self._module = network, network._module
        self._calling = network._calling(X)
        self.parameters: dict[str, Tensor] = dict(network._trainable())
        self.n_outputs = self._calling.n_outputs
        precise = any(p.dtype == torch.float64 for p in self.parameters.values())
        self.dtype = torch.float64 if precise else torch.float32
        self.device = network._device
        sample_kind = X.shape[1:], self._calling.dtype
        if structured and sample_kind not in network._taps:
            network._taps[sample_kind] = self._find_taps(self._calling.tensor(X[:1]))
        self._taps = network._taps[sample_kind] if structured else []
        self._uses: dict[str, list[Tap]] = {}
        for tap in self._taps:
            self._uses.setdefault(tap.name, []).append(tap)
        self._tapped = {name: self.parameters[name] for name in self._uses}
        self._others = {name: p for name, p in self.parameters.items() if name not in self._uses}
        self._factored: set[str] = set()
        self._vectorised = structured

    def choose_factors(self, partners: int, every_pair: bool = False) -> None:
        """Keep a weight in factors if that is cheaper, when each row meets `partners` others."""
        k = self.n_outputs
        pairs = k * k if every_pair else k
        self._factored = set()
        for name, taps in self._uses.items():
            positions, size = sum(tap.positions for tap in taps), self.parameters[name].numel()
            each = taps[0].fan_in + pairs * taps[0].fan_out + 2 * _ENTRY_COST * pairs // k
            forming = k * (positions * taps[0].fan_in * taps[0].fan_out + _ENTRY_COST * size)
            alike = len({tap.looks_up for tap in taps}) == 1
            if alike and partners * positions**2 * each <= partners * pairs * size + forming:
                self._factored.add(name)

    def kept_bytes(self, k: int) -> int:
        """Return the size of one row's factors, for `k` of the outputs."""
        whole = sum(p.numel() for name, p in self.parameters.items() if name not in self._factored)
        factored = _entries([tap for tap in self._taps if tap.name in self._factored], k)
        return self.dtype.itemsize * (k * whole + factored)

    def working_bytes(self, k: int) -> int:
        """Return the most that it takes to work out one row's factors."""
        passes = (2 + k) * self._calling.row_bytes
        return passes + 2 * self.dtype.itemsize * _entries(self._taps, k) + 2 * self.kept_bytes(k)

    def parameter_bytes(self) -> int:
        return self.dtype.itemsize * sum(p.numel() for p in self.parameters.values())

    def most_positions(self) -> int:
        uses = (self._uses[name] for name in self._factored)
        return max((sum(tap.positions for tap in taps) for taps in uses), default=1)

    def __call__(self, X: Array, outputs: slice) -> Factors:
        x = self._network._tensor(X)
        if self._vectorised:
            try:
                return self._factors(self._mapped(x, outputs))
            except Exception:  # The loop gives the same result, or raises the module's own error.
                self._vectorised = False
        return self._factors(self._looped(x, outputs))

    def _find_taps(self, row: Tensor) -> list[Tap]:
        """Propose taps from one row. Each later pass checks them on its own rows."""
        listener = Listener(self.parameters)
        try:
            _, unaccounted = listener.run(partial(self._network._forward, row))
        except Exception:  # The module ran unheard, so it only objects to being listened to.
            return []
        return [tap for tap in listener.taps if tap.name not in unaccounted]

    def _heard(self, listener: Listener, forward: Callable[[], Tensor]) -> Tensor:
        """Return the output of a pass in which the taps are all the uses of their weights."""
        try:
            output, unaccounted = listener.run(forward)
        except Exception as error:  # The pass without taps raises it again if it is the module's.
            raise _NotStructured from error
        if unaccounted or listener.taps != self._taps:
            raise _NotStructured
        return output

    def _mapped(self, x: Tensor, outputs: slice) -> _Raw:
        detached = {name: p.detach() for name, p in self._tapped.items()}
        others = [p.detach() for p in self._others.values()]
        probes = [x.new_zeros(tap.output_shape, dtype=tap.dtype) for tap in self._taps]

        def of_row(row: Tensor) -> tuple[Tensor, _Raw]:
            def forward(variables: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
                # These enter the graph that vjp records, but it works out no gradient for them.
                weights = {
                    name: torch.asarray(weight.detach(), device=weight.device, requires_grad=True)
                    for name, weight in detached.items()
                }
                state = weights | dict(zip(self._others, variables[len(probes) :], strict=True))
                module = partial(functional_call, self._module, state)
                listener = Listener(weights, variables[: len(probes)])
                output = self._heard(listener, partial(self._calling.outputs, module, row[None]))
                return output[0, outputs], listener.inputs

            output, pull, inputs = vjp(forward, probes + others, has_aux=True)  # type: ignore[misc]
            seeds = torch.eye(len(output), dtype=output.dtype, device=output.device)
            with torch.no_grad():
                return output, (inputs, vmap(pull)(seeds)[0])

        with kept_attributes(self._module), plain_attention(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")
            output, raw = vmap(of_row)(x)
        if output.requires_grad:  # It reached a weight that functional_call could not replace.
            raise _NotStructured
        return raw

    def _looped(self, x: Tensor, outputs: slice) -> _Raw:
        n, k = len(x), outputs.stop - outputs.start
        shapes = [tap.output_shape for tap in self._taps] + [p.shape for p in self._others.values()]
        gradients = [x.new_zeros((n, k, *shape), dtype=self.dtype) for shape in shapes]
        inputs, own = [], set(map(id, self._module.parameters()))
        for i in range(n):
            listener, forward = (
                Listener(self._tapped),
                partial(self._network._forward, x[i : i + 1]),
            )
            # Each row may take a branch that the rows examined at first did not.
            with self._network._checking_operators():
                output = self._heard(listener, forward) if self._taps else forward()
            used_parameters(output, own)
            inputs.append(listener.inputs)
            variables = [*listener.probes, *self._others.values()]
            for j in range(k):
                found = _gradients_of(output[0, outputs.start + j], variables)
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
        uses: dict[str, list[Outer]] = {name: [] for name in self._factored}
        for tap in reversed(self._taps):
            use = tap.factors(inputs.pop(), gradients.pop().to(self.dtype))
            if tap.name in uses:
                uses[tap.name].append(use)
            elif tap.name in factors:
                factors[tap.name].gradients.add_(use.whole())
            else:
                factors[tap.name] = Whole(use.whole())
        return factors | {name: joined(each) for name, each in uses.items()}


def _entries(taps: list[Tap], k: int) -> int:
    return sum(tap.positions * (tap.fan_in + tap.looks_up + k * tap.fan_out) for tap in taps)


def _gradients_of(output: Tensor, variables: Sequence[Tensor]) -> list[Tensor | None]:
    if not (output.requires_grad and variables):
        return [None] * len(variables)
    try:
        found = torch.autograd.grad(output, variables, retain_graph=True, allow_unused=True)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise InputError(f"PyTorch cannot differentiate the module: {error}") from error
    return [part if part is None else part.to_dense() for part in found]
