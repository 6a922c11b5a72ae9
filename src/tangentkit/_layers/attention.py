"""Self-attention, in its two limits."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._base.namespace import AnyArray, like, namespace
from tangentkit._base.validation import as_flag, as_positive
from tangentkit._layers import stack
from tangentkit._layers.combinators import Sum, product
from tangentkit._layers.dense import Dense
from tangentkit._layers.layer import Layer, Spec
from tangentkit._layers.stack import Stack
from tangentkit._layers.state import KernelState
from tangentkit._layers.tape import Linearized, Tape, chained, joined
from tangentkit._layers.weights import WeightSpec


@dataclass(frozen=True)
class GlobalSelfAttention(Layer):
    """Each position attends to every real one, and a `Dense` layer follows.

    Parameters
    ----------
    weight_std, bias_std : float
        Those of that `Dense` layer.
    score_scale : float
        The multiplier of the scores.
    linear_scaling : bool
        Share the weights of queries and keys, divide scores by the width, and take their softmax.
        Otherwise divide them by its root, and use them as they are.
    position_std : float
        The size of the position embeddings that queries and keys get. It needs `linear_scaling`.
    position_decay : float, optional
        Embeddings at a distance d have the correlation 1 / (1 + d^decay), in place of none. It is
        at most 2.
    position_values : bool
        Add the embeddings to the values too.
    """

    weight_std: float = 1.0
    bias_std: float = 0.0
    score_scale: float = 1.0
    linear_scaling: bool = True
    position_std: float = 0.0
    position_decay: float | None = None
    position_values: bool = False

    _saved_name = "global-self-attention"
    _reads_positions = _mixes_positions = True
    _cost = 2.0

    def __post_init__(self) -> None:
        own = "GlobalSelfAttention's"
        for name in ("weight_std", "bias_std", "score_scale", "position_std"):
            self._store(**{name: as_positive(getattr(self, name), f"{own} {name}", or_zero=True)})
        for name in ("linear_scaling", "position_values"):
            self._store(**{name: as_flag(getattr(self, name), f"{own} {name}")})
        if self.position_decay is not None:
            self._store(position_decay=as_positive(self.position_decay, f"{own} position_decay"))
            if self.position_decay > 2:
                raise InputError(
                    f"{own} position_decay is {self.position_decay}, but no embeddings have such "
                    "correlations above 2."
                )
        if self.position_std and not self.linear_scaling:
            raise InputError(f"{own} position_std needs linear_scaling=True.")

    @property
    def _masking(self) -> Literal["any", "aligned"]:
        placed = self.position_std and (self.position_values or self.position_decay)
        return "aligned" if placed else "any"

    @property
    def _readout(self) -> Dense:
        return Dense()._with(weight_std=self.weight_std, bias_std=self.bias_std)

    @property
    def _projections(self) -> list[Stack]:
        """The keys and the values, and then any queries of their own."""
        plain: Stack = (Dense(),)
        if not self.position_std:
            return [plain] * (2 if self.linear_scaling else 3)
        embedded = (Sum(plain, [_Embedding(self.position_std, self.position_decay), Dense()]),)
        return [embedded, embedded if self.position_values else plain]

    def _output_spec(self, spec: Spec) -> Spec:
        spec.require_positions()
        return spec.after_weights()

    def _kernel(self, state: KernelState) -> KernelState:
        heads = self._softmax_kernel(state) if self.linear_scaling else self._plain_kernel(state)
        return self._readout._kernel(heads)

    def _attention(self, own: AnyArray, mask: AnyArray | None, shape: tuple[int, ...]) -> AnyArray:
        """Return each sample's softmax matrix, from its own Σ between positions of this shape."""
        R = like(_covariance(shape, self.position_std, self.position_decay), own)
        return _softmax(self.score_scale * (namespace(own).reshape(own, (-1, *R.shape)) + R), mask)

    def _softmax_kernel(self, state: KernelState) -> KernelState:
        nngp = state.nngp
        left, right = (
            self._attention(own, mask, nngp.positions)
            for own, mask in zip((nngp.left, nngp.right), state.masks or (None, None), strict=True)
        )
        if self.position_values:
            R = _covariance(nngp.positions, self.position_std, self.position_decay)
            R = like(R.reshape(state.ntk.shape[2:]), state.ntk)
            state = replace(state, nngp=nngp.map(lambda kernel: kernel + R), ntk=state.ntk + R)
        return replace(state, ntk=state.ntk + state.nngp.cross).mixed((left, right))

    def _plain_kernel(self, state: KernelState) -> KernelState:
        xp, S, T = namespace(state.ntk), state.nngp.cross, state.ntk

        def bracket(a: AnyArray, b: AnyArray) -> AnyArray:
            return self.score_scale**2 * xp.sum(a * b, axis=tuple(range(2, a.ndim)), keepdims=True)

        nngp = state.nngp.map(lambda kernel: bracket(kernel, kernel) * kernel)
        return replace(state, nngp=nngp, ntk=bracket(S, S) * (T + 3 * S) + 2 * bracket(S, T) * S)

    def _init(self, spec: Spec) -> list[WeightSpec]:
        inner = [weights for each in self._projections for weights in stack.init(each, spec)]
        return inner + self._readout._init(spec.after_weights())

    def _apply(self, x: AnyArray, tape: Tape) -> Linearized:
        shape = x.shape[:-1]
        flat = shape[0], math.prod(shape[1:])
        parts = [_reshaped(stack.apply(each, x, tape), flat) for each in self._projections]
        if self.linear_scaling:
            heads = _softmax_head(parts[0], parts[1], self.score_scale, tape.mask)
        else:  # One head for each channel, whose score is a query times a key.
            heads = product([_total(product(parts[:2]), self.score_scale), parts[2]])
        heads = _reshaped(heads, shape)
        return chained([heads, tape.affine(heads.value)])


