"""Running experiments, and what comes of each."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

from tangentkit._base.progress import task
from tangentkit._paper.catalogue import EXPERIMENTS
from tangentkit._paper.experiment import Claim, Experiment, Trials
from tangentkit._paper.rules import Ruling
from tangentkit._paper.run_config import RunConfig
from tangentkit._report.drawing import svg
from tangentkit._report.html import figure_text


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
