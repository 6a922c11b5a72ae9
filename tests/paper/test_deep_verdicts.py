"""Each judge of the deep network's claims, on made-up tables that go every way."""

import numpy as np
import pandas as pd
import pytest

from tangentkit._paper import rules
from tangentkit._paper.deep import convergence, equivalence, shrinking_scale, tiny_scale

WIDTHS = np.array([64.0, 256, 1024, 4096])
FALLING, FLAT = WIDTHS**-0.5, np.full(4, 0.5)
SIZES = np.array([4.0, 8, 16, 32])


def verdicts(module, table):
    rulings = module.judge(table)
    assert set(rulings) == {claim.id for claim in module.EXPERIMENT.claims}
    return {name: ruling.verdict for name, ruling in rulings.items()}


@pytest.mark.parametrize(("errors", "verdict"), [(FLAT, "holds"), (FALLING, "fails")])
def test_persists(errors, verdict):
    assert rules.persists("x", errors, "width", WIDTHS).verdict == verdict


@pytest.mark.parametrize(
    ("rates", "verdict", "corrected_misses"),
    [([1, 5], "holds", 0), ([2, 10], "loose", 0), ([1, 3], "fails", 0), ([0.4, 5], "fails", 0.5)],
)
def test_the_worst_depth_decides_theorem_3_1(rates, verdict, corrected_misses):
    table = pd.DataFrame({"hidden_layers": [1, 3], "lambda_0": [1, 3], "printed_rate": [0.5, 4.5]})
    table = table.assign(rate=rates, limit_rate=rates)
    assert set(verdicts(convergence, table).values()) == {verdict}
    figures = convergence.judge(table)["theorem-3.1"].figures
    assert figures["corrected_share_broken"] == corrected_misses


@pytest.mark.parametrize(
    ("whole", "halved", "verdict"), [(0.1, 0.1, "holds"), (2, 2, "fails"), (0.1, 2, "fails")]
)
def test_theorem_3_2_rests_on_the_halved_steps_and_reports_the_whole(whole, halved, verdict):
    table = pd.DataFrame({"halved": [False, True], "rate": [whole, halved]}).assign(
        curve=[[1, 0.5], [1, 0.4]], printed_rate=0.3, residual_left=1e-3, kernel_drift=10.0
    )
    assert set(verdicts(tiny_scale, table).values()) == {verdict}
    figures = tiny_scale.judge(table)["theorem-3.2"].figures
    assert figures["share_with_whole_steps"] == (whole < 0.3)
    assert figures["change_on_halving"] == pytest.approx(0.1)


def shrinking_table(**columns):
    ones = "gap rate printed_rate movement movement_bound w feature_norm output output_bound"
    table = pd.DataFrame({"n": SIZES, "kappa": 1 / SIZES, **dict.fromkeys(ones.split(), 1.0)})
    return table.assign(**columns)


@pytest.mark.parametrize(
    ("gap", "claim", "denial"), [(1 / SIZES, "holds", "fails"), (FLAT, "fails", "holds")]
)
def test_the_corollaries_contradict_each_other(gap, claim, denial):
    found = verdicts(shrinking_scale, shrinking_table(gap=gap))
    assert found["corollary-3.1"] == found["corollary-b.1"] == claim
    assert found["corollary-3.2"] == denial


@pytest.mark.parametrize(("values", "verdict"), [(3, "holds"), (0.1, "loose"), (SIZES, "fails")])
@pytest.mark.parametrize(
    ("lemma", "column"),
    [("lemma-b.1", "movement"), ("lemma-b.2", "feature_norm"), ("lemma-b.3", "output")],
)
def test_the_bounds_of_lemmas_b_1_to_b_3(lemma, column, values, verdict):
    assert verdicts(shrinking_scale, shrinking_table(**{column: values}))[lemma] == verdict


def equivalence_table(**deep):
    names = "gap corrected_gap zero_output_gap kernel_error kernel_change epsilon_h epsilon_test"
    table = pd.DataFrame({"width": WIDTHS, **dict.fromkeys(names.split(), FALLING)})
    return pd.concat([table.assign(network="two-layer"), table.assign(network="deep", **deep)])


@pytest.mark.parametrize(
    ("flat", "failing"),
    [
        ("corrected_gap", set()),
        ("gap", {"theorem-3.3", "theorem-b.3", "lemma-b.6"}),
        ("kernel_error", {"lemma-b.4"}),
        ("kernel_change", {"lemma-b.5"}),
    ],
)
def test_a_claim_of_equivalence_fails_when_its_own_error_stays(flat, failing):
    for name, verdict in verdicts(equivalence, equivalence_table(**{flat: FLAT})).items():
        assert verdict == ("fails" if name in failing else "holds")


def test_theorem_3_3_reports_every_slope():
    table = equivalence_table(gap=FLAT, zero_output_gap=1 / WIDTHS)
    ruling = equivalence.judge(table)["theorem-3.3"]
    slopes = {name: value for name, value in ruling.figures.items() if name.endswith("_slope")}
    assert slopes == pytest.approx(
        {
            "two_layer_gap_slope": -0.5,
            "two_layer_corrected_gap_slope": -0.5,
            "two_layer_zero_output_gap_slope": -0.5,
            "deep_gap_slope": 0,
            "deep_corrected_gap_slope": -0.5,
            "deep_zero_output_gap_slope": -1,
        }
    )
    assert ruling.found.count("(slope -0.50)") == 4
    assert "(slope -1.00)" in ruling.found
