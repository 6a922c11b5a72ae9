"""Writing the outcomes: index.html and claims.json, and the same as a page of the manual."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tangentkit._base import strict_json
from tangentkit._base.files import write_text
from tangentkit._paper.catalogue import in_reading_order
from tangentkit._paper.outcome import Outcome
from tangentkit._paper.run_config import RunConfig
from tangentkit._report.drawing import inline
from tangentkit._report.html import render


def write_pages(
    outcomes: Sequence[Outcome], config: RunConfig, folder: Path, n_claims: int
) -> Path:
    """Return the path of the page."""
    records = [record for outcome in outcomes for record in outcome.records()]
    records.sort(key=lambda record: in_reading_order(record["id"]))
    folder.mkdir(parents=True, exist_ok=True)
    write_text(folder / "claims.json", strict_json.dumps(records))
    unfinished = n_claims - len(records)
    page = render(
        "claims.html", inline=inline, unfinished=unfinished, **_contents(outcomes, config)
    )
    write_text(folder / "index.html", page)
    return folder / "index.html"


def write_markdown(outcomes: Sequence[Outcome], config: RunConfig, path: Path) -> None:
    """Write the page, with its plots in a folder of the same name."""
    plots = path.with_name(f"{path.stem}-plots")
    plots.mkdir(parents=True, exist_ok=True)
    for outcome in filter(_is_main_text, outcomes):
        write_text(plots / f"{outcome.experiment.name}.svg", outcome.figure)
    contents = _contents(outcomes, config)
    write_text(path, render("claims.md", plots=plots.name, is_main=_is_main_text, **contents))


def _is_main_text(outcome: Outcome) -> bool:
    return any(not in_reading_order(claim.id)[0] for claim in outcome.rulings)


def _contents(outcomes: Sequence[Outcome], config: RunConfig) -> dict[str, Any]:
    verdicts = [item for outcome in outcomes for item in outcome.rulings.items()]
    return {
        "outcomes": sorted(outcomes, key=lambda outcome: not _is_main_text(outcome)),
        "verdicts": sorted(verdicts, key=lambda item: in_reading_order(item[0].id)),
        "quick": config.quick,
        "data": [images.name for images in config.images],
    }
