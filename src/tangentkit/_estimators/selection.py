"""The kernels that the default considers, which of them it solves, and their shares."""

import numpy as np
from scipy.optimize import nnls

from tangentkit._base.arrays import Array
from tangentkit._base.progress import task
from tangentkit._base.samples import row_size
from tangentkit._estimators import column_weights
from tangentkit._estimators.blend import Candidate
from tangentkit._estimators.settings import Request
from tangentkit._estimators.views import Columns, View, relevance, standardised, steps, whitened
from tangentkit._models.presets import MLP
from tangentkit._solvers.budget import budget_bytes, max_square_side, usable_bytes
from tangentkit._solvers.ridges import RELATIVE_ALPHAS, best_ridge, target_units
from tangentkit._solvers.rows import Rows
from tangentkit._solvers.solver import Options

# Hidden layers, bias over the rows' typical norm, and kind. A shallow kernel is nearly additive
# and a deep one local; an NNGP is smoother than an NTK.
_SMOOTH = (1, 0.5, "nngp")
_SHALLOW = (1, 0.5, "ntk")
_DEEP = (6, 0.2, "nngp")
_SHARP = (4, 0.2, "ntk")
_NETWORKS = {
    "as given": (_SMOOTH, _SHALLOW, _DEEP, _SHARP, (2, 2.0, "nngp"), (2, 0.0, "ntk")),
    "standardised": (_SMOOTH, _SHARP),
    "whitened": (_DEEP,),
    "steps": (_SHALLOW, _DEEP),
    "relevant columns": (_DEEP,),
    "relevant steps": (_DEEP,),
    "most relevant steps": (_SMOOTH,),
    "learnt steps": (_SMOOTH, _DEEP),
}
MAX_WHITENED_COLUMNS = 1000
MAX_STEP_BYTES = 2**29
# What a column with no relevance of its own keeps, since it may act together with others.
MIN_WEIGHT = 0.05
# Fitting the views copies their rows several times, so a larger table gives them a sample.
MIN_VIEW_ROWS, MAX_VIEW_ROWS, _COPIES = 3000, 50_000, 8
# An eigendecomposition costs as much as ten solves, so past these sizes it is of a sample.
_ROWS_FOR_ONE, _ROWS_FOR_MANY = 3000, 800
# The matrix, and LAPACK's workspace of twice its size.
_EIGEN_ENTRY_BYTES = 24
# Past this many rows only the best few candidates are solved.
_LARGE_ROWS, MAX_LARGE_MEMBERS = 2000, 4
# The pull toward equal shares, in rows' worth of error.
_PRIOR_ROWS = 32.0


def propose(rows: Rows, request: Request) -> list[Candidate]:
    if request.model is not None:
        return [Candidate(request.model, request.kernel, None)]
    n_rows, rows = len(rows), rows.sample(rows_for_proposing(8 * row_size(rows.X), request))
    if request.columns is None or len(rows) == 1:
        return _networks(None, _typical_norm(rows), request)
    return [
        candidate
        for view in _views(rows, n_rows, request.columns, request)
        for candidate in _networks(view, 1.0, request)
    ]


