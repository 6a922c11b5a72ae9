"""Progress reports. The library only announces them; a command decides how to show them."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from time import monotonic
from typing import TypeAlias

Advance: TypeAlias = Callable[[float], None]
Display: TypeAlias = Callable[[str, float | None], AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)
_log = logging.getLogger("tangentkit.progress")

# In seconds: the work that deserves an estimate, and how long to watch before giving one.
_LONG, _WATCH = 30.0, 2.0


def task(description: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """Open a task, which yields a function to call with each amount of work done."""
    display = _display.get()
    return display(description, total) if display else nullcontext(lambda amount: None)


@contextmanager
def estimated_task(description: str, total: float) -> Iterator[Advance]:
    """A task of even pace. If it will be long, it logs the time left, and again at each tenth.

    The lines are warnings, since Python shows those on standard error unless logging is set up.
    """
    done, first_amount, first_time, due_time, due_amount = 0.0, 0.0, 0.0, 0.0, 0.0

    def advance(amount: float) -> None:
        nonlocal done, first_amount, first_time, due_time, due_amount
        advance_display(amount)
        done += amount
        now = monotonic()
        if not first_amount:  # The first piece may include compiling, so it sets no pace.
            first_amount, first_time, due_time = done, now, now + _WATCH
        elif now >= due_time and done >= due_amount and first_amount < done < total:
            left = (now - first_time) * (total - done) / (done - first_amount)
            if left > _LONG:
                percent = 100 * done // total
                _log.warning("%s: %d%% done, about %s left.", description, percent, _duration(left))
                due_time, due_amount = now + _LONG, done + total / 10

    with task(description, total) as advance_display:
        yield advance


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} seconds"


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
