"""The defaults against CatBoost's on nine raw tables that informed them, in three folds."""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Row, Skipped, seconds
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import KFold

import tangentkit as tk
from tangentkit._base.blas import allowed_threads

_QUANTITIES = {"ames": "price", "diamonds": "price", "mpg": "mpg", "computers": "price"}
_QUANTITIES |= {"sacramento": "price", "doctor_visits": "visits"}
_CLASSES = {"churn": "churn", "credit": "Status", "email_spam": "spam"}
_FOLDS, _LEAST_PROBABILITY = KFold(3, shuffle=True, random_state=0), 1e-3


def add_arguments(parser):
    names = ", ".join(_QUANTITIES | _CLASSES)
    parser.add_argument("--real", type=Path, metavar="DIR", help=f"CSV files named {names}")


def measure(options):
    if options.real is None or not options.peer_python.exists():
        raise Skipped("give --real, and run `make peer`; see --help")
    tk.NTKRegressor().fit(np.random.default_rng(0).random((600, 3)), np.arange(600))  # Compile.
    scores, times, extras = {}, np.zeros(2), []
    for name, target in (_QUANTITIES | _CLASSES).items():
        path = options.real / f"{name}.csv"
        X = pd.read_csv(path, keep_default_na=False, na_values=[""])
        X, y = X.drop(columns=target), X[target].to_numpy()
        if "time" in X:
            X["time"] = pd.to_datetime(X["time"])
        splits, start = list(_FOLDS.split(X)), time.perf_counter()
        kind = tk.NTKRegressor if name in _QUANTITIES else tk.NTKClassifier
        fits = [(kind().fit(X.iloc[train], y[train]), test) for train, test in splits]
        method = "predict" if name in _QUANTITIES else "predict_proba"
        ours = [getattr(fitted, method)(X.iloc[test]) for fitted, test in fits]
        times[0] += time.perf_counter() - start
        theirs, duration = _catboost(options, path, target, kind._task, splits)
        times[1] += duration
        scores[name] = [_scores(each, y, splits) for each in (ours, theirs)]
        extras += _intervals(fits, X, y) if name == "diamonds" else []
        extras += _weighted(ours[0], X, y, *splits[0]) if name == "churn" else []
    (r2,), (accuracy, log_loss) = (
        np.mean([scores[name] for name in names], axis=0).T for names in (_QUANTITIES, _CLASSES)
    )
    for what, (found, peer), bound in (
        ("Mean R²", r2, {"at_least": 0.742}),
        ("Mean accuracy", accuracy, {"at_least": 0.89}),
        ("Mean log loss", log_loss, {"at_most": 0.265}),
    ):
        yield Row(what, found, **bound, detail=f"CatBoost {peer:.4f}", digits=4)
    yield Row("Time over CatBoost's", np.divide(*times), "×", at_most=0.5, detail=seconds(*times))
    yield from extras


def _scores(answers, y, splits):
    found = []
    for answer, (_, test) in zip(answers, splits, strict=True):
        if answer.ndim == 1:
            found.append([r2_score(y[test], answer)])
        else:
            codes = np.searchsorted(np.unique(y), y[test])
            chances = np.maximum(answer[np.arange(len(test)), codes], _LEAST_PROBABILITY)
            found.append([np.mean(answer.argmax(axis=1) == codes), -np.log(chances).mean()])
    return np.mean(found, axis=0)


def _catboost(options, path, target, task, splits):
    folds = np.zeros(sum(map(len, splits[0])), int)
    for fold, (_, test) in enumerate(splits):
        folds[test] = fold
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "folds.npy"), Path(folder, "answers.npz")
        np.save(given, folds)
        script = Path(__file__).parent / "peer" / "catboost_folds.py"
        arguments = script, path, target, task, given, result, allowed_threads()
        subprocess.run([options.peer_python, *map(str, arguments)], check=True)
        found = dict(np.load(result))
    return [found[str(fold)] for fold in range(len(splits))], found["seconds"]


def _intervals(fits, X, y):
    predictions, inside = np.empty((2, len(y)))
    for fitted, test in fits:
        interval = fitted.predict_interval(X.iloc[test])
        predictions[test] = interval.prediction
        inside[test] = 100 * ((interval.lower <= y[test]) & (y[test] <= interval.upper))
    fifths = [part.mean() for part in np.array_split(inside[np.argsort(predictions)], 5)]
    return [
        Row("Rows inside the 90% intervals, diamonds", inside.mean(), "%", 87, 94),
        Row("The same, in the worst fifth of the predictions", min(fifths), "%", 78),
    ]


def _weighted(plain, X, y, train, test):
    fitted = tk.NTKClassifier(class_weight="balanced").fit(X.iloc[train], y[train])
    before, after = (
        roc_auc_score(y[test], p[:, 1]) for p in (plain, fitted.predict_proba(X.iloc[test]))
    )
    return [
        Row(
            'AUC lost to class_weight="balanced", churn',
            before - after,
            at_most=0.03,
            detail=f"of {before:.3f}",
        )
    ]
