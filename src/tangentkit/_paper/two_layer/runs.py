"""The training runs that the experiments on contraction, curves and movement share."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pandas as pd

from tangentkit._analysis.analysis import Analysis, analyze
from tangentkit._analysis.theory.bounds import theorem_width
from tangentkit._base.arrays import Array
from tangentkit._models.network import Network
from tangentkit._models.presets import TwoLayer
from tangentkit._paper.experiment import Trials
from tangentkit._paper.images import Images, on_sphere
from tangentkit._paper.rules import DELTA, Ruling
from tangentkit._paper.run_config import Row, RunConfig
from tangentkit._paper.two_layer.measures import hidden_weights, promised_rate
from tangentkit._training.trainer import run

_ROWS, _HELD_OUT = 20, 20
# The number of steps is proportional to λ_max / λ₀, and the claims all assume λ₀ > 0.
_WORST_CONDITION = 500
_STAND_IN_FEATURES = 10
# The slowest direction of the residual falls by this many factors of e.
_DECAYS = 4
_CHECKPOINTS = 6
# The size of u(0) varies widely, and fewer seeds would let it tilt a trend across the widths.
SEEDS = 16


@dataclass(frozen=True, eq=False)
class Sample:
    """Labelled rows of unit length, and others held out. The trials differ only in W(0) and a."""

    description: str
    X: Array
    y: Array
    held_out: Array
    analysis: Analysis

    @property
    def learning_rate(self) -> float:
        return 1 / self.analysis.lambda_max

    @property
    def steps(self) -> int:
        return math.ceil(_DECAYS / (self.learning_rate * self.analysis.lambda_min))

    @property
    def promised_rate(self) -> float:
        return promised_rate(self.learning_rate, self.analysis.lambda_min)

    def first(self, n: int) -> "Sample":
        """Keep the first n labelled rows, and all of those held out."""
        X = self.X[:n]
        return replace(self, X=X, y=self.y[:n], analysis=analyze(TwoLayer(), X))


@dataclass(frozen=True)
class Change:
    """How far a network is from its start. Matrix norms are Frobenius norms."""

    neuron_movement: float
    weight_movement: float
    kernel_change: float
    gradient_change: float
    held_out_output: float


@dataclass(frozen=True, eq=False)
class Run:
    """y − u(k) at every step, and the changes at steps spread evenly in their logarithm."""

    sample: Sample
    residuals: Array
    changes: tuple[Change, ...]

    @property
    def losses(self) -> Array:
        return np.mean(self.residuals**2, axis=1)


def widths(config: RunConfig) -> list[int]:
    return [4**power for power in range(4, config.pick(8, 9))]


def sweep_widths(config: RunConfig, trial: Callable[[Images, int, int], Row]) -> Trials:
    """Run `trial`, and add what every bound needs to its table."""
    images = config.images[0]
    sample = draw_sample(images)
    n, lambda_min = len(sample.X), sample.analysis.lambda_min
    table = config.sweep(trial, images=[images], width=widths(config), seed=range(SEEDS))
    return Trials(
        f"The network of eq. 3 trains on {sample.description}, with labels ±1 and λ₀ = "
        f"{lambda_min:.2g}. It has κ = 1 and takes {sample.steps:,} steps at η = 1/λ_max = "
        f"{sample.learning_rate:.2g}. Each trial has its own initial weights.",
        table.assign(n=n, lambda_min=lambda_min, learning_rate=sample.learning_rate),
    )


def assumed_width(table: pd.DataFrame) -> float:
    """Return the width that Theorem 2.1 asks of these runs."""
    return theorem_width(int(table["n"].max()), float(table["lambda_min"].min()), 1.0, DELTA)


def noting_width(ruling: Ruling, table: pd.DataFrame) -> Ruling:
    needed = assumed_width(table)
    note = f"The trials are far narrower than the {needed:.1e} that the lemma assumes."
    return ruling.noting(note, assumed_width=needed)


@lru_cache(maxsize=2)
def draw_sample(images: Images, n: int = _ROWS) -> Sample:
    rng = np.random.default_rng(0)
    rows, labels = images.two_classes(n + _HELD_OUT, rng)
    sample = _split(f"n = {n} rows of {images.name}, scaled to unit length", rows, labels)
    if sample.analysis.lambda_max <= _WORST_CONDITION * sample.analysis.lambda_min:
        return sample
    rows = on_sphere(n + _HELD_OUT, _STAND_IN_FEATURES, rng)
    description = (
        f"n = {n} points on the sphere in {_STAND_IN_FEATURES} dimensions (the rows of "
        f"{images.name} are too nearly parallel)"
    )
    return _split(description, rows, np.sign(rows[:, 0]))


# Room for every run of a full sweep, or the experiments that share runs would repeat them.
@lru_cache(maxsize=256)
def train(sample: Sample, width: int, seed: int, kappa: float = 1.0) -> Run:
    start = TwoLayer(init_std=kappa).build(
        input_shape=sample.X.shape[1:],
        width=width,
        random_state=np.random.default_rng([seed, width]),
    )
    checkpoints = set(np.geomspace(1, sample.steps, _CHECKPOINTS).round().astype(int))
    # Network.train reports only the loss, and Proposition 7 is about the whole residual.
    trainer = start._trainer(sample.X)
    residuals: list[Array] = []
    changes = [_change(start, start, sample)]

    def record() -> None:
        if len(residuals) in checkpoints:
            changes.append(_change(start, trainer.network(), sample))
        residuals.append(sample.y - trainer.outputs[:, 0])

    advance = trainer.descent(sample.y[:, None], sample.learning_rate)
    run(trainer, range(sample.steps + 1), advance, record)
    return Run(sample, np.array(residuals), tuple(changes))


def _split(description: str, rows: Array, labels: Array) -> Sample:
    # Gaussian weights look the same in every basis, so one that just spans the rows loses nothing.
    rows = rows @ np.linalg.qr(rows.T).Q
    X, held_out = rows[:-_HELD_OUT], rows[-_HELD_OUT:]
    return Sample(description, X, labels[:-_HELD_OUT], held_out, analyze(TwoLayer(), X))


def _change(start: Network, now: Network, sample: Sample) -> Change:
    before, after = hidden_weights(start), hidden_weights(now)
    movements = np.linalg.norm(after - before, axis=1)
    flips = np.count_nonzero((before @ sample.X.T >= 0) != (after @ sample.X.T >= 0))
    return Change(
        neuron_movement=float(movements.max()),
        weight_movement=float(np.linalg.norm(movements)),
        kernel_change=float(np.linalg.norm(now.ntk()(sample.X) - start.ntk()(sample.X))),
        gradient_change=math.sqrt(flips / start.width),
        held_out_output=float(np.abs(now.predict(sample.held_out)).max()),
    )
