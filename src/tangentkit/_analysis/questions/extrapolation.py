"""How much of today's error is left with more rows.

The squared error is smoother than the share that is wrong, so the law is fitted to it: a floor plus
a power of the size. It is carried over to the error by the slope between their logarithms.
"""

import numpy as np
from scipy.optimize import nnls

from tangentkit._base.arrays import Array

# No faster than 1 / size, which is the rate of a model with finitely many parameters.
_POWERS = np.linspace(0.05, 1, 20)


def error_left(sizes: Array, squared: Array, errors: Array, wanted: Array) -> Array:
    """Return the hopeful, the likeliest and the wary share that is left at each `wanted` size.

    Sizes are in units of the rows at hand. The hopeful law has no floor, and the wary one reaches
    its floor as fast as any can.
    """
    if not (squared.all() and np.ptp(logs := np.log(squared))):
        return np.ones((3, len(wanted)))
    squared, shares, misfits = squared / squared[-1], [], []
    for power in _POWERS:
        terms = np.column_stack([np.ones(len(sizes)), sizes**-power])
        (floor, excess), misfit = nnls(terms / squared[:, None], np.ones(len(sizes)))
        shares.append((floor + excess * wanted**-power) / (floor + excess))
        misfits.append(misfit)
    likeliest = shares[np.argmin(misfits)]
    hopeful = np.minimum(wanted ** _slope(np.log(sizes), logs).clip(max=0), likeliest)
    wary = np.maximum(shares[-1], likeliest)
    return np.stack([hopeful, likeliest, wary]) ** _slope(logs, np.log(errors)).clip(min=0)


def _slope(x: Array, y: Array) -> Array:
    x = x - x.mean()
    return np.asarray(x @ (y - y.mean()) / (x @ x))
