"""Everything that a report measures on the kernel."""

from dataclasses import dataclass, replace

import numpy as np

from tangentkit._analysis.analysis import Analysis, analyze
from tangentkit._analysis.complexity import Complexity
from tangentkit._analysis.cost import is_costly
from tangentkit._analysis.forecast import Forecast
from tangentkit._analysis.regime.verdict import Regime
from tangentkit._analysis.spectrum import Spectrum
from tangentkit._base.errors import InputError
from tangentkit._base.memory import require_memory
from tangentkit._data.dataset import Dataset
from tangentkit._report.check import Check, check_forecast, default_width
from tangentkit._report.held_out import HeldOut, score_held_out
from tangentkit._report.html import caught_warnings
from tangentkit._report.label_noise import LabelNoise, measure_label_noise, shuffled_labels
from tangentkit._report.preparation import Classes, Sample, prepare
from tangentkit._report.questions import Answers, ask
from tangentkit._report.recipe_run import RecipeRun, run_recipe
from tangentkit._report.settings import FAN_IN_NOTE, Settings, row_length, row_limit

_FORECAST_STEPS = np.unique(np.r_[0, np.geomspace(1, 1e9, 361).round()]).astype(np.int64)
# The kernel, its factor, its eigenvectors and their workspace, and the initial covariance.
_MATRICES_HELD = 6
_MAX_ROWS, _MAX_HELD_OUT = 4000, 5000
# A recipe's network passes over hundreds of rows at every recorded step.
_RECIPE_WIDTH = 1024


@dataclass(frozen=True, kw_only=True)
class Findings:
    sample: Sample
    settings: Settings
    lambda_min: float
    lambda_max: float
    spectrum: Spectrum
    shuffled_spectrum: Spectrum
    forecast: Forecast
    forecast_from_zero: Forecast
    original: Complexity
    revised: Complexity
    label_noise: LabelNoise
    held_out: HeldOut
    answers: Answers | None
    check: Check
    regime: Regime
    recipe_run: RecipeRun | None
    warnings: list[str]

    def steps_to_reach(self, mse: float) -> int | None:
        reached = self.forecast.steps[self.forecast.mse <= mse]
        return int(reached[0]) if len(reached) else None


def investigate(dataset: Dataset, settings: Settings) -> Findings:
    with caught_warnings() as warnings:
        return _measure(dataset, settings, warnings)


def _measure(dataset: Dataset, settings: Settings, warnings: list[str]) -> Findings:
    # A stream for each job, so that an option for one leaves the others' draws alone.
    streams = np.random.default_rng(settings.seed).spawn(6)
    sampling, weights, shuffling, folding, checking, recipes = streams
    model = settings.model
    limit = settings.max_rows or row_limit(model, dataset, _MAX_ROWS)
    sample = prepare(
        dataset, settings, limit, sampling, limit if is_costly(model) else _MAX_HELD_OUT
    )
    if settings.unit_norm and (length := row_length(model, sample.analysed.X[0].size)) != 1:
        held_out = sample.held_out and sample.held_out.scaled(length)
        sample = replace(sample, analysed=sample.analysed.scaled(length), held_out=held_out)
        sample.notes.append(FAN_IN_NOTE)
    sample.notes.append(sample.coding.describe())
    X, y = sample.analysed.X, sample.analysed.y
    require_memory(
        8 * _MATRICES_HELD * len(X) ** 2, f"A report on {len(X):,} rows", "Lower --max-rows."
    )
    width = settings.width or default_width(model, X.shape[1:])
    network = model.build(X.shape[1:], width, y.shape[1], weights, device=settings.device)
    analysis = analyze(model, X, device=settings.device)
    spectrum = analysis.spectrum(y)
    if not np.isfinite(analysis.max_learning_rate):
        raise InputError("The kernel underflows to zero. Raise --kappa, or scale the data up.")
    rate = settings.learning_rate or analysis.max_learning_rate / 2
    return Findings(
        sample=sample,
        recipe_run=_run_recipe(
            sample, settings, settings.width or min(width, _RECIPE_WIDTH), recipes
        ),
        settings=settings,
        warnings=warnings,
        lambda_min=analysis.lambda_min,
        lambda_max=analysis.lambda_max,
        spectrum=spectrum,
        shuffled_spectrum=analysis.spectrum(shuffled_labels(sample, 1.0, shuffling)),
        forecast=analysis.forecast(y, rate, _FORECAST_STEPS),
        forecast_from_zero=analysis.forecast(y, rate, _FORECAST_STEPS, initial="zero"),
        original=analysis.complexity(y, initial="zero"),
        revised=analysis.complexity(y),
        label_noise=measure_label_noise(sample, analysis, shuffling),
        held_out=score_held_out(sample, analysis, network, folding),
        answers=_ask(sample, analysis),
        regime=analysis.regime(y, width),
        check=check_forecast(
            sample, analysis, network, rate / analysis.max_learning_rate, settings, checking
        ),
    )


def _ask(sample: Sample, analysis: Analysis) -> Answers | None:
    rows, coding = sample.analysed, sample.coding
    places = sample.row_numbers, sample.dataset.row_word
    if isinstance(coding, Classes):
        return ask(analysis, np.array(coding.names)[rows.truth], sample.task, *places)
    return ask(analysis, rows.truth, sample.task, *places, coding)


def _run_recipe(
    sample: Sample, settings: Settings, width: int, rng: np.random.Generator
) -> RecipeRun | None:
    if (recipe := settings.recipe) is None:
        return None
    rows = sample.analysed
    y, n_outputs = rows.y, rows.y.shape[1]
    if recipe.loss != "mse" and sample.task != "classification":
        raise InputError(
            f"The target is a quantity, so the recipe needs loss=mse, not {recipe.loss}."
        )
    if recipe.loss == "cross_entropy":
        y, n_outputs = rows.truth, max(n_outputs, 2)
    elif recipe.loss == "binary_cross_entropy":
        y = y > 0
    network = settings.model.build(rows.X.shape[1:], width, n_outputs, rng, device=settings.device)
    return run_recipe(settings.model, network, rows.X, y, recipe, sample.groups, rng)
