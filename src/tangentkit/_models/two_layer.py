"""Fast paths for a ReLU network that trains only one hidden layer, and perhaps its readout."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from tangentkit._base.arrays import Array, spans
from tangentkit._base.blas import safe_threads
from tangentkit._base.threads import Mapper, thread_pool
from tangentkit._kernels.fused.descent import descend
from tangentkit._layers.activations import Relu
from tangentkit._layers.dense import Dense, PaperDense, affine_layers
from tangentkit._layers.pooling import Flatten
from tangentkit._layers.stack import Stack
from tangentkit._layers.weights import Weights
from tangentkit._training.trainer import Net, Trainer

Chain: TypeAlias = tuple[Weights, ...]

# Work is cut by its size alone, so that results do not depend on the number of threads.
_MAX_BLOCKS = 16
_PRODUCTS_PER_BLOCK = 2**23
_MIN_NEURONS = 256


def applies(layers: Stack) -> bool:
    chain, dense = layers[1:] if layers[0] == Flatten() else layers, affine_layers(layers)
    return (
        all(type(layer) in (Dense, PaperDense) for layer in chain[::2])
        and all(layer == Relu() for layer in chain[1::2])
        and all(layer.weight_std for layer in dense)
        and [layer._trainable for layer in dense].index(True) == len(dense) - 2
    )


def with_one_output(chain: Chain) -> Chain:
    """Return weights with the same mean kernel: the outputs differ only by a factor per neuron."""
    top = chain[-1]
    matrix = (top.matrix**2).mean(0)[None] ** 0.5
    return *chain[:-1], replace(top, matrix=matrix, bias=top.bias[:1])


class _TwoLayers:
    """A hidden layer and its readout, whose whole step is one fused loop.

    The layer sees the same inputs X at every step, so its weights only ever move by C X for some C.
    With few rows, `_state` is C and the pre-activations move through X Xᵀ: the dual form. Otherwise
    `_state` is the weights. The bias counts as one more input.
    """

    def __init__(self, hidden: Weights, top: Weights, inputs: Array) -> None:
        self._hidden, self._top, self._features = hidden, top, hidden.features(inputs)
        n, n_features = self._features.shape
        self._preactivations = hidden.matrix @ self._features[:, : inputs.shape[1]].T
        if hidden.bias_scale:
            self._preactivations += hidden.bias_scale * hidden.bias[:, None]
        self._dual = n < 2 * n_features
        if self._dual:
            with safe_threads(n):
                self._rows = self._columns = self._features @ self._features.T
            self._state = np.zeros_like(self._preactivations)
        else:
            self._rows, self._columns = self._features, np.ascontiguousarray(self._features.T)
            self._state = np.column_stack([hidden.matrix, hidden.bias])[:, :n_features].copy()
        self._blocks = _neuron_blocks(len(hidden.matrix), self._rows.size + 32 * n)
        self._readout, self._bias = np.ascontiguousarray(top.weight_scale * top.matrix.T), top.bias
        self._read_out(
            self._readout[neurons].T @ np.maximum(self._preactivations[neurons], 0)
            for neurons in self._blocks
        )

    def step(self, cotangent: Array, mapper: Mapper) -> None:
        top, by_output = self._top, np.ascontiguousarray(cotangent.T)
        readout_rate = top.trainable * top.weight_scale**2

        def move(neurons: slice) -> Array:
            moving = self._preactivations[neurons], self._state[neurons], self._readout[neurons]
            return descend(*moving, by_output, self._rows, self._columns, self._dual, readout_rate)

        if top.trainable and top.bias_scale:
            self._bias = self._bias + top.bias_scale * cotangent.sum(axis=0)
        # Waking a thread can take longer than a small network's whole step.
        self._read_out((mapper if len(self._blocks) > 1 else map)(move, self._blocks))

    def weights(self) -> Chain:
        hidden, top, fan_in = self._hidden, self._top, self._hidden.matrix.shape[1]
        if self._dual:
            matrix = self._state @ self._features[:, :fan_in]
            matrix += hidden.matrix
            bias = hidden.bias + hidden.bias_scale * self._state.sum(axis=1)
        else:
            matrix = self._state[:, :fan_in].copy()
            bias = self._state[:, -1].copy() if hidden.bias_scale else hidden.bias
        if top.trainable:
            # Dividing the change, not the readout, leaves an unmoved weight exactly as it was.
            change = (self._readout.T - top.weight_scale * top.matrix) / top.weight_scale
            top = replace(top, matrix=top.matrix + change, bias=self._bias)
        return replace(hidden, matrix=matrix, bias=bias), top

    def _read_out(self, parts: Iterable[Array]) -> None:
        self.outputs = sum(parts, self._top.bias_scale * self._bias[:, None]).T


class TwoLayerTrainer(Trainer[Net]):
    """Trains the copies of a network together, on the sum of their outputs."""

    def __init__(
        self, copies: tuple[Chain, ...], X: Array, rebuild: Callable[[tuple[Chain, ...]], Net]
    ) -> None:
        self._frozen, self._rebuild = copies[0][:-2], rebuild  # The copies share these.
        inputs = np.ascontiguousarray(X, np.float64).reshape(len(X), -1)
        for weights in self._frozen:
            inputs = np.maximum(weights(inputs), 0)
        self._copies = [_TwoLayers(chain[-2], chain[-1], inputs) for chain in copies]
        self._mapper: Mapper = map
        self._collect()

    @contextmanager
    def running(self) -> Iterator[None]:
        with thread_pool(_MAX_BLOCKS) as self._mapper:
            try:
                yield
            finally:
                self._mapper = map

    def step(self, cotangent: Array) -> None:
        for copy in self._copies:
            copy.step(cotangent, self._mapper)
        self._collect()

    def network(self) -> Net:
        return self._rebuild(tuple(self._frozen + copy.weights() for copy in self._copies))

    def _collect(self) -> None:
        self.outputs = np.sum([copy.outputs for copy in self._copies], axis=0)


def _neuron_blocks(n_neurons: int, products_per_neuron: int) -> list[slice]:
    """Return an even number of blocks, which threads can share equally, or just one."""
    count = min(
        n_neurons * products_per_neuron // _PRODUCTS_PER_BLOCK,
        n_neurons // _MIN_NEURONS,
        _MAX_BLOCKS,
    )
    return spans(n_neurons, -(-n_neurons // max(count // 2 * 2, 1)))
