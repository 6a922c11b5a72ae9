"""Writing report.html and report.json."""

from pathlib import Path

from tangentkit._base.progress import task
from tangentkit._models.presets import TwoLayer
from tangentkit._report.figures import draw_all
from tangentkit._report.findings import Findings
from tangentkit._report.html import render, write_page
from tangentkit._report.record import as_record
from tangentkit._report.sentences import is_practical, summary

_MAX_LISTED_COLUMNS = 200


def write_report(findings: Findings, folder: Path) -> Path:
    """Return the path of the page."""
    record = as_record(findings)
    with task("Drawing"):
        page = render(
            "report.html",
            record=record,
            two_layer=isinstance(findings.settings.model, TwoLayer),
            practical=is_practical(findings.regime),
            findings=summary(findings),
            figures=draw_all(findings),
            columns=findings.sample.columns[:_MAX_LISTED_COLUMNS],
            n_columns=len(findings.sample.columns),
        )
    return write_page(folder / "report.html", page, record)
