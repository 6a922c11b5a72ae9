"""Naming columns and places in messages, and finding the column that a user means."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from tangentkit._base import flags
from tangentkit._base.errors import InputError, count, listing
from tangentkit._data.values.spelling import single_spaced, tidy

# A pattern for `name_words`.
ID_NAME = r"(.* )?(id|uid|uuid|guid)|id .*"
_TARGET_NAMES = ("target", "label", "labels", "class", "y")
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[\W_]+")


@contextmanager
def errors_at(place: str) -> Iterator[None]:
    """Start the message of any `InputError` with the file or line that it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place} {error}") from None


@contextmanager
def damage_reported(message: str) -> Iterator[None]:
    """Wrap another library's parser, which may raise nearly anything on damaged bytes."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except BaseException as error:
        # A panic in Rust is not an Exception, and its class cannot be imported.
        if isinstance(error, Exception) or type(error).__name__ == "PanicException":
            raise InputError(message) from error
        raise


def counted_places(numbers: Collection[int], row_word: str) -> str:
    return f"{count(len(numbers), row_word)} ({listing(numbers, most=5)})"


def unnamed(position: int) -> str:
    return f"column {position}"


def column_names(written: Sequence[str]) -> list[str]:
    """Return tidy names, all different: a blank is "column 3", and a second "x" is "x (2)"."""
    names = [single_spaced(tidy(name)) or unnamed(at) for at, name in enumerate(written)]
    taken, copies = set(names), dict.fromkeys(names, 0)
    for at, name in enumerate(names):
        copies[name] += 1
        if copies[name] > 1:
            while f"{name} ({copies[name]})" in taken:
                copies[name] += 1
            names[at] = f"{name} ({copies[name]})"
    return names


def find_name(wanted: str, names: Sequence[str], flag: str) -> str | None:
    """Match exactly, or else ignoring case and stray spaces, or else also _ and - for spaces."""
    for key in (str, _folded, _squeezed):
        found = [name for name in names if key(name) == key(wanted)]
        if len(found) > 1:
            choices = listing(map(quoted, found))
            raise InputError(f"{flag} {quoted(wanted)} matches {choices}. Spell one exactly.")
        if found:
            return found[0]
    return None


def find_column(
    wanted: str, names: Sequence[str], flag: str, has_header: bool, what: str = "column"
) -> str:
    """Return the column, or sheet, with this name, or at this 0-based position."""
    if (name := find_name(wanted, names, flag)) is not None:
        return name
    positions = f"a position from 0 to {len(names) - 1}, or -1 for the last column"
    if is_position(wanted):
        if -len(names) <= int(wanted) < len(names):
            return names[int(wanted)]
        if not has_header:
            raise InputError(f"{flag} {wanted} is out of range. Give {positions}.")
    if not has_header:
        raise InputError(
            f"{flag} {quoted(wanted)} is a name, but the columns have no names. Give {positions}. "
            f"If a text file's first row does hold the names, give {flags.HEADER}."
        )
    raise InputError(f"{flag} {quoted(wanted)} is not a {what}. {nearest(wanted, names)}")


def is_position(wanted: str) -> bool:
    return re.fullmatch(r"\s*[-+]?\d{1,9}\s*", wanted) is not None


def nearest(wanted: str, names: Sequence[str]) -> str:
    """Return a sentence with the names most like `wanted`, or else the first few."""
    folded = {_folded(name): name for name in names}
    close = difflib.get_close_matches(_folded(wanted), folded, n=3)
    close += [name for name in folded if _folded(wanted) in name and name not in close][:3]
    if close:
        verb = "is" if len(close) == 1 else "are"
        return f"The nearest {verb} {listing(quoted(folded[name]) for name in close)}."
    return f"The file has {listing(map(quoted, names), 20)}."


def obvious_target(names: Sequence[str]) -> str | None:
    folded = {_folded(name): name for name in reversed(names)}
    return next((folded[name] for name in _TARGET_NAMES if name in folded), None)


def name_words(name: str) -> str:
    """Return "patient id" for PatientId or patient_id."""
    return single_spaced(_WORD_BREAK.sub(" ", name).lower())


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:59] + "…")


def _folded(name: str) -> str:
    return single_spaced(unicodedata.normalize("NFKC", tidy(name)).casefold())


def _squeezed(name: str) -> str:
    return re.sub(r"(?<=[^\W_])[ _-]+(?=[^\W_])", "", _folded(name))
