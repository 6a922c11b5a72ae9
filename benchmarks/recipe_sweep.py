"""Sweeps of 8 rates on pretrained models (200 + 200 rows, 80 steps) against training them all."""

import copy
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from harness import Row

import tangentkit as tk

# A run stalls if it ends above this fraction of its first loss, where the forecast halves it.
_STALLED = 0.8


def add_arguments(parser):
    parser.add_argument(
        "--wordnet",
        type=Path,
        default=Path("/usr/share/wordnet"),
        metavar="DIR",
        help="WordNet's data files (default: Debian's wordnet-base)",
    )
    parser.add_argument(
        "--calibration", action="store_true", help="sweep the tasks that the rule was set on"
    )


def measure(options):
    import recipe_tasks

    tasks = (recipe_tasks.calibration if options.calibration else recipe_tasks.held_out)(options)
    results = {name: compare(make(), recipe_tasks.plain_run) for name, make in tasks.items()}
    yield from summarise(results)


def compare(task, plain_run):
    from tangentkit.torch import wrap

    (X, y), start = task.training, time.process_time()
    analysis = tk.analyze(wrap(task.module), X)
    sweep = analysis.sweep(y, task.recipes(), task.validation)
    seconds = time.process_time() - start
    runs = [plain_run(task, recipe, copy.deepcopy(task.module)) for recipe in sweep.recipes]
    return with_every_verdict(analysis, y, sweep, runs), seconds, runs


def with_every_verdict(analysis, y, sweep, runs):
    """A sweep checks only its leaders. Check the others too, if they really halve the loss."""
    verdicts = list(sweep.verdicts)
    for index, (real, _, _) in enumerate(runs):
        if verdicts[index] == "unchecked" and min(real.values()) <= real[0] / 2:
            (verdicts[index],) = analysis.sweep(y, [sweep.recipes[index]]).verdicts
    return replace(sweep, verdicts=tuple(verdicts))


def summarise(results):
    errors, regrets, ratios, failed, mislabelled, details = [], [], [], 0, 0, []
    for name, (sweep, seconds, runs) in results.items():
        curves, accuracies, times = zip(*runs, strict=True)
        chosen = 0 if sweep.best is None else accuracies[sweep.recipes.index(sweep.best)]
        regrets.append(100 * (max(accuracies) - chosen))
        ratios.append(seconds / sum(times))
        for forecast, real, verdict in zip(sweep.histories, curves, sweep.verdicts, strict=True):
            end = real[max(real)] / real[0]
            if not end <= 1 or (end > _STALLED and forecast.loss[-1] < forecast.loss[0] / 2):
                failed, mislabelled = failed + 1, mislabelled + (verdict == "tracks")
            halved = _steps_to_halve(list(real), list(real.values()))
            if verdict == "tracks" and halved:
                expected = _steps_to_halve(forecast.steps, forecast.loss) or np.inf
                errors.append(100 * abs(expected - halved) / halved)
        detail = f"{chosen:.1%} against {max(accuracies):.1%}; {ratios[-1]:.2f} of the time"
        details.append(
            Row(f"Accuracy lost: {name}", regrets[-1], " points", detail=detail, digits=2)
        )
    what = 'Median error in the steps to halve the loss, where the verdict is "tracks"'
    yield Row(what, np.median(errors), "%", at_most=20, detail=f"{len(errors)} recipes", digits=2)
    what = "Mean validation accuracy lost by `best`, against the best rate"
    yield Row(what, np.mean(regrets), " points", at_most=2, digits=2)
    what = "CPU time of a sweep, over that of training every rate: the mean over the tasks"
    yield Row(what, np.mean(ratios), at_most=0.333, goal=0.1, digits=2)
    what = 'Runs that diverge or stall, but are called "tracks"'
    yield Row(what, mislabelled, at_most=0, detail=f"of {failed} such runs")
    yield from details


def _steps_to_halve(steps, losses):
    """Interpolate between the recorded steps."""
    below = np.flatnonzero(np.asarray(losses) <= losses[0] / 2)
    if len(below) == 0:
        return None
    after = below[0]
    return np.interp(
        losses[0] / 2, [losses[after], losses[after - 1]], [steps[after], steps[after - 1]]
    )
