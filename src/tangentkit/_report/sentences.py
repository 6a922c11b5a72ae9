"""The findings in plain sentences: each a short answer, then the figures behind it."""

import numpy as np

from tangentkit._analysis.regime.verdict import Regime
from tangentkit._base.errors import count, listing
from tangentkit._report.check import largest_gap
from tangentkit._report.findings import Findings
from tangentkit._report.wording import (
    Finding,
    about,
    cause_text,
    guess_text,
    safe_limit,
    score_text,
)

# Gaps in √mse between forecast and reality. The labels have a mean square of 1.
_CLOSE, _ROUGH = 0.05, 0.15
# Labellings whose unfitted parts differ by more than this have no comparable complexities.
_FLOOR_GAP = 0.1
# Nobody trains a wider layer, and the rule is far past the widths that it was calibrated on.
_WIDEST_PRACTICAL = 10**8


def summary(findings: Findings) -> list[Finding]:
    writers = (_training, _conflicts, _generalisation, _complexity, _check, _regime)
    recipe = [findings.recipe_run.finding()] if findings.recipe_run else []
    data = findings.answers.findings() if findings.answers else []
    return recipe + data + [finding for write in writers if (finding := write(findings))]


def is_practical(regime: Regime) -> bool:
    return _needed(regime) <= _WIDEST_PRACTICAL


def _training(findings: Findings) -> Finding:
    rate, limit = findings.forecast.learning_rate, safe_limit(2 / findings.lambda_max)
    if rate >= 2 / findings.lambda_max:
        return (
            "The learning rate is too high.",
            f"At {rate:.3g} a wide network does not converge. Keep it below {limit}.",
        )
    floor = findings.original.mse_floor
    tenth, hundredth = (findings.steps_to_reach(floor + mse) for mse in (0.1, 0.01))
    advice = f"Any rate below {limit} is stable."
    above = " above its floor" if floor else ""
    if tenth is None:
        return (
            "A wide network fits this data very slowly.",
            f"At a learning rate of {rate:.3g}, its mean squared error is still "
            f"{findings.forecast.mse[-1]:.2g} after {findings.forecast.steps[-1]:,} steps. "
            + advice,
        )
    steps = "step" if tenth == 1 else "steps"
    further = f", and to 0.01 in about {about(hundredth)}" if hundredth is not None else ""
    return (
        f"A wide network fits most of this data in about {about(tenth)} {steps}.",
        f"That is when, at a learning rate of {rate:.3g}, its mean squared error falls to "
        f"0.1{above}{further}. It starts at {findings.forecast.mse[0]:.2g}. {advice}",
    )


def _conflicts(findings: Findings) -> Finding | None:
    sample, rows = findings.sample, findings.original.conflicting_rows
    if not len(rows):
        return None
    word = sample.dataset.row_word + ("s" if len(rows) > 1 else "")
    if (np.bincount(sample.groups[rows]) != 1).all():
        heading = f"The labels of {count(len(rows), 'row')} conflict."
        cause = "rows have the same features and different labels"
    else:
        heading = f"{count(len(rows), 'row')} cannot be fitted."
        cause = "labels conflict, a row is all zeros or the network is too simple for the data"
    return (
        heading,
        f"The network cannot fit {word} {listing(sample.row_numbers[rows])}, as happens when "
        f"{cause}. So the mean squared error cannot fall below "
        f"{findings.original.mse_floor:.2g}, and the complexity is infinite.",
    )


def _generalisation(findings: Findings) -> Finding:
    held_out, metric = findings.held_out, findings.sample.coding.metric
    score, single = score_text(metric, held_out.score), score_text(metric, held_out.one_network)
    accuracy = metric == "accuracy"
    heading = f"gets {score} of unseen rows right" if accuracy else f"has R² {score} on unseen rows"
    guess = guess_text(metric, held_out.baseline)
    if findings.settings.model.zero_output:
        return f"Fully trained, it {heading}.", guess
    alone = f"{single}, because its random initial output stays in its predictions"
    return (
        f"Fully trained, it {heading}.",
        "That is the average of many wide networks. One alone scores "
        f"{'the same' if single == score else alone}. {guess}",
    )


