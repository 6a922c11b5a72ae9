"""Saving a fitted estimator, and loading it without running any code."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sklearn.utils.validation import check_is_fitted

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._base.files import require_ordinary_file
from tangentkit._data.schema import Schema
from tangentkit._estimators.classifier import NTKClassifier
from tangentkit._estimators.regressor import NTKRegressor
from tangentkit._storage.archive import DAMAGED, read_archive, write_archive
from tangentkit._storage.consistency import check_consistency
from tangentkit._storage.values import decode, encode

# These names are written in saved models.
_ESTIMATORS: dict[str, Any] = {"classifier": NTKClassifier, "regressor": NTKRegressor}
# What building an estimator raises on a document of another structure.
_NONSENSE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def save(estimator: NTKClassifier | NTKRegressor, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator, with its preprocessing, to one file that later releases can open.

    The file holds the training rows, so it is as private as they are. If saving fails, whatever
    was at `path` stays whole. A folder, a device or a pipe is refused.
    """
    kind = next((name for name, cls in _ESTIMATORS.items() if type(estimator) is cls), None)
    if kind is None:
        raise TypeError(
            "estimator must be an NTKClassifier or an NTKRegressor, but is a "
            f"{type(estimator).__name__}. The call is save(estimator, path); of a search, "
            "save its best_estimator_, and keep a pipeline or a subclass with pickle."
        )
    check_is_fitted(estimator)
    require_ordinary_file(Path(path), "path")
    arrays: dict[str, Array] = {}
    content = {
        "estimator": kind,
        "state": encode(estimator._to_state(), arrays),
        "schema": estimator._schema and asdict(estimator._schema),
    }
    write_archive(Path(path), content, arrays)


def load(path: str | os.PathLike[str]) -> NTKClassifier | NTKRegressor:
    """Read an estimator written by `save` or by `tangentkit fit`. No code in the file is run."""
    file = Path(path)
    require_ordinary_file(file, "The model")
    try:
        document, arrays = read_archive(file)
        estimator = _ESTIMATORS[document["estimator"]]._from_state(
            decode(document["state"], arrays)
        )
        schema = document["schema"]
        estimator._schema = None if schema is None else Schema.from_json(schema)
        check_consistency(estimator)
        return estimator
    except InputError as error:
        raise InputError(f"{file}: {error}") from error
    except _NONSENSE as error:
        raise InputError(f"{file}: {DAMAGED}") from error