def rows_for_proposing(row_bytes: int, request: Request) -> int:
    room = min(budget_bytes(request.max_bytes), MAX_STEP_BYTES) / _COPIES
    return int(np.clip(room // max(row_bytes, 1), MIN_VIEW_ROWS, MAX_VIEW_ROWS))


def choose(
    candidates: list[Candidate], rows: Rows, request: Request
) -> list[tuple[Candidate, float]]:
    """Return the candidates that are worth solving on every row, each with its ridge."""
    if len(candidates) == 1 and request.alpha is not None:
        return [(candidates[0], request.alpha)]
    sample = trial_rows(rows, len(candidates), request)
    trials = []
    with task("Choosing kernels", len(candidates)) as advance:
        for candidate in candidates:
            trials.append(
                best_ridge(candidate.regression(request.alpha, request.device), sample, request)
            )
            advance(1)
    errors = np.stack([errors for _, errors in trials])
    most = MAX_LARGE_MEMBERS if len(rows) > _LARGE_ROWS else len(candidates)
    return [(candidates[i], trials[i][0]) for i in _shortlist(errors, len(sample), most)]


def trial_rows(rows: Rows, n_candidates: int, options: Options) -> Rows:
    size = _ROWS_FOR_ONE
    if n_candidates > 1:
        size = min(size, max(_ROWS_FOR_MANY, len(rows) // 5))
    budget = usable_bytes(options.max_bytes, options.device)
    size = min(size, max_square_side(_EIGEN_ENTRY_BYTES, budget, options.device))
    # Beside the matrix, each row has copies of itself and a prediction for every ridge.
    beside = 24 * size * (row_size(rows.X) + len(RELATIVE_ALPHAS) * rows.Y.shape[1])
    room = max_square_side(_EIGEN_ENTRY_BYTES, budget - min(beside, budget / 3), options.device)
    return rows.sample(max(min(size, room), 1))


def stack(errors: Array, n_rows: int) -> Array:
    """Return the shares, none negative and summing to one, whose blend has the least loss."""
    count = len(errors)
    products = errors @ errors.T
    least = np.diagonal(products).min()
    if least < 1e-24:
        return np.eye(count)[np.argmax(np.diagonal(products) < 1e-24)]
    values, vectors = np.linalg.eigh(products / least)
    root = np.sqrt(np.maximum(values, 0) + _PRIOR_ROWS / n_rows)[:, None] * vectors.T
    # The loss is homogeneous, so asking softly for a sum of one changes only the solution's scale.
    shares = nnls(np.vstack([root, np.ones(count)]), np.eye(count + 1)[-1], maxiter=100 * count)[0]
    return shares / shares.sum()


def _shortlist(errors: Array, n_rows: int, most: int) -> list[int]:
    """Drop the candidate with the least share, and share again, until few enough are left."""
    kept = list(range(len(errors)))
    while True:
        shares = stack(errors[kept], n_rows).round(6)
        if len(kept) <= most and shares.all():
            return kept
        del kept[len(kept) - 1 - np.argmin(shares[::-1])]


def _networks(view: View | None, norm: float, request: Request) -> list[Candidate]:
    networks = dict.fromkeys(
        (depth, bias, kernel if request.kernel == "ntk" else "nngp")
        for depth, bias, kernel in _NETWORKS[view.name if view else "as given"]
    )
    return [
        Candidate(MLP(hidden_layers=depth, bias_std=bias * norm, output_scale=1 / norm), kind, view)
        for depth, bias, kind in networks
    ]


def _views(rows: Rows, n_rows: int, columns: Columns, request: Request) -> list[View]:
    # A trend may go on past the training rows, but a class should not hang on one wild cell.
    plain = standardised(rows, reach=float(request.task == "regression"))
    found = [plain]
    if 1 < rows.X.shape[1] <= min(MAX_WHITENED_COLUMNS, len(rows) / 2):
        found.append(whitened(plain, rows))
    ramps = steps(rows)
    room = min(MAX_STEP_BYTES, budget_bytes(request.max_bytes) / 4)
    steps_fit = 0 < 8 * n_rows * len(ramps.columns) <= room
    if steps_fit:
        found.append(even := ramps.normalised(rows))
    signal = relevance(rows, target_units(rows.Y, rows.weights, request), ramps, columns)
    if signal.any() and np.ptp(signal) > 0:
        found.append(plain.weighted("relevant columns", _weights(signal), rows))
        if steps_fit:
            found.append(ramps.weighted("relevant steps", _weights(np.sqrt(signal)), rows))
            found.append(ramps.weighted("most relevant steps", _weights(signal), rows))
    learnable = len(rows) >= column_weights.MIN_ROWS and 0 < columns.owners.max() < len(rows)
    if steps_fit and learnable and len(ramps.columns) <= column_weights.MAX_FEATURES:
        weights = column_weights.learnt_weights(rows, even, columns.owners, request)
        found.append(ramps.weighted("learnt steps", weights, rows))
    return found


def _weights(signal: Array) -> Array:
    return signal / signal.mean() + MIN_WEIGHT


def _typical_norm(rows: Rows) -> float:
    flat = np.abs(rows.X.reshape(len(rows), -1), dtype=np.float64)
    largest = flat.max(initial=0)
    if largest < np.finfo(np.float64).tiny:
        return 1.0
    flat /= largest
    # Rounded, to read well in the model's repr.
    return float(f"{largest * np.sqrt(rows.proportions @ np.einsum('ij,ij->i', flat, flat)):.6g}")
