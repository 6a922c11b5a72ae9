"""Training a real network to see whether the forecast was true."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from tangentkit._analysis.analysis import Analysis, analyze
from tangentkit._analysis.cost import multiply_adds
from tangentkit._analysis.forecast import Forecast
from tangentkit._analysis.regime.verdict import Regime
from tangentkit._base.arrays import Array, root_mean_square
from tangentkit._base.errors import ApproximationWarning, DivergenceWarning, LearningRateWarning
from tangentkit._base.validation import as_columns
from tangentkit._data.target import stratified_order
from tangentkit._layers.dense import affine_layers
from tangentkit._layers.inputs import is_spatial
from tangentkit._models.architecture import Architecture
from tangentkit._models.network import Network
from tangentkit._report.preparation import Rows, Sample
from tangentkit._report.settings import Settings
from tangentkit._training.descent import descend
from tangentkit._training.runs import TrainingRun

# Multiply-adds for the whole run: about a second on a laptop, or ten with convolutions.
_BUDGET, _CONVOLUTION_BUDGET = 1.5e10, 1.5e11
_MIN_ROWS, _MAX_ROWS = 20, 500
_MAX_UNSEEN_ROWS, _MAX_UNSEEN_IMAGES = 250, 32
_STEPS, _CONVOLUTION_STEPS = 200, 100
_CHANNELS = (32, 64, 128, 256)
# A step is three passes, and narrow convolutions run at about a third of the speed of dense layers.
_CONVOLUTION_PASSES = 9
# With few features, gating a neuron's signal and moving it through memory take the time instead.
_MIN_PER_NEURON = 64


@dataclass(frozen=True)
class Check:
    """A real run, which stops short if it diverged, and the forecasts of it."""

    run: TrainingRun[Any]
    forecast: Forecast
    forecast_from_zero: Forecast
    # By the network's own untrained kernel, unless that is too large to hold for all outputs.
    own_forecast: Forecast | None
    n_rows: int
    prediction_gap: float | None
    # What the width rule expects of this very run, if its rate is stable.
    expected: Regime | None

    def error(self, forecast: Forecast) -> float:
        return math.inf if self.run.diverged else largest_gap(forecast.mse, self.run.mse)


def largest_gap(mse: Array, other: Array) -> float:
    """Return the largest gap in √mse."""
    with np.errstate(invalid="ignore"):  # Both may have overflowed.
        return float(np.abs(np.sqrt(mse) - np.sqrt(other)).max())


def default_width(model: Architecture, shape: tuple[int, ...]) -> int:
    """Return a width that is still quick to train."""
    if is_spatial(model._layers()):
        passes = _CONVOLUTION_PASSES * _CONVOLUTION_STEPS * _MIN_ROWS
        allowed = _CONVOLUTION_BUDGET / passes
        quick = (w for w in _CHANNELS if multiply_adds(model, shape, w) <= allowed)
        return max(quick, default=min(_CHANNELS))
    if len(affine_layers(model._layers())) > 2:
        return 1024
    return 16_384 if math.prod(shape) <= 1024 else 4096


def check_forecast(
    sample: Sample,
    whole: Analysis,
    network: Network,
    relative_rate: float,
    settings: Settings,
    rng: np.random.Generator,
) -> Check:
    """Train on as many rows as the budget allows, at `relative_rate` times their rate limit."""
    spatial = is_spatial(settings.model._layers())
    last = settings.steps or (_CONVOLUTION_STEPS if spatial else _STEPS)
    rows, wanted = sample.analysed, settings.check_rows or _affordable(network, last)
    stratify = sample.task == "classification"
    order = stratified_order(rows.truth, rng) if stratify else rng.permutation(len(rows))
    chosen, unseen = np.sort(order[:wanted]), sample.held_out or rows[order[wanted:]]
    train, analysis = rows[chosen], whole._subset(chosen)
    unseen = unseen[: _MAX_UNSEEN_IMAGES if spatial else _MAX_UNSEEN_ROWS]
    rate, steps = relative_rate * analysis.max_learning_rate, np.arange(last + 1)
    with warnings.catch_warnings():
        # These give the sample's limit, which is too high for all the rows. The findings say both.
        warnings.simplefilter("ignore", DivergenceWarning)
        warnings.simplefilter("ignore", LearningRateWarning)
        run = _train(network, train, rate, steps)
        forecast = analysis.forecast(train.y, rate, steps, initial=network)
        from_zero = analysis.forecast(train.y, rate, steps, initial="zero")
        warnings.simplefilter("ignore", ApproximationWarning)
        own = analyze(network, train.X, device=settings.device).forecast(train.y, rate, steps)
    gap = expected = None
    if relative_rate < 1:
        expected = analysis.regime(train.y, network.width, steps=last, learning_rate=rate)
    if len(unseen) and relative_rate < 1 and not run.diverged:
        outputs = analysis.predict(train.y, unseen.X, rate, last, initial=network).mean
        gap = root_mean_square(as_columns(run.network.predict(unseen.X)) - outputs)
    return Check(
        run, forecast, from_zero, None if own.approximate else own, len(train), gap, expected
    )


def _train(network: Network, rows: Rows, rate: float, steps: Array) -> TrainingRun[Any]:
    return descend(
        network, *network._training_data(rows.X, rows.y), rate, steps, False, check_rate=False
    )


def _affordable(network: Network, steps: int) -> int:
    if is_spatial(network.architecture._layers()):
        one_pass = multiply_adds(network.architecture, network.input_shape, network.width)
        each = _CONVOLUTION_PASSES * steps * one_pass
        return int(np.clip(_CONVOLUTION_BUDGET / max(each, 1), _MIN_ROWS, _MAX_ROWS))
    width, features = network.width, math.prod(network.input_shape)
    between_hidden = max(len(affine_layers(network.architecture._layers())) - 2, 0)
    copies = 2 if network.architecture.zero_output else 1
    rows = np.arange(_MIN_ROWS, _MAX_ROWS + 1)
    per_neuron = np.minimum(rows, 2 * features) + 3 * (width * between_hidden + network.n_outputs)
    costs = float(copies * steps * width) * rows * np.maximum(per_neuron, _MIN_PER_NEURON)
    return int(rows[costs <= _BUDGET].max(initial=_MIN_ROWS))
