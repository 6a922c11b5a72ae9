"""Everything that a report measures."""

from dataclasses import dataclass, replace

import numpy as np

from tangentkit._analysis.analysis import analyze
from tangentkit._analysis.complexity import Complexity
from tangentkit._analysis.cost import is_costly
from tangentkit._analysis.forecast import Forecast
from tangentkit._analysis.regime.verdict import Regime
from tangentkit._analysis.spectrum import Spectrum
from tangentkit._base.errors import InputError
from tangentkit._base.memory import require_memory
from tangentkit._data.dataset import Dataset
from tangentkit._report.caught import caught_warnings
from tangentkit._report.check import Check, check_forecast, default_width
from tangentkit._report.defaults import FAN_IN_NOTE, row_length, row_limit
from tangentkit._report.held_out import HeldOut, score_held_out
from tangentkit._report.label_noise import LabelNoise, measure_label_noise, shuffled_labels
from tangentkit._report.preparation import Sample, prepare
from tangentkit._report.settings import Settings

_FORECAST_STEPS = np.unique(np.r_[0, np.geomspace(1, 1e9, 361).round()]).astype(np.int64)
# The kernel, its factor, its eigenvectors and their workspace, and the initial covariance.
_MATRICES_HELD = 6
_MAX_ROWS, _MAX_HELD_OUT = 4000, 5000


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
    check: Check
    regime: Regime
    warnings: tuple[str, ...] = ()

    def steps_to_reach(self, mse: float) -> int | None:
        reached = self.forecast.steps[self.forecast.mse <= mse]
        return int(reached[0]) if len(reached) else None


def investigate(dataset: Dataset, settings: Settings) -> Findings:
    with caught_warnings() as warnings:
        findings = _measure(dataset, settings)
    return replace(findings, warnings=tuple(warnings))


def _prepare(dataset: Dataset, settings: Settings, rng: np.random.Generator) -> Sample:
    model = settings.model
    limit = settings.max_rows or row_limit(model, dataset, _MAX_ROWS)
    held_out = limit if is_costly(model) else _MAX_HELD_OUT
    sample = prepare(dataset, settings, limit, rng, held_out)
    notes = sample.notes
    if settings.unit_norm and (length := row_length(model, sample.analysed.X[0].size)) != 1:
        sample, notes = sample.scaled(length), (*notes, FAN_IN_NOTE)
    return replace(sample, notes=(*notes, sample.coding.describe()))


def _measure(dataset: Dataset, settings: Settings) -> Findings:
    # A stream for each job, so that an option for one leaves the others' draws alone.
    sampling, weights, shuffling, folding, checking = np.random.default_rng(settings.seed).spawn(5)
    sample = _prepare(dataset, settings, sampling)
    X, y = sample.analysed.X, sample.analysed.y
    require_memory(
        8 * _MATRICES_HELD * len(X) ** 2, f"A report on {len(X):,} rows", "Lower --max-rows."
    )
    width = settings.width or default_width(settings.model, X.shape[1:])
    network = settings.model.build(X.shape[1:], width, y.shape[1], weights)
    analysis = analyze(settings.model, X)
    spectrum = analysis.spectrum(y)
    if not np.isfinite(analysis.max_learning_rate):
        raise InputError("The kernel underflows to zero. Raise --kappa, or scale the data up.")
    rate = settings.learning_rate or analysis.max_learning_rate / 2
    return Findings(
        sample=sample,
        settings=settings,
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
        regime=analysis.regime(y, width),
        check=check_forecast(
            sample, analysis, network, rate / analysis.max_learning_rate, settings, checking
        ),
    )
