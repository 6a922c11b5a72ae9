"""Measure tangentkit against its targets, and print a table. Exits with 1 if one is missed.

A benchmark is a file here with `measure(options)`, which yields `harness.Row`s, and optionally
`add_arguments(parser)`. The first line of its docstring gives its method, and page.toml its title.
"""

import argparse
import platform
import re
import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

import page
import psutil
from harness import Row, Skipped, add_shared_arguments
from threadpoolctl import threadpool_info


def main() -> int:
    benchmarks = dict(_find_benchmarks())
    options = _parse_arguments(benchmarks)
    all_met = True
    for name in options.names or benchmarks:
        module = benchmarks[name]
        print(f"## {name}\n", flush=True)
        try:
            rows = list(_measure(module, options))
        except Skipped as reason:
            print(f"Skipped: {reason}\n")
            continue
        all_met &= all(row.met for row in rows)
        result = _result(module, rows)
        _show(result)
        if options.write:
            page.record(name, result)
    return 0 if all_met else 1


def _find_benchmarks() -> Iterator[tuple[str, ModuleType | ModuleNotFoundError]]:
    for file in sorted(Path(__file__).parent.glob("*.py")):
        try:
            if hasattr(module := import_module(file.stem), "measure"):
                yield file.stem, module
        except ModuleNotFoundError as error:  # An absent extra must not stop the others.
            yield file.stem, error


def _parse_arguments(benchmarks: dict[str, object]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    choices = ", ".join(benchmarks)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{choices} (default: all)")
    parser.add_argument("--write", action="store_true", help="update docs/benchmarks.md")
    add_shared_arguments(parser)
    for module in benchmarks.values():
        if hasattr(module, "add_arguments"):
            module.add_arguments(parser)
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in benchmarks]:
        parser.error(f"there is no {unknown[0]}; the benchmarks are {choices}")
    return options


def _measure(module: ModuleType | ModuleNotFoundError, options: argparse.Namespace):
    if isinstance(module, ModuleNotFoundError):
        raise Skipped(f"{module.name} is not installed")
    return module.measure(options)


def _result(module: ModuleType, rows: list[Row]) -> dict:
    pools = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "numba"))
    fields = "what", "target", "measured", "met", "detail"
    return {
        "method": (module.__doc__ or "").partition("\n")[0],
        "machine": f"{_processor()}, {psutil.virtual_memory().total / 1e9:.0f} GB",
        "software": f"Python {platform.python_version()}, {packages}",
        "threads": min(pools, default=psutil.cpu_count()),
        "rows": [{field: getattr(row, field) for field in fields} for row in rows],
    }


def _processor() -> str:
    cpu_info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpu_info.read_text()) if cpu_info.exists() else None
    return named[1].replace("(R)", "") if named else platform.machine()


def _show(result: dict) -> None:
    where = "{machine}, threads: {threads}; {software}.\n".format(**result)
    print(result["method"], page.table_of(result["rows"]), where, sep="\n\n", flush=True)


if __name__ == "__main__":
    sys.exit(main())