def _complexity(findings: Findings) -> Finding:
    noise = findings.label_noise
    true, shuffled = noise.original[0].mean(), noise.original[-1].mean()
    floor = findings.original.mse_floor
    if noise.shuffled_floor > floor + _FLOOR_GAP:
        return (
            "The labels are simpler than random ones.",
            f"Training leaves a mean squared error of {floor:.2g} on them, against "
            f"{noise.shuffled_floor:.2g} when shuffled. The complexity counts only the part that "
            "is fitted, so it cannot rank them.",
        )
    if true < 0.7 * shuffled:
        heading = "The labels are much simpler than random ones."
    elif true < 0.95 * noise.original[-1].min():
        heading = "The labels are somewhat simpler than random ones."
    else:
        heading = "To this network, the labels are no simpler than random ones."
    subject = "With conflicts averaged, their" if floor else "Their"
    detail = f"{subject} complexity is {true:.3g}, against {shuffled:.3g} when shuffled."
    if not findings.settings.model.zero_output:
        detail += f" Counting the random initial output, it is {noise.revised[0].mean():.3g}."
    return heading, detail


def _check(findings: Findings) -> Finding:
    check = findings.check
    trained = f"At width {check.run.network.width:,}, on {check.n_rows:,} rows"
    if check.run.diverged:
        return (
            "A real network diverged.",
            f"{trained}, its loss blew up and training was stopped. Lower --learning-rate or "
            "raise --width.",
        )
    error = check.error(check.forecast)
    if not error < 1e3:
        return (
            "A real network did not follow the forecast.",
            f"{trained}, it ended with a mean squared error of {check.run.mse[-1]:.2g}, while the "
            "forecast grows without bound. Just past the limit, a real network often recovers.",
        )
    how = (
        "followed" if error <= _CLOSE else "roughly followed" if error <= _ROUGH else "strayed from"
    )
    heading = f"A real network {how} the forecast."
    detail = (
        f"{trained}, its √mse was within {error:.2g} of the infinite kernel's forecast throughout "
        f"{count(int(check.forecast.steps[-1]), 'step')}"
    )
    if (own := check.own_forecast) is None:
        return heading, f"{detail}."
    own_error = check.error(own)
    if own_error <= _CLOSE < error:
        heading = "A real network followed the forecast from its own kernel."
    return heading, (
        f"{detail}, and within {own_error:.2g} of its own kernel's."
        + cause_text(largest_gap(own.mse, check.forecast.mse), own_error)
    )


def _regime(findings: Findings) -> Finding:
    regime = findings.regime
    width = f"{regime.width:,}"
    heading = {
        None: f"Width {width} is enough for the kernel to predict a fully trained network.",
        "rough-sample": f"For a full run, width {width} is a rough sample of the infinite kernel.",
        "moving-kernel": f"For a full run, width {width} has a moving kernel.",
    }[regime.cause]
    detail = (
        f"Trained to the end on all {len(findings.sample.analysed):,} rows, expect its outputs "
        f"on unseen rows to be {regime.prediction_gap:.1%} from the infinite kernel's, and its own "
        f"kernel to change by {regime.kernel_drift:.1%}."
    )
    if regime.verdict == "borderline":
        heading = f"For a full run, width {width} is borderline."
        detail += f" The gap is mostly that of a {str(regime.cause).replace('-', ' ')}."
    if is_practical(regime):
        needed = about(_needed(regime))
        detail += f" To be safely within {regime.tolerance:.0%}, use a width of about {needed}."
    else:
        detail += f" No practical width keeps them within {regime.tolerance:.0%}."
    shorter = findings.check.expected
    if shorter and is_practical(shorter) and _needed(shorter) < _needed(regime) / 2:
        detail += f" For the short run above, about {about(_needed(shorter))} would do."
    return heading, detail


def _needed(regime: Regime) -> int:
    assert regime.recommended_width is not None  # Only a wrapped module has none.
    return regime.recommended_width
