"""Weights for a table's columns, learnt together by the marginal likelihood of the targets.

A ReLU network's NNGP is about as smooth as the Matérn kernel (1 + r) exp(−r), which stands in for
it here because its gradient takes one pass.
"""

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from tangentkit._base.arrays import Array
from tangentkit._device.host import HOST
from tangentkit._estimators.views import View
from tangentkit._linalg import factorisations
from tangentkit._solvers.budget import max_square_side
from tangentkit._solvers.rows import Rows
from tangentkit._solvers.solver import Options

MIN_ROWS, _MAX_HALF, MAX_FEATURES = 100, 500, 4000
_ENTRY_BYTES, _EVALUATIONS = 80, 15
# The prior standard deviation of a log weight.
_PRIOR_STD = 3.0
# The logarithms of the common scale, and of the variances of the noise and of a group's effect.
_START = 0.0, -1.5, -2.0
_LARGEST_LOG = 7


def learnt_weights(rows: Rows, view: View, sources: Array, options: Options) -> Array:
    """Return a weight for each encoded column. Those with one number in `sources` share theirs.

    It is the geometric mean of those from two halves of the rows, so that each row's target has
    little say in its own features.
    """
    # The rows' own order follows their last digits, and so the order in which they were summed.
    rng = np.random.default_rng(0)
    order = np.argsort(rows.X @ rng.standard_normal(rows.X.shape[1]), kind="stable")
    size = min(_MAX_HALF, len(rows) // 2, max_square_side(_ENTRY_BYTES, options.max_bytes, HOST))
    logs = []
    for half in rng.permutation(order)[: 2 * size].reshape(2, size):
        part = rows.take(np.sort(half))
        # Ranks keep a few wild targets from choosing the columns.
        targets = part.Y if options.task == "classification" else pd.DataFrame(part.Y).rank()
        logs.append(_log_weights(part, view(part.X), sources[view.columns], np.asarray(targets)))
    return np.exp(np.pad(np.mean(logs, axis=0), (0, len(sources)))[sources])


def _log_weights(rows: Rows, features: Array, sources: Array, targets: Array) -> Array:
    count, n = sources.max() + 1, len(rows)
    if not np.ptp(targets, axis=0).any():
        return np.zeros(count)
    targets = targets - targets.mean(axis=0)
    same = np.zeros((n, n), bool) if rows.groups is None else rows.groups[:, None] == rows.groups
    noise = np.clip(np.median(rows.weights) / rows.weights, 0.01, 100)

    def loss_and_gradient(logs: Array) -> tuple[float, Array]:
        own, (scale, ridge, shared) = logs[:count], np.exp(logs[count:])
        z = features * np.sqrt(scale * np.exp(own))[sources]
        squares = np.einsum("ij,ij->i", z, z)
        r = np.sqrt(np.maximum(squares[:, None] + squares - 2 * (z @ z.T), 0))
        decay = np.exp(-r)
        factor = factorisations.cholesky((1 + r) * decay + np.diag(ridge * noise) + shared * same)
        assert factor is not None  # The noise is far above rounding.
        log_determinant = 2 * np.log(factor.diagonal()).sum()
        inverse = factorisations.inverse_of_product(factor)
        inverse = inverse + np.triu(inverse, 1).T
        solved = inverse @ targets
        misfit = np.vdot(solved, targets)  # The kernel's overall size is the best for this.
        by_kernel = (inverse - n / misfit * solved @ solved.T) / 2
        pull = by_kernel * decay
        by_feature = np.einsum("ij,ij->j", z, pull @ z) - pull.sum(axis=1) @ z**2
        by_own = np.bincount(sources, by_feature)
        others = by_own.sum(), ridge * by_kernel.diagonal() @ noise, shared * by_kernel[same].sum()
        loss = log_determinant + n * np.log(misfit) + own @ own / _PRIOR_STD**2
        return loss / 2, np.r_[by_own + own / _PRIOR_STD**2, others]

    start = np.r_[np.zeros(count), _START]
    return minimize(
        loss_and_gradient,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=[(-_LARGEST_LOG, _LARGEST_LOG)] * len(start),
        options={"maxfun": _EVALUATIONS},
    ).x[:count]
