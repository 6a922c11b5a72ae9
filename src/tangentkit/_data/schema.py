"""What a model remembers of its training file, to read other files in the same way."""

from dataclasses import dataclass
from typing import Any, Self

from tangentkit._data.encoding.state import frozen_fields
from tangentkit._data.values.table import ColumnType


@dataclass(frozen=True, kw_only=True)
class Schema:
    """These fields are written in saved models.

    `columns` has every column of the file, in order, and `features` those given to the estimator.
    `types` has only those that it uses. For images all three are empty. `labels` has the classes
    as the file wrote them, and `target_type` says how a quantity was read.
    """

    columns: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    types: dict[str, ColumnType]
    has_header: bool = False
    target: str | None = None
    target_type: ColumnType | None = None
    image_shape: tuple[int, ...] = ()
    labels: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        frozen = frozen_fields(fields)
        frozen["types"] = {name: ColumnType(**each) for name, each in fields["types"].items()}
        if fields.get("target_type") is not None:
            frozen["target_type"] = ColumnType(**fields["target_type"])
        return cls(**frozen)
