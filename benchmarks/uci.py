"""The default classifier against a 500-tree forest, on the UCI sets that informed its defaults."""

import time
import warnings
from dataclasses import replace

import numpy as np
from harness import Row, Skipped, seconds
from sklearn.ensemble import RandomForestClassifier

import tangentkit as tk
from tangentkit._base.blas import allowed_threads
from tangentkit._base.errors import TangentkitWarning

# A forest gives some true classes no votes. A floor near zero would let those few rows decide.
_LEAST_PROBABILITY = 1e-3


def measure(options):
    files = sorted(options.uci.glob("*.npz")) if options.uci else []
    if not files:
        raise Skipped("give --uci, a folder of NPZ files; see --help")
    forest = RandomForestClassifier(500, n_jobs=allowed_threads(), random_state=0)
    models = tk.NTKClassifier(), forest
    models[0].fit(np.random.default_rng(0).random((600, 3)), np.arange(600) % 2)  # Compile first.
    by_set = np.array([_scores_on_set(file, models) for file in files])
    accuracy, log_loss, duration, unrecalled = by_set.mean(axis=0).T
    gains = by_set[:, 0, 0] - by_set[:, 1, 0]
    yield Row(
        f"Mean accuracy on {len(files)} sets",
        accuracy[0],
        "%",
        at_least=84,
        digits=4,
        detail=f"forest {accuracy[1]:.2f}%; ahead on {np.sum(gains > 0)} sets, "
        f"behind on {np.sum(gains < 0)}",
    )
    yield Row("The same, without the recall of identical rows", unrecalled[0], "%", digits=4)
    yield Row(
        "Time to fit, over the forest's",
        duration[0] / duration[1],
        "×",
        at_most=3,
        detail=f"{seconds(*duration)}, for the mean fit",
    )
    yield Row(
        "Mean log loss",
        log_loss[0],
        at_most=float(f"{log_loss[1]:.4g}"),
        digits=4,
        detail=f"the target is the forest's; probabilities are floored at {_LEAST_PROBABILITY}",
    )


def _scores_on_set(file, models):
    """Return each model's scores, averaged over the splits."""
    with np.load(file) as data:
        X, y, splits = data["X"], data["y"], zip(data["train"], data["test"], strict=True)
    scores = [[_scores(model, X, y, *split) for model in models] for split in splits]
    return np.mean(scores, axis=0)


def _scores(model, X, y, train, test):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TangentkitWarning)
        start = time.perf_counter()
        model.fit(X[train], y[train])
        duration = time.perf_counter() - start
    is_true_class = model.classes_ == y[test, None]
    probabilities = (model.predict_proba(X[test]) * is_true_class).sum(axis=1)
    log_loss = -np.log(np.maximum(probabilities, _LEAST_PROBABILITY)).mean()
    accuracy = 100 * model.score(X[test], y[test])
    if isinstance(model, tk.NTKClassifier):
        model._blend = replace(model._blend, effects=None)
    return accuracy, log_loss, duration, 100 * model.score(X[test], y[test])
