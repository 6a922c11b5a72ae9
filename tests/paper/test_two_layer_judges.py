"""Made-up tables give each verdict of the two-layer experiments."""

import numpy as np
import pandas as pd
import pytest

from tangentkit._paper import two_layer
from tangentkit._report.drawing import svg

EXPERIMENTS = {experiment.name: experiment for experiment in two_layer.EXPERIMENTS}
WIDTHS = np.array([2.0**8, 2**12, 2**16])
FALLING, RISING = WIDTHS**-0.5, WIDTHS**0.5
RUN = {"width": WIDTHS, "n": 20, "lambda_min": 0.1, "learning_rate": 0.2}
SIZES, SHRINKING = np.array([10, 20, 40]), np.array([1, 0.5, 0.25])
KAPPAS = np.array([0.1, 1, 10])
TABLES = {
    "contraction": {**RUN, "step_speed": 3.0, "overall_speed": 4.0},
    "small-scale": {
        **RUN,
        "kappa": FALLING,
        "step_speed": 2.0,
        "steps": 100,
        "residual": 9e-7,
        "kernel_drift": 0.5,
    },
    "training-curve": {
        **RUN,
        "revised_gap": FALLING,
        "original_gap": 0.2,
        "revised_vector_gap": FALLING,
        "original_vector_gap": 0.7,
    },
    "small-scale-curve": {
        **RUN,
        "kappa": SHRINKING,
        "original_gap": 0.2 * SHRINKING,
        "revised_gap": FALLING,
    },
    "small-scale-loss": {
        "n": SIZES,
        "width": SIZES**2,
        "kappa": 0.1 / SIZES,
        "test_loss": 0.5 * SIZES**-0.5,
        "zero_loss": 0.26,
        "complexity": 2 * SIZES**-0.5,
        "step_speed": 2.0,
        "kernel_drift": 0.5,
    },
    "held-out-output": {**RUN, "n": SIZES, "held_out_output": 1.5},
    "initial-output": {
        "n": 10,
        "kappa": KAPPAS,
        "output": KAPPAS**2 / 2,
        "residual": 1 + KAPPAS**2 / 2,
        "output_tail": KAPPAS**2,
        "residual_tail": 1 + KAPPAS**2,
    },
    "trained-output": {"width": WIDTHS, "overall_speed": 2.0, "output": 2.0, "bound": FALLING},
    "initial-kernel": {
        "width": WIDTHS,
        "lambda_min": 0.2,
        "spectral_error": 0.01,
        "frobenius_error": FALLING,
        "worst_change": 0.001,
        "flip_share": 0.008,
    },
    "movement": {
        **RUN,
        "neuron_movement": FALLING,
        "neuron_bound": 100 * FALLING,
        "kernel_change": FALLING,
        "gradient_change": FALLING**0.5,
        "weight_movement": 7.1,
        "forecast_movement": 7.0,
    },
}
DISPROOF = "theorem-2.2 theorem-a.1 corollary-2.3"


