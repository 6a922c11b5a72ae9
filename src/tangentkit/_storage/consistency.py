"""Checking that the parts of a loaded model fit together, as they may not in an edited file."""

from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from tangentkit._base.arrays import Array
from tangentkit._data.encoding import TableEncoder
from tangentkit._data.encoding.categories import MAX_CATEGORIES, Categories
from tangentkit._data.schema import Schema
from tangentkit._estimators.base import NTKEstimator
from tangentkit._estimators.calibration import Calibration
from tangentkit._estimators.preprocessing import Table
from tangentkit._estimators.state import require

# Far beyond any that is fitted, and short of where a logit overflows.
_MAX_SLOPE = 1e100


def check_consistency(estimator: NTKEstimator) -> None:
    preprocessor, blend = estimator._preprocessor, estimator._blend
    require(_has_type(preprocessor, type(preprocessor)), "preprocessor")
    if isinstance(preprocessor, Table):
        _check_encoder(preprocessor.encoder)
        shape: tuple[int, ...] = (len(preprocessor.encoder.describe()),)
        # Every column may be missing, so a row of NaN tries each one's rule.
        with np.errstate(all="ignore"):
            row = preprocessor.transform(np.full((1, *shape), np.nan))
        require(row.shape[1:] == blend.X.shape[1:] and np.isfinite(row).all(), "preprocessor")
    else:
        shape = preprocessor.shape
        require(shape == blend.X.shape[1:], "shape")
    require(shape[0] == estimator.n_features_in_, "n_features")
    require(all(member.intercept.dtype.kind == "f" for member in blend.members), "intercept")
    calibrations = [each for each in vars(estimator).values() if isinstance(each, Calibration)]
    require(all(float(each.slopes.max()) < _MAX_SLOPE for each in calibrations), "slopes")
    if estimator._schema is not None:
        _check_schema(estimator._schema, estimator, shape)


def _check_encoder(encoder: TableEncoder) -> None:
    require(all(0 <= k < len(encoder.describe()) for k in encoder.sources), "columns")
    measured = set(encoder._scaling.sources.tolist())
    for column, rule in encoder._rules.items():
        if isinstance(rule, Categories):
            require(column not in measured, "categories")
            slots = len(rule.labels) + bool(rule.rare)
            require(len(rule.shares) == slots <= MAX_CATEGORIES, "categories")


def _check_schema(schema: Schema, estimator: NTKEstimator, shape: tuple[int, ...]) -> None:
    require(_has_type(schema, Schema), "schema")
    require(len(schema.labels) == len(getattr(estimator, "classes_", ())), "labels")
    require((schema.image_shape or (len(set(schema.features)),)) == shape, "schema")
    if not schema.image_shape:
        readings = zip(schema.features, estimator.columns_ or (), strict=True)
        used = {name for name, reading in readings if reading.kind != "dropped"}
        require(used == schema.types.keys(), "schema")
        require(len(set(schema.columns)) == len(schema.columns), "schema")
        require(used <= set(schema.columns), "schema")


def _has_type(value: Any, hint: Any) -> bool:
    """Whether a value, and all that it holds, is what its annotation says."""
    if hint == Array:
        return isinstance(value, np.ndarray)
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return any(_has_type(value, part) for part in parts)
    if kind is Literal:
        return isinstance(value, str) and value in parts
    accepted: Any = int | float if kind is float else kind
    if not isinstance(value, accepted):
        return False
    if kind in (tuple, list):
        return all(_has_type(item, parts[0]) for item in value)
    if kind is dict:
        return all(_has_type(k, parts[0]) and _has_type(v, parts[1]) for k, v in value.items())
    return all(_has_type(getattr(value, name), part) for name, part in _field_types(kind).items())


@cache
def _field_types(kind: Any) -> dict[str, Any]:
    if not is_dataclass(kind):
        return {}
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in fields(kind)}
