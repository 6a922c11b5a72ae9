"""Fit the constants of the width rule to regime_trials.csv, and print them.

With --collect, and the data options of run.py, first train the networks that the file records.
Its CIFAR-10 rows were drawn from the first 200 training images of each class.
"""

import argparse
import warnings
from dataclasses import asdict, astuple, fields
from pathlib import Path

import forecast_accuracy
import numpy as np
import pandas as pd
import regime_width
from harness import add_shared_arguments
from regime_setups import Files, draw_setup
from scipy.optimize import least_squares

import tangentkit as tk
from tangentkit._analysis.regime.rule import (
    FITTED,
    Constants,
    Drivers,
    cautious_gap,
    expected_drift,
    expected_gap,
)

_TRIALS = Path(__file__).with_name("regime_trials.csv")
_SEEDS = range(797)
_WIDTHS = [2**power for power in range(6, 15)]
_MOST_COST = 2.5e10
# Only gaps near useful tolerances need to be right.
_LARGEST_GAP = 0.2
# These choose the runs and start the search, so that the fit does not depend on the last one.
_ROUGH = Constants(0.1, 0.05, 0.01, 0.1, 0.2)


def collect(files):
    """Yield three runs of each set-up that is cheap enough, four times apart in width."""
    for seed in _SEEDS:
        setup = draw_setup(seed, files)
        widths = [width for width in _WIDTHS if setup.cost(width) <= _MOST_COST]
        if len(widths) >= 3:
            drivers = asdict(setup.regime()._rule.drivers())
            for width in widths[::-2][:3]:
                gap, drift = setup.train(width)
                yield {"seed": seed, "width": width, "gap": gap, "drift": drift, **drivers}


def columns(trials):
    drivers = Drivers(*(trials[field.name].to_numpy(float) for field in fields(Drivers)))
    return drivers, *trials[["width", "gap", "drift"]].to_numpy(float).T


def errors(trials, constants):
    """Return log(measured / expected) for the gaps and for the drifts."""
    drivers, width, gap, drift = columns(trials)
    near = (expected_gap(drivers, width, _ROUGH) <= _LARGEST_GAP) & np.isfinite(gap)
    moved = (drivers.moving_layers > 0) & np.isfinite(drift) & (drift > 0)
    return (
        np.log(gap[near] / expected_gap(drivers, width, constants)[near]),
        np.log(drift[moved] / expected_drift(drivers, width, constants)[moved]),
    )


def fit(trials):
    def all_errors(logs):
        return np.concatenate(errors(trials, Constants(*np.exp(logs))))

    best = least_squares(all_errors, np.log(astuple(_ROUGH)), loss="soft_l1", f_scale=0.3)
    return Constants(*(float(f"{value:.2g}") for value in np.exp(best.x)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--collect", action="store_true", help="train again (about ten minutes)")
    for add in (add_shared_arguments, forecast_accuracy.add_arguments, regime_width.add_arguments):
        add(parser)
    options = parser.parse_args()
    if options.collect:
        warnings.simplefilter("ignore", tk.TangentkitWarning)
        trials = pd.DataFrame(collect(Files.given(options)))
        trials.to_csv(_TRIALS, index=False, float_format="%.4g")
    trials = pd.read_csv(_TRIALS)
    print(f"{len(trials):,} runs of {trials.seed.nunique()} set-ups give {fit(trials)}")
    gaps, drifts = errors(trials, FITTED)
    for name, logs in (("gap", gaps), ("drift", drifts)):
        spread = np.exp(np.percentile(logs, [5, 50, 95])).round(2)
        print(f"Measured over expected {name}, {len(logs):,} runs, at 5%, 50% and 95%: {spread}")
    drivers, width, gap, _ = columns(trials)
    cautious = cautious_gap(drivers, width)
    within = (gap <= cautious)[cautious <= _LARGEST_GAP]
    print(f"{within.mean():.1%} of {len(within)} runs are within the cautious gap")


if __name__ == "__main__":
    main()
