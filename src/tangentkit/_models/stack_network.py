"""A real network of any stack of layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import cycle
from typing import Any, Self, TypeAlias

import numpy as np

from tangentkit._base.arrays import Array, all_finite, spans
from tangentkit._base.duplicates import row_hashes
from tangentkit._base.errors import InputError
from tangentkit._base.namespace import namespace, norm, to_numpy
from tangentkit._base.pickling import State
from tangentkit._base.samples import AnySamples, arrays_of, values_of, with_values
from tangentkit._device.choice import restored
from tangentkit._device.host import HOST, Device
from tangentkit._kernels.empirical.factors import Factors, Outer
from tangentkit._kernels.empirical.gradients import Gradients, LinearUse, Pullback, Result
from tangentkit._kernels.tiles import overflow
from tangentkit._layers import stack
from tangentkit._layers.dense import Affine
from tangentkit._layers.inputs import input_spec, read_inputs, sample_shape, shaped
from tangentkit._layers.stack import Stack
from tangentkit._layers.tape import LayerCall, Linearized, RecordingTape
from tangentkit._layers.weights import Weights, WeightSpec
from tangentkit._models import two_layer
from tangentkit._models.network import Network
from tangentkit._training.descent import MAX_KERNEL_ROWS
from tangentkit._training.trainer import Trainer

# The weights of each copy of the stack, in the order of `weight_specs`.
Copies: TypeAlias = tuple[tuple[Weights, ...], ...]

_BATCH_BYTES = 2**28


def weight_specs(
    layers: Stack, input_shape: tuple[int, ...], width: int, n_outputs: int
) -> list[WeightSpec]:
    """Describe every weight, where the last affine layer is the readout."""
    readout = max(index for index, layer in enumerate(layers) if isinstance(layer, Affine))
    spec = input_spec(layers, input_shape, width, "the network's input")
    top = replace(stack.specs(layers[:readout], spec)[-1], width=n_outputs)
    return stack.init(layers[:readout], spec) + layers[readout]._with(width=None)._init(top)


def draw_copies(specs: list[WeightSpec], zero_output: bool, rng: np.random.Generator) -> Copies:
    *hidden, top = (spec.draw(rng) for spec in specs)
    return tuple(
        (*hidden, replace(top, weight_scale=s * top.weight_scale, bias_scale=s * top.bias_scale))
        for s in ((math.sqrt(0.5), -math.sqrt(0.5)) if zero_output else (1.0,))
    )


def _moved(copies: Copies, device: Device) -> Copies:
    return tuple(
        tuple(replace(w, matrix=device.put(w.matrix), bias=device.put(w.bias)) for w in weights)
        for weights in copies
    )


@dataclass(frozen=True, eq=False, repr=False)
class StackNetwork(Network):
    """The sum of its copies: one, or under `zero_output` two that start by cancelling."""

    architecture: Any
    input_shape: tuple[int, ...]
    width: int
    n_outputs: int
    _copies: Copies = field(repr=False)
    _device: Device = HOST
    _dropout_seed: int | None = None

    def __repr__(self) -> str:
        device = "" if self._device.is_host else f", device={self._device.name!r}"
        return (
            f"Network({self.architecture!r}, input_shape={self.input_shape}, width={self.width}, "
            f"n_outputs={self.n_outputs}{device})"
        )

    def _pack(self, attributes: State) -> State:
        copies = [[vars(each) for each in weights] for weights in self._on(HOST)._copies]
        return super()._pack(attributes) | {"_copies": copies, "_device": self._device.name}

    def _unpack(self, state: State) -> None:
        copies = tuple(tuple(Weights(**each) for each in weights) for weights in state["_copies"])
        device = restored(state.get("_device"))
        super()._unpack(state | {"_copies": _moved(copies, device), "_device": device})

    def _on(self, device: Device) -> Self:
        if device == self._device:
            return self
        device.require_float64()
        needed = sum(each.matrix.nbytes for weights in self._copies for each in weights)
        device.require_memory(needed, f"A network of width {self.width:,}", "Use a smaller width.")
        return replace(self, _copies=_moved(self._copies, device), _device=device)

    @cached_property
    def _layers(self) -> Stack:
        return self.architecture._layers()

    @cached_property
    def _specs(self) -> list[WeightSpec]:
        return weight_specs(self._layers, self.input_shape, self.width, self.n_outputs)

    @cached_property
    def _read_as(self) -> tuple[int, ...]:
        return sample_shape(self._layers, self.input_shape, "X")

    @cached_property
    def _pass_bytes(self) -> int:
        """About what one row's forward pass keeps."""
        entries = sum(spec.positions * (spec.fan_in + 2 * spec.fan_out) for spec in self._specs)
        return 8 * entries * len(self._copies)

    def _samples(self, X: Any, name: str, *, allow_empty: bool = False) -> AnySamples:
        values = super()._samples(values_of(X), name, allow_empty=allow_empty)
        return read_inputs(self._layers, with_values(X, values), name)

    def _forward(self, X: Array) -> tuple[list[Linearized], list[LayerCall]]:
        """Return each copy's pass, and the calls of all the trainable weights."""
        X, seed = shaped(X, self._read_as), self._dropout_seed
        seeds = [] if seed is None else [seed ^ each for each in row_hashes(X).tolist()]
        arrays = {name: self._device.put(each, np.float64) for name, each in arrays_of(X).items()}
        mask, adjacency = arrays.get("mask"), arrays.get("adjacency")
        tapes = [RecordingTape(weights, mask, adjacency, seeds) for weights in self._copies]
        passes = [stack.apply(self._layers, arrays["X"], tape) for tape in tapes]
        return passes, [call for tape in tapes for call in tape.calls]

    def _vjp(self, X: Array) -> tuple[Array, Pullback]:
        passes, calls = self._forward(X)

        def pullback(cotangent: Array) -> Iterator[Array]:
            for each in passes:
                each.vjp(self._device.put(cotangent))
            for call in calls:
                yield (call.weights.weight_scale * call.cotangent).T @ call.inputs
                if call.weights.bias_scale:
                    yield call.weights.bias_scale * call.cotangent.sum(axis=0)

        return to_numpy(sum(each.value for each in passes)), pullback

    def _jvp(self, X: Array, tangents: Sequence[Array]) -> Array:
        (passes, calls), parts = self._forward(X), iter(tangents)
        for call in calls:
            matrix = next(parts)
            bias = next(parts) if call.weights.bias_scale else call.weights.bias
            call.tangent = replace(call.weights, matrix=matrix, bias=bias)
        zero = self._device.zeros(())
        unmoved = namespace(zero).broadcast_to(zero, (len(X), *self._read_as))
        return to_numpy(sum(each.jvp(unmoved) for each in passes))

    def _with_gradients(
        self, X: Array, job: Callable[[Gradients], Result], every_pair: bool = False
    ) -> Result:
        network = self
        if not every_pair and two_layer.applies(self._layers):
            copies = tuple(map(two_layer.with_one_output, self._copies))
            network = replace(self, n_outputs=1, _copies=copies)
        with self._running():
            return job(_StackGradients(network))

    @contextmanager
    def _running(self) -> Iterator[None]:
        # `_require_finite` reports overflows.
        with np.errstate(over="ignore", invalid="ignore"), self._device.explaining_memory():
            yield

    def _require_finite(self, values: Array, what: str, name: str = "X") -> Array:
        if all_finite(values):
            return values
        row = np.argwhere(~np.isfinite(values))[0, 0]
        if what == "kernel":
            raise overflow(values.dtype, f" at row {row} of {name}")
        raise InputError(f"The network overflows at row {row}. Scale the data down.")

    def _batches(self, X: Array) -> list[slice]:
        return spans(len(X), max(_BATCH_BYTES // (2 * self._pass_bytes), 1))

    def _parameters(self) -> list[Array]:
        trainable = [each for weights in self._copies for each in weights if each.trainable]
        return [
            a for each in trainable for a in (each.matrix, each.bias)[: 1 + bool(each.bias_scale)]
        ]

    def _weight_norm(self) -> float:
        return norm(a for copy in self._copies for each in copy for a in (each.matrix, each.bias))

    def _copy(self) -> Self:
        def own(each: Weights) -> Weights:
            return replace(each, matrix=1 * each.matrix, bias=1 * each.bias)

        copies = (tuple(own(each) if each.trainable else each for each in c) for c in self._copies)
        return replace(self, _copies=tuple(copies))

    def _trainer(self, X: Array) -> Trainer[Self]:
        n, fused = len(X), self._device.is_host and two_layer.applies(self._layers)
        measured = min(n, MAX_KERNEL_ROWS)

        def kernel_bytes(gradients: Gradients) -> int:
            gradients.choose_factors(measured // 2 + 1)
            k = gradients.n_outputs
            passing = min(measured * gradients.working_bytes(k), _BATCH_BYTES // 2)
            return measured * gradients.kept_bytes(k) + passing + 4 * 8 * measured**2

        # The parameters as they train, the copy that is measured, and a gradient or a difference.
        needed = (2 if fused else 3) * sum(each.nbytes for each in self._parameters())
        needed += self._pass_bytes * (n if fused else 2 * self._batches(X)[0].stop)
        needed += self._with_gradients(X, kernel_bytes)
        self._device.require_memory(
            needed,
            f"Training a network of width {self.width:,} on {n:,} rows",
            "Use fewer rows or a smaller width, or forecast it with analyze().",
        )
        if not fused:
            return super()._trainer(X)
        return two_layer.TwoLayerTrainer(self._copies, X, lambda new: replace(self, _copies=new))


class _StackGradients(Gradients):
    """Each affine map is one parameter, whose bias counts as one more input."""

    def __init__(self, network: StackNetwork) -> None:
        self._network = network
        specs = [spec for _ in network._copies for spec in network._specs if spec.trainable]
        uses = {
            str(index): [
                LinearUse(spec.positions, spec.fan_in + bool(spec.bias_scale), spec.fan_out)
            ]
            for index, spec in enumerate(specs)
        }
        sizes = {name: use.fan_in * use.fan_out for name, (use,) in uses.items()}
        super().__init__(
            network.n_outputs, sizes, uses, network._pass_bytes, network._device.zeros((0,))
        )

    def by_name(self, arrays: Sequence[Array]) -> dict[str, Array]:
        parts, trainable = iter(arrays), [spec for spec in self._network._specs if spec.trainable]
        return {
            name: namespace(arrays[0]).column_stack(
                [next(parts) for _ in range(1 + bool(spec.bias_scale))]
            )
            for name, spec in zip(self.uses, cycle(trainable))
        }

    def working_bytes(self, k: int) -> int:
        # The outputs take turns to go back through one pass.
        return 2 * self.pass_bytes + 8 * self._entries(self.uses, k) + self.kept_bytes(k)

    def __call__(self, X: Array, outputs: slice) -> Factors:
        (passes, calls), n, device = self._network._forward(X), len(X), self._network._device
        seeds = (np.eye(self.n_outputs) if self.directions is None else self.directions)[outputs]
        gradients = [
            device.empty((n, len(seeds), use.positions, use.fan_out))
            for (use,) in self.uses.values()
        ]
        for k, seed in enumerate(seeds):
            for each in passes:
                each.vjp(device.put(np.tile(seed, (n, 1))))
            for call, target in zip(calls, gradients, strict=True):
                target[:, k] = call.cotangent.reshape(target[:, k].shape)
        return self._gathered(
            (name, Outer(each, call.weights.features(call.inputs).reshape(n, each.shape[2], -1)))
            for name, call, each in zip(self.uses, calls, gradients, strict=True)
        )
