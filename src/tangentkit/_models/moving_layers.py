"""Dense layers in mid-training. Each holds its pre-activations on the training rows.

A step moves a layer's weights by a matrix of rank n at most, which is cheaper to keep in factors
while n is small. Both layers here do so, and both are exact.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from tangentkit._base.arrays import Array, spans
from tangentkit._base.blas import safe_threads
from tangentkit._base.threads import Mapper
from tangentkit._models.dense_layers import DenseLayer

Part = TypeVar("Part")

# Work is cut by its size alone, so that results do not depend on the number of threads.
MOST_BLOCKS = 16
_PRODUCTS_PER_BLOCK = 2**23
_FEWEST_NEURONS = 256
# A product of this rank runs at full speed, so nothing is gained by holding back more.
_MOST_PENDING_RANK = 256


def _neuron_blocks(n_neurons: int, products_per_neuron: int) -> list[slice]:
    """Return an even number of blocks, which threads can share equally, or just one."""
    count = min(
        n_neurons * products_per_neuron // _PRODUCTS_PER_BLOCK,
        n_neurons // _FEWEST_NEURONS,
        MOST_BLOCKS,
    )
    return spans(n_neurons, -(-n_neurons // max(count // 2 * 2, 1)))


def each_block(job: Callable[[slice], Part], blocks: list[slice], mapper: Mapper) -> list[Part]:
    if len(blocks) == 1:  # Waking a thread can take longer than a small network's whole step.
        return [job(blocks[0])]

    def quietly(neurons: slice) -> Part:
        # A thread has its own error state, and an overflow is reported as divergence.
        with np.errstate(all="ignore"):
            return job(neurons)

    return list(mapper(quietly, blocks))


class FirstLayer:
    """The first trainable layer. Its `signals` have one row for each neuron.

    It sees the same inputs X at every step, so its weights only ever move by C X for some C. With
    few rows, `state` is C and the signals move through X Xᵀ: the dual form. Otherwise `state` is
    the weights. The bias counts as one more input.
    """

    def __init__(self, layer: DenseLayer, inputs: Array) -> None:
        self._layer = layer
        self._features = layer.weight_scale * inputs
        self.signals = layer.weights @ self._features.T
        if layer.bias_scale:
            self.signals += layer.bias_scale * layer.bias[:, None]
            bias_feature = np.full(len(inputs), layer.bias_scale)
            self._features = np.column_stack([self._features, bias_feature])
        n, n_features = self._features.shape
        self.dual = n < 2 * n_features
        if self.dual:
            with safe_threads(n):
                self.rows = self.columns = self._features @ self._features.T
            self.state = np.zeros_like(self.signals)
        else:
            self.rows, self.columns = self._features, np.ascontiguousarray(self._features.T)
            self.state = np.column_stack([layer.weights, layer.bias])[:, :n_features].copy()
        self.blocks = _neuron_blocks(len(self.signals), self.rows.size + 32 * n)

    def step(self, gradient: Array, mapper: Mapper) -> None:
        def move(neurons: slice) -> None:
            product = gradient[neurons] @ self.rows
            if self.dual:
                self.state[neurons] += gradient[neurons]
                self.signals[neurons] += product
            else:
                self.state[neurons] += product
                np.matmul(self.state[neurons], self.columns, out=self.signals[neurons])

        each_block(move, self.blocks, mapper)

    def finished(self) -> DenseLayer:
        layer, fan_in = self._layer, self._layer.weights.shape[1]
        if not self.dual:
            bias = self.state[:, -1].copy() if layer.bias_scale else layer.bias
            return replace(layer, weights=self.state[:, :fan_in].copy(), bias=bias)
        weights = self.state @ self._features[:, :fan_in]
        weights += layer.weights
        bias = layer.bias + layer.bias_scale * self.state.sum(axis=1)
        return replace(layer, weights=weights, bias=bias)


class UpperLayer:
    """A later layer. Its `signals`, like those `below` it, have one row for each sample.

    Its weights are W + Gᵀ A, where G and A stack the gradients and inputs of the latest steps.
    So a step only reads W, once on each pass, and W is written when the stacks are full.
    """

    def __init__(self, layer: DenseLayer, below: Array) -> None:
        self._layer = replace(layer, weights=layer.weights.copy(), bias=layer.bias.copy())
        self._below = below
        n, (fan_out, fan_in) = len(below), layer.weights.shape
        room = n * max(min(_MOST_PENDING_RANK, fan_out // 4) // n, 1)
        self._gradients, self._inputs = np.empty((room, fan_out)), np.empty((room, fan_in))
        self._pending = 0
        self._blocks = _neuron_blocks(fan_out, n * fan_in)
        self._blocks_below = _neuron_blocks(fan_in, n * fan_out)
        self.signals = np.empty((n, fan_out))
        self._forward(map)

    def pull_back(self, gradient: Array, mapper: Mapper) -> Array:
        """Turn the gradient at these pre-activations into that at the ones below."""
        scaled, result = self._layer.weight_scale * gradient, np.empty(self._below.shape)
        overlaps = scaled @ self._gradients[: self._pending].T

        def fill(neurons: slice) -> None:
            part = np.matmul(scaled, self._layer.weights[:, neurons], out=result[:, neurons])
            if self._pending:
                part += overlaps @ self._inputs[: self._pending, neurons]
            part *= self._below[:, neurons] >= 0

        each_block(fill, self._blocks_below, mapper)
        return result

    def step(self, gradient: Array, mapper: Mapper) -> None:
        """Move by the old inputs, then pass the new ones through."""
        layer = self._layer
        if layer.trainable:
            self._gradients[self._pending : self._pending + len(gradient)] = gradient
            self._pending += len(gradient)
            layer.bias[:] += layer.bias_scale * gradient.sum(axis=0)
        if self._pending == len(self._gradients):
            each_block(partial(self._add_pending, layer.weights), self._blocks, mapper)
            self._pending = 0
        self._forward(mapper)

    def finished(self) -> DenseLayer:
        weights = self._layer.weights.copy()
        for neurons in self._blocks:
            self._add_pending(weights, neurons)
        return replace(self._layer, weights=weights, bias=self._layer.bias.copy())

    def _add_pending(self, weights: Array, neurons: slice) -> None:
        pending = slice(self._pending)
        weights[neurons] += self._gradients[pending, neurons].T @ self._inputs[pending]

    def _forward(self, mapper: Mapper) -> None:
        # The inputs go straight to their place in the stack, to wait for their gradient.
        layer, inputs = self._layer, self._inputs[self._pending :][: len(self._below)]
        np.maximum(self._below, 0, out=inputs)
        inputs *= layer.weight_scale
        overlaps = inputs @ self._inputs[: self._pending].T

        def fill(neurons: slice) -> None:
            part = np.matmul(inputs, layer.weights[neurons].T, out=self.signals[:, neurons])
            if self._pending:
                part += overlaps @ self._gradients[: self._pending, neurons]
            if layer.bias_scale:
                part += layer.bias_scale * layer.bias[neurons]

        each_block(fill, self._blocks, mapper)
