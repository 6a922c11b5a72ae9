"""How much memory is free, and refusing work that needs more."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from tangentkit._base.errors import ShortOfMemoryError

# Asking the system costs more than allocating this much.
_ALWAYS_FITS = 32 * 2**20

_MEMBERSHIPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, which is empty in cgroup v2: the files of limits and usage, and the prefix of the
# statistics that count the groups below too.
_CGROUP_FILES = {
    "": (("memory.max", "memory.high"), "memory.current", ""),
    "memory": (("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_"),
}
# Version 1 writes a huge number for no limit. Its statistics are slow to read, and not needed then.
_UNLIMITED = 2**62


def free_bytes() -> int:
    """Return the memory available to this process, within every limit that applies to it."""
    rooms = [int(psutil.virtual_memory().available), *_cgroup_rooms(), *_ulimit_room()]
    return max(min(rooms), 0)


def _cgroup_rooms() -> Iterator[int]:
    for controller, (limits, usage, prefix) in _CGROUP_FILES.items():
        for folder in _cgroup_folders(controller):
            for name in limits:
                try:
                    if (limit := int((folder / name).read_text())) >= _UNLIMITED:
                        continue
                    room = limit - int((folder / usage).read_text())
                    stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    # Cached files, such as a memory-mapped X, count as used but give way.
                    cached = (
                        stats.get(f"{prefix}{kind}_file", 0) for kind in ("active", "inactive")
                    )
                    yield room + sum(map(int, cached))
                except (OSError, ValueError):  # No such controller, or a limit of "max".
                    continue


def _cgroup_folders(controller: str) -> list[Path]:
    """Return this process's group and all above it. A batch job's limit is often on one between."""
    try:
        lines = [line.split(":", 2) for line in _MEMBERSHIPS.read_text().splitlines()]
    except OSError:
        lines = []
    own = next((line[2] for line in lines if controller in line[1].split(",")), "")
    group = PurePosixPath(own.lstrip("/"))
    return [_CGROUP_ROOT / controller / each for each in (group, *group.parents)]


def _ulimit_room() -> Iterator[int]:
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            yield int(limit - process.memory_info().vms)


def fits_in_memory(needed: float) -> bool:
    return needed <= _ALWAYS_FITS or needed <= free_bytes()


def require_memory(needed: float, what: str, instead: str) -> None:
    """Raise `MemoryError` unless `needed` bytes are free."""
    if not fits_in_memory(needed):
        free = format_bytes(free_bytes())
        raise ShortOfMemoryError(
            f"{what} needs {format_bytes(needed)}, but only {free} is free.", instead
        )


def format_bytes(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.0f} PB"
