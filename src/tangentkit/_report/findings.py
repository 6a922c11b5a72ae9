"""Everything that a report measures on the kernel."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tangentkit._analysis.analysis import Analysis, analyze
from tangentkit._analysis.complexity import Complexity
from tangentkit._analysis.cost import is_costly
from tangentkit._analysis.forecast import Forecast
from tangentkit._analysis.regime.verdict import Regime
from tangentkit._analysis.spectrum import Spectrum
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._base.memory import require_memory
from tangentkit._base.namespace import (
    times,
)
from tangentkit._base.progress import task
from tangentkit._base.validation import as_columns
from tangentkit._data.dataset import Dataset
from tangentkit._models.network import Network
from tangentkit._report.check import Check, check_forecast, default_width
from tangentkit._report.html import caught_warnings
from tangentkit._report.preparation import Classes, Sample, prepare
from tangentkit._report.questions import Answers, ask
from tangentkit._report.recipe_run import RecipeRun, run_recipe
from tangentkit._report.settings import FAN_IN_NOTE, Settings, row_length, row_limit

_FOLDS = 5

_FRACTIONS = np.linspace(0, 1, 6)
_DRAWS = 5

_FORECAST_STEPS = np.unique(np.r_[0, np.geomspace(1, 1e9, 361).round()]).astype(np.int64)
# The kernel, its factor, its eigenvectors and their workspace, and the initial covariance.
_MATRICES_HELD = 6
_MAX_ROWS, _MAX_HELD_OUT = 4000, 5000


@dataclass(frozen=True, kw_only=True)
class HeldOut:
    """`score` is that of eq. 17; `one_network` adds a single network's initial output."""

    method: str
    score: float
    one_network: float
    baseline: float
    truth: Array
    predicted: Array


def _score_held_out(
    sample: Sample, analysis: Analysis, network: Network, rng: np.random.Generator
) -> HeldOut:
    coding = sample.coding
    parts = []
    for train, test, *outputs in _predictions(sample, analysis, network, rng):
        mean, single = map(coding.decode, outputs)
        guess = np.bincount(train).argmax() if isinstance(coding, Classes) else train.mean()
        parts.append((test, mean, single, np.full(len(test), guess)))
    truth, mean, single, constant = map(np.concatenate, zip(*parts, strict=True))
    method = f"{len(parts)}-fold cross-validation, with identical rows in the same fold"
    if sample.held_out is not None:
        method = f"{len(truth):,} rows that were left out of the analysis"
    return HeldOut(
        method=method,
        score=coding.score(truth, mean),
        one_network=coding.score(truth, single),
        baseline=coding.score(truth, constant),
        truth=truth,
        predicted=mean,
    )


def _predictions(
    sample: Sample, analysis: Analysis, network: Network, rng: np.random.Generator
) -> Iterator[tuple[Array, Array, Array, Array]]:
    """Yield the training and test rows' truth, then the mean prediction and that of `network`."""
    rows, problem = sample.analysed, analysis._problem
    untrained = as_columns(network.predict(rows.X))
    # Both predictions are linear in their labels, so one solve and one kernel block serve both.
    both = np.hstack([rows.y, rows.y - untrained])
    if (test := sample.held_out) is not None:
        mean, change = np.hsplit(analysis.predict(both, test.X, initial="zero").mean, 2)
        yield rows.truth, test.truth, mean, as_columns(network.predict(test.X)) + change
        return
    folds = _folds(sample, rng)
    with task("Cross-validating", folds.max() + 1) as advance:
        for fold in range(folds.max() + 1):
            seen = folds != fold
            coefficients = problem.subset(seen).gram.inverse.solve(both[seen])
            mean, change = np.hsplit(
                times(problem.gram.matrix[np.ix_(~seen, seen)], coefficients), 2
            )
            yield rows.truth[seen], rows.truth[~seen], mean, untrained[~seen] + change
            advance(1)


def _folds(sample: Sample, rng: np.random.Generator) -> Array:
    """Deal the groups of identical rows out in turn, one class after another."""
    truth = sample.analysed.truth[np.unique(sample.groups, return_index=True)[1]]
    order = rng.permutation(len(truth))
    if isinstance(sample.coding, Classes):
        order = order[np.argsort(truth[order], kind="stable")]
    return (np.argsort(order) % _FOLDS)[sample.groups]


@dataclass(frozen=True)
class LabelNoise:
    """Complexities as (shares, draws), of the part of the labels that can be fitted."""

    shares: Array
    original: Array
    revised: Array
    fully_shuffled: float
    shuffled_floor: float


def _shuffled_labels(sample: Sample, fraction: float, rng: np.random.Generator) -> Array:
    """Shuffle among distinct rows, so that no new conflict makes the complexity infinite."""
    y, groups = sample.analysed.y, sample.groups
    firsts = np.unique(groups, return_index=True)[1]
    chosen = rng.permutation(len(firsts))[: round(fraction * len(firsts))]
    donors = np.full(len(firsts), -1)
    donors[chosen] = firsts[rng.permutation(chosen)]
    return y[np.where(donors[groups] < 0, np.arange(len(y)), donors[groups])]


def _measure_label_noise(
    sample: Sample, analysis: Analysis, rng: np.random.Generator
) -> LabelNoise:
    original, revised, values, floors = np.empty((4, len(_FRACTIONS), _DRAWS))
    with task("Shuffling labels", original.size) as advance:
        for place in np.ndindex(original.shape):
            y = _shuffled_labels(sample, float(_FRACTIONS[place[0]]), rng)
            from_zero = analysis.complexity(y, initial="zero")
            # Scaled so, the weights' movement is the complexity with conflicting labels averaged.
            scale = math.sqrt(2 / y.size)
            original[place] = scale * from_zero.weight_movement
            revised[place] = scale * analysis.complexity(y).weight_movement
            values[place], floors[place] = from_zero.value, from_zero.mse_floor
            advance(1)
    return LabelNoise(_FRACTIONS, original, revised, values[-1].mean(), floors[-1].mean())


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
        recipe_run=_run_recipe(sample, settings, width, recipes),
        settings=settings,
        warnings=warnings,
        lambda_min=analysis.lambda_min,
        lambda_max=analysis.lambda_max,
        spectrum=spectrum,
        shuffled_spectrum=analysis.spectrum(_shuffled_labels(sample, 1.0, shuffling)),
        forecast=analysis.forecast(y, rate, _FORECAST_STEPS),
        forecast_from_zero=analysis.forecast(y, rate, _FORECAST_STEPS, initial="zero"),
        original=analysis.complexity(y, initial="zero"),
        revised=analysis.complexity(y),
        label_noise=_measure_label_noise(sample, analysis, shuffling),
        held_out=_score_held_out(sample, analysis, network, folding),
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
