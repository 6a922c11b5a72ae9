"""The test loss against the complexity: Corollary 2.2, and Theorems 2.4 and A.5."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tangentkit._analysis.analysis import analyze
from tangentkit._models.presets import TwoLayer
from tangentkit._paper import rules
from tangentkit._paper.experiment import Claim, Experiment, Trials, borrowed_from
from tangentkit._paper.images import Images
from tangentkit._paper.plots import band
from tangentkit._paper.run_config import Row, RunConfig
from tangentkit._report.drawing import GREY

_MAX_STEPS = 3000
_MIN_TEST_ROWS, _MAX_TEST_ROWS = 20, 500


def generalisation_trial(images: Images, n: int, width: int, seed: int) -> Row:
    rng = np.random.default_rng([seed, n])
    rows, labels = images.two_classes(min(n + _MAX_TEST_ROWS, images.max_rows), rng)
    X, y = rows[:n], labels[:n]
    model = TwoLayer()
    network, analysis = model.build(X.shape[1:], width, random_state=rng), analyze(model, X)
    rate = 1 / analysis.lambda_max
    theory = analysis.theory(y, delta=rules.DELTA, learning_rate=rate, initial=network)
    steps = math.ceil(min(theory.theorem_steps, _MAX_STEPS))
    run = network.train(X, y, learning_rate=rate, steps=[steps])
    errors = np.abs(run.network.predict(rows[n:]) - labels[n:])
    return {
        "training_mse": run.mse[-1],
        "clipped_loss": np.minimum(errors, 1).mean(),
        "squared_loss": np.mean(errors**2) / 2,
        "original": theory.eq7.leading,
        "revised": theory.eq11.leading,
        "eq7": theory.eq7.total,
        "eq11": theory.eq11.total,
        "theorem_width": theory.theorem_width,
    }


def _measure(config: RunConfig) -> Trials:
    images = config.images[0]
    sizes, width, seeds = config.pick(((10, 20, 40, 80), 1024, 3), ((10, 20, 40, 80, 160), 2048, 5))
    return Trials(
        f"Two-layer networks of width {width:,} with κ = 1, trained on two classes of "
        f"{images.name} at η = 1/λ_max for the steps that the claims demand, or {_MAX_STEPS:,} at "
        f"most, and tested on up to {_MAX_TEST_ROWS} other rows. Eq. 7's loss is min(|f − y|, 1), "
        "and eq. 11's is ½ (f − y)². Hidden constants are set to 1.",
        config.sweep(
            generalisation_trial,
            images=[images],
            n=[n for n in sizes if n + _MIN_TEST_ROWS <= images.max_rows],
            width=[width],
            seed=range(seeds),
        ),
    )


def judge(table: pd.DataFrame) -> dict[str, rules.Ruling]:
    # The width that the theorem asks for is infinite just when λ₀ is 0.
    if (singular := float(np.isinf(table["theorem_width"]).mean())) > rules.DELTA / 3:
        unmet = rules.Ruling(
            rules.UNTESTABLE,
            f"It is untestable if λ₀ is 0 in more than δ/3 = {rules.DELTA / 3:.1%} of the trials, "
            "which its hypothesis rules out.",
            f"λ₀ is 0 in {singular:.0%} of the trials. tk.parallel_rows finds rows that cause it.",
            {"share_singular": singular},
        )
        return {claim.id: unmet for claim in GENERALISATION.claims}
    # This loss is at most 1, so a right side above 2 is loose at any width, however large.
    share = float((table["clipped_loss"] / table["original"]).median())
    original = rules.upper_bound("the test loss", table["clipped_loss"], table["eq7"]).noting(
        f"Its hidden constants are set to 1. The right side is then never below "
        f"{table['eq7'].min():,.3g}, for a loss that cannot pass 1 "
        f"at any width. The median loss is {share:.2g} times the complexity alone.",
        smallest_right_side=float(table["eq7"].min()),
        median_share_of_complexity=share,
    )
    larger = float((table["revised"] > table["original"]).mean())
    revised = rules.within_reach(
        "width",
        float(table["theorem_width"].max()),
        float(table["width"].max()),
        rules.order_bound("the test loss", table["squared_loss"], table["eq11"], "n", table["n"]),
    ).noting(
        f"The revised complexity is above the original in {larger:.0%} of the trials.",
        share_revised_larger=larger,
    )
    return {"corollary-2.2": original, "theorem-2.4": revised, "theorem-a.5": revised}


def _draw(table: pd.DataFrame, original: Axes, revised: Axes) -> None:
    panels = (
        (original, "Eq. 7, without u(0)", "clipped_loss", "original", "eq7"),
        (revised, "Eq. 11, with u(0)", "squared_loss", "revised", "eq11"),
    )
    for ax, title, loss, complexity, total in panels:
        band(ax, table, "n", total, "whole right side", color=GREY, linestyle="--")
        band(ax, table, "n", complexity, "complexity")
        band(ax, table, "n", loss, "test loss")
        ax.set(xscale="log", yscale="log", xlabel="training rows, n", title=title)
    original.legend()


GENERALISATION = Experiment(
    name="generalisation",
    title="The test loss against the complexity",
    claims=(
        Claim(
            id="corollary-2.2",
            says="If λ₀ > 0, a wide enough trained network's test loss, for a 1-Lipschitz loss "
            "between 0 and 1, is at most "
            "√(2 yᵀH*⁻¹y / n) + O(√n κ / (λ₀ δ)) + O(√(log(n / (λ₀ δ)) / n)).",
            use='complexity(y, initial="zero") to rank labellings, and held-out rows to estimate '
            "the test loss.",
            rests_on="Arithmetic: at κ = 1 the second term alone is far above 1, which the loss "
            "cannot pass, so no trial could break the bound. The test loss at a small κ is "
            "measured under Corollary 2.5.",
        ),
        Claim(
            id="theorem-2.4",
            says="If λ₀ > 0 and κ = Θ(1), with r = y − u(0), a wide enough trained network's "
            "squared test loss is "
            "O(√(2 rᵀH*⁻¹r / n)) + O(√(log(n / (λ₀ δ)) / n)).",
            use="complexity(y) as a measure, and not as a bound: the constants are not given. "
            "theory(y, width) gives each term. In the number of steps, nλ₀ is a misprint for ηλ₀.",
            rests_on="The width that it assumes, which is computed and not measured.",
        ),
        Claim(
            id="theorem-a.5",
            says="The appendix's restatement of Theorem 2.4.",
            rests_on=borrowed_from("Theorem 2.4"),
        ),
    ),
    measure=_measure,
    judge=judge,
    draw=_draw,
    panels=2,
    varied={"n": "n"},
    shown={
        "training_mse": "training mse",
        "clipped_loss": "eq. 7's loss",
        "original": "its complexity",
        "squared_loss": "eq. 11's loss",
        "revised": "its complexity",
    },
)
