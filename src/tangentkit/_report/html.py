"""Making a page, with its warnings. Everything is escaped unless the template marks it safe."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from tangentkit._base import strict_json
from tangentkit._base.errors import LabelConflictWarning, TangentkitWarning
from tangentkit._base.files import Output, write_text
from tangentkit._base.version import __version__
from tangentkit._report.drawing import inline


def render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("tangentkit._report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["figure"] = figure_text
    environment.filters["inline"] = inline
    environment.filters["markdown"] = lambda text: re.sub(r"([\\`*_<\[|$])", r"\\\1", text)
    return environment.get_template(template).render(version=__version__, **values)


def page_outputs(option: str, path: Path) -> list[Output]:
    """Return what `write_page` writes, to be checked before the work is done."""
    return [Output(option, path), Output(option, path.with_suffix(".json"))]


def write_page(path: Path, page: str, record: dict[str, Any]) -> Path:
    """Write a page, and its figures as JSON beside it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path.with_suffix(".json"), strict_json.dumps(record))
    write_text(path, page)
    return path


def figure_text(value: Any) -> str:
    """Write a count in full, and any other number to three digits."""
    if value is None or value != value:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) and abs(value) < 1e12:
        return f"{value:,}"
    if isinstance(value, int | float):
        text = f"{value:,.0f}" if 1e3 <= abs(value) < 1e6 else f"{value:.3g}"
        return text.replace("inf", "∞").replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
    return str(value)


@contextmanager
def caught_warnings() -> Iterator[list[str]]:
    """Yield a list that is filled at the end. Other libraries' warnings are passed on."""
    ours: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TangentkitWarning)
        # The report names conflicting rows itself, by their place in the file.
        warnings.simplefilter("ignore", LabelConflictWarning)
        yield ours
    for each in caught:
        if not issubclass(each.category, TangentkitWarning):
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
        elif str(each.message) not in ours:
            ours.append(str(each.message))
