"""How the outputs on all rows respond to the gradient of one batch: a kernel, chosen by cost."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import helmert

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, ShortOfMemoryError
from tangentkit._base.memory import fits_in_memory
from tangentkit._base.namespace import AnyArray, like, namespace
from tangentkit._kernels.empirical.adapters import Adapter
from tangentkit._kernels.empirical.gradients import Gradients
from tangentkit._models.network import Network
from tangentkit._training.losses import Loss

# A kernel may cost this many multiply-adds, about a second's worth, or else this many epochs.
_QUICK_WORK, _EPOCHS = 2e10, 10
# Past this many rows times outputs, the full kernel makes every step of a forecast slow.
_MAX_FULL_SIZE = 8000


@dataclass(frozen=True, eq=False)
class Response:
    """`matrix` is (training rows, all rows), or (n, m, N, m) between the m rows of `basis`."""

    matrix: AnyArray
    basis: Array | None = None
    kind: str = "mean"
    probes: int | None = None

    def __call__(self, rows: Array, gradient: Array) -> AnyArray:
        """Return H[:, rows] times a (rows, draws, k) gradient, on the device of H."""
        block = self.matrix if len(rows) == len(self.matrix) else self.matrix[rows]
        xp = namespace(block)
        if self.basis is None:
            return xp.tensordot(block, like(gradient, block), axes=((0,), (0,)))
        along = xp.tensordot(like(gradient @ self.basis.T, block), block, axes=((0, 2), (0, 1)))
        return along.swapaxes(0, 1) @ like(self.basis, block)


def network_response(
    network: Network,
    samples: Sequence[Array],
    loss: Loss,
    kind: str,
    precondition: Adapter = lambda gradients: gradients,
) -> Response:
    """Return J Jᵀ, or J D Jᵀ for Adam."""
    X, k = samples[0], loss.targets.shape[-1]
    # Cross-entropy ignores a shift of all outputs, which leaves k − 1 directions.
    basis = helmert(k) if loss.name == "cross_entropy" else np.eye(k)
    full, count = network._with_gradients(
        X, lambda gradients: _affordable(gradients, sum(map(len, samples)), len(basis), kind), True
    )
    probes = count if count < len(basis) else None
    if probes:
        basis = np.linalg.qr(np.random.default_rng(0).normal(size=(len(basis), probes))).Q.T @ basis

    def adapt(gradients: Gradients) -> Gradients:
        gradients.along(basis)
        return precondition(gradients)

    kernel, m = network.ntk(), count if full else 1
    parts = [kernel._full(X, None if Z is X else Z, m, adapt) for Z in (X, *samples[1:])]
    matrix = namespace(parts[0]).concat(parts, axis=2)
    return Response(matrix, basis, "full") if full else Response(matrix[:, 0, :, 0], probes=probes)


def _affordable(gradients: Gradients, n: int, m: int, kind: str) -> tuple[bool, int]:
    """Return whether to take the full kernel, and how many of the m directions."""
    if kind != "auto":
        return kind == "full", m
    allowed = max(_QUICK_WORK, _EPOCHS * 3 * n * gradients.pass_work())
    small = n * m <= _MAX_FULL_SIZE and fits_in_memory(32 * (n * m) ** 2)
    if m == 1 or (small and gradients.kernel_work(n, m, True) <= allowed):
        return True, m
    one, two = (gradients.kernel_work(n, count, False) for count in (1, 2))
    return False, int(np.clip(1 + (max(_QUICK_WORK, one) - one) // (two - one), 1, m))


def weight_response(
    network: Network, samples: Sequence[Array], tangents: Sequence[AnyArray]
) -> Array:
    """Return J `tangents` on all the rows, with shape (rows, 1, k)."""
    try:
        with network._running():
            parts = [
                network._jvp(X[rows], tangents) for X in samples for rows in network._batches(X)
            ]
    except ShortOfMemoryError:  # PyTorch's is a RuntimeError too.
        raise
    except RuntimeError as error:
        raise InputError(
            f"weight_decay cannot be forecast, as the module has no second derivative ({error}). "
            "Leave it out, or run the recipe for real with train_with."
        ) from error
    return np.concatenate(parts)[:, None]
