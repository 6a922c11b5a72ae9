"""The errors and warnings that tangentkit raises."""

import inspect
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collected: ContextVar[list[tuple[str, type[Warning]]] | None] = ContextVar("held", default=None)


class InputError(ValueError):
    """A mistake in what the user gave. The message names the cause and the fix."""


class StoreError(InputError, OSError):
    """The disk under a tile store is full, or cannot be written to."""


class ShortOfMemoryError(MemoryError):
    """Work needs more than is free. `shortfall` says how much, and `advice` what to do instead."""

    def __init__(self, shortfall: str, advice: str) -> None:
        super().__init__(shortfall, advice)
        self.shortfall, self.advice = shortfall, advice

    def __str__(self) -> str:
        return f"{self.shortfall} {self.advice}"


class OverBudgetError(MemoryError):
    """Work was refused before it began, so a leaner way may still be tried."""


class MaxBytesError(OverBudgetError):
    """The limit that refused the work was the caller's own `max_bytes`."""


class TangentkitWarning(UserWarning):
    """The base of tangentkit's warnings."""


class LearningRateWarning(TangentkitWarning):
    """The learning rate is past 2 / λ_max, where linearised training stops converging."""


class DivergenceWarning(TangentkitWarning):
    """Training blew up and was stopped."""


class ConvergenceWarning(TangentkitWarning):
    """An iterative solver stopped short of its tolerance."""


class LabelConflictWarning(TangentkitWarning):
    """Rows that the kernel cannot tell apart have different labels."""


class ApproximationWarning(TangentkitWarning):
    """The kernel between a network's outputs did not fit, so they were treated as independent."""


class StoreWarning(TangentkitWarning):
    """A tile store is damaged or holds other data, so tiles are worked out again."""


@contextmanager
def collected_warnings() -> Iterator[list[tuple[str, type[Warning]]]]:
    """Hold back our own warnings, to be given in another process. Safe among threads."""
    held: list[tuple[str, type[Warning]]] = []
    token = _collected.set(held)
    try:
        yield held
    finally:
        _collected.reset(token)


def warn(message: str, category: type[Warning] = TangentkitWarning) -> None:
    """Warn at the first caller outside the package."""
    if (held := _collected.get()) is not None:
        held.append((message, category))
        return
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("tangentkit."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_if_unstable(learning_rate: float, lambda_max: float) -> None:
    if learning_rate * lambda_max > 2:
        warn(
            f"learning_rate={learning_rate:.6g} is past the limit 2/λ_max = {2 / lambda_max:.6g}. "
            "The forecast grows without bound there, and a real network may diverge. "
            f"Try {1 / lambda_max:.3g}.",
            LearningRateWarning,
        )


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(items: Iterable[object], most: int = 10) -> str:
    """Join items for a message: '3, 7 and 9', or '3, 7 and 40 more'."""
    words = [str(item) for item in items]
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