@dataclass(frozen=True)
class _Embedding(Layer):
    """A trained vector for each position, whatever the inputs."""

    std: float
    decay: float | None

    def _output_spec(self, spec: Spec) -> Spec:
        return spec.after_weights()

    def _init(self, spec: Spec) -> list[WeightSpec]:
        count = math.prod(spec.positions)
        return Dense(math.sqrt(count))._init(replace(spec, channels=count))

    def _apply(self, x: AnyArray, tape: Tape) -> Linearized:
        xp, positions = namespace(x), tuple(x.shape[1:-1])
        values, vectors = np.linalg.eigh(_covariance(positions, self.std, self.decay))
        root = (vectors * np.sqrt(values.clip(0))) @ vectors.T
        codes = like(root.reshape(*positions, -1), x)
        codes = xp.broadcast_to(codes, (x.shape[0], *codes.shape))
        fixed = Linearized(None, lambda _: xp.zeros_like(x), lambda _: xp.zeros_like(codes))
        return chained([fixed, tape.affine(codes)])


def _covariance(positions: tuple[int, ...], std: float, decay: float | None) -> Array:
    """Return that of the embeddings, between flattened positions."""
    if not decay:
        return std**2 * np.eye(math.prod(positions))
    places = np.indices(positions).reshape(len(positions), -1, 1)
    return std**2 / (1 + np.linalg.norm(places - places.swapaxes(1, 2), axis=0) ** decay)


def _softmax(scores: AnyArray, mask: AnyArray | None) -> AnyArray:
    """Normalise the rows of (n, queries, keys), over the real keys."""
    xp = namespace(scores)
    if mask is not None:
        scores = xp.where(xp.reshape(mask, scores[:, :1].shape) > 0, scores, -math.inf)
    weights = xp.exp(scores - xp.max(scores, axis=-1, keepdims=True))
    return weights / xp.sum(weights, axis=-1, keepdims=True)


def _softmax_head(
    keys: Linearized, values: Linearized, scale: float, mask: AnyArray | None
) -> Linearized:
    k, v = keys.value, values.value
    scale = scale / k.shape[-1]
    G = _softmax(scale * k @ k.mT, mask)

    def through_softmax(vector: AnyArray) -> AnyArray:  # Its Jacobian is symmetric.
        return scale * G * (vector - namespace(G).sum(G * vector, axis=-1, keepdims=True))

    def vjp(cotangent: AnyArray) -> tuple[AnyArray, AnyArray]:
        scores = through_softmax(cotangent @ v.mT)
        return (scores + scores.mT) @ k, G.mT @ cotangent

    def jvp(dk: AnyArray, dv: AnyArray) -> AnyArray:
        return through_softmax(dk @ k.mT + k @ dk.mT) @ v + G @ dv

    return joined([keys, values], G @ v, vjp, jvp)


def _total(part: Linearized, scale: float) -> Linearized:
    """Give each position the scaled sum over all of them. That map is its own transpose."""
    xp = namespace(part.value)

    def total(x: AnyArray) -> AnyArray:
        return xp.broadcast_to(scale * xp.sum(x, axis=1, keepdims=True), x.shape)

    return chained([part, Linearized(total(part.value), total, total)])


def _reshaped(part: Linearized, shape: tuple[int, ...]) -> Linearized:
    """Give all axes but the channels a new shape."""
    xp, old = namespace(part.value), part.value.shape
    new = *shape, old[-1]
    step = Linearized(
        xp.reshape(part.value, new), lambda x: xp.reshape(x, old), lambda x: xp.reshape(x, new)
    )
    return chained([part, step])
