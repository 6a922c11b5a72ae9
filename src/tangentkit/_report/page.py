"""Writing report.html and report.json.

Programs read the JSON fields, so none may be renamed.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tangentkit._base.progress import task
from tangentkit._models.presets import TwoLayer
from tangentkit._report.drawing import svg
from tangentkit._report.findings import Findings
from tangentkit._report.html import render, write_page
from tangentkit._report.plots import draw_held_out, draw_label_noise, draw_spectrum, draw_training
from tangentkit._report.preparation import Classes, Sample
from tangentkit._report.questions import answers_record
from tangentkit._report.sentences import is_practical, summary

_MAX_LISTED_COLUMNS = 200


def write_report(findings: Findings, folder: Path) -> Path:
    """Return the path of the page."""
    record = _record(findings)
    with task("Drawing"):
        spectra = findings.spectrum, findings.shuffled_spectrum
        figures = {
            "spectrum": svg("spectrum", partial(draw_spectrum, *spectra), panels=2),
            "training": svg("training", partial(draw_training, findings), panels=2),
            "held_out": svg("held_out", partial(draw_held_out, findings), panels=2),
            "label_noise": svg("label_noise", partial(draw_label_noise, findings)),
            "regime": svg("regime", findings.regime.plot),
        }
        page = render(
            "report.html",
            record=record,
            two_layer=isinstance(findings.settings.model, TwoLayer),
            practical=is_practical(findings.regime),
            findings=summary(findings),
            figures=figures,
            recipe=findings.recipe_run,
            answers=findings.answers,
            has_repeats=np.bincount(findings.sample.groups).max() > 1,
            from_zero=findings.sample.dataset.row_numbers[0] == 0,
            columns=findings.sample.columns[:_MAX_LISTED_COLUMNS],
            n_columns=len(findings.sample.columns),
        )
    return write_page(folder / "report.html", page, record)


def data_record(sample: Sample) -> dict[str, Any]:
    return {
        "data": sample.dataset.name,
        "target": str(sample.dataset.target.name),
        "task": sample.task,
        "classes": sample.coding.names if isinstance(sample.coding, Classes) else None,
        "n_rows_read": len(sample.dataset.target),
        "n_samples": len(sample.analysed),
        "n_features": sample.dataset.n_features,
    }


def _record(findings: Findings) -> dict[str, Any]:
    sample, check, held_out = findings.sample, findings.check, findings.held_out
    noise, regime = findings.label_noise, findings.regime
    return data_record(sample) | {
        "model": repr(findings.settings.model),
        "seed": findings.settings.seed,
        "findings": [f"{heading} {detail}" for heading, detail in summary(findings)],
        "preprocessing": sample.notes,
        "warnings": findings.warnings,
        "lambda_min": findings.lambda_min,
        "lambda_max": findings.lambda_max,
        "max_learning_rate": 2 / findings.lambda_max,
        "complexity": {
            "original": findings.original.value,
            "revised": findings.revised.value,
            "random_labels": noise.fully_shuffled,
            "conflicting_rows": sample.row_numbers[findings.original.conflicting_rows],
            "mse_floor": findings.original.mse_floor,
            "label_noise": {
                "shares": noise.shares,
                "original": noise.original.mean(axis=1),
                "revised": noise.revised.mean(axis=1),
            },
        },
        "predictor": {
            "metric": sample.coding.metric,
            "score": held_out.score,
            "one_network_score": held_out.one_network,
            "baseline": held_out.baseline,
            "method": held_out.method,
        },
        **answers_record(findings.answers),
        "regime": {
            "verdict": regime.verdict,
            "cause": regime.cause,
            "recommended_width": regime.recommended_width,
            "tolerance": regime.tolerance,
            "theorem_width": regime.theorem_width,
            "prediction_gap": regime.prediction_gap,
            "kernel_drift": regime.kernel_drift,
        },
        "check": {
            "width": check.run.network.width,
            "n_samples": check.n_rows,
            "learning_rate": check.forecast.learning_rate,
            "steps": check.forecast.steps[-1],
            "diverged": check.run.diverged,
            "forecast_error": check.error(check.forecast),
            "forecast_error_without_initial_output": check.error(check.forecast_from_zero),
            "own_kernel_forecast_error": check.own_forecast and check.error(check.own_forecast),
            "prediction_gap": check.prediction_gap,
            "kernel_drift": check.run.kernel_drift,
            "expected_prediction_gap": check.expected and check.expected.prediction_gap,
            "expected_kernel_drift": check.expected and check.expected.kernel_drift,
            "weight_movement": check.run.weight_movement,
            "forecast_weight_movement": check.forecast.weight_movement,
        },
        "recipe": findings.recipe_run and findings.recipe_run.record(),
        "forecast": {
            "learning_rate": findings.forecast.learning_rate,
            "steps": findings.forecast.steps,
            "mse": findings.forecast.mse,
        },
    }