@pytest.mark.parametrize(
    ("claims", "changes", "verdict"),
    [
        ("theorem-2.1 theorem-a.2", {}, "loose"),
        ("theorem-2.1", {"step_speed": 1.2}, "holds"),
        ("theorem-2.1", {"step_speed": 0.8}, "fails"),
        ("theorem-2.1", {"step_speed": [-1, 0, 3]}, "fails"),
        ("theorem-a.2", {"overall_speed": 1.2}, "holds"),
        ("theorem-a.2", {"overall_speed": 0.8}, "fails"),
        (f"{DISPROOF} corollary-2.4", {}, "fails"),
        (DISPROOF, {"step_speed": 0.5}, "holds"),
        ("corollary-2.4", {"residual": 0.9}, "holds"),
        ("corollary-2.5", {}, "fails"),
        ("corollary-2.5", {"step_speed": 0.5}, "fails"),
        ("corollary-2.5", {"test_loss": 0.26}, "holds"),
        ("theorem-2.3 theorem-a.3", {}, "holds"),
        ("theorem-2.3 theorem-a.3", {"revised_gap": 0.2}, "fails"),
        ("corollary-2.1", {}, "loose"),
        ("corollary-2.1", {"original_gap": 8 * SHRINKING}, "holds"),
        ("corollary-2.1", {"original_gap": 0.2}, "fails"),
        ("proposition-2 proposition-5", {}, "untestable"),
        ("proposition-2 proposition-5", {"n": 1, "lambda_min": 0.5}, "holds"),
        ("proposition-2", {"n": 1, "lambda_min": 0.5, "revised_gap": 0.2}, "fails"),
        ("proposition-7", {}, "fails"),
        ("proposition-7", {"original_vector_gap": FALLING}, "holds"),
        ("lemma-a.1 lemma-a.2", {}, "holds"),
        ("lemma-a.1", {"output": 0.5}, "fails"),
        ("lemma-a.2", {"residual": 1.0}, "fails"),
        ("lemma-a.3 lemma-a.8 lemma-a.9 lemma-a.11", {}, "loose"),
        ("lemma-a.3 lemma-a.8", {"neuron_movement": 80 * FALLING}, "holds"),
        ("lemma-a.3 lemma-a.8", {"neuron_movement": 200 * FALLING}, "fails"),
        ("lemma-a.4", {}, "fails"),
        ("lemma-a.4", {"output": FALLING}, "holds"),
        ("lemma-a.4", {"output": FALLING / 10}, "loose"),
        ("lemma-a.5 lemma-a.6 lemma-a.10", {}, "loose"),
        ("lemma-a.5", {"spectral_error": 0.04}, "holds"),
        ("lemma-a.5", {"spectral_error": 0.06}, "fails"),
        ("lemma-a.6", {"worst_change": 0.04}, "holds"),
        ("lemma-a.6", {"worst_change": 0.06}, "fails"),
        ("lemma-a.7", {}, "holds"),
        ("lemma-a.7", {"flip_share": 0.016}, "fails"),
        ("lemma-a.9", {"kernel_change": 2e6 * FALLING}, "holds"),
        ("lemma-a.9", {"kernel_change": 0.3}, "fails"),
        ("lemma-a.9", {"gradient_change": 0.3}, "fails"),
        ("lemma-a.10", {"frobenius_error": 15 * FALLING}, "holds"),
        ("lemma-a.10", {"frobenius_error": 0.02}, "fails"),
        ("lemma-a.11", {"held_out_output": 8}, "holds"),
        ("lemma-a.11", {"held_out_output": SIZES / 10}, "fails"),
        ("lemma-a.12", {}, "holds"),
        ("lemma-a.12", {"weight_movement": 9}, "fails"),
    ],
)
def test_the_verdict_follows_the_table(claims, changes, verdict):
    for claim in claims.split():
        (experiment,) = (e for e in EXPERIMENTS.values() if claim in {c.id for c in e.claims})
        table = pd.DataFrame(TABLES[experiment.name] | changes)
        assert experiment.judge(table)[claim].verdict == verdict


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_claims_that_share_a_ruling_say_so(name):
    experiment = EXPERIMENTS[name]
    rulings = experiment.judge(pd.DataFrame(TABLES[name]))
    own = [str(rulings[claim.id].figures) for claim in experiment.claims if not claim.rests_on]
    assert len(set(own)) == len(own)


def test_lemma_a4_ignores_trials_outside_its_condition():
    inside = pd.DataFrame(TABLES["trained-output"] | {"output": FALLING})
    outside = pd.DataFrame(TABLES["trained-output"] | {"overall_speed": 0.5})
    ruling = EXPERIMENTS["trained-output"].judge(pd.concat([inside, outside]))["lemma-a.4"]
    assert ruling.verdict == "holds"
    assert "3 of 6" in ruling.found


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_claim_is_judged_and_the_plot_is_titled(name):
    experiment, table = EXPERIMENTS[name], pd.DataFrame(TABLES[name])
    assert set(experiment.judge(table)) == {claim.id for claim in experiment.claims}
    assert {*experiment.varied, *experiment.shown} <= set(table)

    def draw(*axes):
        experiment.draw(table, *axes)
        assert all(ax.lines and ax.get_title("left") and ax.get_xlabel() for ax in axes)

    svg(name, draw, experiment.panels)
