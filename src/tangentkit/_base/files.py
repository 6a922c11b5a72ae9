"""Writing files without losing what was there."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tangentkit._base.errors import InputError


class PathError(InputError, OSError):
    """A path that cannot be used as it was asked to be."""


class Output(NamedTuple):
    """A file to be written or, with a glob `pattern`, a folder of such files. `option` names it."""

    option: str
    path: Path
    pattern: str = ""


@contextmanager
def atomic_writer(path: str | os.PathLike[str], *, durable: bool = True) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` only once it is whole, and if `durable` on disk."""
    target = _target(path)
    partial = target.with_name(f".tangentkit-{secrets.token_hex(6)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, os.fspath(partial)):
            error.filename = os.fspath(path)
            del error.filename2
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with atomic_writer(path) as file:
        file.write(text.encode(errors="replace"))


def require_outputs(outputs: Iterable[Output], inputs: Iterable[Path] = ()) -> None:
    """Refuse outputs that cannot be written, or that would replace an input or each other."""
    read = {_identity(path): path for path in inputs}
    files: dict[Path, str] = {}
    folders: dict[Path, str] = {}
    for option, path, pattern in outputs:
        require_writable(path if pattern else path.parent, option)
        if not pattern:
            require_ordinary_file(path, option)
        target = _target(path)
        folder = target if pattern else target.parent
        require_writable(folder, option)
        folders |= dict.fromkeys((folder, *folder.parents), option)
        for file in map(_target, folder.glob(pattern)) if pattern else [target]:
            if file.exists() and (source := read.get(_identity(file))):
                raise PathError(
                    f"{option} would overwrite {source}, which this command reads. Change {option}."
                )
            if file in files:
                raise PathError(f"{files[file]} and {option} would both write {file}. Change one.")
            files[file] = option
    for file in files.keys() & folders.keys():
        raise PathError(
            f"{files[file]} would write the file {file}, but {folders[file]} needs a folder there. "
            "Change one."
        )


def require_ordinary_file(path: Path, option: str) -> None:
    """Refuse a folder, a device or a pipe. A file that is not there yet passes."""
    _require_usable(path, option)
    if any(each.exists() and not each.is_file() for each in (path, _target(path))):
        raise PathError(f"{option} {path} is not an ordinary file. Give a file's name.")


def require_writable(folder: Path, option: str) -> None:
    """Refuse before the work is done, rather than after."""
    _require_usable(folder, option)
    nearest = _nearest(folder)
    if not nearest.is_dir():
        what = "a file" if nearest.exists() else "a broken link"
        raise PathError(f"Cannot write to {folder}, because {nearest} is {what}. Change {option}.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise PathError(f"There is no permission to write to {nearest}. Change {option}.")


def _require_usable(path: Path, option: str) -> None:
    """Refuse what the system does: a NUL, a name that is too long, or links that form a loop."""
    # A look-up stops at the first missing folder, so the names beyond it are tried one by one.
    nearest = _nearest(path)
    missing = path.absolute().parts[len(nearest.absolute().parts) :]
    try:
        for each in (path, *(nearest / name for name in missing)):
            with suppress(FileNotFoundError, NotADirectoryError):
                each.stat()
    except PermissionError:
        raise
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise PathError(f"{option} {str(path)!r:.200} cannot be used: {reason}.") from error


def _nearest(path: Path) -> Path:
    """Return the longest leading part of `path` that is there. A missing drive has none."""
    return next(filter(os.path.lexists, (path, *path.absolute().parents)), path)


def _target(path: str | os.PathLike[str]) -> Path:
    """Return where a write to `path` lands. `Path.resolve` raises RuntimeError on a loop."""
    return Path(os.path.realpath(path))


def _identity(path: Path) -> tuple[int, int]:
    """What `os.path.samefile` compares, whatever the spelling or the link."""
    status = path.stat()
    return status.st_dev, status.st_ino
