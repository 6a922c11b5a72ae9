"""What the commands show: text, warnings and progress bars."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TextColumn, TimeElapsedColumn
from rich.text import Text

from tangentkit._base.progress import Advance, Display


def printable(text: str) -> str:
    """Keep a file's control characters away from the terminal."""
    return "".join(char if char.isprintable() else " " for char in text)


def line_width() -> int:
    return min(shutil.get_terminal_size().columns, 100)


def say(text: str = "", *, indent: str = "", bold: bool = False) -> None:
    click.secho(_wrapped(text, indent), bold=bold or None)


def say_notes(notes: Iterable[str], indent: str = "") -> None:
    for note in notes:
        say(note, indent=indent)


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text),
        line_width(),
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def say_path(text: str, path: Path) -> None:
    """End the line with a path, unwrapped so that it can be copied."""
    click.echo(printable(f"{text} {click.format_filename(path)}"))


def say_warning(text: str) -> None:
    """It is wrapped for a terminal, and one line in a log."""
    # Looked up now, because the progress bars stand in for it while they are shown.
    stream, line = sys.stderr, printable(f"Warning: {text}")
    click.echo(_wrapped(line) if stream.isatty() else line, file=stream)


class _TimeLeft(ProgressColumn):
    def render(self, task: Task) -> Text:
        left = task.time_remaining
        return Text(f"about {timedelta(seconds=left)} left" if left else "")


@contextmanager
def progress_bars() -> Iterator[Display]:
    """Yield a display that draws on standard error while a task is open, if that is a terminal."""
    console = Console(stderr=True)
    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        _TimeLeft(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )

    @contextmanager
    def display(description: str, total: float | None) -> Iterator[Advance]:
        if bars.disable:
            yield lambda amount: None
            return
        bars.start()
        bar = bars.add_task(printable(description), total=total)
        try:
            yield lambda amount: bars.advance(bar, amount)
        finally:
            bars.remove_task(bar)
            if not bars.tasks:
                bars.stop()

    yield display
