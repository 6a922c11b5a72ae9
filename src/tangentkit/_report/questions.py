"""What both reports say about the data: whether more would help, and which rows to check."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tangentkit._analysis.analysis import Analysis
from tangentkit._analysis.questions.learning_curve import (
    MIN_ROWS,
    LearningCurve,
    as_sizes,
    learning_curve,
)
from tangentkit._analysis.questions.leave_one_out import leave_one_out
from tangentkit._analysis.questions.refits import Refits
from tangentkit._analysis.questions.targets import read_targets
from tangentkit._base.arrays import Array
from tangentkit._base.errors import listing
from tangentkit._data.values.spelling import label_text
from tangentkit._report.drawing import inline, short_text, svg
from tangentkit._report.preparation import Quantity
from tangentkit._report.wording import Finding

# Those that choose the ridge, and that are fitted at each size. More would slow the report.
_QUICK_ROWS = 1000
_LISTED, _NAMED = 10, 5
# A number is listed if its residual is this many times the root mean square of all.
_UNUSUAL = 3
# A smaller share of the error is not worth eight times the rows.
_WORTHWHILE = 0.1


@dataclass(frozen=True, kw_only=True)
class Answers:
    """Each of `suspects` has its `row`, as a user would look it up, `label` and `predicted`."""

    curve: LearningCurve
    suspects: list[dict[str, Any]]
    row_word: str
    baseline: float

    def findings(self) -> list[Finding]:
        return [self._more_data(), self._rows_to_check()]

    def figure(self) -> str:
        return inline(svg("learning_curve", self.curve.plot))

    def cells(self) -> list[list[str]]:
        return [
            [str(each["row"]), self._text(each["label"]), self._text(each["predicted"])]
            for each in self.suspects
        ]

    @property
    def has_classes(self) -> bool:
        return self.curve.metric == "error_rate"

    def _text(self, value: Any) -> str:
        if self.has_classes:
            return short_text(label_text(value), 60)
        return listing((f"{number:.6g}" for number in np.ravel(value)), _NAMED)

    def _more_data(self) -> Finding:
        curve, text = self.curve, self.curve._text
        now, later = curve.error[~curve.extrapolated][-1], curve.error[-1]
        heading = "More data would help." if curve.upper[-1] < now else "More data may help."
        if later >= (1 - _WORTHWHILE) * now:
            heading = "More data would probably help little."
        return heading, (
            f"With a ridge, the kernel's {curve._name} is {text(now)} from these "
            f"{curve.n_samples:,} rows, against {text(self.baseline)} for a constant guess. From "
            f"eight times as many, expect about {text(later)} ({text(curve.lower[-1])} to "
            f"{text(curve.upper[-1])})."
        )

    def _rows_to_check(self) -> Finding:
        if not self.suspects:
            return "No label stands out as wrong.", "The other rows bear each of them out."
        rows = [each["row"] for each in self.suspects[:_NAMED]]
        return (
            f"If any labels are wrong, look first at {self.row_word}{'s' * (len(rows) > 1)} "
            f"{listing(rows)}.",
            "The other rows disagree most with these. A row may also be right, and only unusual.",
        )


def ask(
    analysis: Analysis,
    y: Array,
    task: str,
    row_numbers: Array,
    row_word: str = "row",
    quantity: Quantity | None = None,
) -> Answers | None:
    """Return None for too few rows, or one label. A `quantity` standardises y for the fit."""
    if len(y) < MIN_ROWS or (y == y[0]).all():
        return None
    targets = read_targets(analysis._problem, quantity.encode(y) if quantity else y, task)
    refits = Refits(analysis._problem, targets, "auto", _QUICK_ROWS)
    found = leave_one_out(refits)
    if targets.classes is None:
        missed = found.suspicion > _UNUSUAL * np.sqrt(np.mean(found.suspicion**2))
    else:
        missed = found.predictions != y
    rows = found.suspects[missed[found.suspects]][:_LISTED]
    predicted = quantity.decode(found.predictions) if quantity else found.predictions
    cells = zip(row_numbers[rows], y[rows], predicted[rows], strict=True)
    return Answers(
        curve=learning_curve(refits, as_sizes(None, len(y)), _QUICK_ROWS),
        suspects=[dict(zip(("row", "label", "predicted"), each, strict=True)) for each in cells],
        row_word=row_word,
        baseline=targets.errors(targets.Y.mean(axis=0, keepdims=True)).mean(),
    )


def answers_record(answers: Answers | None) -> dict[str, Any]:
    return {
        "learning_curve": answers and vars(answers.curve),
        "rows_to_check": answers and answers.suspects,
    }
