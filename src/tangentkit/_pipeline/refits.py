"""Scores that need a fit of their own: on the latest rows, and without a likely group."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from tangentkit._base import flags
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, collected_warnings, warn
from tangentkit._data.encoding import ColumnReading
from tangentkit._data.names import errors_at, quoted
from tangentkit._data.related_rows import group_like
from tangentkit._pipeline.outputs import predict_outputs
from tangentkit._pipeline.scoring import Score, score_held_out
from tangentkit._pipeline.training_set import TrainingSet

_MAX_CANDIDATES, _MAX_GROUPS, _MAX_ROWS = 3, 200, 1000


def score_latest(training: TrainingSet, earlier: Array, latest: Array) -> Score:
    before = training.take(np.sort(earlier))
    if before.groups is not None and np.ptp(before.groups) == 0:
        before = replace(before, groups=None)
    if before.classes is not None and len(before.classes) < 2:
        raise InputError(
            f"By {flags.TIME}, the earlier rows are all of one class, so a model of them cannot "
            f"be scored on the latest. Choose another column, or leave out {flags.TIME}."
        )
    # The fit on all rows gives any warning that matters, and later times are always out of range.
    with collected_warnings(), errors_at(f"In scoring the latest rows for {flags.TIME}:"):
        outputs = predict_outputs(before.fit(), training.take(latest).X)
    truth = training.truth[latest]
    if training.classes is not None and before.classes is not None:
        # A class that only the latest rows have is -1.
        truth = pd.Index(before.classes).get_indexer(pd.Index(training.classes[truth]))
        if (truth < 0).all():
            raise InputError(
                f"By {flags.TIME}, the latest rows have only classes that no earlier row has, so "
                f"they cannot be scored. Choose another column, or leave out {flags.TIME}."
            )
    return outputs.score(truth.astype(float))


def warn_of_groups(training: TrainingSet, readings: Sequence[ColumnReading], score: Score) -> None:
    """Warn of a column that looks like a group's name, if new groups score much worse."""
    assert isinstance(training.X, pd.DataFrame)
    used = training.X.loc[:, [reading.kind != "dropped" for reading in readings]]
    for name in islice(group_like(used), _MAX_CANDIDATES):
        found = None
        # A sample may have one class, and a check must not cost the user the model.
        with collected_warnings(), suppress(InputError, MemoryError):
            found = _with_and_without(training, name, score)
        if found and found[0].skill - found[1].skill > max(0.05, 0.2 * (1 - found[0].skill)):
            sample = f" on a sample of {found[0].n_rows:,} rows" * (len(used) > _MAX_ROWS)
            warn(
                f"The score leans on {quoted(name)}, which looks like the name of a group of rows. "
                f"Leaving out one row at a time{sample} gives {found[0]}, but whole groups "
                f"{found[1]}. If you will predict for new groups, add {flags.GROUP} {quoted(name)}."
            )
            return


def _with_and_without(training: TrainingSet, name: str, score: Score) -> tuple[Score, Score]:
    assert isinstance(training.X, pd.DataFrame)
    groups = pd.factorize(training.X[name])[0]
    groups = np.where(groups < 0, groups.max() + np.cumsum(groups < 0), groups)
    training = replace(training, groups=groups, parameters=training.parameters | {"solver": "auto"})
    if len(groups) > _MAX_ROWS:
        rng = np.random.default_rng(0)
        # Few enough groups that their rows still recur in the sample.
        rows = np.flatnonzero(rng.permutation(groups.max() + 1)[groups] < _MAX_GROUPS)
        training = training.take(rng.permutation(rows)[:_MAX_ROWS])
        score = score_held_out(replace(training, groups=None).fit(), training.truth)
    grouped = replace(training, X=pd.DataFrame(training.X).drop(columns=name))
    return score, score_held_out(grouped.fit(), training.truth)
