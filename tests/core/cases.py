import numpy as np

from tangentkit._estimators.fitting import fit_blend
from tangentkit._estimators.settings import Request
from tangentkit._estimators.views import Columns
from tangentkit._solvers.rows import Stream


def fit(X, Y, weights=None, table=False, **changes):
    """Fit with the defaults of a regressor. `table` allows views of the columns."""
    d = X.shape[1]
    settings = {
        "model": None,
        "kernel": "ntk",
        "alpha": None,
        "task": "regression",
        "centre": True,
        "columns": Columns(np.arange(d), np.ones(d, bool)) if table else None,
        "dtype": np.dtype("float64"),
        "max_bytes": None,
    }
    weights = np.ones(len(X)) if weights is None else np.asarray(weights, float)
    return fit_blend(Stream(X), Y.reshape(len(Y), -1), weights, Request(**settings | changes))


def wavy(n, d=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    return X, np.c_[np.sin(2 * X[:, 0]), X[:, 1] ** 2] + 3 + 0.1 * rng.standard_normal((n, 2))
