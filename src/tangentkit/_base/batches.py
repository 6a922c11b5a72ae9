"""Reading a stream of batches, which may never end."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tangentkit._base.errors import InputError
from tangentkit._base.memory import require_memory

_MAX_BATCHES = 1_000_000
_ADVICE = "If it never ends, take some of it with itertools.islice."


def within_limits(batches: Iterable[Any], name: str) -> Iterator[Any]:
    """Yield batches to be kept, for as long as there is room to join them into one array."""
    held = checked = 0
    for count, batch in enumerate(batches, start=1):
        if count > _MAX_BATCHES:
            raise InputError(f"{name} has over {_MAX_BATCHES:,} batches, the limit. {_ADVICE}")
        held += _bytes(batch)
        if held > 1.25 * checked:  # Asking the system for each batch would be slow.
            require_memory(checked := held, f"Joining the batches of {name}", _ADVICE)
        yield batch


def _bytes(batch: Any) -> int:
    parts = list(batch.values()) if isinstance(batch, Mapping) else batch
    parts = parts if isinstance(parts, list | tuple) else [parts]
    return sum(math.prod(getattr(p, "shape", ())) * getattr(p, "itemsize", 8) for p in parts)
