"""What comes of the experiments: index.html and claims.json, and the same for the manual."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from tangentkit._base import strict_json
from tangentkit._base.files import write_text
from tangentkit._base.progress import task
from tangentkit._paper.catalogue import EXPERIMENTS, in_reading_order
from tangentkit._paper.experiment import Claim, Experiment, Trials
from tangentkit._paper.rules import Ruling
from tangentkit._paper.run_config import RunConfig
from tangentkit._report.drawing import inline, svg
from tangentkit._report.html import figure_text, render


@dataclass(frozen=True)
class Outcome:
    experiment: Experiment
    trials: Trials
    rulings: Mapping[Claim, Ruling]
    figure: str

    def summary(self) -> list[list[str]]:
        """Return the headings, then a row for each set-up with the median and range of trials."""
        varied, shown = self.experiment.varied, self.experiment.shown
        rows = [[*varied.values(), "trials", *shown.values()]]
        for setting, group in self.trials.table.groupby(list(varied), sort=False, dropna=False):
            cells = [_spread(group[column].dropna().astype(float).tolist()) for column in shown]
            rows.append([*map(_setting_text, setting), str(len(group)), *cells])
        return rows

    def records(self) -> Iterator[dict[str, Any]]:
        """Yield the entries of claims.json. Programs read them, so no field may go."""
        trials = self.trials.table.to_dict("records")
        for claim, ruling in self.rulings.items():
            yield {
                "id": claim.id,
                "verdict": ruling.verdict,
                "claim": claim.says,
                "setup": self.trials.setup,
                "rule": ruling.rule + (claim.rests_on and f" Rests on: {claim.rests_on}"),
                "found": ruling.found,
                "use": claim.use,
                "measurements": {**ruling.figures, "trials": trials},
            }


def run_experiments(config: RunConfig, claim_ids: Collection[str]) -> Iterator[Outcome]:
    chosen = [each for each in EXPERIMENTS if any(c.id in claim_ids for c in each.claims)]
    with task("Experiments", len(chosen)) as advance:
        for experiment in chosen:
            with task(experiment.title):
                trials = experiment.measure(config)
                rulings = experiment.judge(trials.table)
                figure = svg(
                    experiment.name, partial(experiment.draw, trials.table), experiment.panels
                )
            advance(1)
            asked = {c: rulings[c.id] for c in experiment.claims if c.id in claim_ids}
            yield Outcome(experiment, trials, asked, figure)


def _setting_text(value: Any) -> str:
    return figure_text(value.item() if hasattr(value, "item") else value)


def _spread(values: list[float]) -> str:
    if not values:
        return figure_text(None)
    low, middle, high = map(figure_text, (min(values), median(values), max(values)))
    return middle if low == high else f"{middle} ({low} to {high})"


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
