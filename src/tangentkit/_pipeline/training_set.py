"""The rows that a model is fitted on, and fits on parts of them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from tangentkit._base.arrays import Array
from tangentkit._estimators.classifier import NTKClassifier
from tangentkit._estimators.regressor import NTKRegressor


@dataclass(frozen=True)
class TrainingSet:
    """`truth` holds numbers, or places in `classes`. `parameters` are the estimator's."""

    X: pd.DataFrame | Array
    truth: Array
    classes: Array | None
    groups: Array | None
    parameters: dict[str, Any]

    def take(self, rows: Array) -> Self:
        """Return some rows, with only the classes that they have."""
        X = self.X.iloc[rows] if isinstance(self.X, pd.DataFrame) else self.X[rows]
        truth, classes = self.truth[rows], self.classes
        if classes is not None:
            present, truth = np.unique(truth, return_inverse=True)
            classes = classes[present]
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, X=X, truth=truth, classes=classes, groups=groups)

    def fit(self) -> NTKClassifier | NTKRegressor:
        kind = NTKRegressor if self.classes is None else NTKClassifier
        y = self.truth if self.classes is None else self.classes[self.truth]
        try:
            return kind(random_state=0, **self.parameters).fit(self.X, y, groups=self.groups)
        except MemoryError as error:
            raise MemoryError(
                f"{error} Here, the options are --max-bytes, --solver and a lower --max-rows."
            ) from error
