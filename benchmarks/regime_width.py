"""Real networks of the recommended width, on random set-ups that the rule was not fitted to.

Set-ups come in the order of their seeds, and are kept if the recommended width is affordable,
which is known before any training. Each kind has its own quota, lest the cheap ones crowd out the
deep ones. The smallest width that would do is found by halving until a network misses.
"""

import math
import warnings
from collections import Counter
from dataclasses import dataclass
from itertools import count

import numpy as np
from harness import Row
from regime_setups import Files, Setup, draw_setup

import tangentkit as tk

_FIRST_SEED = 10_000
# The number of set-ups for each kind of network and tolerance.
_QUOTAS = {
    ("two-layer", 0.05): 26,
    ("one hidden layer", 0.05): 10,
    ("deep", 0.05): 16,
    ("two-layer", 0.025): 2,
    ("two-layer", 0.1): 2,
    ("deep", 0.1): 4,
}
_MOST_COST = {"two-layer": 1e11, "one hidden layer": 1e11, "deep": 4e11}
_MOST_WEIGHTS = 4e7


@dataclass(frozen=True)
class Trial:
    setup: Setup
    regime: tk.Regime
    gap: float
    drift: float
    # The recommended width over the smallest that would do.
    excess: float

    @property
    def within(self):
        return self.gap <= self.regime.tolerance


def measure(options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tk.TangentkitWarning)
        trials = [_try(*chosen) for chosen in _choose(Files.given(options))]
    yield _within("all set-ups", trials, at_least=90)
    ended = [t for t in trials if t.regime.tolerance == 0.05 and t.setup.steps is None]
    yield _within("tolerance 0.05, trained to the end", ended, at_least=90)
    excess = np.array([trial.excess for trial in trials])
    yield Row(
        "Recommended width over the smallest that would do, median",
        np.median(excess),
        "×",
        at_most=4,
        detail=f"{np.mean(excess <= 4):.0%} are within 4×",
    )
    for name, belongs in _GROUPS.items():
        yield _within(name, [trial for trial in trials if belongs(trial.setup, trial.regime)])
    for source in sorted({trial.setup.source for trial in trials}):
        yield _within(source, [trial for trial in trials if trial.setup.source == source])
    yield _ratio("gap", [trial.gap / trial.regime.prediction_gap for trial in trials])
    moved = [trial for trial in trials if trial.regime.kernel_drift]
    yield _ratio("kernel drift", [trial.drift / trial.regime.kernel_drift for trial in moved])
    shallow = [trial.regime for trial in trials if _kind(trial.setup) == "two-layer"]
    yield Row(
        "Powers of ten from the recommended width to Theorem 2.1's, median",
        np.median([math.log10(each.theorem_width / each.width) for each in shallow]),
        detail="two-layer networks",
    )


_GROUPS = {
    "two-layer": lambda setup, _: _kind(setup) == "two-layer",
    "MLP, one hidden layer": lambda setup, _: _kind(setup) == "one hidden layer",
    "MLP, two to five hidden layers": lambda setup, _: _kind(setup) == "deep",
    "κ < 1": lambda _, regime: regime.kappa < 1,
    "κ = 1": lambda _, regime: regime.kappa == 1,
    "κ > 1": lambda _, regime: regime.kappa > 1,
    "random labels": lambda setup, _: setup.labels == "random",
    "several outputs": lambda setup, _: setup.y.shape[1] > 1,
    "zero output": lambda setup, _: setup.model.zero_output,
    "biases": lambda setup, _: getattr(setup.model, "bias_std", 0),
    "frozen layers": lambda setup, _: getattr(setup.model, "frozen_layers", 0),
    "rows not of unit length": lambda setup, _: not np.isclose(np.linalg.norm(setup.X[0]), 1),
    "stopped early": lambda setup, _: setup.steps is not None,
}


def _kind(setup):
    if isinstance(setup.model, tk.TwoLayer):
        return "two-layer"
    return "deep" if setup.hidden_layers > 1 else "one hidden layer"


def _choose(files):
    """Yield each chosen set-up, and its regime at the recommended width."""
    wanted, seeds = Counter(_QUOTAS), count(_FIRST_SEED)
    while wanted.total():
        setup = draw_setup(next(seeds), files)
        kind = _kind(setup)
        tolerances = [tolerance for each, tolerance in +wanted if each == kind]
        if not tolerances or not _affordable(setup, 1024):
            continue
        for tolerance in tolerances:
            width = setup.regime(1, tolerance).recommended_width
            if _affordable(setup, width):
                wanted[kind, tolerance] -= 1
                yield setup, setup.regime(width, tolerance)
                break


def _affordable(setup, width):
    weights = width * (setup.X.shape[1] + (setup.hidden_layers - 1) * width)
    return weights <= _MOST_WEIGHTS and setup.cost(width) <= _MOST_COST[_kind(setup)]


def _try(setup, regime):
    gap, drift = setup.train(regime.width)
    width, latest, smallest = regime.width, gap, None
    while latest <= regime.tolerance and width > 1:
        smallest, wider_gap = width, latest
        width //= 2
        latest = setup.train(width)[0]
    if smallest is None:
        return Trial(setup, regime, gap, drift, (regime.tolerance / gap) ** 2)
    # The gap meets the tolerance somewhere between the last two widths.
    halvings = np.interp(np.log(regime.tolerance), np.log([wider_gap, latest]), [0, 1])
    return Trial(setup, regime, gap, drift, regime.width / smallest * 2**halvings)


def _within(name, trials, at_least=None):
    passed, widths = sum(t.within for t in trials), [t.regime.width for t in trials]
    rows = [len(trial.setup.X) for trial in trials]
    return Row(
        f"Within the tolerance: {name}",
        100 * passed / len(trials),
        "%",
        at_least=at_least,
        detail=f"{passed} of {len(trials)}; {min(rows)} to {max(rows)} rows; widths "
        f"{min(widths):,} to {max(widths):,}; median excess "
        f"{np.median([trial.excess for trial in trials]):.1f}×",
    )


def _ratio(name, ratios):
    low, median, high = np.percentile(ratios, [10, 50, 90])
    detail = f"four in five are between {low:.2g} and {high:.2g}"
    return Row(f"Measured over expected {name}, median", median, "×", detail=detail, digits=2)
