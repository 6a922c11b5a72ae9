"""A kernel that reads a mask, and samples that only their masks tell apart."""

from dataclasses import dataclass

import numpy as np

import tangentkit as tk
from tangentkit._base.samples import read_samples
from tangentkit._kernels.blocks import Tiling
from tangentkit._models.architecture import Architecture


@dataclass(frozen=True)
class MaskedKernel(tk.Kernel):
    """exp(u · v), where u and v are the means of two samples' real positions."""

    def _samples(self, X, name):
        return read_samples(X, name, accepted=["mask"], allow_empty=True)

    def _tiling(self, X):
        return Tiling(64)

    def _prepare(self, X, dtype):
        return (np.einsum("npc,np->nc", X.X, X.mask) / X.mask.sum(axis=1, keepdims=True),)

    def _block(self, left, right, dtype):
        return np.exp(left[0] @ right[0].T).astype(dtype)

    def _diagonal(self, prepared):
        return np.exp(np.square(prepared[0]).sum(axis=1))


@dataclass(frozen=True)
class MaskedMean(Architecture):
    zero_output = False

    def ntk(self):
        return MaskedKernel()

    def _layers(self):
        return tk.MLP()._layers()


def by_formula(A, B):
    u, v = (np.array([x[m].mean(axis=0) for x, m in zip(S.X, S.mask, strict=True)]) for S in (A, B))
    return np.exp(u @ v.T)


def ridge_by_formula(Z, alpha):
    system = by_formula(PADDED, PADDED) + alpha * np.eye(len(y))
    return by_formula(Z, PADDED) @ np.linalg.solve(system, y)


# Each of 60 sequences comes at three lengths, and at one of those twice.
_rng = np.random.default_rng(0)
_lengths = np.repeat([1, 3, 5, 5], 60)
PADDED = tk.Samples(
    np.tile(_rng.normal(size=(60, 5, 2)) / 2, (4, 1, 1)), np.arange(5) < _lengths[:, None]
)
y = _rng.normal(size=240) + _lengths
N_DISTINCT = 180
