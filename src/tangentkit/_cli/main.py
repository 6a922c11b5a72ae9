"""The `tangentkit` command."""

import atexit
import gc
import io
import sys
import warnings
from typing import Any

import click

from tangentkit._base.errors import InputError, TangentkitWarning
from tangentkit._base.progress import shown_by
from tangentkit._base.version import __version__
from tangentkit._cli.compare import compare
from tangentkit._cli.fit import fit
from tangentkit._cli.predict import predict
from tangentkit._cli.report import report
from tangentkit._cli.reproduce import reproduce
from tangentkit._cli.terminal import printable, progress_bars, say_warning


class _Mistake(click.ClickException):
    exit_code = 2

    def format_message(self) -> str:
        return printable(self.message)


class _Commands(click.Group):
    """Shows progress and warnings, and turns a user's mistake into a message."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        # Redirected output on Windows is cp1252, which has no Greek. Standard error never raises.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")
        if not args and "args" not in kwargs:  # The process is the command's own.
            # Collections would walk all that the libraries import, many times and again at exit.
            gc.set_threshold(100_000)
            atexit.register(gc.freeze)
        return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings(), progress_bars() as display, shown_by(display):
                warnings.simplefilter("default", TangentkitWarning)
                warnings.showwarning = lambda message, *_, **__: say_warning(str(message))
                return super().invoke(ctx)
        except click.UsageError as error:  # It may repeat an argument, such as a file's name.
            raise click.UsageError(printable(error.format_message()), error.ctx) from error
        except InputError as error:
            raise _Mistake(str(error)) from error
        except MemoryError as error:
            raise _Mistake(str(error) or "There is not enough memory. Use fewer rows.") from error
        except BrokenPipeError:
            raise
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            raise _Mistake(f"{place}{error.strerror or error}.") from error


@click.group(
    cls=_Commands,
    commands=[compare, fit, predict, report, reproduce],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="tangentkit")
def main() -> None:
    """Know what a wide neural network will do before you train it, and whether to believe that."""
