"""Runs in the peer's environment: fits CatBoost to each fold of a table, and saves its answers."""

import sys
import time

import catboost
import numpy as np
import pandas as pd

table, target, task, folds_path, result_path, threads = sys.argv[1:]
frame, folds = pd.read_csv(table, keep_default_na=False, na_values=[""]), np.load(folds_path)
X, y = frame.drop(columns=target), frame[target]
if "time" in X:
    X["time"] = pd.to_datetime(X["time"]).astype("int64")
text = [name for name in X if X[name].dtype.kind not in "iufb"]
X[text] = X[text].fillna("").astype(str)
kind = catboost.CatBoostRegressor if task == "regression" else catboost.CatBoostClassifier
answers, start = {}, time.perf_counter()
for fold in np.unique(folds):
    model = kind(verbose=0, allow_writing_files=False, thread_count=int(threads))
    model.fit(X[folds != fold], y[folds != fold], cat_features=text)
    predict = model.predict if task == "regression" else model.predict_proba
    answers[str(fold)] = predict(X[folds == fold])
np.savez(result_path, seconds=time.perf_counter() - start, **answers)
