"""Lemma A.11: the output on new inputs, as the training rows grow in number."""

import pandas as pd
from matplotlib.axes import Axes

from tangentkit._paper import rules
from tangentkit._paper.experiment import Claim, Experiment, Trials
from tangentkit._paper.images import Images
from tangentkit._paper.plots import band
from tangentkit._paper.run_config import Row, RunConfig
from tangentkit._paper.two_layer.movement import largest_changes
from tangentkit._paper.two_layer.runs import SEEDS, draw_sample, noting_width, train
from tangentkit._report.drawing import INK

_SIZES = 5, 10, 20, 40


def held_out_trial(images: Images, n: int, width: int, seed: int) -> Row:
    sample = draw_sample(images, max(_SIZES)).first(n)
    return {
        "lambda_min": sample.analysis.lambda_min,
        "learning_rate": sample.learning_rate,
        **largest_changes(train(sample, width, seed), width),
    }


def measure(config: RunConfig) -> Trials:
    images, width = config.images[0], config.pick(1024, 4096)
    sample = draw_sample(images, max(_SIZES))
    return Trials(
        f"Networks of width {width:,} with κ = 1 train at η = 1/λ_max on up to "
        f"{sample.description}. The output is the largest on {len(sample.held_out)} other rows, "
        "at steps from the first to the last. With κ and δ fixed, the lemma says that it does not "
        "grow with n.",
        config.sweep(held_out_trial, images=[images], n=_SIZES, width=[width], seed=range(SEEDS)),
    )


def judge(table: pd.DataFrame) -> dict[str, rules.Ruling]:
    ruling = rules.order_bound(
        "the largest held-out output", table["held_out_output"], 1 / rules.DELTA, "n", table["n"]
    )
    return {"lemma-a.11": noting_width(ruling, table)}


def draw(table: pd.DataFrame, ax: Axes) -> None:
    band(ax, table, "n", "held_out_output", "measured")
    ax.axhline(1 / rules.DELTA, color=INK, linestyle="--", label="κ/δ")
    ax.set(xscale="log", yscale="log", xlabel="training rows, n", ylabel="largest output")
    ax.set_title("The output on new inputs")
    ax.legend()


EXPERIMENT = Experiment(
    name="held-out-output",
    title="Does the output on a new input stay bounded?",
    claims=(
        Claim(
            id="lemma-a.11",
            says="Under Theorem A.2's conditions, the output on a new input stays of order κ/δ "
            "(eq. 108).",
            use="Keep κ of order 1, as the lemma does. Its proof shares a step with Lemma A.4's, "
            "and a trained network's outputs are the size of the labels whatever κ is.",
        ),
    ),
    measure=measure,
    judge=judge,
    draw=draw,
    varied={"n": "n"},
    shown={"lambda_min": "λ₀", "held_out_output": "new output"},
)
