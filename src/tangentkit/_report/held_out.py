"""How the kernel predictor scores on rows that it has not seen."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tangentkit._analysis.analysis import Analysis
from tangentkit._analysis.laziness.rows import Rows
from tangentkit._base.arrays import Array
from tangentkit._base.namespace import times, to_numpy
from tangentkit._base.progress import task
from tangentkit._base.validation import as_columns
from tangentkit._models.network import Network
from tangentkit._report.preparation import Classes, Sample

_FOLDS = 5


@dataclass(frozen=True, kw_only=True)
class HeldOut:
    """`score` is that of eq. 17; `one_network` adds a single network's initial output."""

    method: str
    score: float
    one_network: float
    baseline: float
    truth: Array
    predicted: Array


def score_held_out(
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


def held_out_accuracy(
    analysis: Analysis, rows: Rows, groups: Array, seed: int
) -> dict[str, Any] | None:
    """Score the kernel predictor, if the labels are class numbers or one column of two values."""
    targets = rows.required_targets()
    if rows.classes:
        classes = targets.argmax(axis=1)
    elif targets.shape[1] == 1 and len(np.unique(targets)) == 2:
        classes = (targets[:, 0] == targets.max()).astype(np.int64)
    else:
        return None
    H, one_hot = to_numpy(analysis._problem.gram.matrix), np.eye(classes.max() + 1)[classes]
    folds = np.random.default_rng(seed).permutation(groups.max() + 1)[groups] % _FOLDS
    right = 0
    for held in (folds == fold for fold in np.unique(folds)):
        weights = np.linalg.lstsq(H[np.ix_(~held, ~held)], one_hot[~held])[0]
        guesses = (H[np.ix_(held, ~held)] @ weights).argmax(axis=1)
        right += int(np.sum(guesses == classes[held]))
    return {
        "metric": "accuracy",
        "score": right / len(classes),
        "baseline": float(one_hot.mean(axis=0).max()),
        "method": f"{_FOLDS}-fold cross-validation",
    }
