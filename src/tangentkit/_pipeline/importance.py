"""Which columns a model's predictions depend on."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tangentkit._base.arrays import spans
from tangentkit._estimators.classifier import NTKClassifier
from tangentkit._estimators.preprocessing import Table
from tangentkit._estimators.regressor import NTKRegressor
from tangentkit._estimators.settings import Settings

_MIN_ROWS, _MAX_ROWS = 30, 300
_MIN_COLUMNS, _MAX_COLUMNS = 10, 100
# Entries of kernels on narrow rows: about a second's work.
_ENTRIES = 4e7
_CELLS_AT_ONCE = 2**21


@dataclass(frozen=True)
class Importance:
    """Falling shares of the squared change in the outputs when a column is shuffled.

    Of too many columns, only those most correlated with the outputs are tried.
    """

    shares: dict[str, float]
    n_columns: int


def column_importance(
    estimator: NTKClassifier | NTKRegressor, X: pd.DataFrame
) -> Importance | None:
    preprocessor, settings = estimator._preprocessor, Settings.of(estimator)
    assert isinstance(preprocessor, Table)
    sources, rng = preprocessor.encoder.sources, np.random.default_rng(0)
    if len(columns := np.unique(sources)) < 2:
        return None
    # Recalling an identical training row would make every column seem to matter.
    blend = replace(estimator._blend, effects=None)
    rows = preprocessor.transform(X.iloc[rng.permutation(len(X))[:_MAX_ROWS]])
    affordable = _ENTRIES / (len(blend.X) * len(blend.members) * (1 + len(sources) / 40))
    tried = int(np.clip(affordable / _MIN_ROWS, _MIN_COLUMNS, _MAX_COLUMNS))
    size = min(max(int(affordable / min(len(columns), tried)), _MIN_ROWS), len(rows))
    changes: list[float] = []
    with settings.device.running():
        outputs = blend.predict(rows, settings.max_bytes, 0, settings.device)
        if len(columns) > tried:
            links = np.square(rows.T @ (outputs - outputs.mean(axis=0))).sum(axis=1)
            columns = np.argsort(-np.bincount(sources, links))[:tried]
        # The rows are in random order, so each takes a column from its neighbour.
        rows, others, outputs = rows[:size], np.roll(rows[:size], 1, axis=0), outputs[:size]
        for span in spans(len(columns), max(_CELLS_AT_ONCE // rows.size, 1)):
            shuffled = np.vstack([np.where(sources == k, others, rows) for k in columns[span]])
            moved = blend.predict(shuffled, settings.max_bytes, 0, settings.device)
            changes += list(np.square(moved.reshape(-1, *outputs.shape) - outputs).sum(axis=(1, 2)))
    shares = pd.Series(changes, X.columns[columns]).sort_values(ascending=False, kind="stable")
    if not shares.sum() > 0:
        return None
    return Importance(dict(shares / shares.sum()), len(np.unique(sources)))
